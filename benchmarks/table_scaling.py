"""Measure how the CPU time of reading a table grows with its rows and columns: `python -m benchmarks.table_scaling`."""

import argparse
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl

from benchmarks.markdown_table import print_table
from demur.table.batch_reader import read_batches
from demur.table.inference.schema_inference import infer_dataset

GROWTH_FACTOR = 10
MAX_TIME_RATIO = 12
# By the axis that grows, the (row_count, column_count) of the smaller table.
BASE_SHAPES = {"rows": (20_000, 10), "columns": (1_000, 100)}
# Workbooks are slow to write, so they have this many times fewer rows.
WORKBOOK_ROW_DIVISOR = 5


def write_irregular_csv(frame, path):
    """Write a CSV that needs the slow path, because every tenth row has a line break in a quoted cell."""
    notes = pl.when(pl.int_range(pl.len()) % 10 == 0).then(pl.lit("two\nlines")).otherwise(pl.lit("one"))
    frame.with_columns(note=notes).write_csv(path)


WRITERS_BY_NAME = {
    "table.csv": pl.DataFrame.write_csv,
    "multiline.csv": write_irregular_csv,
    "table.csv.gz": lambda frame, path: frame.write_csv(path, compression="gzip"),
    "table.jsonl": pl.DataFrame.write_ndjson,
    "table.json": pl.DataFrame.write_json,
    "table.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=frame.height),
    "table.xlsx": pl.DataFrame.write_excel,
}


def create_frame(row_count, column_count):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(generator.normal(size=(row_count, column_count)).round(3), orient="row")
    return frame.with_columns(y=pl.Series(generator.choice(["good", "bad"], row_count)))


def measure_cpu_seconds(function, repeat_count):
    """Return the least CPU time of `repeat_count` calls, summed over the process's threads."""
    durations = []
    for _ in range(repeat_count):
        start_time = process_time()
        function()
        durations.append(process_time() - start_time)
    return min(durations)


def measure_table(path, row_count, column_count, repeat_count):
    """Return the CPU seconds of reading a table for training, and for prediction."""
    frame = create_frame(row_count // WORKBOOK_ROW_DIVISOR if path.suffix == ".xlsx" else row_count, column_count)
    WRITERS_BY_NAME[path.name](frame, path)
    schema = infer_dataset(frame.head(100), "y").schema
    return {
        "training": measure_cpu_seconds(lambda: infer_dataset(path, "y"), repeat_count),
        "prediction": measure_cpu_seconds(lambda: sum(1 for _ in read_batches(path, schema)), repeat_count),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(WRITERS_BY_NAME), help="the files to measure; all by default")
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as directory_name:
        for axis, shape in BASE_SHAPES.items():
            large_shape = np.multiply(shape, (GROWTH_FACTOR, 1) if axis == "rows" else (1, GROWTH_FACTOR))
            results = {}
            for name in arguments.names or WRITERS_BY_NAME:
                path = Path(directory_name, name)
                small, large = (measure_table(path, *size, arguments.repeat) for size in (shape, large_shape))
                results[name] = {}
                for task, seconds in large.items():
                    ratios.append(seconds / small[task])
                    results[name] |= {f"{task}, s": seconds, f"{task}, ratio": ratios[-1]}
            print_table(f"{shape[0]:,} x {shape[1]:,} to {large_shape[0]:,} x {large_shape[1]:,}", results)
    if max(ratios) > MAX_TIME_RATIO:
        raise SystemExit(f"The largest ratio is {max(ratios):.1f}, above {MAX_TIME_RATIO}.")


if __name__ == "__main__":
    main()
