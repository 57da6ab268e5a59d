"""Inference of a training column's type: number, duration, date, boolean or category."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.errors import ErrorDetail, InputError, format_option
from demur.table.column_matching import split_words
from demur.table.inference.category_inference import infer_categories
from demur.table.inference.sentinel_detection import detect_sentinels
from demur.table.inference.temporal_inference import infer_century_start, infer_clock_format, is_date_column
from demur.table.parsing.categories import compute_category_key, is_boolean
from demur.table.parsing.column_parser import (
    cast_plain_numbers,
    count_spellings,
    has_categorical_dtype,
    parse_column,
    parse_plain_numbers,
    sample_texts,
    select_text_cells,
)
from demur.table.parsing.dates import parse_date_candidates
from demur.table.parsing.durations import parse_duration
from demur.table.parsing.locale_detection import DateOrderDetector
from demur.table.parsing.normalization import (
    CONTAINER_TYPES,
    MAX_CELL_LENGTH,
    MISSING_SPELLINGS,
    format_cell,
    format_names,
    format_row_count,
    normalize_key,
)
from demur.table.parsing.numbers import PADDED_DASH_PATTERN, parse_formatted_number
from demur.table.parsing.percentages import are_fractions, check_percentage_scale
from demur.table.parsing.row_parser import decode_value
from demur.table.parsing.sentinels import SentinelMasker
from demur.table.parsing.units import compute_unit_key
from demur.table.schema import Column, DecimalSeparator, Labels, ZeroDashes

# Up to this many distinct numbers mixed with text are category codes, as in 1, 2, 3, other.
MAX_NUMERIC_CODES = 20
# Up to this fraction of invalid cells are treated as typos. More indicate a systematic error to report.
MAX_INVALID_FRACTION = 0.05
# More distinct suffixes than this are parts of codes, as in 12A and 14F, and not units.
MAX_UNITS = 3
# Enough for every letter case and padding of the spellings of true, false and missing.
MAX_BOOLEAN_SPELLINGS = 200

# Digits are a category code if they have a leading zero, or exceed the precision of a float.
_DIGIT_CODE_PATTERN = r"^\s*(0[0-9]+|[0-9]{17,})\s*$"
_CODE_NAME_WORDS = frozenset({"id", "uuid", "guid", "code", "zip", "zipcode", "postcode"})
IDENTIFIER_WORDS = frozenset({"id", "uuid", "guid", "key", "no", "nr", "number", "ref", "#"})


@dataclass(frozen=True)
class InferredColumn:
    """A column's schema and its parsed `values` (row_count,), with `notes` on the cells that became missing."""

    column: Column
    values: NDArray[np.float64]
    notes: tuple[str, ...] = ()

    @property
    def non_missing_values(self) -> NDArray[np.float64]:
        return self.values[~np.isnan(self.values)]


class _NumberForms(NamedTuple):
    unit_counts: Counter[str | None]
    """The number of numeric cells with each unit, under the unit's most frequent spelling."""
    are_units_symbols: bool
    text_counts: Counter[str]
    """The cells that are neither numeric nor missing."""
    distinct_number_count: int
    zero_dashes: ZeroDashes


