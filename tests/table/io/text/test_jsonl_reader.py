import json
import math

import pytest
from numpy.testing import assert_array_equal

from table.io.unparsed_tables import read_cells
from table.sample_tables import PARSED_ROW, RECORD, create_single_column_schema, encode_jsonl, parse_table

PYTHON_RECORDS = [{"x": 1.5, "city": math.nan}, {"x": math.nan, "city": "Zürich"}]


@pytest.mark.parametrize(
    ("line", "column_name"),
    [
        (b"{not json\n", None),
        (b"[1, 2]\n", None),
        (encode_jsonl([RECORD | {"amount": True}]), "amount"),
        (encode_jsonl([RECORD | {"color": ["Red"]}]), "color"),
        (encode_jsonl([RECORD]).replace(b"amount", b"amuont"), "amount"),
    ],
)
def test_invalid_line_keeps_its_row_index(schema, write_file, line, column_name):
    path = write_file(encode_jsonl([RECORD] * 150) + line + encode_jsonl([RECORD]), "table.jsonl")
    values, error_locations = parse_table(path, schema)
    assert error_locations == [(150, column_name)]
    assert_array_equal(values[151], PARSED_ROW)


def test_decimal_separator_applies_only_to_json_strings(write_file):
    path = write_file(encode_jsonl([{"x": "0,5"}] * 150 + [{"x": 1.234}, {"x": "1.234"}]), "table.jsonl")
    values, _ = parse_table(path, create_single_column_schema())
    assert values[-3:, 0].tolist() == [0.5, 1.234, 1234]


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{json.dumps(record)}\n" for record in PYTHON_RECORDS),
        json.dumps(PYTHON_RECORDS),
        json.dumps(PYTHON_RECORDS, indent=2),
    ],
    ids=["lines", "array", "indented array"],
)
@pytest.mark.parametrize("name", ["table.json", "table.jsonl"])
def test_output_of_json_module_is_read(write_file, text, name):
    assert read_cells(write_file(text, name), ["x", "city"]) == ([(1.5, None), (None, "Zürich")], {})
