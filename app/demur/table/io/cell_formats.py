"""The cell formats that change a workbook's values: percentages, which calamine does not report, and merges."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook

type CellIndex = tuple[int, int]
"""A zero-based (row, column) pair, counted from cell A1."""
type CellRange = tuple[CellIndex, CellIndex]
"""The first and last cell of a range."""

# 9 and 10 are the built-in formats 0% and 0.00%.
_PERCENT_STYLE_PATTERN = re.compile(rb"""%|numFmtId=["'](9|10)["']""")
_FORMAT_LITERAL_PATTERN = re.compile(r'"[^"]*"|[\\_*].')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def read_cell_formats(
    data: bytes, workbook: CalamineWorkbook, sheet_name: str
) -> tuple[list[CellIndex], list[CellRange]]:
    """Return the cells with a percent format, and the merged ranges, of one sheet of the workbook file `data`."""
    if not data.startswith(b"PK"):
        percent_cells = _find_xls_percent_cells(data, sheet_name)
    else:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "content.xml" in archive.namelist():
                return _read_ods_formats(archive, sheet_name)
            styles = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("styles.xml"))
        # openpyxl is several times slower than calamine, so it runs only if the workbook has a percent format.
        percent_cells = _find_xlsx_percent_cells(data, sheet_name) if _PERCENT_STYLE_PATTERN.search(styles) else []
    return percent_cells, workbook.get_sheet_by_name(sheet_name, load_merged_cells=True).merged_cell_ranges


@lru_cache
def _is_percent_format(number_format: str | None) -> bool:
    """Return whether a format multiplies by 100. A quoted or escaped percent sign does not."""
    return "%" in _FORMAT_LITERAL_PATTERN.sub("", number_format or "")


def _find_xlsx_percent_cells(data: bytes, sheet_name: str) -> list[CellIndex]:
    import openpyxl

    # The warnings are about features that openpyxl would lose in saving.
    with warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)[sheet_name]
        # Some programs write wrong dimensions.
        sheet.reset_dimensions()
        return [
            (row, column)
            for row, cells in enumerate(sheet.iter_rows())
            for column, cell in enumerate(cells)
            if cell.value is not None and _is_percent_format(cell.number_format)
        ]


def _find_xls_percent_cells(data: bytes, sheet_name: str) -> list[CellIndex]:
    import xlrd

    workbook = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    is_percent = [_is_percent_format(workbook.format_map[style.format_key].format_str) for style in workbook.xf_list]
    return [
        (row, column)
        for row, cells in enumerate(workbook.sheet_by_name(sheet_name).get_rows())
        for column, cell in enumerate(cells)
        if cell.ctype == xlrd.XL_CELL_NUMBER and is_percent[cell.xf_index]
    ]


def _read_ods_formats(archive: zipfile.ZipFile, sheet_name: str) -> tuple[list[CellIndex], list[CellRange]]:
    percent_cells: list[CellIndex] = []
    merged_ranges: list[CellRange] = []
    tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet_name)
    for rows, row_element in _expand_repeats(table.iter(f"{_ODS_TABLE}table-row"), "rows"):
        for columns, cell in _expand_repeats(iter(row_element), "columns"):
            if cell.get(_ODS_VALUE_TYPE) == "percentage":
                percent_cells += [(row, column) for row in rows for column in columns]
            height, width = (int(cell.get(f"{_ODS_TABLE}number-{axis}-spanned", 1)) for axis in ("rows", "columns"))
            if height * width > 1:
                merged_ranges.append(((rows[0], columns[0]), (rows[0] + height - 1, columns[0] + width - 1)))
    return percent_cells, merged_ranges


def _expand_repeats(elements: Iterator[ElementTree.Element], axis: str) -> Iterator[tuple[range, ElementTree.Element]]:
    """Yield the indices that each row or cell element stands for. `axis` is `rows` or `columns`."""
    indices = range(0)
    for element in elements:
        indices = range(indices.stop, indices.stop + int(element.get(f"{_ODS_TABLE}number-{axis}-repeated", 1)))
        yield indices, element
