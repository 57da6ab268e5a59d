import pytest

from table.io.unparsed_tables import read_cells
from table.sample_tables import assert_input_error

NAMES = ["name", "x", "z"]
HEADER, ROWS = "name,x,z\n", "Ada,1.5,20\nBo,2.5,30\n"
CELLS = [("Ada", "1.5", "20"), ("Bo", "2.5", "30")]


@pytest.mark.parametrize("units", [",-,-", ",mm,kg", "text,(years),[m/s]", "name,°C,%", ",km/h,USD\nstring,float,int"])
def test_units_below_each_header_are_skipped(write_file, units):
    assert read_cells(write_file(f"{HEADER}{units}\n{ROWS}" * 2), NAMES) == (CELLS * 2, {})


@pytest.mark.parametrize("line", ["Cy,-,-", "m,,", "Cy,m,g", ",(12),(30)", ",?,?"])
def test_first_row_that_resembles_units_is_kept(write_file, line):
    rows, _ = read_cells(write_file(f"{HEADER}{line}\n{ROWS}"), NAMES)
    assert rows[1:] == CELLS


@pytest.mark.parametrize("chunk_size", [7, 1_000])
def test_second_header_restores_column_order(write_file, chunk_size):
    text = f"{HEADER}{ROWS * 60}\ufeffZ,name,x\n" + "20,Ada,1.5\n30,Bo,2.5\n" * 60 + HEADER + ROWS
    assert read_cells(write_file(text), NAMES, chunk_size) == (CELLS * 121, {})


@pytest.mark.parametrize("header", ["name,z,weight", "name,z,x,extra", "name,z"])
def test_second_header_with_other_columns_is_rejected(write_file, header):
    with assert_input_error("ambiguous_input", "second header"):
        read_cells(write_file(f"{HEADER}{ROWS}{header}\n{ROWS}"), NAMES)


@pytest.mark.parametrize(
    ("names", "lines"), [("0,1,2", ["0,1,2", "2,0,1"]), ("a,b", ["b,c", "b,a", "c,a"])], ids=["numbers", "letters"]
)
def test_values_that_equal_column_names_are_data(write_file, names, lines):
    rows, _ = read_cells(write_file("\n".join([names, *lines])), names.split(","))
    assert rows == [tuple(line.split(",")) for line in lines]
