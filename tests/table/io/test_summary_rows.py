import pytest

from demur.table.io.summary_rows import FOOTNOTE_MESSAGE, TOTALS_MESSAGE
from table.io.unparsed_tables import read_cells

HEADER = "name,island,x,z\n"
ROWS = "Ada,Dream,10.5,200\nBo,Biscoe,20.5,300\nCy,Dream,35,700\n"


@pytest.mark.parametrize("chunk_size", [1, 100])
@pytest.mark.parametrize(
    "line",
    [
        "Total,,66,1200",
        "TOTAL:,All,1,2",
        "Average,,22,400",
        "Subtotal,,66,1200",
        "Gesamt,,66,1200",
        "Grand Total,,,",
        ",Total,66,1200",
        "Dream Total,,45.5,900",
        "合計,,66,1200",
        "Kokku,,66,1200",
        ",,66,1200",
    ],
)
def test_totals_above_footnotes_get_errors(write_file, line, chunk_size):
    path = write_file(f"{HEADER}{ROWS}{line}\n\nSource: survey,,,\nFigures were rounded by the office,,,\n")
    rows, errors = read_cells(path, ["island", "x", "z"], chunk_size)
    assert len(rows) == 6
    assert errors == {3: TOTALS_MESSAGE, 4: FOOTNOTE_MESSAGE, 5: FOOTNOTE_MESSAGE}


@pytest.mark.parametrize("chunk_size", [7, 1_000])
@pytest.mark.parametrize("line", ["Total,,66,1200", "Subtotal,All,1,2", "Sum,All,66,1200", "* provisional,,,"])
def test_summary_rows_between_groups_get_errors(write_file, line, chunk_size):
    rows, errors = read_cells(write_file(HEADER + f"{ROWS}{line}\n" * 10 + ROWS), ["x", "z"], chunk_size)
    assert (len(rows), list(errors)) == (43, list(range(3, 40, 4)))


@pytest.mark.parametrize("line", ["Total,1.2,0.6", "Mean,0.6,0.3"])
def test_totals_without_blank_cell_get_error(write_file, line):
    _, errors = read_cells(write_file(f"name,x,z\na,0.5,0.2\nb,0.7,0.4\n{line}\n"), ["name", "x", "z"])
    assert errors == {2: TOTALS_MESSAGE}


def test_unlabeled_totals_of_long_table_get_error(write_file):
    _, errors = read_cells(write_file(f"{HEADER}{ROWS * 1_000},,66000,1200000\n"), ["x", "z"], 500)
    assert errors == {3_000: TOTALS_MESSAGE}


@pytest.mark.parametrize(
    "text",
    [
        "name,x,z\nGood,1,5\nPoor,2,7\nAverage,9,1\n",
        "name,x,z\nTotal,1,5\nShell,2,7\nTotal,9,1\n",
        "name,x,z\nShell,1,5\nTotal,2,7\nEsso,9,1\n",
        "name,x,z\nTotal,1,5\n",
        "name,x,z\na,1,0\nb,0,1\nc,0,0\nd,1,1\n",
        "name,x,z\nworks well for me,1,5\nnot what I expected,2,3\ntotal waste,1,1\nNote: it broke on day one,,\n",
        f"{HEADER}{ROWS}Total,Dream,66,1200\n",
        f"{HEADER}{ROWS}Mary Ann,,,\n",
        f"{HEADER}{ROWS}Max,Dream,35,700\n",
    ],
)
def test_data_that_resembles_summary_gets_no_error(write_file, text):
    rows, errors = read_cells(write_file(text), ["name", "x", "z"])
    assert (len(rows), errors) == (text.count("\n") - 1, {})
