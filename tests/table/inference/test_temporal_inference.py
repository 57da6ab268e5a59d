from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from demur.table.parsing.row_parser import decode_value
from table.sample_tables import ROW_COUNT, cycle_cells, infer_column, infer_parser

THIS_YEAR = datetime.now(UTC).year
UNIX_SECONDS = np.random.default_rng(1).integers(1_600_000_000, 1_700_000_000, ROW_COUNT)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("created_at", UNIX_SECONDS),
        ("x", (UNIX_SECONDS * 1000).astype(str)),
        ("x", UNIX_SECONDS * 10**9),
        ("x", [datetime.fromtimestamp(seconds, UTC).strftime("%d%b%Y:%H:%M:%S") for seconds in UNIX_SECONDS]),
        ("order_date", UNIX_SECONDS / 86400 + 25569),
    ],
)
def test_timestamps_give_date_column(name, cells):
    column, values = infer_column(cells, name)
    assert (column.kind, values.tolist()) == ("date", (UNIX_SECONDS / 86400).tolist())


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("salary", range(40_000, 40_030)),
        ("spend_to_date", range(40_000, 40_030)),
        ("phone_no", UNIX_SECONDS[:30]),
        ("x", range(10**9, 10**9 + 30)),
    ],
)
def test_amounts_and_identifiers_are_not_dates(name, cells):
    assert infer_column(cycle_cells(*cells), name)[0].kind == "number"


def test_serial_numbers_among_dates_are_dates():
    assert infer_column(cycle_cells("2023-04-03", "45019", "45020"))[1][:3].tolist() == [19450, 19450, 19451]


@pytest.mark.parametrize(
    ("name", "first_year", "last_year"),
    [("x", 1940, 1999), ("x", 1955, 2008), ("dob", 1915, 1960), ("x", 2020, 2055), ("x", THIS_YEAR - 99, THIS_YEAR)],
)
def test_two_digit_years_keep_their_order_and_century(name, first_year, last_year):
    dates = cycle_cells(*(date(year, 11, 15) for year in range(first_year, last_year + 1)))
    column, values = infer_column([day.strftime("%m/%d/%y") for day in dates], name)
    assert [decode_value(column, value) for value in values] == [day.isoformat() for day in dates]


def test_two_digit_year_is_scored_in_century_of_training_dates():
    parse_cell = infer_parser(cycle_cells("1941-01-01", "1999-01-01"))
    assert [parse_cell("11/15/61"), parse_cell("11/15/05")] == [parse_cell("1961-11-15"), parse_cell("2005-11-15")]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (("22:41", "01:05", "22:41:08"), [81_660, 3900, 81_668]),
        (("59:30", "1:02:10", "48:00"), [3570, 3730, 2880]),
        (("9:00 AM", "1:30 PM", "NA"), [32_400, 48_600, np.nan]),
        ((time(1), time(0, 1), None), [3600, 60, np.nan]),
        ([f"{count} {unit}" for count in range(1, 12) for unit in ("min", "h", "days")], [60, 3600, 86_400]),
    ],
)
def test_times_and_durations_give_seconds(cells, seconds):
    column, values = infer_column(cycle_cells(*cells))
    assert (column.kind, column.unit) == ("number", "s")
    assert_array_equal(values[:3], seconds)


def test_column_of_typed_durations_accepts_clock_text():
    assert infer_parser(pl.Series(cycle_cells(timedelta(hours=1), timedelta(hours=40))))("33:30") == 120_600


@pytest.mark.parametrize("cells", [("2D", "3D"), ("1:10", "1:100", "1:1000"), ("36 months", "60 months")])
def test_few_codes_that_resemble_durations_are_categories(cells):
    assert infer_column(cycle_cells(*cells))[0].kind == "category"
