"""Rules for when two cells are the same category or class."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

from demur.table.parsing.normalization import (
    BOOLEAN_SPELLINGS,
    MISSING_SPELLINGS,
    check_cell_length,
    normalize_key,
    to_text,
)
from demur.table.schema import UNKNOWN_CATEGORY

_INTEGRAL_DECIMAL_PATTERN = re.compile(r"(-?[0-9]+)(?:\.0+|,00?)")
# A comma before three digits may be a thousands separator, so such a code is matched only as text.
_NUMERIC_CODE_PATTERN = re.compile(r"[-+]?[0-9]{1,40}(?:\.[0-9]{1,40}|,[0-9]{1,2})?(?:e[-+]?[0-9]{1,2})?")


def compute_category_key(text: str, keep_case: bool = False) -> str:
    """Return a key that is equal for `Red `, `red` and `red.`, and for `1` and `1.0`, but not for `012` and `12`."""
    key = normalize_key(text, keep_case)
    if key.endswith(".") and key[-2:-1].isalnum():
        key = key[:-1]
    return match[1] if (match := _INTEGRAL_DECIMAL_PATTERN.fullmatch(key)) else key


def parse_numeric_code(text: str) -> Decimal | None:
    """Return the number in `text`, or None. It is a Decimal because long codes differ beyond a float's precision."""
    key = normalize_key(text)
    return Decimal(key.replace(",", ".")) if _NUMERIC_CODE_PATTERN.fullmatch(key) else None


def is_boolean(keys: set[str]) -> bool:
    """Return whether the category `keys` include both true and false, and otherwise only missing values."""
    non_missing_keys = keys - MISSING_SPELLINGS
    letters = "".join(sorted(non_missing_keys & set("fnty")))
    # F, N and Y together are three category codes.
    are_letters_paired = len(letters) < 2 or letters in ("ft", "ny", "fnty")
    return are_letters_paired and set(map(BOOLEAN_SPELLINGS.get, non_missing_keys)) == {True, False}


class CategoryMatcher:
    """Matches a cell to one of `names`: exactly, or else by category key or as a number or boolean, if unambiguous."""

    def __init__(self, names: Sequence[str]) -> None:
        self._index_by_name = {name: float(index) for index, name in enumerate(names)}
        self._index_by_key: dict[str, float] = {}
        self._index_by_cased_key: dict[str, float] = {}
        """Only for the names that share a key, such as AA and Aa."""
        keys = list(map(compute_category_key, self._index_by_name))
        for key, index in zip(keys, self._index_by_name.values(), strict=True):
            self._index_by_key[key] = UNKNOWN_CATEGORY if key in self._index_by_key else index
        for key, (name, index) in zip(keys, self._index_by_name.items(), strict=True):
            if self._index_by_key[key] == UNKNOWN_CATEGORY:
                self._index_by_cased_key.setdefault(compute_category_key(name, keep_case=True), index)
        self._index_by_number: dict[Decimal, float] = {}
        for name, index in self._index_by_name.items():
            if (number := parse_numeric_code(name)) is not None:
                self._index_by_number[number] = UNKNOWN_CATEGORY if number in self._index_by_number else index
        is_binary = len(self._index_by_key.keys() - MISSING_SPELLINGS) == 2
        # Among the grades A to F, or the codes 0 to 9, no single character is a boolean.
        boolean_keys = {key for key in self._index_by_key if key in BOOLEAN_SPELLINGS and (len(key) > 1 or is_binary)}
        if len(boolean_keys) == 2 and is_boolean(boolean_keys):
            index_by_boolean = {BOOLEAN_SPELLINGS[key]: self._index_by_key[key] for key in boolean_keys}
            self._index_by_key |= {
                key: index_by_boolean[value]
                for key, value in BOOLEAN_SPELLINGS.items()
                if key not in self._index_by_key
            }

    def find_index(self, cell: object) -> float:
        """Return the index of `cell` in `names`, `UNKNOWN_CATEGORY`, or NaN for a missing value."""
        text = cell if type(cell) is str else to_text(cell)
        if (index := self._index_by_name.get(text)) is not None:
            return index
        if (index := self._index_by_key.get(text, UNKNOWN_CATEGORY)) != UNKNOWN_CATEGORY:
            return index
        check_cell_length(text)
        key = compute_category_key(text)
        if (index := self._index_by_key.get(key)) == UNKNOWN_CATEGORY:
            return self._index_by_cased_key.get(compute_category_key(text, keep_case=True), UNKNOWN_CATEGORY)
        if index is not None:
            return index
        if key in MISSING_SPELLINGS:
            return math.nan
        number = parse_numeric_code(key)
        return UNKNOWN_CATEGORY if number is None else self._index_by_number.get(number, UNKNOWN_CATEGORY)
