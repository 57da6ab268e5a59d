"""Every form in which a table can be passed as a path."""

import bz2
import gzip
import json
import lzma
import math
import zipfile
from compression import zstd

import polars as pl
import xlsxwriter


def write_table_forms(frame, directory):
    """Write `frame` to the empty `directory` in each form, and return the paths.

    The frame has at least three columns. Only the file whose name starts with `european` has a decimal comma.
    """
    csv_text, header = frame.write_csv(), frame.clear().write_csv()
    records = json.loads(frame.write_json())
    python_records = [{key: math.nan if cell is None else cell for key, cell in row.items()} for row in records]
    numbered_frame = frame.with_row_index("row", 1).cast({"row": pl.String})
    european_text = frame.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y", line_terminator="\r\n")
    texts = {
        "table.csv": csv_text,
        "titles.csv": f"Export\n\n{csv_text}\n",
        "units.csv": header + ",".join("-" * frame.width) + "\n" + csv_text.removeprefix(header),
        "concatenated.csv": frame[:1].write_csv() + frame[1:, ::-1].write_csv(),
        "r.tsv": header.replace(",", "\t")
        + numbered_frame.write_csv(separator="\t", include_header=False, quote_style="non_numeric"),
        "spark.csv": csv_text.replace('""', '\\"') if '"""' not in csv_text else csv_text,
        "database.csv": frame.write_csv(separator="|", null_value="\\N") + f"({frame.height} rows)\n",
        "table.jsonl": frame.write_ndjson(),
        "python.jsonl": "".join(f"{json.dumps(record)}\n" for record in python_records),
        "array.json": json.dumps(records, indent=1),
    }
    contents = {name: text.encode() for name, text in texts.items()} | {
        "table.csv.gz": gzip.compress(frame.write_csv(quote_style="always").encode()),
        "table.csv.bz2": bz2.compress(csv_text.encode()),
        "table.csv.xz": lzma.compress(csv_text.encode(), preset=0),
        "table.jsonl.zst": zstd.compress(frame.write_ndjson().encode()),
        "utf16.tsv": frame.write_csv(separator="\t").encode("utf-16"),
        "utf32.csv": csv_text.encode("utf-32-be"),
        "european.csv": european_text.encode("cp1252"),
    }
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    with zipfile.ZipFile(directory / "table.zip", "w") as archive:
        archive.writestr("table.csv", csv_text)
    frame.write_parquet(directory / "table.parquet")
    for index, part in enumerate(frame.iter_slices(2)):
        part.write_parquet(directory / f"parts/part-{index}.parquet", mkdir=True)
    with xlsxwriter.Workbook(directory / "table.xlsx") as workbook:
        frame.reverse().write_excel(workbook, "Old")
        frame.write_excel(workbook, "New")
        workbook.get_worksheet_by_name("New").activate()
        workbook.get_worksheet_by_name("Old").hide()
    return sorted(directory.iterdir())