@dataclass(frozen=True)
class TypeInferrer:
    """Infers the types of one training table's columns, and parses them."""

    source_rows: NDArray[np.intp]
    """(row_count,) each row's index in the source, for messages."""
    decimal: DecimalSeparator | None
    date_order: str | None
    labels: Labels | None = None
    """None while the target itself is parsed."""

    def infer_column(self, name: str, cells: pl.Series) -> InferredColumn:
        """Parse `cells` as their declared type, or as the first that fits: boolean, date, number, category."""
        if has_categorical_dtype(cells):
            return self.parse_category_column(name, cells)
        numbers = None if self.decimal == "comma" else cast_plain_numbers(cells)
        # With a fractional part, no cell is a code whose spelling matters, and the checks below need no text.
        if numbers is not None and (np.abs(np.modf(numbers.to_numpy())[0]) > 0).any():
            cells = numbers
        if _is_boolean_column(cells):
            return self._parse_column_leniently(cells, Column(name=name, kind="boolean", categories=("false", "true")))
        if is_date_column(name, cells, may_be_identifier=get_last_word(name) in IDENTIFIER_WORDS | _CODE_NAME_WORDS):
            return self._parse_date_column(name, cells)
        if column := _infer_duration_column(name, cells):
            return self._parse_column_leniently(cells, column)
        return self._infer_number_column(name, cells) or self.parse_category_column(name, cells)

    def parse_category_column(self, name: str, cells: pl.Series) -> InferredColumn:
        """Parse `cells` as categories, regardless of their content."""
        column = Column(name=name, kind="category", categories=infer_categories(cells, self.labels))
        return self._parse_column_leniently(cells, column)

    def parse_passthrough_column(self, name: str, cells: pl.Series) -> InferredColumn:
        """Parse `cells` as numbers without missing values, which an imported network requires."""
        column = Column(name=name, kind="number", required=True)
        values, errors = parse_column(cells, column, self.decimal)
        if errors:
            raise InputError(
                f"{self._get_first_error(name, errors)}; an imported network accepts only numbers", code="invalid_row"
            )
        return InferredColumn(column, values)

    def parse_number_column(self, name: str, cells: pl.Series) -> InferredColumn:
        """Parse `cells` as numbers in their most frequent unit, however few distinct values they have."""
        if column := _infer_duration_column(name, cells):
            return self._parse_column_leniently(cells, column)
        return self._parse_numbers(name, cells, self._count_number_forms(cells))

    def _parse_date_column(self, name: str, cells: pl.Series) -> InferredColumn:
        detector = DateOrderDetector(self.date_order)
        detector.observe_columns([(name, cells)])
        column = Column(name=name, kind="date", date_order=detector.choice)
        inferred = _mask_sentinels(self._parse_column_leniently(cells, column))
        if not len(inferred.non_missing_values):
            return inferred
        texts = sample_texts(select_text_cells(cells))
        has_two_digit_years = any(
            parse_date_candidates(text, 1900) != parse_date_candidates(text, 2000) for text in texts
        )
        century_start = infer_century_start(name, inferred.non_missing_values, has_two_digit_years=has_two_digit_years)
        column = inferred.column.model_copy(update={"century_start": century_start})
        return InferredColumn(column, parse_column(cells, column, self.decimal)[0], inferred.notes)

    def _infer_number_column(self, name: str, cells: pl.Series) -> InferredColumn | None:
        """Parse `cells` as numbers, or return None if they are categories."""
        if not may_be_numeric(cells):
            return None
        unit_counts, are_units_symbols, text_counts, distinct_number_count, _ = forms = self._count_number_forms(cells)
        if (
            text_counts.total() >= unit_counts.total()
            or (len(unit_counts.keys() - {None}) > MAX_UNITS and not are_units_symbols)
            or (distinct_number_count <= MAX_NUMERIC_CODES and (text_counts or not are_units_symbols))
            or (len(text_counts) > MAX_NUMERIC_CODES and text_counts.total() > MAX_INVALID_FRACTION * len(cells))
        ):
            return None
        has_code_name = get_last_word(name) in _CODE_NAME_WORDS
        inferred = self._parse_numbers(name, cells, forms)
        is_code = has_code_name and inferred.column.unit is None and (inferred.non_missing_values % 1 == 0).all()
        return None if is_code else inferred

    def _count_number_forms(self, cells: pl.Series, expected_unit: str | None = None) -> _NumberForms:
        plain_numbers = parse_plain_numbers(cells, self.decimal)
        other_rows = np.flatnonzero(np.isnan(plain_numbers))
        spelling_counts = count_spellings(cells.gather(other_rows)) if len(other_rows) else Counter()
        unit_counts: Counter[str | None] = Counter({None: len(cells) - len(other_rows)})
        distinct_number_count, text_counts = len(np.unique(plain_numbers[~np.isnan(plain_numbers)])), Counter[str]()
        symbols, has_zero = set(), bool((plain_numbers == 0).any())
        for text, count in spelling_counts.items():
            if number := parse_formatted_number(text, expected_unit):
                unit_counts[number.unit] += count
                distinct_number_count += 1
                symbols.add(number.unit if number.has_symbol else None)
            elif normalize_key(text).lstrip("+-") not in MISSING_SPELLINGS | {"inf", "infinity"}:
                text_counts[text] += count
        unit_by_key: dict[str | None, str | None] = {}
        merged_counts: Counter[str | None] = Counter()
        for unit, count in (+unit_counts).most_common():
            merged_counts[unit_by_key.setdefault(unit and compute_unit_key(unit), unit)] += count
        main_unit = next(filter(None, merged_counts), None)
        if text_counts and main_unit and expected_unit is None:
            # Tsh 950 is a number only beside Tsh 1,200.
            return self._count_number_forms(cells, main_unit)
        are_units_symbols = symbols.issuperset(filter(None, merged_counts))
        zero_dashes = _infer_zero_dashes(spelling_counts, has_zero)
        return _NumberForms(merged_counts, are_units_symbols, text_counts, distinct_number_count, zero_dashes)

    def _parse_numbers(self, name: str, cells: pl.Series, forms: _NumberForms) -> InferredColumn:
        unit = _select_unit(name, forms, len(cells), self._suggest_options(name))
        column = Column(name=name, kind="number", unit=unit, zero_dashes=forms.zero_dashes)
        inferred = _mask_sentinels(self._parse_column_leniently(cells, column))
        column = inferred.column.model_copy(update={"is_fraction": are_fractions(inferred.values)})
        check_percentage_scale(cells, column, self.decimal)
        return replace(inferred, column=column)

    def _parse_column_leniently(self, cells: pl.Series, column: Column) -> InferredColumn:
        """Parse `cells`, treating one invalid cell, or up to `MAX_INVALID_FRACTION` of them, as missing."""
        values, errors = parse_column(cells, column, self.decimal)
        if not errors:
            return InferredColumn(column, values)
        first_error, affected_rows = self._get_first_error(column.name, errors), format_row_count(len(errors))
        if len(errors) > max(1, MAX_INVALID_FRACTION * len(cells)):
            raise InputError(
                f"{first_error} (invalid in {affected_rows}); correct them, or {self._suggest_options(column.name)}",
                code="invalid_row",
            )
        return InferredColumn(
            column, values, (f"Treated an invalid cell as missing in {affected_rows}, first at {first_error}.",)
        )

    def _suggest_options(self, column_name: str) -> str:
        if self.labels is None:
            return f"pass {format_option('task', 'classification')}"
        return (
            f"pass {format_cell(column_name)} to the {format_option('categorical')} or {format_option('ignore')} option"
        )

    def _get_first_error(self, column_name: str, errors: dict[int, str]) -> ErrorDetail:
        row = min(errors)
        return ErrorDetail(int(self.source_rows[row]), column_name, errors[row])


