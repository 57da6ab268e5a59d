"""Detection of totals and footnotes, in blocks of String columns that end with `POSITION` and `ERROR`."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from demur.table.io.header_detection import is_number, is_text, strip_cells

POSITION, ERROR = "position", "error"
"""The columns with a row's index in the source, and with its error or null."""

# The last rows of a table, which may be totals and footnotes on the evidence of their position.
FOOTER_ROWS = 20
# Above the footer, a row is examined only if one of this many first columns is conspicuous.
LEADING_COLUMNS = 3
# The sums that a row is compared with cover this many rows above it, in this many columns.
CONTEXT_ROWS, CONTEXT_COLUMNS = 1_000, 8
# After this many distinct labels in data rows, only the footer is compared with sums, which takes milliseconds.
MAX_DATA_LABELS = 200

TOTALS_MESSAGE = "expected a data row, got a row of totals; remove it"
FOOTNOTE_MESSAGE = "expected a data row, got a footnote or heading; remove it"

_SUBTOTAL_WORDS = r"(sub|sous|grand)[- ]?totals?|zwischensumme|gesamt(summe|ergebnis)|total général|小計|小计|소계"
_SUM_WORDS = (
    rf"{_SUBTOTAL_WORDS}|tota(ls?|les?|al|lt|ux|is)|sum|summe|summa|suma|soma|somme|(ins)?gesamt|ergebnis|razem"
    r"|celkem|összesen|yhteensä|toplam|итого?|всего|合計|合计|总计|総計|합계"
)
_STATISTIC_WORDS = (
    r"averages?|avg|mean|median|min(imum)?|max(imum)?|count|st\.?d(ev)?|overall|mittelwert|durchschnitt|moyenne"
    r"|m[eé]dia|promedio|gemiddelde?|среднее|平均|평균"
)
_ANY_WORD = rf"(?i)({_SUM_WORDS}|{_STATISTIC_WORDS})"
# A label is one of the words with up to two more on each side, such as "North East Total".
_LABEL_PATTERN = re.compile(rf"(?i)(\S+ ){{0,2}}\W*({_SUM_WORDS}|{_STATISTIC_WORDS})\W*( \S+){{0,2}}")
_BARE_LABEL_PATTERN = re.compile(
    rf"(?i)\W*((?P<subtotal>{_SUBTOTAL_WORDS})|(?P<sum>{_SUM_WORDS})|{_STATISTIC_WORDS})\W*(\(.*\))?"
)
_FOOTNOTE_MARKER_PATTERN = re.compile(
    r"(?i)[*†‡©¹²³]+\s*[^\W\d]|(#|[(\[]\w[)\]])\s|(sources?|notes?|quelle|fuente|fonte|hinweis|источник)\s*:"
)
# Text of this many words is a sentence, not a name.
_MIN_SENTENCE_WORDS = 3


def find_blank_rows(block: pl.DataFrame, column_indices: Iterable[int]) -> pl.Series:
    """Return True for each row that is blank in all the columns `column_indices`."""
    is_blank = pl.repeat(True, block.height, eager=True)
    for index in column_indices:
        is_blank &= block.to_series(index).fill_null("").str.strip_chars() == ""
        # The first column nearly always rules out every row.
        if not is_blank.any():
            break
    return is_blank


