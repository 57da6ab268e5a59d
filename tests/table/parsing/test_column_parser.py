import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from demur.table.parsing.row_parser import RowParser
from table.sample_tables import assert_input_error, create_single_column_schema, parse_table

NUMBER_LIKE_TEXTS = st.text("0123456789.-+eE inf", max_size=6)
DATE_LIKE_TEXTS = st.from_regex(
    r"20[0-9]{2}-[01][0-9]-[0-3][0-9]([T ][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\.[0-9]{1,7})?)?", fullmatch=True
)


@pytest.mark.integration
@settings(max_examples=60, derandomize=True, deadline=None)
@given(cells=st.lists(NUMBER_LIKE_TEXTS | DATE_LIKE_TEXTS, min_size=1))
def test_vectorized_parser_agrees_with_cell_parser(cells):
    for kind in ("number", "date"):
        schema = create_single_column_schema(kind)
        values, error_locations = parse_table(pl.DataFrame({"x": cells}), schema, decimal="point")
        for row_index, cell in enumerate(cells):
            if (row_index, "x") in error_locations:
                with assert_input_error("invalid_row"):
                    RowParser(schema).parse_rows([[cell]])
            else:
                assert_array_equal(RowParser(schema).parse_rows([[cell]])[0], values[row_index])
