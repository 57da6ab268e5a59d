from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.table.parsing.dates import format_iso_date
from demur.table.parsing.row_parser import RowParser
from table.sample_tables import assert_input_error, create_single_column_schema

PARSER = RowParser(create_single_column_schema("date", date_order="dmy"))


def to_iso_date(cell):
    return format_iso_date(PARSER.parse_rows([[cell]])[0, 0])


@pytest.mark.parametrize(
    "cell",
    [
        "2021-07-04 13:05:09 EST",
        "2021-07-04 14:05:09 America/New_York",
        "2021-07-04T20:05:09+02:00[Europe/Paris]",
        "2021-07-04 18:05:09 +0000 UTC",
        "04JUL2021:18:05:09",
        "04-JUL-21 06.05.09.000000 PM",
        "2021-07-04-18.05.09.000000",
        "04/Jul/2021:18:05:09 +0000",
        "Sun Jul  4 11:05:09 PDT 2021",
        "Sun Jul 04 2021 14:05:09 GMT-0400 (Eastern Daylight Time)",
        "Jul  4 2021  6:05:09:000PM",
        "July 4, 2021 at 6:05:09 p.m.",
        "20210704T180509Z",
        20210704180509,
        1625421909,
        "1625421909000",
        1625421909 * 10**9,
        44381 + 65109 / 86400,
    ],
)
def test_timestamp_spelling_is_parsed(cell):
    assert to_iso_date(cell) == "2021-07-04T18:05:09"


@pytest.mark.parametrize(
    "cell",
    [
        "4. Juli 2021",
        "4 de julio de 2021",
        "4 juil. 2021",
        "4 июля 2021",
        "2021年7月4日",
        "2021-Jul-04",
        44381,
        "44381",
    ],
)
def test_date_spelling_is_parsed(cell):
    assert to_iso_date(cell) == "2021-07-04"


@pytest.mark.parametrize("cell", [12, 2021, -44381, "2021-07-04 18:05 XYZ", "4 Foo 2021", "2021-07-04 25:00", "18:05"])
def test_invalid_date_is_rejected(cell):
    with assert_input_error("invalid_row", 'column "x"'):
        to_iso_date(cell)


@pytest.mark.parametrize("cell", ["9999-12-31 23:59:59.997", "9999-12-31 23:59:59-05:00"])
def test_maximum_date_is_formatted(cell):
    assert to_iso_date(cell) == "9999-12-31T23:59:59"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    seconds=st.integers(10**9, 3 * 10**9),
    template=st.sampled_from(
        [
            "%d/%m/%y %H:%M:%S",
            "%d.%m.%Y %H:%M:%S",
            "%d%b%Y:%H:%M:%S",
            "%d-%b-%y %I.%M.%S %p",
            "%c",
            "%Y%m%d%H%M%S",
            "%B %d, %Y %I:%M:%S %p %Z",
        ]
    ),
)
def test_formatted_timestamp_round_trips(seconds, template):
    timestamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    assert PARSER.parse_rows([[timestamp.strftime(template)], [seconds]]).tolist() == [[seconds / 86400]] * 2
