import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from demur.errors import TooLargeError
from demur.table.inference.schema_inference import infer_dataset
from demur.table.parsing.row_parser import RowParser
from support.table_forms import write_table_forms
from table.sample_tables import RECORD, assert_input_error, parse_table

RECORDS = st.fixed_dictionaries(
    {
        # Excel stores 15 significant digits.
        "amount": st.none() | st.floats(-1e30, 1e30, allow_subnormal=False).map(lambda value: float(f"{value:.12g}")),
        "color": st.sampled_from([None, "1", "007", "red ", "Zürich", 'a "b", c', "two\nlines", "x;y"]),
        "member": st.booleans(),
        "joined": st.none() | st.dates(date(1901, 1, 1), date(2100, 1, 1)),
    }
)


@pytest.mark.integration
@settings(max_examples=15)
@given(records=st.lists(RECORDS, min_size=1, max_size=8), chunk_size=st.sampled_from([3, 100]))
def test_every_source_type_gives_same_values_as_json_rows(schema, records, chunk_size):
    expected = RowParser(schema).parse_rows(orjson.loads(orjson.dumps(records)))
    frame = pl.DataFrame(records, {"amount": pl.Float64, "color": pl.String, "member": pl.Boolean, "joined": pl.Date})
    with tempfile.TemporaryDirectory() as directory_name:
        paths = write_table_forms(frame, Path(directory_name))
        array = np.array([[record[name] for name in RECORD] for record in records], object)
        for source in [*paths, frame, pd.DataFrame(records), records, array]:
            decimal = "comma" if "european" in str(source) else None
            values, error_locations = parse_table(source, schema, rows=chunk_size, decimal=decimal)
            assert error_locations == [], source
            assert_array_equal(values, expected, str(source))


@pytest.mark.parametrize(
    ("content", "name", "code", "pattern"),
    [
        (b"", "table.csv", "empty_table", "empty"),
        (b"\n\n", "table.csv", "empty_table", "empty"),
        (b"x,y\n", "table.csv", "empty_table", "no rows"),
        (b"\x1f\x8b\x08\x00", "table.csv.gz", "unreadable_file", "gzip"),
        (b"x,y\n", "table.parquet", "unreadable_file", "Parquet"),
        (b"x,y\n", "table.xlsx", "unreadable_file", "workbook"),
        (b"[1]\n[2]\n", "table.jsonl", "unreadable_file", "JSON Lines"),
        (b'[{"y": 1},]', "table.json", "invalid_json", "line 1"),
        (b"[]", "table.json", "empty_table", "empty"),
        (b"PK\x03\x04\x00\x00", "table.zip", "unreadable_file", "zip"),
        (b"PK\x03\x04\x00\x00", "table.csv", "unsupported_file_type", "CSV"),
        (b"x,y\n" + b"1,2,3\n" * 30, "table.csv", "invalid_row", "expected 2 fields, got 3"),
    ],
)
def test_unreadable_file_raises_input_error(write_file, content, name, code, pattern):
    with assert_input_error(code, pattern):
        infer_dataset(write_file(content, name), "y")


def test_path_that_is_not_a_file_is_rejected(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with assert_input_error("unreadable_file", path.name):
            infer_dataset(path, "y")


def test_unsupported_source_type_is_rejected():
    with assert_input_error("invalid_input", "got set"):
        infer_dataset({1}, "y")


def test_too_many_columns_raise_limit_exceeded():
    with pytest.raises(TooLargeError, match="10,000"):
        infer_dataset([dict.fromkeys(map(str, range(10_001)), 0)], "0")
