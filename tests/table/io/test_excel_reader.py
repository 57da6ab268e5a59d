import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter
import xlwt

from demur.table.inference.schema_inference import infer_dataset
from table.io.unparsed_tables import read_cells
from table.sample_tables import LABELS, assert_input_error, cycle_cells


def test_sheet_with_target_is_read_at_full_precision(tmp_path):
    columns = [["tiny", *cycle_cells(1.25e-12, 1 / 3)], ["code", *cycle_cells("007", 7)], ["y", *LABELS]]
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_row(0, 0, ["About", "this", "file"])
        sheet = workbook.add_worksheet("Data")
        for index, cells in enumerate(columns):
            sheet.write_column(2, index + 1, cells)
    dataset = infer_dataset(tmp_path / "table.xlsx", "y")
    assert dataset.rows.values[:2].tolist() == [[1.25e-12, 0], [1 / 3, 1]]
    assert dataset.schema.columns[1].categories == ("007", "7")


def write_sheets(path, rows_by_sheet, hidden_names=()):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, cells in enumerate(rows):
                sheet.write_row(index, 0, cells)
            sheet.hide() if name in hidden_names else sheet.activate()
    return path


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    path = write_sheets(tmp_path / "table.xlsx", {"Old": [["x"], [1]], "New": [["x"], [2]]}, ["Old"])
    assert read_cells(path, ["x"]) == ([(2,)], {})
    assert read_cells(path, ["x"], sheet="Old") == ([(1,)], {})


def test_several_fitting_sheets_require_sheet_option(tmp_path):
    path = write_sheets(tmp_path / "table.xlsx", {"Summary": [["y", "n"], ["a", 1]], "Data": [["x", "y"], [2, "b"]]})
    with assert_input_error("ambiguous_input", '"Summary", "Data".*sheet='):
        read_cells(path, ["y"])
    with assert_input_error("missing_column", '"Summary", "Data"'):
        read_cells(path, ["z"])
    with assert_input_error("invalid_option", '"Date".*"Summary", "Data"'):
        read_cells(path, ["y"], sheet="Date")
    assert read_cells(path, ["y"], sheet="Data") == ([("b",)], {})
    assert read_cells(path, ["x", "y"]) == ([(2, "b")], {})


def test_merged_cells_have_their_value_in_each_row(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("B2:D2", "Survey")
        sheet.merge_range("B3:B4", "region")
        sheet.merge_range("C3:D3", "size")
        sheet.write_row("C4", ["x", "z"])
        sheet.merge_range("B5:B6", "North")
        sheet.write_row("C5", [1, 2])
        sheet.merge_range("C6:D6", 3)
        sheet.merge_range("B7:D7", "Source: survey")
    rows, errors = read_cells(tmp_path / "table.xlsx", ["region", "x", "z"])
    assert (rows[:2], list(errors)) == ([("North", 1, 2), ("North", 3, 3)], [2])


def test_number_format_determines_cell_type(tmp_path):
    cases = [
        (0.067, "0%", "6.7%"),
        (-0.5, "0.00%;[Red]-0.00%", "-50%"),
        (0.06125, "0.0%", "6.1250%"),
        (6.7, '0.0"%"', 6.7),
        (1.5, "[h]:mm", timedelta(hours=36)),
        (0.5, "h:mm", time(12)),
        (45019, "yyyy-mm-dd", date(2023, 4, 3)),
        (45019.5, "yyyy-mm-dd h:mm", datetime(2023, 4, 3, 12)),
    ]
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, (value, number_format, _) in enumerate(cases):
            sheet.write(2, index + 1, f"c{index}")
            sheet.write(3, index + 1, value, workbook.add_format({"num_format": number_format}))
    rows, _ = read_cells(tmp_path / "table.xlsx", [f"c{index}" for index in range(len(cases))])
    assert rows == [tuple(expected for *_, expected in cases)]


@pytest.mark.parametrize("error_text", ["#SPILL!", "#CALC!", "#DIV/0!"])
def test_error_cell_is_missing(tmp_path, error_text):
    workbook = openpyxl.Workbook()
    for cells in (["x", "z"], [error_text, 1], [2, 3]):
        workbook.active.append(cells)
    workbook.active["A2"].data_type = "e"
    workbook.save(tmp_path / "table.xlsx")
    assert read_cells(tmp_path / "table.xlsx", ["x", "z"]) == ([(None, 1), (2, 3)], {})


def test_sheet_rows_that_are_not_data_are_filtered(tmp_path):
    rows = [["x", "z"], ["mm", "kg"], [1, 2], [], ["z", "x"], [4, 3], [6, "Total"]]
    cells, errors = read_cells(write_sheets(tmp_path / "table.xlsx", {"Data": rows}), ["x", "z"])
    assert (cells[:2], list(errors)) == ([(1, 2), (3, 4)], [2])


def test_xls_has_percentages_and_merged_cells(tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    sheet.write(0, 0, "region")
    sheet.write(0, 1, "rate")
    sheet.write_merge(1, 2, 0, 0, "North")
    for row in (1, 2):
        sheet.write(row, 1, 0.067, xlwt.easyxf(num_format_str="0.0%"))
    workbook.save(tmp_path / "table.xls")
    assert read_cells(tmp_path / "table.xls", ["region", "rate"]) == ([("North", "6.7%")] * 2, {})


def test_ods_has_percentages_and_merged_cells(tmp_path):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    text_cell = '<table:table-cell office:value-type="string" {}><text:p>{}</text:p></table:table-cell>'
    rate_cell = '<table:table-cell office:value-type="percentage" office:value="0.067"/>'
    rows = [
        text_cell.format("", "region") + text_cell.format("", "rate"),
        text_cell.format('table:number-rows-spanned="2"', "North") + rate_cell,
        "<table:covered-table-cell/>" + rate_cell,
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_cells(tmp_path / "table.ods", ["region", "rate"]) == ([("North", "6.7%")] * 2, {})
