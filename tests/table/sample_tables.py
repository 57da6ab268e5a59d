"""Small tables for the tests of `demur.table`, and functions that build and parse them."""

from contextlib import contextmanager

import numpy as np
import orjson
import polars as pl
import pytest

from demur.errors import InputError
from demur.table.batch_reader import read_batches
from demur.table.inference.schema_inference import infer_dataset
from demur.table.parsing.row_parser import RowParser
from demur.table.schema import Column, Schema

# One valid row of the `schema` fixture: as CSV, as a JSON record, and parsed.
CSV_HEADER = "amount,color,member,joined\n"
CSV_ROW = "1.5,Red,yes,1970-01-11\n"
RECORD = {"amount": 1.5, "color": "Red", "member": True, "joined": "1970-01-11"}
PARSED_ROW = [1.5, 2, 1, 10]

# The columns of a training table.
ROW_COUNT = 240
_RNG = np.random.default_rng(0)
LABELS = _RNG.choice(["good", "bad"], ROW_COUNT).tolist()
NOISE = _RNG.normal(size=ROW_COUNT).round(2).tolist()
AMOUNTS = _RNG.uniform(100, 90_000, ROW_COUNT).round(2).tolist()


def create_schema(*columns):
    return Schema(columns=columns, target="y", classes=("a", "b"))


def create_single_column_schema(kind="number", **column_fields):
    return create_schema(Column(name="x", kind=kind, **column_fields))


def encode_jsonl(records):
    return b"".join(orjson.dumps(record) + b"\n" for record in records)


def parse_table(source, schema, **options):
    """Return the values of all batches, and the (row, column) of each error."""
    batches = list(read_batches(source, schema, **options))
    error_locations = [(error.row, error.column) for batch in batches for error in batch.errors]
    return np.vstack([batch.values for batch in batches]), error_locations


def cycle_cells(*cells):
    return [cells[index % len(cells)] for index in range(ROW_COUNT)]


def create_training_frame(**columns):
    """Return a frame with the columns `noise` and `y`, which `columns` can extend or replace."""
    return pl.DataFrame({"noise": NOISE, "y": LABELS} | columns)


def infer_column(cells, name="x", **options):
    """Return the inferred `Column` and the parsed values of `cells` in a training table."""
    dataset = infer_dataset(create_training_frame(**{name: cells}), "y", **options)
    return dataset.schema.columns[1], dataset.rows.values[:, 1]


def infer_parser(cells, name="x", **options):
    """Return a function that parses one JSON cell with the column inferred from the training `cells`."""
    parser = RowParser(create_schema(infer_column(cells, name, **options)[0]))
    return lambda cell: parser.parse_rows([[cell]])[0, 0]


@contextmanager
def assert_input_error(code, pattern=None):
    """Assert that the block raises InputError with `code`, and a message that matches `pattern`."""
    with pytest.raises(InputError, match=pattern) as exception_info:
        yield exception_info
    assert exception_info.value.code == code
