"""Parsing of JSON rows and arrays. This is the server's hot path, and it does not import polars."""

import math
import struct
from collections.abc import Sequence
from itertools import islice
from operator import call, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import ErrorDetail, InputError
from demur.table.column_matching import ColumnMatcher
from demur.table.parsing.cell_parsers import create_cell_parser, parse_factorized_cells
from demur.table.parsing.dates import format_iso_date
from demur.table.parsing.normalization import CellError, format_cell, normalize_key
from demur.table.parsing.numbers import FLOAT32_MAX
from demur.table.parsing.sentinels import SentinelMasker
from demur.table.schema import UNKNOWN_CATEGORY, Column, Schema

# Enough to show a pattern, while the response to a wholly invalid request stays small and fast.
MAX_ERROR_DETAILS = 20
ABSENT_COLUMN_MESSAGE = "the column is absent; pass null for a missing value"

_JSON_NUMBER_TYPES = frozenset({float, int})


class RowParser:
    """Parses rows with a schema. It is stateless between calls, and so thread-safe."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.columns
        self._names = names = [column.name for column in schema.columns]
        self._reserved_names = frozenset(names)
        self._cell_parsers = [create_cell_parser(column) for column in schema.columns]
        self._number_indices = [index for index, column in enumerate(schema.columns) if column.kind == "number"]
        self._masker = SentinelMasker(schema.columns) if any(column.sentinels for column in schema.columns) else None
        self._pack_values = struct.Struct(f"{len(names)}d").pack
        self._get_cells = itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)

    def parse_rows(self, rows: Sequence[Any], *, allow_nan: bool = False) -> NDArray[np.float64]:
        """Parse decoded JSON rows to (row_count, column_count). Raises InputError if any row is invalid.

        Each row is a dict keyed by column name, or a list in the schema's column order. With `allow_nan`, NaN is a
        missing value, as it is for a Python caller. JSON has no NaN, so by default it is an error.
        """
        buffer = bytearray()
        errors: list[ErrorDetail] = []
        for row_index, row in enumerate(rows):
            if (packed_row := self._parse_row_fast(row, allow_nan)) is None:
                packed_row = self._pack_values(*self._parse_row_with_errors(row_index, row, errors, allow_nan))
                if len(errors) >= MAX_ERROR_DETAILS:
                    break
            buffer += packed_row
        raise_for_row_errors(errors)
        values = np.ndarray((len(rows), len(self._names)), np.float64, buffer)
        return self._masker.mask_values(values) if self._masker else values

    def parse_array(self, array: NDArray[Any]) -> NDArray[np.float64]:
        """Parse a (row_count, column_count) array of numbers, text or objects, in which NaN is a missing value.

        Returns values of the same shape. Raises InputError if any cell is invalid.
        """
        check_array_shape(array, len(self._names))
        values = np.full(array.shape, np.nan)
        is_unparsed = np.ones(array.shape, bool)
        if array.dtype.kind in "fiu":
            values[:] = array
            is_unparsed[:, self._number_indices] = ~(np.abs(values[:, self._number_indices]) <= FLOAT32_MAX)
        errors: list[ErrorDetail] = []
        for index in np.flatnonzero(is_unparsed.any(0)).tolist():
            row_indices = np.flatnonzero(is_unparsed[:, index])
            # Objects may be unorderable, so they are not deduplicated.
            cells, codes = (
                (array[row_indices, index], np.arange(len(row_indices)))
                if array.dtype.kind == "O"
                else np.unique(array[row_indices, index], return_inverse=True)
            )
            values[row_indices, index], cell_errors = parse_factorized_cells(
                self._cell_parsers[index], cells, codes, row_indices
            )
            errors += [
                ErrorDetail(row, self._names[index], message) for row, message in islice(cell_errors, MAX_ERROR_DETAILS)
            ]
        raise_for_row_errors(sorted(errors, key=lambda error: error.row or 0))
        return self._masker.mask_values(values) if self._masker else values

    def _parse_row_fast(self, row: Any, allow_nan: bool) -> bytes | None:
        """Return the packed float64 values of a valid row with exact keys, or None to use the slow path."""
        try:
            cells = self._get_cells(row) if type(row) is dict else row if type(row) is list else ()
            if len(cells) != len(self._names):
                return None
            if len(self._number_indices) == len(cells) and _JSON_NUMBER_TYPES.issuperset(map(type, cells)):
                # The norm bounds every cell in one call, and NaN fails the comparison.
                return self._pack_values(*cells) if math.hypot(*cells) <= FLOAT32_MAX else None
            values: list[float] = list(map(call, self._cell_parsers, cells))  # noqa: B912 (checked above)
        except KeyError, OverflowError, CellError:
            return None
        if (
            math.isnan(sum(values))
            and not allow_nan
            and any(_is_nan(cell) for cell, value in zip(cells, values, strict=True) if value != value)
        ):
            return None
        return self._pack_values(*values)

    def _parse_row_with_errors(
        self, row_index: int, row: object, errors: list[ErrorDetail], allow_nan: bool
    ) -> list[float]:
        """Return the values of `row`, with NaN for an invalid cell, and append each of its errors to `errors`."""
        values = [math.nan] * len(self._names)
        if isinstance(row, dict):
            cells = self._match_cells(row)
        elif isinstance(row, list | tuple) and len(row) == len(values):
            cells = dict(enumerate(row))
        else:
            actual = f"a list of {len(row)}" if isinstance(row, list | tuple) else format_cell(row)
            errors.append(
                ErrorDetail(row_index, None, f"expected an object or a list of {len(values)} values, got {actual}")
            )
            return values
        for index, column in enumerate(self._columns):
            try:
                if index not in cells:
                    raise CellError(ABSENT_COLUMN_MESSAGE)
                if (
                    not allow_nan
                    and _is_nan(cells[index])
                    and (column.kind == "number" or not isinstance(cells[index], str))
                ):
                    raise CellError("NaN is not a number in JSON; pass null for a missing value")
                values[index] = self._cell_parsers[index](cells[index])
            except CellError as error:
                errors.append(ErrorDetail(row_index, column.name, str(error)))
        return values

    def _match_cells(self, row: dict[Any, object]) -> dict[int, object]:
        """Return the cells of `row` by column index, without the columns that it lacks."""
        matcher, cells = ColumnMatcher(row, self._reserved_names), list(row.values())
        return {index: cells[match] for index, name in enumerate(self._names) for match in matcher.find_indices(name)}


def decode_value(column: Column, value: float) -> float | str | bool | None:
    """Return the JSON value that parses to `value` in `column`, or None for a missing value or unknown category."""
    if math.isnan(value) or (value == UNKNOWN_CATEGORY and not column.is_ordered):
        return None
    if column.kind == "number":
        return int(value) if float(value).is_integer() and abs(value) < 2**53 else float(value)
    if column.kind == "date":
        return format_iso_date(float(value))
    return bool(value) if column.kind == "boolean" else column.categories[int(value)]


def check_array_shape(array: NDArray[Any], column_count: int) -> None:
    """Raise InputError unless `array` has the shape (row_count, column_count)."""
    if array.ndim != 2 or array.shape[1] != column_count:
        raise InputError(f"expected an array of shape (rows, {column_count}), got {array.shape}")


def raise_for_row_errors(errors: Sequence[ErrorDetail], code: str = "invalid_row") -> None:
    """Raise InputError if there are `errors`, with the first as its message and `MAX_ERROR_DETAILS` as details."""
    if errors:
        raise InputError(str(errors[0]), errors[:MAX_ERROR_DETAILS], code=code)


def _is_nan(cell: object) -> bool:
    return normalize_key(cell) == "nan" if isinstance(cell, str) else isinstance(cell, float) and math.isnan(cell)
