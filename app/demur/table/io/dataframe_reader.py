"""Readers for sources with typed columns: polars, pandas, NumPy and Parquet. A chunk has `chunk_size` rows."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from demur.errors import InputError
from demur.table.io.base import MAX_CHUNK_BYTES, WHOLE_TABLE, Chunk, Table, check_table_size, to_series
from demur.table.io.header_detection import normalize_column_names
from demur.table.parsing.column_parser import to_safe_text
from demur.table.parsing.row_parser import check_array_shape

PARQUET_SUFFIXES = (".parquet", ".pq")


def create_sliced_table(
    column_names: list[str],
    row_count: int,
    chunk_size: int,
    read_slice: Callable[[slice, list[int]], list[pl.Series]],
    row_errors: Mapping[int, str] | None = None,
) -> Table:
    """Create a table from a source with random access.

    Args:
        column_names: The names of all columns.
        row_count: The number of rows in the source.
        chunk_size: The maximum row count of a chunk.
        read_slice: Takes a slice of rows and a list of column indices, and returns those columns.
        row_errors: The errors of malformed rows, by row index in the source.
    """
    if chunk_size >= WHOLE_TABLE:
        check_table_size(row_count=row_count, column_count=len(column_names))

    def read_chunks(column_indices: list[int]) -> Iterator[Chunk]:
        for start in range(0, row_count, chunk_size):
            stop = min(start + chunk_size, row_count)
            errors = {row - start: message for row, message in (row_errors or {}).items() if start <= row < stop}
            yield Chunk(read_slice(slice(start, stop), column_indices), stop - start, stop / row_count, errors)

    return Table(column_names, read_chunks)


def open_polars_table(frame: pl.DataFrame, chunk_size: int) -> Table:
    """Open a polars frame."""
    return create_sliced_table(
        normalize_column_names(frame.columns),
        frame.height,
        chunk_size,
        lambda row_slice, column_indices: [frame.to_series(index)[row_slice] for index in column_indices],
    )


def open_pandas_table(frame: Any, chunk_size: int) -> Table:
    """Open a pandas frame. Columns are converted one by one, because `pl.from_pandas` requires pyarrow."""
    return create_sliced_table(
        normalize_column_names([str(name) for name in frame.columns]),
        len(frame),
        chunk_size,
        lambda row_slice, column_indices: [_convert_pandas(frame.iloc[row_slice, index]) for index in column_indices],
    )


def open_array_table(array: NDArray[Any], chunk_size: int, column_names: Sequence[str]) -> Table:
    """Open an array of shape (row_count, len(column_names))."""
    check_array_shape(array, len(column_names))
    return create_sliced_table(
        list(column_names),
        len(array),
        chunk_size,
        lambda row_slice, column_indices: [_convert_numpy(array[row_slice, index]) for index in column_indices],
    )


def open_parquet_table(path: Path, chunk_size: int, data: bytes | None = None) -> Table:
    """Open a Parquet file, a directory of them, or the decompressed content `data` of the file at `path`.

    Each window of rows is a separate query, so the file does not stay memory-mapped.
    """
    parts = _find_parquet_parts(path) if path.is_dir() else [path]
    with _translate_parquet_errors(path):
        scan = pl.scan_parquet(data or parts, glob=False, hive_partitioning=path.is_dir())
        column_names = scan.collect_schema().names()
        row_count = scan.select(pl.len()).collect().item()
        # Parquet has no categorical integers, so pandas declares them in its metadata.
        pandas_metadata = orjson.loads(
            pl.read_parquet_metadata(io.BytesIO(data) if data else parts[0]).get("pandas", "{}")
        )
    categorical_names = {
        column.get("field_name")
        for column in pandas_metadata.get("columns", ())
        if column.get("pandas_type") == "categorical"
    }

    if chunk_size >= WHOLE_TABLE:
        check_table_size(row_count=row_count, column_count=len(column_names))

    def read_chunks(column_indices: list[int]) -> Iterator[Chunk]:
        unique_indices = sorted(set(column_indices))
        start, window_size = 0, chunk_size
        while start < row_count:
            with _translate_parquet_errors(path):
                window = scan.select(pl.nth(unique_indices)).slice(start, window_size).collect()
            if window.height != min(window_size, row_count - start):
                raise _create_parquet_error(path, "its row counts disagree")
            for frame in window.iter_slices(chunk_size):
                columns = {
                    index: _to_categorical(cells.to_list()) if cells.name in categorical_names else cells
                    for index, cells in zip(unique_indices, frame, strict=True)
                }
                start += frame.height
                yield Chunk([columns[index] for index in column_indices], frame.height, start / row_count)
            # A query decodes its row group from the start, so one query per chunk would take quadratic time.
            chunk_bytes = chunk_size * max(8, window.estimated_size() / window.height)
            window_size = chunk_size * max(1, int(MAX_CHUNK_BYTES / chunk_bytes))

    return Table(normalize_column_names(column_names), read_chunks)


def _find_parquet_parts(directory: Path) -> list[Path]:
    """Return the data files below `directory`, with part 2 before part 10. Spark's markers start with `_` or `.`."""
    if (directory / "_delta_log").exists():
        raise InputError(
            f"{directory} is a Delta table, whose files include deleted rows; export it as Parquet",
            code="unsupported_file_type",
        )
    parts = [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in (*PARQUET_SUFFIXES, "")
        and path.is_file()
        and not any(name.startswith(("_", ".")) and "=" not in name for name in path.relative_to(directory).parts)
    ]
    if not parts:
        raise InputError(
            f"{directory} is a directory without Parquet files; pass the path of a table", code="unreadable_file"
        )
    return sorted(parts, key=lambda path: re.sub("[0-9]+", lambda number: number[0].zfill(20), str(path)))


@contextmanager
def _translate_parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise _create_parquet_error(path, str(error).partition("\n")[0]) from error


def _create_parquet_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not readable as Parquet ({cause}); copy or export it again", code="unreadable_file")


def _convert_pandas(cells: Any) -> pl.Series:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiubMm":
        return _convert_numpy(cells.to_numpy())
    values = np.where(cells.isna().to_numpy(), np.array(None), cells.astype(object).to_numpy())
    return _to_categorical(values.tolist()) if cells.dtype.name == "category" else _convert_numpy(values)


def _to_categorical(cells: list[object]) -> pl.Series:
    texts = {cell: to_safe_text(cell) for cell in set(cells) - {None}}
    return pl.Series(list(map(texts.get, cells)), dtype=pl.Categorical)


def _convert_numpy(cells: NDArray[Any]) -> pl.Series:
    if cells.dtype.kind in "Mm":
        # Polars supports only some of NumPy's time units.
        return pl.Series(values=cells.astype(f"{cells.dtype.kind}8[us]"))
    return pl.Series(values=cells) if cells.dtype.kind in "fiub" else to_series(cells.tolist())
