from contextvars import copy_context

import polars as pl
import pytest

from demur.errors import COMMAND_LINE_ACTIVE
from demur.table.inference.schema_inference import infer_dataset
from demur.table.schema import Column
from table.sample_tables import (
    LABELS,
    assert_input_error,
    create_schema,
    create_single_column_schema,
    cycle_cells,
    infer_column,
    parse_table,
)

AMBIGUOUS_DATES = cycle_cells("02/01/1970", "03/01/1970")


def test_decimal_comma_after_assumed_point_is_rejected(write_file):
    path, schema = write_file("x\tn\n" + "1.234\t1\n" * 4 + "1.234,5\t1\n"), create_single_column_schema()
    with assert_input_error("ambiguous_input", "decimal='comma'"):
        parse_table(path, schema, batch_size=2)
    assert parse_table(path, schema, batch_size=2, decimal="comma")[0][:, 0].tolist() == [1234] * 4 + [1234.5]


def test_minority_decimal_comma_invalidates_only_its_row(write_file):
    _, error_locations = parse_table(write_file("x;n\n1.5;1\n2.5;1\n3,5;1\n"), create_single_column_schema())
    assert error_locations == [(2, "x")]


def test_ambiguous_decimal_separator_requires_option(write_file):
    path = write_file(pl.DataFrame({"x": cycle_cells("1.234", "2.500"), "y": LABELS}).write_csv(separator=";"))
    with assert_input_error("ambiguous_input", "\"x\".*decimal='point'"):
        infer_dataset(path, "y")
    assert infer_dataset(path, "y", decimal="comma").rows.values[0, 0] == 1234
    assert infer_dataset(path, "y", decimal="point").rows.values[0, 0] == 1.234


def test_other_column_determines_decimal_separator(write_file):
    frame = pl.DataFrame({"x": cycle_cells("1.234", "2.500"), "z": cycle_cells("0,5", "1,25"), "y": LABELS})
    assert infer_dataset(write_file(frame.write_csv(separator=";")), "y").rows.values[0].tolist() == [1234, 0.5]


def test_point_with_three_digit_integers_is_ambiguous_in_tsv(write_file):
    frame = pl.DataFrame({"x": cycle_cells("1.234", "950", "12.500"), "y": LABELS})
    with assert_input_error("ambiguous_input", "decimal='point'"):
        infer_dataset(write_file(frame.write_csv(separator="\t"), "table.tsv"), "y")


def test_date_order_that_contradicts_training_is_rejected():
    schema = create_single_column_schema("date", date_order="dmy")
    rows = [{"x": "01/02/1970"}, {"x": "01/13/1970"}]
    with assert_input_error("ambiguous_input", "date_order='mdy'"):
        parse_table(rows, schema)
    assert parse_table(rows, schema, date_order="mdy")[0].tolist() == [[1], [12]]


def test_ambiguous_date_order_requires_option():
    with assert_input_error("ambiguous_input", "\"x\".*date_order='dmy'"):
        infer_column(AMBIGUOUS_DATES)
    column, values = infer_column(AMBIGUOUS_DATES, date_order="dmy")
    assert (column.date_order, *values[:2]) == ("dmy", 1, 2)


def test_error_names_flag_on_command_line():
    context = copy_context()
    context.run(COMMAND_LINE_ACTIVE.set, True)
    with assert_input_error("ambiguous_input", "--date-order dmy or --date-order mdy"):
        context.run(infer_column, AMBIGUOUS_DATES)


def test_unambiguous_date_in_last_row_determines_order():
    column, _ = infer_column([*AMBIGUOUS_DATES[1:], "01/13/1970"])
    assert column.date_order == "mdy"


@pytest.mark.parametrize("option_name", ["decimal", "date_order"])
def test_invalid_option_value_is_rejected(option_name):
    with assert_input_error("invalid_option", f'{option_name}.*"other"'):
        infer_column(AMBIGUOUS_DATES, **{option_name: "other"})


def test_plain_column_outvotes_stray_decimal_comma_in_other_column(write_file):
    schema = create_schema(Column(name="x", kind="number"), Column(name="z", kind="number"))
    values, error_locations = parse_table(write_file("x;z\n1;0.5\n1.234;1.5\n3,5;2.5\n"), schema)
    assert (values[:2].tolist(), error_locations) == ([[1, 0.5], [1.234, 1.5]], [(2, "x")])
