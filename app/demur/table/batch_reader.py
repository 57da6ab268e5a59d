"""Parsing of a table with a model's schema, one batch at a time, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.config import ReadOptions
from demur.errors import ErrorDetail, InputError, format_option
from demur.table.column_matching import ColumnMatcher
from demur.table.io.base import Chunk, Table
from demur.table.io.sources import open_table
from demur.table.parsing.cell_parsers import create_cell_parser
from demur.table.parsing.column_parser import parse_column, to_safe_text
from demur.table.parsing.locale_detection import DateOrderDetector, DecimalSeparatorDetector
from demur.table.parsing.normalization import format_cell, format_names
from demur.table.parsing.percentages import check_percentage_scale
from demur.table.parsing.row_parser import ABSENT_COLUMN_MESSAGE, MAX_ERROR_DETAILS
from demur.table.schema import UNKNOWN_CATEGORY, Column, Labels, Schema

# A wide table gets fewer rows per batch, so that memory does not grow with the column count either.
MAX_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class ParsedBatch:
    """Consecutive rows, valid and invalid, in source order."""

    values: NDArray[np.float64]
    """(row_count, column_count), with NaN in every cell that `errors` refers to."""
    errors: list[ErrorDetail]
    """Sorted by row. Row indices count from the start of the source."""
    labels: Labels
    """Meaningful only where `has_label` is True."""
    has_label: NDArray[np.bool_]
    """(row_count,) whether the row has a valid label. All False unless labels were requested."""
    label_errors: list[ErrorDetail]
    """The labels that are an unknown class or an invalid number, sorted by row. They are not in `errors`."""
    kept_columns: pl.DataFrame
    """The unparsed cells of the `keep` columns."""
    progress: float
    """The fraction of the source that has been read."""
    start_row: int
    """The index in the source of the batch's first row."""


