"""Batch-wise output to CSV, JSON Lines or Parquet. The file is replaced atomically."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Self

import orjson
import polars as pl

from demur.atomic_write import TEMPORARY_PREFIX, open_atomically
from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.column_parser import has_text_dtype

OUTPUT_SUFFIXES = (".csv", ".jsonl", ".parquet")
# Small row groups bound the memory of the final merge, and of programs that read the file.
PARQUET_ROW_GROUP_SIZE = 50_000

# Text that a spreadsheet would evaluate, even after leading spaces, unless it is a signed number.
_FORMULA_PATTERN = r"^(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_SIGNED_NUMBER_PATTERN = r"^\s*[-+]([0-9]+([.,][0-9]+)*\.?|\.[0-9]+)([eE][-+]?[0-9]+)?%?$"


class TableWriter:
    """A context manager that writes frames to .csv or .parquet, or encoded lines to .jsonl.

    Args:
        path: The output file. It is unchanged unless the block exits without an exception.
        source: The input table. If it is a path, the output must be a different file.
    """

    def __init__(self, path: str | os.PathLike[str], *, source: object) -> None:
        self.path = Path(path)
        self.suffix = self.path.suffix.lower()
        if self.suffix not in OUTPUT_SUFFIXES:
            raise InputError(
                f"{self.path} has an unsupported suffix; use one of {', '.join(OUTPUT_SUFFIXES)}",
                code="unsupported_file_type",
            )
        if self.path.is_dir():
            raise OptionError(f"{self.path} is a directory; set {format_option('out')} to a file path")
        is_source_file = isinstance(source, str | os.PathLike) and Path(source).exists()
        if is_source_file and self.path.exists() and self.path.samefile(str(source)):
            raise OptionError(f"{self.path} is the input table; set {format_option('out')} to another path")
        self._batch_count = 0
        self._column_names: list[str] = []
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with self._translate_os_errors():
            self._stream = self._exit_stack.enter_context(self._open_output())
        return self

    def __exit__(self, *exception_info: Any) -> None:
        with self._translate_os_errors():
            self._exit_stack.__exit__(*exception_info)

    def write_frame(self, frame: pl.DataFrame) -> None:
        """Append the rows of `frame` to a .csv or .parquet file."""
        if self.suffix == ".jsonl":
            raise ValueError("a .jsonl file requires write_lines()")
        with self._translate_os_errors():
            if self.suffix == ".parquet":
                # Polars cannot append to Parquet, so each batch is a part file until `_merge_parts`.
                # Its columns are numbered, because polars interprets a name such as `^a.*$` as a pattern.
                part = pl.DataFrame({str(index): cells for index, cells in enumerate(frame)})
                part.write_parquet(f"{self._part_directory}/{self._batch_count}", compression="lz4", statistics=False)
                self._column_names = frame.columns
            else:
                if not self._batch_count:
                    # Written as a data row, so that the column names are escaped too.
                    self._write_csv_rows(pl.DataFrame([[name] for name in frame.columns]))
                self._write_csv_rows(frame)
        self._batch_count += 1

    def write_lines(self, data: bytes) -> None:
        """Append complete lines, each ending in a line feed, to a .jsonl file."""
        if self.suffix != ".jsonl":
            raise ValueError(f"a {self.suffix} file requires write_frame()")
        with self._translate_os_errors():
            self._stream.write(data)

    def _write_csv_rows(self, frame: pl.DataFrame) -> None:
        columns = {str(index): _escape_formulas(cells.alias("")) for index, cells in enumerate(frame)}
        pl.DataFrame(columns).write_csv(self._stream, include_header=False)

    @contextmanager
    def _open_output(self) -> Iterator[BinaryIO]:
        # Part files go beside the output, because the system's temporary directory may be small.
        with (
            open_atomically(self.path) as stream,
            TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=self.path.resolve().parent) as self._part_directory,
        ):
            if self.path.exists():
                shutil.copymode(self.path, stream.name)
            yield stream
            if self.suffix == ".parquet":
                self._merge_parts()

    def _merge_parts(self) -> None:
        parts = [
            pl.scan_parquet(f"{self._part_directory}/{index}", glob=False, hive_partitioning=False)
            for index in range(self._batch_count)
        ]
        # A kept column from JSON may have integers in one batch and text in the next.
        merged = pl.concat(parts or [pl.LazyFrame()], how="vertical_relaxed", parallel=False)
        merged = merged.select(pl.nth(index).alias(name) for index, name in enumerate(self._column_names))
        merged.sink_parquet(self._stream, row_group_size=PARQUET_ROW_GROUP_SIZE)

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.ComputeError) as error:
            # Polars wraps the error of a full disk in ComputeError.
            raise InputError(
                f"cannot write {self.path}: {getattr(error, 'strerror', None) or error}; "
                f"set {format_option('out')} to a path in a writable directory with free space",
                code="write_failed",
            ) from error


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prepare a column for CSV: prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        # CSV has no such types, so they are encoded as JSON.
        encoded = [None if cell is None else orjson.dumps(cell, default=str).decode() for cell in cells.to_list()]
        cells = pl.Series(cells.name, encoded, pl.String)
    if not has_text_dtype(cells):
        return cells
    text = cells.cast(pl.String)
    has_formula_prefix = text.str.contains(_FORMULA_PATTERN)
    if not has_formula_prefix.any():
        return text
    is_safe = (~has_formula_prefix | text.str.contains(_SIGNED_NUMBER_PATTERN)).fill_null(True)
    return text.zip_with(is_safe, "'" + text)
