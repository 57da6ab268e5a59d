import polars as pl
import pytest

from demur.table.column_matching import ColumnMatcher
from demur.table.input_conversion import read_rows
from demur.table.parsing.row_parser import RowParser
from demur.table.schema import Column
from table.sample_tables import assert_input_error, create_schema


@pytest.mark.parametrize(
    ("name", "expected_indices"), [("age", [1]), ("AGE", [0, 1]), ("zip code", [2]), ("id", [3, 4]), ("name", [])]
)
def test_exact_match_takes_precedence_over_normalized_match(name, expected_indices):
    assert ColumnMatcher(["Age", "age", " Zip  Code", "id", "id"]).find_indices(name) == expected_indices


def test_column_is_not_substituted_for_one_that_differs_in_case():
    schema = create_schema(Column(name="t", kind="number"), Column(name="T", kind="number"))
    parser = RowParser(schema)
    with assert_input_error("invalid_row", 'column "T"'):
        parser.parse_rows([{"t": 1}])
    with assert_input_error("missing_column", 'lacks "T"'):
        read_rows(pl.DataFrame({"t": [1]}), schema, parser)


@pytest.mark.parametrize(
    "name", ["Bill Length mm", "billLengthMm", "Bill Length (mm)", "Bill.Length..mm.", "bill-length-mm"]
)
def test_name_matches_regardless_of_separators(name):
    schema = create_schema(Column(name="bill_length_mm", kind="number"))
    parser = RowParser(schema)
    assert (
        read_rows(pl.DataFrame({name: [1]}), schema, parser).tolist()
        == parser.parse_rows([{name: 1}]).tolist()
        == [[1]]
    )


@pytest.mark.parametrize(
    ("input_name", "model_names"), [("x11", ["x1_1"]), ("_id", ["id"]), ("A B", ["a_b", "ab"]), ("AB", ["a_b", "ab"])]
)
def test_separators_that_distinguish_columns_are_significant(input_name, model_names):
    assert ColumnMatcher([input_name], model_names).find_indices(model_names[0]) == []
