import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import polars as pl
import pytest

from table.io.unparsed_tables import read_cells
from table.sample_tables import assert_input_error

CSV_BYTES = "x,city\n1,Zürich\n".encode()


def create_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "zip": lambda data: create_zip({"data/": "", "data/a.csv": data, "__MACOSX/data/._a.csv": "", "README.txt": ""}),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_csv_is_read(write_file, suffix):
    path = write_file(COMPRESSORS[suffix](CSV_BYTES), f"table.csv.{suffix}")
    assert read_cells(path, ["x", "city"]) == ([("1", "Zürich")], {})


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_truncated_compressed_file_is_rejected(write_file, suffix):
    with assert_input_error("unreadable_file", f"table.csv.{suffix}"):
        read_cells(write_file(COMPRESSORS[suffix](CSV_BYTES)[:-9], f"table.csv.{suffix}"), ["x"])


@pytest.mark.parametrize(
    ("suffix", "method"), [("jsonl", "write_ndjson"), ("parquet", "write_parquet"), ("xlsx", "write_excel")]
)
def test_format_inside_compressed_file_is_recognized(write_file, suffix, method):
    getattr(pl.DataFrame({"x": [1, 2]}), method)(stream := io.BytesIO())
    zip_path = write_file(create_zip({f"a.{suffix}": stream.getvalue()}), "table.zip")
    gzip_path = write_file(gzip.compress(stream.getvalue()), f"table.{suffix}.gz")
    assert read_cells(zip_path, ["x"]) == read_cells(gzip_path, ["x"]) == ([(1,), (2,)], {})


def test_zip_with_several_tables_is_rejected(write_file):
    with assert_input_error("ambiguous_input", '"a.csv", "b.csv"'):
        read_cells(write_file(create_zip({"a.csv": CSV_BYTES, "b.csv": CSV_BYTES}), "table.zip"), ["x"])
