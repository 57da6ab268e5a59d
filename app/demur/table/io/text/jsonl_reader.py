"""Readers for records keyed by column name: JSON Lines files, JSON arrays, and Python lists of dicts."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson
import polars as pl

from demur.errors import InputError, TooLargeError
from demur.table.io.base import WHOLE_TABLE, Chunk, Table, check_column_count, check_table_size, to_series
from demur.table.io.text.line_reader import LineReader
from demur.table.parsing.normalization import format_cell, replace_surrogates

# Column names and dtypes are inferred from this many records, even if `chunk_size` is smaller.
SCHEMA_SAMPLE_SIZE = 1_000

# An array is decoded at once, which takes about ten times its length in memory.
MAX_JSON_ARRAY_LENGTH = 250_000_000

_ARRAY_START_PATTERN = re.compile(r"\s*\[\s*[{\]]")
_QUOTE_OR_SURROGATE_ESCAPE_PATTERN = re.compile(rb'\\("|u[dD])')
# Python's json module writes NaN for a missing value, and orjson rejects it.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))


def open_json_table(reader: LineReader, chunk_size: int) -> Table:
    """Open a file with an array of JSON objects, or one object per line. A chunk has up to `chunk_size` rows."""
    if not _ARRAY_START_PATTERN.match(reader.peek_text()):
        return _open_jsonl_table(reader, chunk_size)
    if len(text := reader.read_text(MAX_JSON_ARRAY_LENGTH)) > MAX_JSON_ARRAY_LENGTH:
        raise TooLargeError(
            f"{reader.path} exceeds the limit of {MAX_JSON_ARRAY_LENGTH:,} characters for a JSON array; "
            "save it as JSON Lines or Parquet"
        )
    if isinstance(records := _decode_json(text), Exception):
        raise InputError(f"{reader.path} is not a valid JSON array: {records}", code="invalid_json")
    if not records:
        raise InputError(f"{reader.path} is an empty JSON array; expected one object per row", code="empty_table")
    return open_list_table(records, chunk_size, ())


def _open_jsonl_table(reader: LineReader, chunk_size: int) -> Table:
    def read_block(line_count: int) -> list[str]:
        lines = reader.read_lines(line_count)
        while chunk_size >= WHOLE_TABLE and (more_lines := reader.read_lines(line_count)):
            lines += more_lines
        return lines

    first_lines = read_block(max(chunk_size, SCHEMA_SAMPLE_SIZE))
    reader.unread_lines(first_lines)
    if not (keys := _collect_keys(map(_decode_json, first_lines))):
        raise InputError(
            'found no rows; expected JSON Lines with one object on each line, such as {"age": 41}, '
            "or one array of such objects",
            code="unreadable_file",
        )
    check_table_size(row_count=reader.line_count, column_count=len(keys))
    names = list(map(replace_surrogates, keys))
    sample = _create_chunk(list(map(_decode_json, first_lines[:SCHEMA_SAMPLE_SIZE])), keys, 0.0)
    dtypes = {name: column.dtype for name, column in zip(names, sample.columns, strict=True)}

    def read_chunks(column_indices: list[int]) -> Iterator[Chunk]:
        while block := read_block(chunk_size):
            if names == keys and (frame := _parse_block_fast(block, dtypes)) is not None:
                yield Chunk([frame.to_series(index) for index in column_indices], frame.height, reader.progress)
            else:
                records = [_decode_json(line) for line in block if line.strip()]
                yield _create_chunk(records, [keys[index] for index in column_indices], reader.progress)

    return Table(names, read_chunks)


def open_list_table(rows: Sequence[Any], chunk_size: int, positional_names: Sequence[str]) -> Table:
    """Open a list of dicts. A row may also be a list or tuple of the columns `positional_names`, in that order."""
    records = [
        dict(zip(positional_names, row, strict=True))
        if isinstance(row, list | tuple) and len(row) == len(positional_names)
        else row
        for row in rows
    ]
    keys = _collect_keys(records) or list(positional_names)
    if chunk_size >= WHOLE_TABLE:
        check_table_size(row_count=len(records), column_count=len(keys))

    def read_chunks(column_indices: list[int]) -> Iterator[Chunk]:
        for start in range(0, len(records), chunk_size):
            stop = min(start + chunk_size, len(records))
            yield _create_chunk(records[start:stop], [keys[index] for index in column_indices], stop / len(records))

    return Table([replace_surrogates(str(key)) for key in keys], read_chunks)


def _parse_block_fast(block: list[str], dtypes: dict[str, pl.DataType]) -> pl.DataFrame | None:
    """Parse `block` with polars, which is several times faster. Return None unless every line matches `dtypes`."""
    data = "\n".join(block).encode()
    # An escaped quote would invalidate the counts below, and polars decodes a lone surrogate as NUL.
    if pl.Object in dtypes.values() or (b"\\" in data and _QUOTE_OR_SURROGATE_ESCAPE_PATTERN.search(data)):
        return None
    try:
        frame = pl.read_ndjson(data, schema=dtypes)
    except pl.exceptions.PolarsError:
        return None
    # Polars reads an absent key as null and coerces any value to a string. Both change the punctuation counts.
    key_count = len(block) * frame.width
    string_count = key_count + sum(column.count() for column in frame if column.dtype == pl.String)
    nullable_keys = (orjson.dumps(column.name) + b":" for column in frame if column.has_nulls())
    is_complete = frame.height == len(block) and all(data.count(key) == len(block) for key in nullable_keys)
    return frame if is_complete and data.count(b'":') == key_count and data.count(b'"') == 2 * string_count else None


def _decode_json(text: str) -> Any:
    """Return the JSON value of `text`, or the exception, which becomes a row error."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        return error.with_traceback(None)


def _collect_keys(records: Iterable[Any]) -> list[Any]:
    """Return the distinct keys of the dicts in `records`, in order of first occurrence."""
    keys = list(dict.fromkeys(chain.from_iterable(record for record in records if isinstance(record, dict))))
    check_column_count(len(keys))
    return keys


def _create_chunk(records: list[Any], keys: list[Any], progress: float) -> Chunk:
    """Transpose `records` to the columns `keys`. A record that is not a dict is replaced in place with `{}`."""
    row_errors = {
        row: _describe_invalid_record(record) for row, record in enumerate(records) if not isinstance(record, dict)
    }
    for row in row_errors:
        records[row] = {}
    columns, absent_rows = [], {}
    for index, key in enumerate(keys):
        try:
            cells = list(map(itemgetter(key), records))
        except KeyError:
            cells = [record.get(key) for record in records]
            absent_rows[index] = [row for row, record in enumerate(records) if key not in record]
        columns.append(to_series(cells))
    return Chunk(columns, len(records), progress, row_errors, absent_rows)


def _describe_invalid_record(record: object) -> str:
    if isinstance(record, Exception):
        location = f" at character {record.pos + 1}" if isinstance(record, json.JSONDecodeError) else ""
        return f"invalid JSON{location}; write one object per line"
    return f"expected an object with a value for each column, got {format_cell(record)}"
