"""Conversion of a Python caller's input to one array of parsed values."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from demur.config import ReadOptions
from demur.table.parsing.row_parser import RowParser, raise_for_row_errors
from demur.table.schema import Schema

MAX_ROW_WISE_FRAME_ROWS = 100
"""Up to this many rows, fixed overhead dominates column-wise parsing, so a frame is parsed row by row."""

_CATEGORY_TYPES = {str, int, bool, type(None)}
# By column kind, the cell types whose parsed value does not depend on the other cells of the column.
_CONTEXT_FREE_TYPES = {
    "number": {int, float, type(None)},
    "category": _CATEGORY_TYPES,
    "boolean": _CATEGORY_TYPES,
    "date": set(),
}


def read_rows(
    source: object, schema: Schema, parser: RowParser, **read_options: Unpack[ReadOptions]
) -> NDArray[np.float64]:
    """Parse an array, list of rows, data frame or path to values of shape (row_count, column_count).

    `parser` must have been built from `schema`. Raises InputError if any row is invalid. The rows of a list or
    array are independent, like those of an HTTP request. Only a frame or file has a locale to detect.
    """
    has_options = any(value is not None for value in read_options.values())
    if isinstance(source, np.ndarray) and not has_options:
        return parser.parse_array(source)
    rows = source if isinstance(source, list | tuple) else _to_json_rows(source, schema)
    if rows is not None and not has_options:
        return parser.parse_rows(rows, allow_nan=True)
    # A deferred import, because it loads polars, which a server never needs.
    from demur.table.batch_reader import read_batches

    value_batches = [np.empty((0, len(schema.columns)))]
    for batch in read_batches(source, schema, **read_options):
        raise_for_row_errors(batch.errors)
        value_batches.append(batch.values)
    return np.concatenate(value_batches)


def _to_json_rows(frame: Any, schema: Schema) -> list[list[object]] | None:
    """Return the rows of a small pandas or polars frame, or None if `frame` needs column-wise parsing."""
    if type(frame).__name__ != "DataFrame" or not 0 < len(frame) <= MAX_ROW_WISE_FRAME_ROWS:
        return None
    column_names = list(frame.columns)
    if any(column_names.count(column.name) != 1 for column in schema.columns):
        return None
    columns = [frame[column.name] for column in schema.columns]
    # A polars date may lie outside Python's range. The dtype's name is tested so that polars is not imported.
    if any(type(cells.dtype).__name__ in ("Date", "Datetime") for cells in columns):
        return None
    cell_lists = [cells.to_list() for cells in columns]
    is_context_free = all(
        _CONTEXT_FREE_TYPES[column.kind].issuperset(map(type, cells))
        for column, cells in zip(schema.columns, cell_lists, strict=True)
    )
    return list(map(list, zip(*cell_lists, strict=True))) if is_context_free else None
