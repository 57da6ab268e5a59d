"""Fuzz the table readers with Atheris: `python -m benchmarks.table_fuzzing -max_total_time=600 -timeout=20`.

An input fails if it raises anything but DemurError, if its rows depend on the chunk size, or if a table that the csv
module wrote is read with another row count. The arguments are libFuzzer's; a path replays a saved failure.
"""

import csv
import gzip
import io
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris
import polars as pl

with atheris.instrument_imports(include=["demur"]):
    from demur.errors import DemurError
    from demur.table.io.base import WHOLE_TABLE
    from demur.table.io.sources import open_table

SHEET_MEMBER = "xl/worksheets/sheet1.xml"
# An input's first byte selects its form. `sheet` is the XML inside a workbook, and `cells` are written as valid CSV.
FORMS = ("csv", "jsonl", "parquet", "csv.gz", "zip", "xlsx", "sheet", "cells")
FRAME = pl.DataFrame({"name": ["Ada", 'a "b",\nc', "Zürich"], "x": [1.5, None, 0.25], "y": [True, False, True]})
CSV_SEEDS = (
    FRAME.write_csv(),
    "Title\n\nname;x;y\n;mm;kg\nAda;100,5;1\nBo;2;3\nCy;4;5\ny;x;name\n1;2;Di\nTotal;108,5;10\nSource: survey;;\n",
    'name\tx\n"1"\t"a\t1\n"2"\tb"\t2\n',
    'name,x\n"a \\"b\\"",1\n',
    " name | x\n------+---\n Ada  | 1\n(1 row)\n",
    "name x\n---- --\nAda  1\n\n(1 rows affected)\n",
    "x\n1\n\n2\n",
)


def encode_frame(write_frame, **options):
    write_frame(FRAME, stream := io.BytesIO(), **options)
    return stream.getvalue()


def create_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


WORKBOOK = encode_frame(pl.DataFrame.write_excel, column_formats={"x": "0.0%"})
with zipfile.ZipFile(io.BytesIO(WORKBOOK)) as workbook_archive:
    WORKBOOK_MEMBERS = {name: workbook_archive.read(name) for name in workbook_archive.namelist()}


def write_seeds(directory):
    merged_cells = b'</sheetData><mergeCells><mergeCell ref="A2:A3"/></mergeCells>'
    seeds = [
        *(("csv", text.encode()) for text in CSV_SEEDS),
        *(("csv", FRAME.write_csv().encode(encoding)) for encoding in ("cp1252", "utf-16")),
        *(("jsonl", text.encode()) for text in (FRAME.write_ndjson(), FRAME.write_json(), '{"x": NaN}\n')),
        ("parquet", encode_frame(pl.DataFrame.write_parquet, compression="uncompressed")),
        ("csv.gz", gzip.compress(FRAME.write_csv().encode())),
        ("zip", create_zip({"table.csv": FRAME.write_csv()})),
        ("xlsx", WORKBOOK),
        ("sheet", WORKBOOK_MEMBERS[SHEET_MEMBER].replace(b"</sheetData>", merged_cells)),
        ("cells", b'a,b\0"c"\0d\ne'),
    ]
    for index, (form, data) in enumerate(seeds):
        (directory / str(index)).write_bytes(bytes([FORMS.index(form)]) + data)


def count_rows(path, chunk_size):
    """Return the number of rows and the indices of the malformed ones, or None if the file is rejected."""
    row_count, error_rows = 0, []
    try:
        with open_table(path, ["x"], chunk_size) as table:
            for chunk in table.read_chunks(list(range(len(table.column_names)))):
                assert all(len(cells) == chunk.row_count for cells in chunk.columns)
                error_rows += [row_count + row for row in sorted(chunk.row_errors)]
                row_count += chunk.row_count
    except DemurError:
        return None
    return row_count, error_rows


def check_input(directory, data):
    form, data = FORMS[data[0] % len(FORMS)] if data else "csv", data[1:]
    expected = None
    if form == "sheet":
        form, data = "xlsx", create_zip(WORKBOOK_MEMBERS | {SHEET_MEMBER: data})
    elif form == "cells":
        cells = data.decode("ascii", "ignore").split("\0")
        rows = [("x", "note", "y"), *((index, cell, 1) for index, cell in enumerate(cells))]
        csv.writer(stream := io.StringIO()).writerows(rows)
        form, data, expected = "csv", stream.getvalue().encode(), len(cells)
    (path := directory / f"table.{form}").write_bytes(data)
    whole_result, chunked_result = count_rows(path, WHOLE_TABLE), count_rows(path, 7)
    assert whole_result == chunked_result, (whole_result, chunked_result)
    # Lines within a cell that look like rows are ambiguous, and must then be reported as a stray quote.
    assert expected is None or whole_result[0] == expected or whole_result[1], (whole_result, expected)


def main():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (corpus_directory := directory / "corpus").mkdir()
        write_seeds(corpus_directory)
        has_paths = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(
            sys.argv if has_paths else [*sys.argv, str(corpus_directory)], lambda data: check_input(directory, data)
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
