"""Selection of the reader for a path, data frame, list or array."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from demur.errors import InputError
from demur.table.io.base import Table
from demur.table.io.dataframe_reader import (
    PARQUET_SUFFIXES,
    open_array_table,
    open_pandas_table,
    open_parquet_table,
    open_polars_table,
)
from demur.table.io.decompression import open_content
from demur.table.io.excel_reader import open_excel_table
from demur.table.io.text.csv_reader import open_csv_table
from demur.table.io.text.jsonl_reader import open_json_table, open_list_table
from demur.table.io.text.line_reader import open_line_reader

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
# The magic number and the first byte of a page header, for the files without a suffix that Hive and Athena write.
PARQUET_SIGNATURE = b"PAR1\x15"


@contextmanager
def open_table(
    source: object,
    expected_names: Sequence[str],
    chunk_size: int,
    positional_names: Sequence[str] = (),
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[Table]:
    """Open `source` for reading in chunks.

    Args:
        source: The path of a file or of a Parquet directory, or a pandas or polars frame, list of rows, or array.
        expected_names: Column names that distinguish a file's header from its title rows.
        chunk_size: The maximum row count of a chunk, or `WHOLE_TABLE`.
        positional_names: The column names of an array, or of rows that are lists. An array requires them.
        sheet: The name of a workbook's sheet. By default it is selected by `expected_names`.
        encoding: The encoding of a text file. By default it is detected.
    """
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        yield open_parquet_table(Path(source), chunk_size)
    elif isinstance(source, str | os.PathLike):
        with _open_file(Path(source), expected_names, chunk_size, sheet, encoding) as table:
            yield table
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        yield open_polars_table(source.collect() if isinstance(source, pl.LazyFrame) else source, chunk_size)
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        yield open_pandas_table(source, chunk_size)
    elif isinstance(source, list | tuple):
        yield open_list_table(source, chunk_size, positional_names)
    elif isinstance(source, np.ndarray) and positional_names:
        yield open_array_table(source, chunk_size, positional_names)
    else:
        raise InputError(f"expected a path, a pandas or polars frame, or a list of dicts, got {type(source).__name__}")


@contextmanager
def _open_file(
    path: Path, expected_names: Sequence[str], chunk_size: int, sheet: str | None, encoding: str | None
) -> Iterator[Table]:
    if not path.is_file():
        raise InputError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}; pass the path of a table",
            code="unreadable_file",
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read; check its permissions", code="unreadable_file")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty; expected a header and rows", code="empty_table")
    with open_content(path) as content:
        if content.suffix in PARQUET_SUFFIXES or content.peek_bytes(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE:
            yield open_parquet_table(path, chunk_size, None if content.stream is content.file else content.read_bytes())
        elif content.suffix in WORKBOOK_SUFFIXES:
            yield open_excel_table(content.read_bytes(), path, expected_names, chunk_size, sheet)
        else:
            with open_line_reader(content, chunk_size, encoding) as reader:
                if content.suffix in JSON_SUFFIXES:
                    yield open_json_table(reader, chunk_size)
                else:
                    yield open_csv_table(reader, expected_names, chunk_size)
