from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from demur.table.inference.schema_inference import infer_dataset
from demur.table.parsing.row_parser import RowParser
from table.sample_tables import (
    AMOUNTS,
    NOISE,
    ROW_COUNT,
    create_schema,
    create_training_frame,
    cycle_cells,
    infer_column,
    parse_table,
)

AGES = np.random.default_rng(1).integers(18, 78, ROW_COUNT).tolist()


def insert_cells(cells, *inserted_cells):
    return [*map(float, inserted_cells), *map(float, cells[len(inserted_cells) :])]


@pytest.mark.parametrize(
    ("cells", "inserted_cells"),
    [
        (AGES, [-999] * 30),
        (AGES, [9999]),
        (AGES, [999, 999, 999, 998, -99, -99, -99]),
        (AMOUNTS, [-999] * 5),
        (NOISE, [-999.9]),
        (cycle_cells(1, 2, 3, 4, 5), [99] * 8),
    ],
)
def test_sentinel_is_missing_in_training_with_note(cells, inserted_cells):
    dataset = infer_dataset(create_training_frame(x=insert_cells(cells, *inserted_cells)), "y")
    assert set(dataset.schema.columns[1].sentinels) == set(inserted_cells)
    assert_array_equal(dataset.rows.values[:, 1], insert_cells(cells, *[np.nan] * len(inserted_cells)))
    assert [str(inserted_cells[0]) in note and '"x"' in note for note in dataset.notes] == [True]


@pytest.mark.parametrize(
    ("cells", "inserted_cells"),
    [
        (AGES, [99] * 5),
        (AMOUNTS, [999, 9999, 99_999, 99_999, 99_999]),
        (np.array(AMOUNTS) - 5000, [-999] * 5),
        (cycle_cells(9, 29, 99), [999] * 20),
        (cycle_cells(9.99, 49, 999), [-999]),
        (cycle_cells(1012, 1013, 1015), [999] * 5),
        (cycle_cells(0, 1, 1, 2, 2, 3, 5, 9, 40, 300), [999] * 3),
        (cycle_cells(0), [999] * 50),
    ],
)
def test_plausible_number_is_not_sentinel(cells, inserted_cells):
    assert infer_column(insert_cells(cells, *inserted_cells))[0].sentinels == ()


@pytest.mark.integration
@settings(max_examples=40, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), mean=st.floats(1, 9), spread=st.floats(0.1, 1.5))
def test_lognormal_integers_have_no_sentinel(seed, mean, spread):
    cells = np.random.default_rng(seed).lognormal(mean, spread, ROW_COUNT).round()
    assert infer_column(cells, use=["x"])[0].sentinels == ()


def test_sentinel_is_missing_in_every_scoring_path(write_file):
    schema, expected = create_schema(infer_column(insert_cells(AGES, -999.9))[0]), [[np.nan], [-40], [400]]
    cells, parser = [-999.9, -40.0, 400.0], RowParser(schema)
    assert_array_equal(parser.parse_rows([[cell] for cell in cells]), expected)
    assert_array_equal(parser.parse_rows([{"X": str(cell)} for cell in cells]), expected)
    assert_array_equal(parser.parse_array(np.array(cells, np.float32)[:, None]), expected)
    assert_array_equal(parse_table(pl.DataFrame({"x": cells}), schema)[0], expected)
    assert_array_equal(parse_table(write_file("x\n-999.9\n-40\n400\n"), schema)[0], expected)


def test_rows_with_sentinel_target_are_unlabeled():
    dataset = infer_dataset(create_training_frame(y=insert_cells(AMOUNTS, -999, -999)), "y")
    assert dataset.rows.labels.tolist() == AMOUNTS[2:]


@pytest.mark.parametrize("time_zone", [None, "UTC", "Asia/Tokyo", "America/New_York"])
def test_maximum_date_is_missing(time_zone):
    cells = pl.Series(
        cycle_cells(datetime(9999, 12, 31, 23, 59, 59, 997_000), datetime(2020, 1, 1), datetime(2021, 1, 1))
    )
    cells = cells.dt.convert_time_zone(time_zone) if time_zone else cells.cast(pl.String)
    assert_array_equal(infer_column(cells)[1][:3], [np.nan, 18262, 18628])
    assert len(infer_column(cells, categorical=["x"])[0].categories) == 3