class SummaryRowDetector:
    """Flags the totals and footnotes in consecutive blocks of one table with at least two columns.

    A label alone is not evidence, because `Average` is also a rating and `Total` a brand.

    Args:
        sample_rows: The stripped cells of the table's first rows.
        number_columns: The indices of the columns that hold numbers.
        expected_columns: The indices of the columns that the caller requires.
    """

    def __init__(self, sample_rows: list[list[str]], number_columns: set[int], expected_columns: set[int]) -> None:
        self._number_columns, self._expected_columns = number_columns, expected_columns
        data_rows = [cells for cells in sample_rows if not _may_be_summary(cells)]
        self._filled_text_columns = {
            index for index, cells in enumerate(zip(*data_rows, strict=True)) if all(cells)
        } - number_columns
        self._max_word_count = max((len(cells[0].split()) for cells in data_rows), default=math.inf)
        self._data_labels: set[tuple[int, str]] = set()
        """The (column index, cell) pairs that look like a label of totals, and have occurred in a data row."""
        self._context: list[pl.DataFrame] = []

    def flag_rows(self, rows: pl.DataFrame, row_count: int, *, is_last: bool) -> pl.DataFrame:
        """Return the first `row_count` of `rows`, with an error for each summary row.

        `is_last` says whether `rows` extends to the end of the table.
        """
        chunk = rows[:row_count]
        footer_start = _find_footer_start(rows) if is_last else row_count
        history = pl.concat([*self._context, chunk])
        offset = history.height - row_count
        messages: dict[int, str] = {}
        for row in sorted({*self._find_candidates(chunk), *range(footer_start, row_count)}):
            *raw_cells, position, error = chunk.row(row)
            cells, is_footer, stop = strip_cells(raw_cells), row >= footer_start, offset + row
            if error:
                continue
            follows_break = (
                is_footer and stop > 0 and (stop - 1 in messages or history[POSITION][stop - 1] < position - 1)
            )
            if self._is_totals_row(cells, history, stop, messages, is_footer=is_footer):
                messages[stop] = TOTALS_MESSAGE
            elif self._is_footnote(cells, follows_break=follows_break):
                messages[stop] = FOOTNOTE_MESSAGE
        if messages:
            history = history.with_columns(history[ERROR].clone().scatter(list(messages), list(messages.values())))
        # Long rows get a shorter context, so that it takes no more memory than a few chunks.
        self._context = [history.tail(CONTEXT_ROWS if history.estimated_size() < 1e8 else FOOTER_ROWS)]
        return history[offset:]

    def _find_candidates(self, chunk: pl.DataFrame) -> pl.Series:
        """Return the indices of the rows that have a label, or only text at their start."""
        width = chunk.width - 2
        is_candidate = find_blank_rows(chunk, range(min(2, width - 1), width))
        if is_candidate.any():
            is_candidate &= chunk.to_series().str.contains(r"\S\s+\S|[:*†‡©]")
        for index in range(min(LEADING_COLUMNS, width)):
            cells = chunk.to_series(index)
            if (has_word := cells.str.contains(_ANY_WORD)).any():
                data_labels = pl.Series(
                    [cell for column, cell in self._data_labels if column == index], dtype=pl.String
                )
                is_candidate |= has_word & ~cells.is_in(data_labels.implode())
        return is_candidate.arg_true()

    def _is_footnote(self, cells: list[str], *, follows_break: bool) -> bool:
        if not any(map(str.isalpha, cells[0])) or any(cells[min(2, len(cells) - 1) :]):
            return False
        is_text_table = self._max_word_count >= _MIN_SENTENCE_WORDS
        if _FOOTNOTE_MARKER_PATTERN.match(cells[0]):
            return not is_text_table or len(cells) > _MIN_SENTENCE_WORDS
        word_count = len(cells[0].split())
        is_sentence = word_count >= _MIN_SENTENCE_WORDS and word_count > 2 * self._max_word_count
        is_heading = cells[0].endswith(":")
        return not cells[1] and (
            (follows_break and len(cells) > 2) or (not is_text_table and (is_sentence or is_heading))
        )

    def _is_totals_row(
        self, cells: list[str], history: pl.DataFrame, stop: int, messages: dict[int, str], *, is_footer: bool
    ) -> bool:
        """Classify the row at index `stop` of `history`. `messages` has the summary rows found in it so far."""
        labels = [(index, cell) for index, cell in enumerate(cells) if _LABEL_PATTERN.fullmatch(cell[:100])]
        if not self._data_labels.isdisjoint(labels):
            return False
        text_count = sum(is_text(cell) and cell.lower() != "all" for cell in cells)
        if not labels:
            # The label may be absent, or in another language.
            return is_footer and text_count <= 1 and self._matches_rows_above(cells, history, stop, messages, False)
        is_under_limit = len(self._data_labels) < MAX_DATA_LABELS
        if stop and text_count <= len(labels):
            index, label = labels[0]
            # In a required column, a statistic's name is more likely a category.
            match = _BARE_LABEL_PATTERN.fullmatch(label)
            is_decisive = index not in self._expected_columns or bool(match and match["sum"])
            other_text_columns = self._filled_text_columns - {index for index, _ in labels}
            lacks_text = bool(other_text_columns) and not any(cells[index].strip("-") for index in other_text_columns)
            is_new = is_footer and not (history.to_series(index)[:stop] == label).any()
            if (
                (match and (match["subtotal"] or index in self._number_columns or (is_decisive and is_new)))
                or (lacks_text and (is_decisive or is_new))
                or ((is_footer or is_under_limit) and self._matches_rows_above(cells, history, stop, messages, True))
            ):
                return True
        if is_under_limit:
            self._data_labels.update(labels)
        return False

    def _matches_rows_above(
        self, cells: list[str], history: pl.DataFrame, stop: int, messages: dict[int, str], has_label: bool
    ) -> bool:
        """Return whether most numbers in `cells` are the sums, or with a label the means, of the rows above."""
        indices = [index for index in sorted(self._number_columns) if is_number(cells[index])][:CONTEXT_COLUMNS]
        if len(indices) < (1 if has_label else 2):
            return False
        start = max(0, stop - CONTEXT_ROWS)
        window = history[start : stop + 1].select(*map(_parse_numbers, indices), pl.col(ERROR).is_null())
        numbers = np.ma.masked_invalid(window.drop(ERROR).to_numpy())
        is_data = window[ERROR].to_numpy()[:-1] & np.array([row not in messages for row in range(start, stop)], bool)
        # A total covers all the rows, and a subtotal the rows since the last summary row.
        group_start = np.flatnonzero(~is_data).max(initial=-1) + 1
        with np.errstate(all="ignore"):
            return any(
                _is_aggregate([cells[index] for index in indices], numbers[-1], rows, has_label=has_label)
                for rows in (numbers[:-1][is_data], numbers[group_start:-1])
                if len(rows) >= (2 if has_label else 3)
            )