def get_last_word(column_name: str) -> str:
    """Return the last word in lowercase: `id` for customer_id, customerID and Customer Id."""
    return "".join(split_words(column_name)[-1:])


def has_oversized_cells(cells: pl.Series) -> bool:
    """Return whether too many cells exceed `MAX_CELL_LENGTH` to treat them as missing."""
    if cells.dtype.is_numeric():
        return False
    lengths = select_text_cells(cells).str.len_chars().to_numpy()
    return bool(np.count_nonzero(lengths > MAX_CELL_LENGTH) > max(1, MAX_INVALID_FRACTION * len(cells)))


def is_nested_column(cells: pl.Series) -> bool:
    """Return whether most non-null cells are lists or objects."""
    if cells.dtype != pl.Object:
        return cells.dtype.is_nested()
    is_nested = [isinstance(cell, CONTAINER_TYPES) for cell in cells.to_list() if cell is not None]
    return sum(is_nested) > len(is_nested) / 2


def is_mostly_numeric_text(cells: pl.Series) -> bool:
    """Return whether most of a sample of the text cells are numbers, under either decimal separator."""
    if cast_plain_numbers(cells) is not None:
        return True
    texts = sample_texts(select_text_cells(cells))
    return sum(parse_formatted_number(text) is not None for text in texts) > len(texts) / 2


def may_be_numeric(cells: pl.Series) -> bool:
    """Return whether most `cells` are numbers or durations, and none has the form of a code."""
    if has_categorical_dtype(cells) or _has_digit_codes(cells):
        return False
    if cells.dtype.is_numeric() or cells.dtype in (pl.Duration, pl.Time):
        return True
    texts = [] if cells.dtype.is_temporal() else sample_texts(cells)
    if _are_mostly_durations(texts):
        return True
    numbers = list(filter(None, map(parse_formatted_number, texts)))
    unit_keys = {compute_unit_key(number.unit) for number in numbers if number.unit and not number.has_symbol}
    return len(numbers) > len(texts) / 2 and len(unit_keys) <= MAX_UNITS


