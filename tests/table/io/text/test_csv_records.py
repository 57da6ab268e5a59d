import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from demur.errors import TooLargeError
from demur.table.io.text.csv_records import MAX_MULTILINE_ROW_LENGTH, UNCLOSED_QUOTE_MESSAGE
from table.io.unparsed_tables import read_cells


@pytest.mark.parametrize(
    "notes", [['"limping', "ok", "ok", 'scar 2"', "ok"], ["ok", '"', '"', '"', '"'], ['"a', 'b"', "", "", ""]]
)
def test_stray_quote_in_tsv_is_literal(write_file, notes):
    text = "x\tnote\n" + "".join(f"{index}\t{note}\n" for index, note in enumerate(notes))
    expected = [(str(index), note or None) for index, note in enumerate(notes)]
    assert read_cells(write_file(text, "table.tsv"), ["x", "note"]) == (expected, {})


@pytest.mark.parametrize("distance", [1, 3, 250])
@pytest.mark.parametrize("template", ["{0},{1},b\n", "{0},b,{1}\n"])
def test_stray_quote_in_csv_fails_only_its_row(write_file, distance, template):
    notes = ["ok", '"limping', *["ok"] * (distance - 1), 'scar 2"', "ok"]
    text = "x,a,b\n" + "".join(template.format(index, note) for index, note in enumerate(notes))
    rows, errors = read_cells(write_file(text), ["x"])
    assert rows == [(str(index),) for index in range(len(notes))]
    assert errors == {1: UNCLOSED_QUOTE_MESSAGE}


@pytest.mark.parametrize(
    "cell", ["one\ntwo, three", "a, b\nc, d\ne, f", ("long, " * 50 + "\n") * 500, "line\n" * 3_000], ids=len
)
@pytest.mark.parametrize("header", [("x", "note"), ("note", "x")])
def test_quoted_line_breaks_stay_in_their_cell(write_file, cell, header):
    records = [{"x": str(index), "note": cell if index in (0, 98) else "short"} for index in range(120)]
    writer = csv.DictWriter(stream := io.StringIO(), header)
    writer.writeheader()
    writer.writerows(records)
    expected = [(record["x"], record["note"]) for record in records]
    assert read_cells(write_file(stream.getvalue()), ["x", "note"]) == (expected, {})


def test_backslash_escapes_of_spark_are_decoded(write_file):
    text = 'x,note\n1,"say \\"hi\\", Bo"\n2,"5\\""\n3,"a\\\\b \\"c\\"\nd"\n4,"C:\\temp\\"\n'
    rows, errors = read_cells(write_file(text), ["note"])
    assert (rows, errors) == ([('say "hi", Bo',), ('5"',), ('a\\b "c"\nd',), ("C:\\temp\\",)], {})


def test_quoted_cell_past_limit_is_rejected(write_file):
    cell = ("word " * 200 + "\n") * (MAX_MULTILINE_ROW_LENGTH // 990)
    with pytest.raises(TooLargeError, match=f"{MAX_MULTILINE_ROW_LENGTH:,}"):
        read_cells(write_file(f'x,note\n1,"{cell}"\n'), ["x"])


@pytest.mark.integration
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(notes=st.lists(st.text('ab ,;"\\\n', min_size=1), min_size=1, max_size=5), delimiter=st.sampled_from(",;\t"))
def test_valid_csv_round_trips(write_file, notes, delimiter):
    rows = [(str(index), note, "0") for index, note in enumerate(notes)]
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows([("x", "note", "z"), *rows])
    assert read_cells(write_file(stream.getvalue()), ["x", "note", "z"]) == (rows, {})


@pytest.mark.parametrize(
    "text",
    ['x,z,"note\n1,2,a\n3,4,b"\n5,6,c\n', 'x,z,note\n1,2,"a\n3,4\n5,6,b"\n'],
    ids=["in header", "above short row"],
)
def test_stray_quote_keeps_row_count(write_file, text):
    assert read_cells(write_file(text), ["x"])[0] == [("1",), ("3",), ("5",)]


def test_header_cell_may_have_line_break(write_file):
    assert read_cells(write_file('x,"mass\n(g)",2020\n1,2,3\n'), ["mass (g)"]) == ([("2",)], {})
