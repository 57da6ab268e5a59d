"""Detection of the formats that a single cell may not determine: the decimal separator and the date order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, get_args

import numpy as np
import polars as pl

from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.column_parser import DETECTION_SAMPLE_SIZE, cast_plain_numbers, sample_cells, select_text_cells
from demur.table.parsing.dates import parse_date_candidates
from demur.table.parsing.normalization import format_cell
from demur.table.parsing.numbers import parse_formatted_number
from demur.table.schema import DateOrder, DecimalSeparator

Ambiguity = Literal["1.234", "1.234 beside 950", "1,234"]
"""The types of ambiguous number. In a column with three-digit integers, a point is a likely thousands separator."""

DEFAULT_POINT_AMBIGUITIES: frozenset[Ambiguity] = frozenset({"1.234"})

_THREE_DIGIT_PATTERN = r"^[^0-9]*[0-9]{3}[^0-9]*$"


class _FormatDetector[Choice: str]:
    """Selects one of two formats by a majority vote of the cells that are valid in only one.

    Args:
        explicit_choice: The user's value for the option. It disables detection.
        parse_candidates: Returns a cell's value under each format in which it is valid.
        default_ambiguities: The ambiguity types that resolve to the first of `choices` if no cell votes.
    """

    option_name: str
    choices: tuple[Choice, ...]
    relevant_pattern: str
    """Matches the cells whose value depends on the format."""
    ambiguous_pattern: str
    """Matches the relevant cells that may be valid in both formats."""

    def __init__(
        self,
        explicit_choice: str | None,
        parse_candidates: Callable[[str], Mapping[Choice, float]],
        default_ambiguities: frozenset[str] = frozenset(),
    ) -> None:
        if explicit_choice is not None and explicit_choice not in self.choices:
            raise OptionError(
                f"{format_option(self.option_name)} must be {' or '.join(self.choices)}, "
                f"got {format_cell(explicit_choice)}"
            )
        self.choice: Choice | None = explicit_choice
        self._is_explicit = explicit_choice is not None
        self._parse_candidates = parse_candidates
        self._default_ambiguities = default_ambiguities
        self._ambiguities: dict[str, str] = {}
        """For each ambiguity type, a description of its first cell."""

    def observe_columns(self, columns: Iterable[tuple[str, pl.Series]]) -> None:
        """Update `choice` from the (name, cells) pairs of one chunk, which have equal lengths.

        Raises:
            InputError: There is an ambiguous cell, and the format is undetermined or contradicts an earlier `choice`.
        """
        if self._is_explicit:
            return
        votes: Counter[Choice] = Counter()
        examples: dict[Choice, str] = {}
        plain_columns = []
        for column_name, cells in columns:
            if self._is_plain_column(cells):
                plain_columns.append((column_name, cells))
            else:
                self._count_votes(column_name, select_text_cells(cells), votes, examples, DETECTION_SAMPLE_SIZE)
        first, second = self.choices
        is_contested = bool(votes[second]) or self.choice == second
        for column_name, cells in plain_columns if is_contested else self._select_distinct_columns(plain_columns):
            self._count_votes(column_name, cells, votes, examples, 1)
            # A plain column can only vote for the first format, so it cannot change a unanimous vote for it.
            if votes[first] and not is_contested:
                break
        self._update_choice(votes, examples)

    def _count_votes(
        self,
        column_name: str,
        text_cells: pl.Series,
        votes: Counter[Choice],
        examples: dict[Choice, str],
        sample_size: int,
    ) -> None:
        """Add one column to `votes`, `examples` and the ambiguities. A smaller sample's cells get more votes each."""
        relevant_cells = text_cells.filter(text_cells.str.contains(self.relevant_pattern))
        if relevant_cells.is_empty():
            return
        mask, ambiguous_cells = relevant_cells.str.contains(self.ambiguous_pattern), []
        # The two groups are sampled separately, so that the larger cannot displace the smaller.
        for group in (relevant_cells.filter(mask), relevant_cells.filter(~mask)):
            for cell in sample_cells(group, sample_size):
                candidates = self._parse_candidates(cell)
                if len(candidates) == 1:
                    (choice,) = candidates
                    votes[choice] += min(len(group), DETECTION_SAMPLE_SIZE // sample_size)
                    examples.setdefault(choice, _describe_cell(cell, column_name))
                elif len(set(candidates.values())) > 1:
                    ambiguous_cells.append(cell)
        if ambiguous_cells:
            self._ambiguities.setdefault(
                self._classify_ambiguity(ambiguous_cells, text_cells), _describe_cell(ambiguous_cells[0], column_name)
            )

    def _select_distinct_columns(self, columns: list[tuple[str, pl.Series]]) -> Iterator[tuple[str, pl.Series]]:
        """Yield one of the plain `columns` for each combination of the kinds of cell that they contain."""
        yield from columns[:1]
        if len(columns) > 1:
            # A polars call has a fixed cost, so the columns of a wide table are searched together.
            cells = pl.concat([cells for _, cells in columns])
            is_ambiguous = cells.str.contains(self.ambiguous_pattern)
            is_decisive = cells.str.contains(".", literal=True) & ~is_ambiguous
            masks = (is_ambiguous, is_decisive, cells.str.contains(_THREE_DIGIT_PATTERN))
            kinds = np.stack([mask.fill_null(False).to_numpy().reshape(len(columns), -1).any(1) for mask in masks], 1)
            yield from (columns[index] for index in sorted(np.unique(kinds, axis=0, return_index=True)[1]) if index)

    def _is_plain_column(self, cells: pl.Series) -> bool:
        """Return whether all `cells` are valid in the first format, and so uniform that one represents its group."""
        return False

    def _update_choice(self, votes: Counter[Choice], examples: dict[Choice, str]) -> None:
        first, second = self.choices
        majority = None if votes[first] == votes[second] else max(self.choices, key=lambda choice: votes[choice])
        use_default = not votes and self._ambiguities and self._default_ambiguities.issuperset(self._ambiguities)
        self.choice = self.choice or majority or (first if use_default else None)
        if not self._ambiguities:
            # No cell can have been misparsed: each cell in the other format gets its own error.
            return
        problem = f"{next(iter(self._ambiguities.values()))} is ambiguous"
        hint = f"pass {format_option(self.option_name, first)} or {format_option(self.option_name, second)}"
        if self.choice is None:
            raise InputError(f"{problem}, and no other cell determines the format; {hint}", code="ambiguous_input")
        if majority not in (None, self.choice):
            raise InputError(
                f"{problem}: expected the format {self.choice}, but {examples[majority]} has {majority}; {hint}",
                code="ambiguous_input",
            )

    def _classify_ambiguity(self, ambiguous_cells: list[str], text_cells: pl.Series) -> str:
        return "any"


class DecimalSeparatorDetector(_FormatDetector[DecimalSeparator]):
    """Detects a table's decimal separator. `point_ambiguities` resolve to `point` if no cell determines it."""

    option_name = "decimal"
    choices = get_args(DecimalSeparator)
    relevant_pattern = "[.,]"
    ambiguous_pattern = r"^[^0-9.,]*(\p{L}\. ?)?[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"

    def __init__(self, explicit_choice: str | None, point_ambiguities: frozenset[Ambiguity]) -> None:
        super().__init__(
            explicit_choice,
            lambda cell: number.candidates if (number := parse_formatted_number(cell)) else {},
            point_ambiguities,
        )

    def _is_plain_column(self, cells: pl.Series) -> bool:
        return cast_plain_numbers(cells) is not None

    def _classify_ambiguity(self, ambiguous_cells: list[str], text_cells: pl.Series) -> Ambiguity:
        if any("," in cell for cell in ambiguous_cells):
            return "1,234"
        return "1.234 beside 950" if text_cells.str.contains(_THREE_DIGIT_PATTERN).any() else "1.234"


class DateOrderDetector(_FormatDetector[DateOrder]):
    """Detects one column's date order. `training_order` applies unless there is an `explicit_choice`."""

    option_name = "date_order"
    choices = get_args(DateOrder)
    relevant_pattern = r"(^|\s)[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}"
    ambiguous_pattern = r"(^|\s)(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/]"

    def __init__(self, explicit_choice: str | None, training_order: DateOrder | None = None) -> None:
        super().__init__(explicit_choice, parse_date_candidates)
        self.choice = self.choice or training_order


def _describe_cell(cell: str, column_name: str) -> str:
    return f"{format_cell(cell)} in column {format_cell(column_name)}"
