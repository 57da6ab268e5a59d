from datetime import time, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.table.parsing.row_parser import RowParser
from table.sample_tables import assert_input_error, create_single_column_schema

PARSER = RowParser(create_single_column_schema(unit="s", clock_format="h:mm"))


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("22:41", 81_660),
        ("10:41 PM", 81_660),
        ("12 a.m.", 0),
        (time(22, 41), 81_660),
        ("33:30", 120_600),
        ("-0:10:30", -630),
        ("10:30.5", 630.5),
        ("1.02:00:00", 93_600),
        ("1h 30m", 5400),
        ("1 hour and 30 mins", 5400),
        ("PT1H30M", 5400),
        ("2 weeks", 1_209_600),
        (90, 90),
    ],
)
def test_time_or_duration_is_parsed_to_seconds(cell, seconds):
    assert PARSER.parse_rows([[cell]])[0, 0] == seconds


@pytest.mark.parametrize("cell", ["10:60", "13:00 PM", "5 kg", "P3M", "16:9", "pt"])
def test_invalid_duration_is_rejected(cell):
    with assert_input_error("invalid_row", 'column "x"'):
        PARSER.parse_rows([[cell]])


def test_time_in_plain_number_column_is_rejected():
    with assert_input_error("invalid_row", "12:30"):
        RowParser(create_single_column_schema()).parse_rows([["12:30"]])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(seconds=st.integers(-(10**7), 10**7))
def test_duration_round_trips_through_python_and_pandas_text(seconds):
    cells = [timedelta(seconds=seconds), str(timedelta(seconds=seconds)), str(pd.Timedelta(seconds=seconds))]
    assert PARSER.parse_rows([[cell] for cell in cells]).tolist() == [[seconds]] * 3
