import numpy as np
import pytest
from numpy.testing import assert_array_equal

from demur.table.inference.schema_inference import infer_dataset
from table.io.unparsed_tables import read_cells
from table.sample_tables import (
    AMOUNTS,
    CSV_HEADER,
    CSV_ROW,
    NOISE,
    PARSED_ROW,
    create_single_column_schema,
    create_training_frame,
    parse_table,
)

CSV_TEXT = CSV_HEADER + CSV_ROW * 2
CSV_VARIANTS = {
    "byte order mark": f"\ufeff{CSV_TEXT}",
    "title and blank rows": f"Export\n\n{CSV_HEADER}\n{CSV_ROW},,,\n  \n{CSV_ROW}\n",
    "sep directive": f"sep=;\n{CSV_TEXT}".replace(",", ";").replace(".", ","),
    "carriage returns": CSV_TEXT.replace("\n", "\r"),
    "space before quote": CSV_TEXT.replace(",", ", ").replace("Red", '"Red"'),
    "pipes and uppercase header": f"{CSV_HEADER.upper()}{CSV_ROW * 2}".replace(",", "|"),
    "repeated header": (CSV_HEADER + CSV_ROW) * 2,
    "trailing delimiter": CSV_HEADER + CSV_ROW.replace("\n", ",\n") * 2,
    "NUL character": CSV_HEADER + CSV_ROW.replace("Red", "Red\0") * 2,
    "one inch mark per line": f'size,{CSV_HEADER}5" wide,{CSV_ROW}6" wide,{CSV_ROW}',
    "two inch marks in a line": f'a,b,{CSV_HEADER}5" wide,6" high,{CSV_ROW},,{CSV_ROW}',
    "long cell": f'note,{CSV_HEADER}"{"long " * 40_000}",{CSV_ROW}short,{CSV_ROW}',
}


@pytest.mark.parametrize("chunk_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("line", "column_name"),
    [
        ("forty,Red,yes,1970-01-11", "amount"),
        ("inf,Red,yes,1970-01-11", "amount"),
        ("1.5,Red,yes,1970-02-30", "joined"),
        ("1.5,Red,yes", None),
        ("1,500.5,Red,yes,1970-01-11", None),
        ('1.5,"Red,yes,1970-01-11', None),
    ],
)
def test_invalid_line_keeps_its_row_index(schema, write_file, line, column_name, chunk_size):
    quoted_row = CSV_ROW.replace("Red", '"Red"')
    path = write_file(f"{CSV_HEADER}{CSV_ROW * 3}{line}\n{quoted_row}{CSV_ROW}")
    values, error_locations = parse_table(path, schema, rows=chunk_size)
    assert error_locations == [(3, column_name)]
    assert np.isnan(values[3]).tolist() == [column_name in (None, column.name) for column in schema.columns]
    assert_array_equal(np.delete(values, 3, 0), [PARSED_ROW] * 5)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_nonstandard_csv_gives_same_values(schema, write_file, variant):
    values, error_locations = parse_table(write_file(CSV_VARIANTS[variant]), schema)
    assert (values.tolist(), error_locations) == ([PARSED_ROW] * 2, [])


def test_blank_line_in_single_column_is_missing_value(write_file):
    values, _ = parse_table(write_file("x\n1\n\n2\n\n\n"), create_single_column_schema())
    assert_array_equal(values[:, 0], [1, np.nan, 2])


def test_titles_footnotes_and_totals_are_dropped(write_file):
    text = create_training_frame(x=AMOUNTS).write_csv()
    dataset = infer_dataset(write_file(f"Report\ny,the label\n\n{text}Source: survey\nTotal,,123\n"), "y")
    assert_array_equal(dataset.rows.values, np.column_stack([NOISE, AMOUNTS]))
    assert "2 rows" in dataset.notes[0]


DIALECTS = {
    "R write.table": '"name" "x"\n"1" "Ada B" 1.5\n"2" "Bo" 2\n',
    "R write.table with tabs": 'name\tx\n"1"\tAda B\t1.5\n"2"\tBo\t2\n',
    "R write.table with commas": '"name","x"\n"1","Ada B",1.5\n"2","Bo",2\n',
    "R write.table with row names": "name\tx\nfirst\tAda B\t1.5\nsecond\tBo\t2\n",
    "R write.csv": '"","name","x"\n"1","Ada B",1.5\n"2","Bo",2\n',
    "psql": " name  |  x\n-------+-----\n Ada B | 1.5\n Bo    |   2\n(2 rows)\n\n",
    "psql unaligned": "name|x\nAda B|1.5\nBo|2\n(2 rows)\n",
    "mysql": "+-------+-----+\n| name  | x   |\n+-------+-----+\n| Ada B | 1.5 |\n| Bo    |   2 |\n+-------+-----+\n",
    "sqlcmd": "name     x\n-------- -----\nAda B      1.5\nBo           2\n\n(2 rows affected)\n",
    "sqlcmd with commas": "name,x\n----,-\nAda B,1.5\nBo,2\n\n(2 rows affected)\n",
    "code fence": "```csv\nname,x\nAda B,1.5\nBo,2\n```\n",
    "comma in a name": "name;x;weight, kg\nAda B;1.5;1,5\nBo;2;2,5\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialect_gives_same_cells(write_file, dialect):
    assert read_cells(write_file(DIALECTS[dialect]), ["name", "x"]) == ([("Ada B", "1.5"), ("Bo", "2")], {})


def test_unquoted_decimal_comma_is_not_taken_for_row_names(write_file):
    _, errors = read_cells(write_file("id,x\n1,1,5\n2,2,5\n"), ["id", "x"])
    assert list(errors) == [0, 1]


def test_backslash_null_is_missing_value(write_file):
    values, errors = parse_table(write_file("x\tn\n\\N\t1\n2\t\\N\n"), create_single_column_schema())
    assert_array_equal(values[:, 0], [np.nan, 2])
    assert errors == []


def test_unbroken_long_cell_is_read(write_file):
    cell = "a.b-c" * 40_000
    assert read_cells(write_file(f"x,note\n1,{cell}\n2,b\n"), ["x", "note"]) == ([("1", cell), ("2", "b")], {})
