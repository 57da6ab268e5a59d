import subprocess
import sys
import tracemalloc

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from demur.errors import InputError
from demur.table.parsing.row_parser import RowParser, decode_value
from demur.table.schema import UNKNOWN_CATEGORY, Column
from table.sample_tables import PARSED_ROW, RECORD, assert_input_error, create_schema, create_single_column_schema

TEXTS = st.text(st.characters(exclude_categories=())) | st.text("0123456789.,-+e%$/:() t", max_size=20)
SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**5000) | TEXTS
CELLS = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(TEXTS, SCALARS, max_size=2)
ROWS = CELLS | st.lists(CELLS, min_size=4, max_size=4) | st.fixed_dictionaries(dict.fromkeys(RECORD, CELLS))


def test_named_and_positional_rows_can_be_mixed(schema):
    uppercase_record = {f"{name.upper()} ": cell for name, cell in RECORD.items()}
    rows = [RECORD, list(RECORD.values()), {**RECORD, "extra": [1]}, uppercase_record]
    assert_array_equal(RowParser(schema).parse_rows(rows), [PARSED_ROW] * 4)


def test_empty_list_gives_empty_array(schema):
    assert RowParser(schema).parse_rows([]).shape == (0, 4)


def test_null_is_missing_in_every_column_kind(schema):
    assert_array_equal(RowParser(schema).parse_rows([[None] * 4]), [[np.nan] * 4])


def test_error_names_first_invalid_cell_and_limits_details(schema):
    rows = [RECORD, {"color": "Red"}, [1, 2], "text", *[{**RECORD, "amount": "x" * 10_000}] * 50]
    with assert_input_error("invalid_row", 'row 1, column "amount"') as exception_info:
        RowParser(schema).parse_rows(rows)
    details = exception_info.value.details
    locations = [(detail.row, detail.column) for detail in details[:6]]
    assert locations == [(1, "amount"), (1, "member"), (1, "joined"), (2, None), (3, None), (4, "amount")]
    assert "absent" in details[0].problem
    assert len(details) == 20
    assert max(len(detail.problem) for detail in details) < 100


@pytest.mark.integration
@settings(max_examples=150, derandomize=True, deadline=None)
@given(rows=st.lists(ROWS, max_size=3))
def test_any_json_gives_values_or_serializable_error(schema, rows):
    try:
        values = RowParser(schema).parse_rows(rows)
    except InputError as error:
        response_body = orjson.dumps([str(error), *error.details])
        assert len(response_body) < 10_000
    else:
        assert values.shape == (len(rows), 4)
        assert not np.isinf(values).any()


def test_numeric_array_cells_match_category_names():
    schema = create_schema(Column(name="x", kind="number"), Column(name="c", kind="category", categories=("0.1", "5")))
    array = np.array([[1, 5], [np.nan, 0.1], [2, 0], [3, np.nan]], np.float32)
    assert_array_equal(RowParser(schema).parse_array(array), [[1, 1], [np.nan, 0], [2, UNKNOWN_CATEGORY], [3, np.nan]])


@pytest.mark.parametrize("dtype", [object, str, bytes])
def test_text_array_is_parsed(schema, dtype):
    assert_array_equal(RowParser(schema).parse_array(np.array([list(RECORD.values())], dtype)), [PARSED_ROW])


def test_array_with_infinity_is_rejected_with_limited_details():
    with assert_input_error("invalid_row", 'row 1, column "x"') as exception_info:
        RowParser(create_single_column_schema()).parse_array(np.array([[1]] + [[np.inf]] * 50))
    assert [detail.row for detail in exception_info.value.details] == list(range(1, 21))


def test_array_with_wrong_shape_is_rejected():
    with assert_input_error("invalid_input", r"\(rows, 1\)"):
        RowParser(create_single_column_schema()).parse_array(np.zeros(3))


def test_decoded_row_parses_to_same_values(schema):
    values = [3, 1, 0, 19753.25]
    row = list(map(decode_value, schema.columns, values, strict=True))
    assert row == [3, "007", False, "2024-01-31T06:00:00"]
    assert_array_equal(RowParser(schema).parse_rows([row]), [values])


def test_missing_value_and_unknown_category_decode_to_null(schema):
    assert [decode_value(column, np.nan) for column in schema.columns] == [None] * 4
    assert [decode_value(column, UNKNOWN_CATEGORY) for column in schema.columns] == [-1, None, None, "1969-12-31"]


@pytest.mark.integration
def test_row_parser_imports_no_dataframe_library(schema):
    script = (
        "import sys; from demur.table.parsing.row_parser import RowParser, Schema;"
        f"RowParser(Schema.model_validate({schema.model_dump()!r})).parse_rows([{RECORD!r}]);"
        "print(sorted({'polars', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("column_name", RECORD)
def test_oversized_cell_is_rejected_with_limit(schema, column_name):
    with assert_input_error("invalid_row", f'"{column_name}".*32,767'):
        RowParser(schema).parse_rows([RECORD | {column_name: "\ufdfa" * 32_768}])


def test_oversized_key_and_unread_cell_are_not_normalized(schema):
    text = "\ufdfa" * 10**6
    row = {name.upper(): cell for name, cell in RECORD.items()} | {"notes": text, text: 1}
    parser = RowParser(schema)
    tracemalloc.start()
    values = parser.parse_rows([row])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (values.tolist(), peak_bytes < len(text)) == ([PARSED_ROW], True)