def _is_aggregate(cells: list[str], values: Any, rows: Any, *, has_label: bool) -> bool:
    """Compare the masked arrays `values` (column_count,), which `cells` spell, and `rows` (row_count, column_count)."""
    sums, means, maxima = rows.sum(0), rows.mean(0), rows.max(0)
    is_match = (abs(values - sums) <= 1e-3 * abs(sums)) & (sums != 0)
    if len(rows) == CONTEXT_ROWS:
        # The sum of a longer table is at least the sum of its last rows.
        is_match |= (values >= sums) & (sums > 10 * maxima) & (maxima > 0)
    if has_label and len(cells) > 1:
        rounding_errors = np.array([0.5 * 0.1 ** len(re.split("[.,]", f"{cell}.")[1]) for cell in cells])
        is_match |= (abs(values - means) <= rounding_errors) & (means < maxima)
    # Without a label, small integers are too often equal to a sum by chance.
    is_distinctive = any(sum(map(str.isdigit, cell)) > 2 for cell in cells) and (values > maxima).filled(False).any()
    return bool(is_match.filled(False).mean() > 0.5 and (has_label or is_distinctive))


def _may_be_summary(cells: list[str]) -> bool:
    """Return whether a row has a label, or consists of one or two cells of text in a wider table."""
    is_sparse = not any(cells[min(2, len(cells) - 1) :]) and not any(map(is_number, cells))
    return is_sparse or any(_LABEL_PATTERN.fullmatch(cell[:100]) for cell in cells)


def _find_footer_start(rows: pl.DataFrame) -> int:
    """Return the index of the last row that may be data. It is in the footer, as it may be totals without a label."""
    start = max(0, rows.height - FOOTER_ROWS)
    for row in range(rows.height - 1, start, -1):
        *cells, _, error = rows.row(row)
        if not error and not _may_be_summary(strip_cells(cells)):
            return row
    return start


def _parse_numbers(column_index: int) -> pl.Expr:
    """Parse a column approximately, before its locale is known."""
    text = pl.nth(column_index).str.replace_all(r"[^0-9.,eE-]", "")
    has_decimal_comma = text.str.contains(r",([0-9]{1,2}|[0-9]{4,})$")
    return (
        pl.when(has_decimal_comma)
        .then(text.str.replace_all(".", "", literal=True).str.replace(",", "."))
        .otherwise(text.str.replace_all(",", ""))
        .cast(pl.Float64, strict=False)
    )
