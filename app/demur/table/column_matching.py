"""Lookup of columns by name, shared by table headers, JSON objects and named tensors."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from demur.table.parsing.normalization import MAX_CELL_LENGTH, normalize_key

# Separators remain between digits, as in x1_1, and underscores remain at either end, as in _id.
_SEPARATOR_PATTERN = re.compile(r"(?<=[0-9])([ _.-])[ _.-]*+(?=[0-9])|(?<=[^_])[ _-]++(?=.)|[ .()\[\]]")


def compute_name_key(name: str) -> str:
    """Return a key that is equal for bill_length_mm, Bill Length (mm) and billLengthMm."""
    key = normalize_key(name)
    return key if len(key) > MAX_CELL_LENGTH else _SEPARATOR_PATTERN.sub(lambda match: "_" if match[1] else "", key)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of customer_id, customerID or Customer Id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|#", name)]


class ColumnMatcher:
    """Matches a name exactly, or else regardless of letter case and whitespace, or else by `compute_name_key`.

    Args:
        input_names: The column names of the input, in order. They may repeat.
        reserved_names: Names that match only exactly. Pass the model's column names, so that of two
            columns that differ only in letter case, one is never substituted for the other.
    """

    def __init__(self, input_names: Iterable[object], reserved_names: Collection[str] = ()) -> None:
        self._reserved_names = reserved_names
        self._indices_by_name: dict[object, list[int]] = {}
        self._indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(input_names):
            self._indices_by_name.setdefault(name, []).append(index)
            if name not in reserved_names:
                self._indices_by_key.setdefault(normalize_key(str(name)), []).append(index)

    def find_indices(self, name: str) -> list[int]:
        """Return the indices in `input_names` that match `name`, in ascending order."""
        return (
            self._indices_by_name.get(name)
            or self._indices_by_key.get(normalize_key(name))
            or self._indices_by_name_key.get(compute_name_key(name), [])
        )

    @cached_property
    def _indices_by_name_key(self) -> dict[str, list[int]]:
        """Without the input names that match a reserved name already, or that would match several."""
        reserved_keys = set(map(normalize_key, self._reserved_names))
        reserved_counts = Counter(map(compute_name_key, reserved_keys))
        indices_by_name_key: dict[str, list[int]] = {}
        for key, indices in self._indices_by_key.items():
            if key not in reserved_keys and reserved_counts[name_key := compute_name_key(key)] < 2:
                indices_by_name_key[name_key] = sorted(indices_by_name_key.get(name_key, []) + indices)
        return indices_by_name_key
