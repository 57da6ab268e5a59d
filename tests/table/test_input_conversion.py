import math
from datetime import datetime

import polars as pl
from numpy.testing import assert_array_equal

from demur.table.input_conversion import read_rows
from demur.table.parsing.row_parser import RowParser
from table.sample_tables import create_single_column_schema

SCHEMA = create_single_column_schema()
PARSER = RowParser(SCHEMA)


def test_row_of_list_does_not_change_another():
    rows = [{"x": "3.750"}, {"x": "44,5"}, {"x": math.nan}]
    assert_array_equal(read_rows(rows, SCHEMA, PARSER), [[3.75], [44.5], [math.nan]])


def test_decimal_option_applies_to_list():
    assert read_rows([{"x": "3.750"}], SCHEMA, PARSER, decimal="comma").tolist() == [[3750]]


def test_zoned_maximum_date_in_small_frame_is_parsed():
    schema = create_single_column_schema("date")
    cells = pl.Series([datetime(9999, 12, 31, 18)]).dt.convert_time_zone("Asia/Tokyo")
    assert read_rows(pl.DataFrame({"x": cells}), schema, RowParser(schema)).tolist() == [[2_932_896.75]]


def test_nan_in_small_frame_is_missing():
    assert_array_equal(read_rows(pl.DataFrame({"x": [1, math.nan]}, strict=False), SCHEMA, PARSER), [[1], [math.nan]])
