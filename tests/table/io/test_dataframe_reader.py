import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from demur.errors import TooLargeError
from demur.table.inference.schema_inference import infer_dataset
from demur.table.io.base import MAX_TABLE_ROWS
from demur.table.io.sources import open_table
from table.io.unparsed_tables import read_cells
from table.sample_tables import LABELS, assert_input_error, create_training_frame, cycle_cells


def test_pandas_dtypes_are_converted():
    frame = pd.DataFrame(
        {
            "count": pd.array(cycle_cells(3, None, 5), "Int64"),
            "flag": pd.array(cycle_cells(True, None, False), "boolean"),
            "size": pd.Categorical(cycle_cells("S", None, "L")),
            "day": pd.to_datetime(cycle_cells("1970-01-02", None, "1970-01-03")),
            "zoned": pd.to_datetime(cycle_cells("1970-01-02T06:00+06:00", None, "1970-01-03T06:00+06:00")),
            "mixed": cycle_cells(1.5, np.nan, "2"),
            "duration": pd.to_timedelta(cycle_cells("1min", None, "2s")),
            "y": LABELS,
        }
    )
    assert_array_equal(
        infer_dataset(frame, "y").rows.values[:3], [[3, 1, 1, 1, 1, 1.5, 60], [np.nan] * 7, [5, 0, 0, 2, 2, 2, 2]]
    )


def test_polars_dtypes_are_converted():
    frame = create_training_frame(
        price=pl.Series(cycle_cells("1.50", "2.25")).cast(pl.Decimal(5, 2)),
        size=pl.Series(cycle_cells("S", "L"), dtype=pl.Categorical),
        duration=pl.Series(cycle_cells(1, 2)).cast(pl.Duration("ms")),
        binary=cycle_cells(b"a", b"b"),
    )
    assert infer_dataset(frame, "y").rows.values[:2, 1:].tolist() == [[1.5, 1, 0.001, 0], [2.25, 0, 0.002, 1]]


def test_integer_column_names_are_matched():
    assert read_cells(pd.DataFrame([[1, 2, 3]]), [2, "0"]) == ([(3, 1)], {})


def test_categorical_integers_of_pandas_stay_categorical(tmp_path):
    metadata = {"pandas": '{"columns": [{"field_name": "plan", "pandas_type": "categorical"}]}'}
    pl.DataFrame({"plan": [10, None, 35]}).write_parquet(tmp_path / "table.parquet", metadata=metadata)
    for source in (pd.DataFrame({"plan": pd.Categorical([10, None, 35])}), tmp_path / "table.parquet"):
        with open_table(source, ["plan"], 10) as table:
            (cells,) = next(table.read_chunks([0])).columns
        assert (cells.dtype, cells.to_list()) == (pl.Categorical, ["10", None, "35"])


def test_parquet_directory_is_read_in_part_order(tmp_path):
    for index in range(12):
        pl.DataFrame({"x": [index]}).write_parquet(tmp_path / f"part-{index}.snappy.parquet")
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc"):
        (tmp_path / name).write_text("marker")
    assert read_cells(tmp_path, ["x"], 5) == ([(index,) for index in range(12)], {})


def test_hive_partitions_become_columns(tmp_path):
    rows = [("New York", 2023, 1.5), ("Oslo", 2024, 2.5), (None, 2024, 3.5)]
    for directory_name, x in [
        ("city=New%20York/year=2023", 1.5),
        ("city=Oslo/year=2024", 2.5),
        ("city=__HIVE_DEFAULT_PARTITION__/year=2024", 3.5),
    ]:
        pl.DataFrame({"x": [x]}).write_parquet(tmp_path / directory_name / "part-0.parquet", mkdir=True)
    assert read_cells(tmp_path, ["city", "year", "x"]) == (rows, {})


def test_delta_table_is_rejected(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    with assert_input_error("unsupported_file_type", "Delta"):
        read_cells(tmp_path, ["x"])


def test_training_parquet_past_row_limit_is_rejected(tmp_path):
    pl.select(y=pl.repeat(True, MAX_TABLE_ROWS + 1)).write_parquet(tmp_path / "table.parquet")
    with pytest.raises(TooLargeError, match=f"{MAX_TABLE_ROWS:,}"):
        infer_dataset(tmp_path / "table.parquet", "y")
