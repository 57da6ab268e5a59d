"""The workbook reader. It loads a whole sheet, because a sheet is zip-compressed and has at most a million rows."""

import io
import zipfile
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from demur.errors import DemurError, InputError, OptionError, format_option
from demur.table.io.base import WHOLE_TABLE, Table, check_column_count, check_table_size, to_series
from demur.table.io.cell_formats import CellRange, read_cell_formats
from demur.table.io.dataframe_reader import create_sliced_table
from demur.table.io.header_detection import (
    HEADER_SEARCH_ROWS,
    count_expected_names,
    find_header_index,
    normalize_column_names,
)
from demur.table.io.row_filter import RowFilter, create_block, get_row_errors
from demur.table.io.summary_rows import POSITION
from demur.table.parsing.normalization import format_cell, format_names

type SheetRows = list[list[Any]]


def open_excel_table(
    data: bytes, path: Path, expected_names: Sequence[str], chunk_size: int, sheet_name: str | None
) -> Table:
    """Open the sheet `sheet_name`, or else the visible sheet whose header has the most `expected_names`.

    `data` is the content of the .xlsx, .xls or .ods file at `path`. A chunk has `chunk_size` rows.
    """
    try:
        rows, merged_ranges = _load_sheet(data, path, expected_names, sheet_name)
    except DemurError, MemoryError:
        raise
    except Exception as error:
        # The XML and zip parsers of three libraries have no common exception class.
        raise InputError(
            f"{path} is not a readable workbook ({error}); save it again as xlsx or CSV", code="unreadable_file"
        ) from error
    header_index = _fill_merged_cells(rows, merged_ranges, expected_names)
    header, rows = list(map(_format_value, rows[header_index])), rows[header_index + 1 :]
    text_columns = (
        pl.Series([_format_value(row[index]) for row in rows], dtype=pl.String) for index in range(len(header))
    )
    row_filter = RowFilter(header, expected_names)
    block = create_block(text_columns, range(len(rows)))
    block = next(row_filter.filter_blocks([block], WHOLE_TABLE), block.clear())
    order = None
    for position, row in enumerate(rows):
        if order := row_filter.column_orders.get(position, order):
            rows[position] = [row[index] for index in order]
    rows = [rows[position] for position in block[POSITION]]
    return create_sliced_table(
        normalize_column_names(header),
        len(rows),
        chunk_size,
        lambda row_slice, column_indices: [
            to_series([_convert_value(row[index]) for row in rows[row_slice]]) for index in column_indices
        ],
        get_row_errors(block),
    )


def _load_sheet(
    data: bytes, path: Path, expected_names: Sequence[str], sheet_name: str | None
) -> tuple[SheetRows, list[CellRange]]:
    """Return the cells from the sheet's first used column on, with percentages as text, and its merged ranges."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_table_size(byte_count=sum(member.file_size for member in archive.infolist()))
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
        if sheet_name is None:
            sheet_name = _select_sheet(workbook, path, expected_names)
        elif sheet_name not in workbook.sheet_names:
            raise OptionError(
                f"{path} has no sheet {format_cell(sheet_name)}; "
                f"set {format_option('sheet')} to one of {format_names(workbook.sheet_names)}"
            )
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        if sheet.start is None:
            raise InputError(f"sheet {format_cell(sheet_name)} of {path} is empty", code="empty_table")
        check_column_count(sheet.width)
        rows: SheetRows = sheet.to_python(empty_as_none=True)
        percent_cells, merged_ranges = read_cell_formats(data, workbook, sheet_name)
    top, left = sheet.start
    for row, column in ((row - top, column - left) for row, column in percent_cells):
        if 0 <= row < len(rows) and 0 <= column < sheet.width and type(rows[row][column]) in (int, float):
            rows[row][column] = _format_percentage(rows[row][column])
    return rows, [
        ((first_row - top, first_column - left), (last_row - top, last_column - left))
        for (first_row, first_column), (last_row, last_column) in merged_ranges
        if 0 <= first_row - top < len(rows) and 0 <= first_column - left < sheet.width
    ]


def _select_sheet(workbook: CalamineWorkbook, path: Path, expected_names: Sequence[str]) -> str:
    ranks = {}
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if rows := _format_first_rows(sheet.to_python(nrows=HEADER_SEARCH_ROWS)):
                index = find_header_index(rows, expected_names)
                ranks[metadata.name] = (count_expected_names(rows[index], expected_names), index + 1 < len(rows))
    if not ranks:
        raise InputError(f"{path} has only empty or hidden sheets; expected a header and rows", code="empty_table")
    best_rank = max(ranks.values())
    names = [name for name, rank in ranks.items() if rank == best_rank]
    if len(names) > 1:
        has_all_names = best_rank[0] == len(expected_names)
        problem = "several sheets" if has_all_names else "no sheet"
        raise InputError(
            f"{path} has {problem} with the columns {format_names(expected_names)}; "
            f"select one of {format_names(names)}, as in {format_option('sheet', names[0])}",
            code="ambiguous_input" if has_all_names else "missing_column",
        )
    return names[0]


def _fill_merged_cells(rows: SheetRows, merged_ranges: list[CellRange], expected_names: Sequence[str]) -> int:
    """Copy the value of each merged range to its other cells, and return the index of the header."""
    header_index = find_header_index(_format_first_rows(rows), expected_names)
    # In a header of two rows, the names outside any group are merged down to the second.
    header_ends = [last_row for (first_row, _), (last_row, _) in merged_ranges if first_row == header_index]
    header_index = min(max([header_index, *header_ends]), len(rows) - 1)
    for (first_row, first_column), (last_row, last_column) in merged_ranges:
        value = rows[first_row][first_column]
        # A title, heading or footnote spans columns without being their value.
        has_other_cells = sum(cell is not None for cell in rows[first_row]) > 1
        stop = last_column + 1 if first_row > header_index and has_other_cells else first_column + 1
        for row in rows[first_row : last_row + 1]:
            row[first_column:stop] = [value] * len(row[first_column:stop])
    return header_index


def _format_first_rows(rows: SheetRows) -> list[list[str | None]]:
    return [list(map(_format_value, row)) for row in rows[:HEADER_SEARCH_ROWS]]


def _format_value(value: object) -> str | None:
    return None if value is None else str(_convert_value(value))


def _convert_value(value: object) -> object:
    """Return an integer for a whole number, and None for an empty string, which an error cell is read as too."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if value == "" else value


def _format_percentage(fraction: float) -> str:
    """Format 0.067 as `6.7%`, with every digit of the stored value."""
    percentage = Decimal(repr(fraction)).scaleb(2)
    # With three decimals, the point could be taken for a thousands separator.
    return f"{percentage:.4f}%" if percentage.as_tuple().exponent == -3 else f"{percentage:f}%"
