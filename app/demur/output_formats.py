"""Conversion of predictions to JSON and to a data frame."""

import itertools
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from demur.output_fields import OPTIONAL_OUTPUTS, OutputField, select_fields
from demur.predictions import Predictions, Reason

if TYPE_CHECKING:
    import polars as pl

VALUE_CACHE_SIZE = 4096
"""Labels, prediction sets, decisions and reasons have few distinct values, so each is formatted once."""

encode_json_value = lru_cache(VALUE_CACHE_SIZE)(orjson.dumps)


def encode_json_rows(predictions: Predictions) -> list[bytes]:
    """Return each row's JSON object. A float has the shortest digits that give the same value in its type."""
    if not (row_count := len(predictions)):
        return []
    template, attribute_groups, sources = _compile_row_template(
        predictions.task, predictions.classes, predictions.sample_count, _get_included_outputs(predictions)
    )
    tokens = [
        orjson.dumps(
            np.concatenate([getattr(predictions, name).reshape(row_count, -1) for name in names], axis=1).ravel(),
            option=orjson.OPT_SERIALIZE_NUMPY,
        )[1:-1].split(b",")
        for names in attribute_groups
    ]
    columns = [
        map(encode_json_value, getattr(predictions, source))
        if isinstance(source, str)
        else tokens[source[0]][source[1]]
        for source in sources
    ]
    return list(map(template.__mod__, zip(*columns, strict=False)))


def convert_to_dicts(predictions: Predictions) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = orjson.loads(b"[%b]" % b",".join(encode_json_rows(predictions)))
    return rows


def convert_to_frame(predictions: Predictions) -> pl.DataFrame:
    # Imported here because the server does not need polars.
    import polars as pl

    columns: dict[str, Any] = {}
    for field in select_fields(predictions.task, _get_included_outputs(predictions)):
        values = getattr(predictions, field.attribute)
        if not field.is_float:
            columns[field.name] = pl.Series(list(map(_format_cell, values)), dtype=pl.String)
        elif not field.axes:
            columns[field.name] = values
        elif "class" not in field.axes:
            columns |= dict(zip(field.column_prefixes, values.T, strict=False))
        else:
            columns |= {
                f"{prefix}_{name}": np.atleast_3d(values)[:, class_index, prefix_index]
                for prefix_index, prefix in enumerate(field.column_prefixes)
                for class_index, name in enumerate(predictions.classes)
            }
    return pl.DataFrame(columns)


def _get_included_outputs(predictions: Predictions) -> tuple[str, ...]:
    return tuple([name for name in OPTIONAL_OUTPUTS if getattr(predictions, name) is not None])


@lru_cache(maxsize=64)
def _compile_row_template(
    task: str, classes: tuple[str, ...], sample_count: int, include: tuple[str, ...]
) -> tuple[bytes, list[list[str]], list[str | tuple[int, slice]]]:
    """Return a %-template of one row's JSON, the float attributes grouped by type, and each placeholder's source.

    A source is an attribute name, or a group's index and the slice of its row-major floats that holds one column.
    """
    members = {field: _compile_value_template(field, classes, sample_count) for field in select_fields(task, include)}
    datatypes = sorted({field.datatype for field in members if field.is_float})
    groups = [[field for field in members if field.datatype == datatype] for datatype in datatypes]
    widths = [sum(members[field][1] for field in group) for group in groups]
    sources: list[str | tuple[int, slice]] = []
    offsets = [itertools.count() for _ in groups]
    for field, (_, placeholder_count) in members.items():
        if field.is_float:
            index = datatypes.index(field.datatype)
            sources += [(index, slice(next(offsets[index]), None, widths[index])) for _ in range(placeholder_count)]
        else:
            sources.append(field.attribute)
    template = b",".join(b'"%b":%b' % (field.name.encode(), value) for field, (value, _) in members.items())
    return b"{%b}" % template, [[field.attribute for field in group] for group in groups], sources


def _compile_value_template(field: OutputField, classes: tuple[str, ...], sample_count: int) -> tuple[bytes, int]:
    """Return the %-template of one field's JSON value, and its number of placeholders."""
    template, count = b"%b", 1
    axes = zip(field.axes, field.get_shape(len(classes), sample_count), strict=True) if field.is_float else ()
    for axis, size in reversed(list(axes)):
        if axis == "class":
            template = b"{%b}" % b",".join(
                orjson.dumps(name).replace(b"%", b"%%") + b":" + template for name in classes
            )
        else:
            template = b"[%b]" % b",".join([template] * size)
        count *= size
    return template, count


@lru_cache(VALUE_CACHE_SIZE)
def _format_cell(value: str | Reason | tuple[str | Reason, ...]) -> str:
    if isinstance(value, tuple):
        # A backslash escapes the separator, and itself, within a name.
        return "|".join(_format_cell(item).replace("\\", "\\\\").replace("|", "\\|") for item in value)
    return value if isinstance(value, str) else ":".join(filter(None, (value.code, value.column)))
