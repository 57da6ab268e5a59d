"""Normalization of text, booleans and missing values, and formatting of cells for messages."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

# Normalized spellings of a missing value in a column of any kind.
ALWAYS_MISSING_SPELLINGS = frozenset(
    {"", "?", "n/a", "n.a.", "n.a", "nan", "nat", "null", "(null)", "<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
# The additional spellings are missing in a number column, but can be categories: NA may be North America.
MISSING_SPELLINGS = ALWAYS_MISSING_SPELLINGS.union(
    {"na", "none", "nil", "missing", "unknown", ".", "-", "--", "\u2013", "\u2014"}
)

BOOLEAN_SPELLINGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}

# In characters, as in Excel. Unicode normalization can multiply a text's length by 18, so longer text skips it.
MAX_CELL_LENGTH = 32_767

# Enough to identify a cell, while an error message cannot echo a large request.
MAX_QUOTED_LENGTH = 40
MAX_LISTED_NAMES = 12

# Built once, because every cell of a request may be checked against them.
_BOOLEAN_TYPES = (bool, np.bool_)
_FLOAT_TYPES = (float, np.floating)
CONTAINER_TYPES = (list, tuple, dict, set, np.ndarray)

_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\ufeff"))


class CellError(ValueError):
    """A cell that cannot be parsed. The caller that catches it adds the row and the column."""


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which Python allows and UTF-8 does not, with backslash escapes."""
    return text.encode(errors="backslashreplace").decode()


def normalize_whitespace(text: str) -> str:
    """Collapse whitespace, remove invisible characters, and compose accents (NFC)."""
    if len(text) > MAX_CELL_LENGTH:
        return replace_surrogates(text)
    return " ".join(unicodedata.normalize("NFC", replace_surrogates(text).translate(_INVISIBLE_CHARACTERS)).split())


def normalize_key(text: str, keep_case: bool = False) -> str:
    """Return the comparison key of a name or value: NFKC, case-folded, with whitespace collapsed."""
    if len(text) > MAX_CELL_LENGTH:
        return text
    if text.isascii() and "\0" not in text:
        text = " ".join(text.split())
        return text if keep_case else text.lower()
    text = normalize_whitespace(unicodedata.normalize("NFKC", text))
    return text if keep_case else text.casefold()


def check_cell_length(text: str) -> None:
    """Raise CellError if `text` is longer than `MAX_CELL_LENGTH`."""
    if len(text) > MAX_CELL_LENGTH:
        raise CellError(f"the cell has {len(text):,} characters and the limit is {MAX_CELL_LENGTH:,}; shorten it")


def to_text(cell: object) -> str:
    """Convert a scalar to text: 1.0 gives `1`, True gives `true`, and None and NaN give the empty string.

    Raises CellError for an infinity, a container, or a value that cannot be decoded or printed.
    """
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, _BOOLEAN_TYPES):
        return "true" if cell else "false"
    if isinstance(cell, _FLOAT_TYPES):
        if math.isinf(cell):
            raise CellError("expected a finite value, got infinity")
        return "" if math.isnan(cell) else np.format_float_positional(cell + 0, trim="-")
    if isinstance(cell, CONTAINER_TYPES):
        raise CellError(f"expected a single value, got {format_cell(cell)}")
    try:
        return cell.decode() if isinstance(cell, bytes) else str(cell)
    except ValueError:
        raise CellError(f"expected a number or text, got {format_cell(cell)}") from None


def format_cell(cell: object) -> str:
    """Format any cell for an error message. The result is short, printable and encodable as UTF-8."""
    if isinstance(cell, str):
        escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in cell[:MAX_QUOTED_LENGTH])
        return f'"{escaped}..."' if len(cell) > MAX_QUOTED_LENGTH else f'"{escaped}"'
    if cell is None:
        return "null"
    if isinstance(cell, _BOOLEAN_TYPES):
        return to_text(cell)
    if isinstance(cell, int) and abs(cell) >= 10**MAX_QUOTED_LENGTH:
        return f"a number of more than {MAX_QUOTED_LENGTH} digits"
    if isinstance(cell, int | float | np.number):
        return str(cell)
    return "an object" if isinstance(cell, dict) else f"a {type(cell).__name__} value"


def format_names(names: Sequence[str]) -> str:
    """Quote and join `names` for a message, truncated after `MAX_LISTED_NAMES`."""
    listed = ", ".join(map(format_cell, names[:MAX_LISTED_NAMES]))
    return f"{listed} and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else listed


def format_row_count(row_count: int) -> str:
    """Format a count as `1 row` or `1,200 rows`."""
    return "1 row" if row_count == 1 else f"{row_count:,} rows"
