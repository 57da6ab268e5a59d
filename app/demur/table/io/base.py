"""The interface of every reader: named columns of unparsed cells, one chunk at a time."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from functools import cached_property

import polars as pl

from demur.errors import InputError, TooLargeError
from demur.table.column_matching import ColumnMatcher
from demur.table.parsing.locale_detection import DEFAULT_POINT_AMBIGUITIES, Ambiguity
from demur.table.parsing.normalization import format_cell, format_names

# Several times the widest tables in common use, such as 784 pixels or 1,536 embedding dimensions.
MAX_COLUMNS = 10_000
# The text of one chunk, and so of one row. A chunk with long rows has fewer rows.
MAX_CHUNK_BYTES = 32_000_000
# The limits on a table that is held in memory in full: a training table or a workbook, after decompression.
MAX_TABLE_BYTES = 800_000_000
MAX_TABLE_ROWS = 10_000_000
MAX_TABLE_CELLS = 200_000_000

WHOLE_TABLE = 2**31 - 1
"""The `chunk_size` that requests the table as one chunk, to which the `MAX_TABLE_*` limits apply."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of unparsed cells. Row indices count from the start of the chunk."""

    columns: list[pl.Series]
    row_count: int
    progress: float
    """The fraction of the source that has been read."""
    row_errors: dict[int, str] = field(default_factory=dict)
    """By row index, the error of each malformed row, such as a line with too many fields."""
    absent_rows: dict[int, list[int]] = field(default_factory=dict)
    """By index in `columns`, the indices of the records that lack the column's key."""


@dataclass(frozen=True)
class Table:
    """An open source, which can be read once."""

    column_names: list[str]
    generate_chunks: Callable[[list[int]], Iterator[Chunk]]
    """The reader's implementation of `read_chunks`."""
    point_ambiguities: frozenset[Ambiguity] = DEFAULT_POINT_AMBIGUITIES
    """The ambiguities that this file format resolves to a decimal point if no cell determines the separator."""

    def __post_init__(self) -> None:
        check_column_count(len(self.column_names))

    def read_chunks(self, column_indices: list[int]) -> Iterator[Chunk]:
        """Yield chunks of the columns at `column_indices`, in that order."""
        for chunk in self.generate_chunks(column_indices):
            # The series are unnamed, because polars interprets a name such as `^a.*$` as a pattern.
            yield replace(chunk, columns=[cells.alias("") for cells in chunk.columns])

    @cached_property
    def _matcher(self) -> ColumnMatcher:
        return ColumnMatcher(self.column_names)

    def find_column_indices(self, name: str) -> list[int]:
        """Return the indices of the columns that match `name`, by the rules of `ColumnMatcher`."""
        return self._matcher.find_indices(str(name))

    def get_column_index(self, name: str, purpose: str = "for the model") -> int:
        """Return the index of the only column that matches `name`, or raise InputError.

        `purpose` completes the message "the table has no column NAME ...".
        """
        indices = self.find_column_indices(name)
        if len(indices) > 1:
            raise InputError(
                f"{len(indices)} columns are named {format_cell(name)}; give each a unique name",
                code="duplicate_column",
            )
        if not indices:
            similar_names = difflib.get_close_matches(str(name), self.column_names, 1)
            hint = (
                f"did you mean {format_cell(similar_names[0])}?"
                if similar_names
                else f"its columns are {format_names(self.column_names)}"
            )
            raise InputError(f"the table has no column {format_cell(name)} {purpose}; {hint}", code="missing_column")
        return indices[0]


def check_column_count(column_count: int) -> None:
    """Raise TooLargeError if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise TooLargeError(f"the table has {column_count:,} columns; the limit is {MAX_COLUMNS:,}")


def check_table_size(*, byte_count: int = 0, row_count: int = 0, column_count: int = 0) -> None:
    """Raise TooLargeError if a table of this size, or of a part of this size, is too large to hold in memory."""
    for count, limit, unit in (
        (byte_count, MAX_TABLE_BYTES, "bytes after decompression"),
        (row_count, MAX_TABLE_ROWS, "rows"),
        (row_count * column_count, MAX_TABLE_CELLS, "cells"),
    ):
        if count > limit:
            raise TooLargeError(
                f"the table exceeds the limit of {limit:,} {unit} for a table that is read into memory; "
                "pass a sample of its rows, or fewer columns"
            )


def to_series(cells: Sequence[object]) -> pl.Series:
    """Convert Python values to a typed series if they have a common type, and to an Object series otherwise."""
    cell_types = set(map(type, cells)) - {type(None)}
    for allowed_types, dtype in (
        ({str}, pl.String),
        ({int}, pl.Int64),
        ({int, float}, pl.Float64),
        ({bool}, pl.Boolean),
        ({date}, pl.Date),
        ({time}, pl.Time),
        ({timedelta}, pl.Duration),
    ):
        if cell_types <= allowed_types:
            try:
                return pl.Series(values=cells, dtype=dtype)
            except TypeError, OverflowError, UnicodeError:
                break
    return pl.Series(values=cells, dtype=pl.Object)