def _are_mostly_durations(texts: list[str]) -> bool:
    return sum(parse_duration(text, "h:mm") is not None for text in texts) > len(texts) / 2


def _infer_duration_column(name: str, cells: pl.Series) -> Column | None:
    """Return a column in seconds if `cells` are times of day, or durations that are not all in one unit."""
    column = Column(name=name, kind="number", unit="s", clock_format="h:mm")
    if cells.dtype in (pl.Duration, pl.Time):
        return column
    texts = sample_texts(cells) if cells.dtype in (pl.String, pl.Object) else []
    if not _are_mostly_durations(texts):
        return None
    counts = {
        text: count for text, count in count_spellings(cells).items() if normalize_key(text) not in MISSING_SPELLINGS
    }
    durations = [text for text in counts if text == "0" or parse_duration(text, "h:mm") is not None]
    if sum(counts.values()) - sum(counts[text] for text in durations) > max(1, MAX_INVALID_FRACTION * len(cells)):
        return None
    if not any(":" in text for text in durations):
        numbers = list(map(parse_formatted_number, durations))
        unit_keys = {compute_unit_key(number.unit) for number in numbers if number and number.unit}
        if len(durations) <= MAX_NUMERIC_CODES or (all(numbers) and len(unit_keys) == 1):
            return None
    return column.model_copy(update={"clock_format": infer_clock_format(counts)})


def _infer_zero_dashes(spelling_counts: Counter[str], has_zero: bool) -> ZeroDashes:
    dashes = [text for text in spelling_counts if text.strip() == "-"]
    if has_zero and " - " in dashes:
        # The Accounting format writes no 0, so this is a missing value between padded delimiters.
        return "none"
    # A program may trim the padding from the cells to score.
    return "all" if dashes and all(map(PADDED_DASH_PATTERN.fullmatch, dashes)) else "padded"


def _mask_sentinels(inferred: InferredColumn) -> InferredColumn:
    """Detect the column's sentinels, store them in its schema, and replace them with NaN."""
    if not (sentinels := detect_sentinels(inferred.column, inferred.non_missing_values)):
        return inferred
    column = inferred.column.model_copy(update={"sentinels": sentinels})
    values = SentinelMasker([column]).mask_values(inferred.values[:, None].copy())[:, 0]
    note = (
        f"Treated {' and '.join(str(decode_value(column, sentinel)) for sentinel in sentinels)} in column "
        f"{format_cell(column.name)} as missing in "
        f"{format_row_count(int(np.isnan(values).sum() - np.isnan(inferred.values).sum()))}: "
        "it is a code far outside the other values."
    )
    return InferredColumn(column, values, (*inferred.notes, note))


def _select_unit(column_name: str, forms: _NumberForms, row_count: int, hint: str) -> str | None:
    """Return the most frequent unit. A number without a unit is compatible with $5 or 5%, but not with 5k."""
    are_units_symbols = forms.are_units_symbols
    ranking = [(unit, count) for unit, count in forms.unit_counts.most_common() if unit or not are_units_symbols]
    if sum(count for _, count in ranking[1:]) > (0 if are_units_symbols else MAX_INVALID_FRACTION * row_count):
        raise InputError(
            f"column {format_cell(column_name)} mixes the units "
            f"{format_names([unit or 'none' for unit, _ in ranking])}; convert it to one unit, "
            f"or {hint}",
            code="ambiguous_input",
        )
    return ranking[0][0] if ranking else None


def _is_boolean_column(cells: pl.Series) -> bool:
    if cells.dtype.is_numeric() and cells.max() != 1:
        return False
    if cells.dtype.is_temporal() or (cells.dtype != pl.Object and cells.n_unique() > MAX_BOOLEAN_SPELLINGS):
        return False
    keys = set(map(compute_category_key, count_spellings(cells)))
    # "Unknown" may carry information that a blank does not, so it makes the column categorical.
    return is_boolean(keys) and not keys & {"unknown", "none"}


def _has_digit_codes(cells: pl.Series) -> bool:
    if cells.dtype.is_numeric():
        return cells.dtype.is_integer() and bool((cells.cast(pl.Float64).abs() >= 1e16).any())
    texts = select_text_cells(cells)
    # If any cell has a fractional part, leading zeros are only padding.
    return (
        texts.str.contains(_DIGIT_CODE_PATTERN).any() and not texts.str.contains(r"^\s*-?[0-9]*[.,][0-9]*[1-9]").any()
    )
