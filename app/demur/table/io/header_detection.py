"""Detection of the header below any titles, and the tests on cells that distinguish other rows from data."""

import re
from collections.abc import Sequence

from demur.table.column_matching import ColumnMatcher
from demur.table.parsing.normalization import MISSING_SPELLINGS, normalize_key, normalize_whitespace

# Far more than any title block, and few enough to read at once.
HEADER_SEARCH_ROWS = 100
# A longer cell is not compared with the column names, which bounds the cost of normalizing it.
MAX_NAME_LENGTH = 2_000

_NUMBER_PATTERN = re.compile(r"[^\w(\[]{0,3}[0-9][0-9.,' ]{0,40}([eE][-+]?[0-9]+)?\W{0,2}")

type TextRow = Sequence[str | None]


def count_expected_names(row: TextRow, expected_names: Sequence[str]) -> int:
    """Count the `expected_names` that occur in `row`, by the rules of `ColumnMatcher`."""
    matcher = ColumnMatcher(cell for cell in row if cell and len(cell) <= MAX_NAME_LENGTH)
    return sum(bool(matcher.find_indices(name)) for name in expected_names)


def find_header_index(rows: Sequence[TextRow], expected_names: Sequence[str]) -> int:
    """Return the index of the first row that has the most `expected_names` and is too wide to be a title."""
    # A row's width is its number of non-blank cells.
    widths = [sum(bool(cell and cell.strip()) for cell in row) for row in rows]
    median_width = sorted(widths, reverse=True)[sum(map(bool, widths)) // 2]
    ranks = {}
    for index in [index for index, width in enumerate(widths) if width > median_width / 2] or [0]:
        # A note above the table may name a column too. The header spans every column but an unnamed index column.
        ranks[index] = (count_expected_names(rows[index], expected_names), widths[index] >= median_width - 1)
        if ranks[index] == (len(expected_names), True) and len(rows[index]) >= median_width:
            return index
    return max(ranks, key=ranks.__getitem__)


def normalize_column_names(header: TextRow) -> list[str]:
    """Normalize whitespace, and name unnamed columns as pandas does, so that a file and its frame agree."""
    return [normalize_whitespace(name or "") or f"Unnamed: {index}" for index, name in enumerate(header)]


def strip_cells(row: TextRow) -> list[str]:
    """Return the cells without surrounding whitespace, cut to `MAX_NAME_LENGTH`, with "" for null."""
    return [cell.strip()[:MAX_NAME_LENGTH] if cell else "" for cell in row]


def is_number(cell: str) -> bool:
    """Return whether a stripped cell looks like a number in any locale, with at most a sign or symbol."""
    return bool(_NUMBER_PATTERN.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Return whether a stripped cell has letters but no digits, and is not a spelling of a missing value."""
    has_only_letters = any(map(str.isalpha, cell)) and not any(map(str.isdigit, cell))
    return has_only_letters and normalize_key(cell) not in MISSING_SPELLINGS