def read_batches(
    source: object,
    schema: Schema,
    *,
    batch_size: int = 20_000,
    keep: Sequence[str] = (),
    with_labels: bool = False,
    **read_options: Unpack[ReadOptions],
) -> Iterator[ParsedBatch]:
    """Yield the parsed rows of `source`. No batch is empty, so a table without rows yields none.

    Args:
        source: A path, pandas or polars frame, list of rows, or array.
        schema: The columns to parse.
        batch_size: The maximum row count of a batch.
        keep: The names of the columns to copy to `ParsedBatch.kept_columns`.
        with_labels: Whether to parse the column `schema.target` too.
        read_options: The default `date_order` is the schema's, or else is detected from the cells.
    """
    column_names = [column.name for column in schema.columns]
    columns = [*schema.columns, *([schema.target_column] if with_labels else [])]
    kept_names = list(dict.fromkeys(map(str, keep)))
    chunk_size = max(1, min(batch_size, MAX_BATCH_CELLS // len(column_names)))
    sheet, encoding = read_options.get("sheet"), read_options.get("encoding")
    with open_table(source, column_names, chunk_size, column_names, sheet=sheet, encoding=encoding) as table:
        _check_required_columns(table, column_names)
        column_indices = [
            *map(table.get_column_index, column_names),
            *([table.get_column_index(schema.target, "with the labels")] if with_labels else []),
            *(table.get_column_index(name, f"for the {format_option('keep')} option") for name in kept_names),
        ]
        decimal_detector = DecimalSeparatorDetector(read_options.get("decimal"), table.point_ambiguities)
        parser = _ChunkParser(columns, decimal_detector, read_options.get("date_order"))
        start_row = 0
        for chunk in (chunk for chunk in table.read_chunks(column_indices) if chunk.row_count):
            values, errors = parser.parse_chunk(chunk, start_row)
            target_values, label_errors = np.full(chunk.row_count, np.nan), []
            if with_labels:
                values, target_values = np.ascontiguousarray(values[:, :-1]), values[:, -1]
                label_errors = _find_unknown_classes(schema, chunk.columns[len(column_names)], target_values, start_row)
                # A record without the target's key is unlabeled, not invalid.
                label_errors += [error for error in errors.pop() if error.problem != ABSENT_COLUMN_MESSAGE]
            has_label = target_values >= 0 if schema.classes else ~np.isnan(target_values)
            kept_cells = map(_to_storable_series, chunk.columns[len(columns) :])
            yield ParsedBatch(
                values=values,
                errors=_sort_errors(chain.from_iterable(errors)),
                labels=np.where(has_label, target_values, -1).astype(np.int64) if schema.classes else target_values,
                has_label=has_label,
                label_errors=_sort_errors(label_errors),
                kept_columns=pl.DataFrame(dict(zip(kept_names, kept_cells, strict=True))),
                progress=chunk.progress,
                start_row=start_row,
            )
            start_row += chunk.row_count


def _sort_errors(errors: Iterable[ErrorDetail]) -> list[ErrorDetail]:
    return sorted(errors, key=lambda error: error.row or 0)


def _find_unknown_classes(
    schema: Schema, cells: pl.Series, target_values: NDArray[np.float64], start_row: int
) -> list[ErrorDetail]:
    if not schema.classes:
        return []
    expectation = f"expected one of the model's classes, {format_names(schema.classes)}"
    return [
        ErrorDetail(start_row + row, schema.target, f"{expectation}; got {format_cell(to_safe_text(cells[row]))}")
        for row in np.flatnonzero(target_values == UNKNOWN_CATEGORY).tolist()
    ]


def _check_required_columns(table: Table, required_names: list[str]) -> None:
    matcher = ColumnMatcher(table.column_names, reserved_names=set(required_names))
    if absent_names := [name for name in required_names if not matcher.find_indices(name)]:
        raise InputError(
            f"the table lacks {format_names(absent_names)}, which the model requires; "
            f"its columns are {format_names(table.column_names)}",
            [ErrorDetail(None, name, "the column is absent") for name in absent_names[:MAX_ERROR_DETAILS]],
            code="missing_column",
        )


def _to_storable_series(cells: pl.Series) -> pl.Series:
    """Convert a column of mixed types, which no output format can store, to text."""
    if cells.dtype != pl.Object:
        return cells
    return pl.Series([None if cell is None else to_safe_text(cell) for cell in cells.to_list()], dtype=pl.String)


class _ChunkParser:
    """Parses the chunks of one source, and carries the detected locale from each chunk to the next."""

    def __init__(
        self, columns: list[Column], decimal_detector: DecimalSeparatorDetector, date_order: str | None
    ) -> None:
        self._columns = columns
        self._decimal_detector = decimal_detector
        self._date_detectors = {
            column.name: DateOrderDetector(date_order, column.date_order) for column in columns if column.kind == "date"
        }
        # Category parsers are slow to build and do not depend on the locale, so they are built once.
        self._category_parsers = {column.name: create_cell_parser(column) for column in columns if column.categories}

    def parse_chunk(self, chunk: Chunk, start_row: int) -> tuple[NDArray[np.float64], list[list[ErrorDetail]]]:
        """Return the values (row_count, column_count), and one list of errors for the rows, then one per column."""
        is_well_formed = np.ones(chunk.row_count, bool)
        is_well_formed[list(chunk.row_errors)] = False
        # The cells of a malformed row may be in the wrong columns, so locale detection skips them.
        well_formed_cells = [cells.filter(is_well_formed) if chunk.row_errors else cells for cells in chunk.columns]
        self._decimal_detector.observe_columns(
            (column.name, cells)
            for column, cells in zip(self._columns, well_formed_cells, strict=False)
            if column.kind == "number"
        )
        decimal = self._decimal_detector.choice
        values = np.empty((chunk.row_count, len(self._columns)))
        errors = [[ErrorDetail(start_row + row, None, message) for row, message in chunk.row_errors.items()]]
        for index, (column, cells) in enumerate(zip(self._columns, chunk.columns, strict=False)):
            if date_detector := self._date_detectors.get(column.name):
                date_detector.observe_columns([(column.name, well_formed_cells[index])])
                column = column.model_copy(update={"date_order": date_detector.choice})
            check_percentage_scale(cells, column, decimal)
            values[:, index], cell_errors = parse_column(
                cells, column, decimal, self._category_parsers.get(column.name)
            )
            cell_errors |= dict.fromkeys(chunk.absent_rows.get(index, ()), ABSENT_COLUMN_MESSAGE)
            errors.append(
                [
                    ErrorDetail(start_row + row, column.name, message)
                    for row, message in cell_errors.items()
                    if is_well_formed[row]
                ]
            )
        values[list(chunk.row_errors)] = np.nan
        return values, errors
