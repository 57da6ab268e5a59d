"""Removal of the blank rows, repeated headers and units among the rows of a text file or sheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import polars as pl

from demur.errors import InputError
from demur.table.column_matching import ColumnMatcher
from demur.table.io.base import MAX_CHUNK_BYTES, WHOLE_TABLE
from demur.table.io.header_detection import HEADER_SEARCH_ROWS, TextRow, is_number, is_text, strip_cells
from demur.table.io.summary_rows import (
    ERROR,
    FOOTER_ROWS,
    LEADING_COLUMNS,
    POSITION,
    SummaryRowDetector,
    find_blank_rows,
)
from demur.table.parsing.normalization import format_names

_DASHES_PATTERN = re.compile(r"[-\u2013\u2014=+:]+")
# Anything in brackets, a symbol, a unit, or the name of a type.
_UNIT_PATTERN = re.compile(
    r"(?i)[(\[].*[)\]]|[^\w?]+|(in )?((°|deg ?)[cf]?|[kmcdnµμ]?(m|g|l|s|w|wh|v|a|j|pa|hz|mol|b)[23²³]?|h|hrs?|min|sec"
    r"|(second|minute|hour|day|week|month|year|yr|gram|meter|metre|mile|degree|dollar|euro|unit|lb|point)s?|in|ft|oz"
    r"|usd|eur|gbp|chf|jpy|percent|pct|ppm|bpm|mmhg|mph|rpm|psi|bar|kcal|count|name|id|label|class"
    r"|text|string|str|chr|category|categorical|factor|number|numeric|int|integer|float|double|bool|boolean|date)"
)


def create_block(columns: Iterable[pl.Series], positions: range, errors: Sequence[str | None] = ()) -> pl.DataFrame:
    """Build the input of `RowFilter` from String columns, each row's index in the source, and each row's error."""
    return pl.DataFrame(
        {str(index): cells for index, cells in enumerate(columns)}
        | {
            POSITION: pl.int_range(positions.start, positions.stop, eager=True),
            ERROR: pl.Series(errors or [None] * len(positions), dtype=pl.String),
        }
    )


def get_row_errors(block: pl.DataFrame) -> dict[int, str]:
    """Return the errors of a block, by row index."""
    return dict(zip(block[ERROR].is_not_null().arg_true(), block[ERROR].drop_nulls(), strict=True))


class RowFilter:
    """Filters the rows below a header.

    Blank rows, units and repeated headers are removed. Totals and footnotes keep their position and get an error,
    because the evidence for them is weaker.

    Args:
        header: The cells of the header.
        expected_names: The names of the columns that the caller requires.
    """

    def __init__(self, header: TextRow, expected_names: Sequence[str]) -> None:
        self.column_orders: dict[int, list[int]] = {}
        """By the position of each repeated header, the source index of each column from there on."""
        self._header, self._width = strip_cells(header), len(header)
        matcher = ColumnMatcher(self._header)
        self._expected_columns = {index for name in expected_names for index in matcher.find_indices(name)}
        self._order = list(range(self._width))
        self._follows_header = True
        self._sample_rows: list[list[str]] = []
        self._number_columns: set[int] = set()

    def filter_blocks(self, blocks: Iterable[pl.DataFrame], chunk_size: int) -> Iterator[pl.DataFrame]:
        """Yield the remaining rows in blocks of up to `chunk_size`, in the column order of the first header.

        Each of `blocks` comes from `create_block`. The first has `HEADER_SEARCH_ROWS` rows if the table does.
        """
        pending: list[pl.DataFrame] = []
        detector = None
        blocks = map(self._remove_layout_rows, blocks)
        for block in chain(_trim_blank_rows(blocks) if self._width == 1 else blocks, [None]):
            is_last = block is None
            pending += [] if block is None else [block]
            if not pending or (chunk_size >= WHOLE_TABLE and not is_last):
                continue
            rows = pl.concat(pending)
            # The footer is held back until the end of the table is known.
            held_count = 0 if is_last else FOOTER_ROWS
            min_row_count = 1 if is_last or rows.estimated_size() > MAX_CHUNK_BYTES else chunk_size
            while rows.height - held_count >= min_row_count:
                row_count = min(chunk_size, rows.height - held_count)
                detector = detector or SummaryRowDetector(
                    self._sample_rows, self._number_columns, self._expected_columns
                )
                yield rows[:row_count] if self._width == 1 else detector.flag_rows(rows, row_count, is_last=is_last)
                rows = rows[row_count:]
            pending = [rows]

    def _remove_layout_rows(self, block: pl.DataFrame) -> pl.DataFrame:
        """Remove blank rows, repeated headers and units, and restore the column order after each header."""
        if self._width > 1 and (is_blank := find_blank_rows(block, range(self._width))).any():
            block = block.filter(~is_blank | block[ERROR].is_not_null())
        if not self._sample_rows:
            self._sample_rows = [strip_cells(row[:-2]) for row in block.head(HEADER_SEARCH_ROWS).rows()]
            self._number_columns = {
                index
                for index, cells in enumerate(zip(*self._sample_rows, strict=True))
                if 2 * sum(map(is_number, cells)) >= max(1, sum(map(is_text, cells)))
            }
        names = pl.Series([name.lower() for name in self._header if name and not is_number(name)], dtype=pl.String)
        has_name = pl.any_horizontal(
            pl.nth(index).str.strip_chars(" \t\ufeff").str.to_lowercase().is_in(names.implode())
            for index in range(min(LEADING_COLUMNS, self._width))
        )
        segments, start = [], 0
        for stop in (*block.select(has_name).to_series().arg_true(), block.height):
            if (order := self._match_header(block, stop) if stop < block.height else self._order) is None:
                continue
            segment = self._reorder_columns(block[start:stop])
            while self._follows_header and segment.height and self._is_units_row(strip_cells(segment.row(0)[:-2])):
                segment = segment[1:]
            segments.append(segment)
            self._follows_header = stop < block.height or (self._follows_header and not segment.height)
            self._order, start = order, stop + 1
        return pl.concat(segments, rechunk=len(segments) > 1)

    def _reorder_columns(self, block: pl.DataFrame) -> pl.DataFrame:
        if self._order == sorted(self._order):
            return block
        columns = block.get_columns()
        return pl.DataFrame(dict(zip(block.columns, [columns[index] for index in (*self._order, -2, -1)], strict=True)))

    def _match_header(self, block: pl.DataFrame, row: int) -> list[int] | None:
        """If the row is a header, return its index of each column of the first header. Otherwise return None."""
        *raw_cells, position, error = block.row(row)
        cells = [cell.removeprefix("\ufeff") for cell in strip_cells(raw_cells)]
        order = list(range(self._width))
        if cells != self._header or error:
            if self._resembles_data(cells):
                return None
            matcher = ColumnMatcher(cells)
            order = [next(iter(matcher.find_indices(name)), -1) for name in self._header]
            if len({index for index in order if index >= 0 and cells[index]}) <= max(1, self._width / 2):
                return None
            if error or sorted(order) != list(range(self._width)):
                raise InputError(
                    f"the table has a second header with other columns than the first, {format_names(cells)}; "
                    "split the file there, or give both parts the same columns",
                    code="ambiguous_input",
                )
        self.column_orders[position] = order
        return order

    def _resembles_data(self, cells: list[str]) -> bool:
        """Return whether `cells` may be data, in which column names can occur as values."""
        if self._number_columns:
            return not any(is_text(cells[index]) or cells[index] in self._header for index in self._number_columns)
        # One match may be the row itself.
        return sum(any(map(str.__eq__, cells, row, strict=True)) for row in self._sample_rows) > 1

    def _is_units_row(self, cells: list[str]) -> bool:
        filled_cells = {index: cell for index, cell in enumerate(cells) if cell}
        if all(map(_DASHES_PATTERN.fullmatch, filled_cells.values())):
            # In a single-column table, a blank or up to two dashes are a missing value.
            return self._width > 1 or len(cells[0]) > 2
        units = {
            index
            for index, cell in filled_cells.items()
            if (_UNIT_PATTERN.fullmatch(cell) or all(map(_UNIT_PATTERN.fullmatch, cell.split("/"))))
            and not is_number(cell.strip("()"))
        }
        return all(index in units or cell == self._header[index] for index, cell in filled_cells.items()) and any(
            not _DASHES_PATTERN.fullmatch(cells[index]) and cells[index] != "."
            for index in units & self._number_columns
        )


def _trim_blank_rows(blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Remove the blank rows at the end of a single-column table. Its other blank rows are missing values."""
    blank_blocks: list[pl.DataFrame] = []
    for block in blocks:
        filled_rows = (~find_blank_rows(block, [0]) | block[ERROR].is_not_null()).arg_true()
        if stop := filled_rows[-1] + 1 if len(filled_rows) else 0:
            yield from (*blank_blocks, block[:stop])
            blank_blocks = []
        blank_blocks.append(block[stop:])
