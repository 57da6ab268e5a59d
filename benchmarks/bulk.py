"""Run time and peak memory on large tables resampled from adult.

python -m benchmarks.bulk [scoring] [training]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.datasets import get_split_path, read_split
from benchmarks.markdown_table import print_table

SCORING_ROW_COUNTS = (100_000, 1_000_000)
TRAINING_ROW_COUNTS = (40_000, 400_000)
# Runs the command line with a timer around the predictor, and prints that time and the process's peak memory.
INSTRUMENTED_SCRIPT = """
import atexit, runpy, time
from demur.predictor import Predictor

predictor_seconds, predict_parsed = 0.0, Predictor.predict_parsed

def predict_with_timer(*args, **kwargs):
    global predictor_seconds
    start_time = time.perf_counter()
    predictions = predict_parsed(*args, **kwargs)
    predictor_seconds += time.perf_counter() - start_time
    return predictions

Predictor.predict_parsed = predict_with_timer
atexit.register(lambda: print("PredictorSeconds:", f"{predictor_seconds:f}", open("/proc/self/status").read()))
runpy.run_module("demur", run_name="__main__")
"""


def resample_adult(row_count):
    """Sample rows with replacement, and perturb numeric columns so that few rows are duplicates."""
    frame = read_split("adult", "train").sample(row_count, with_replacement=True, seed=0)
    rng = np.random.default_rng(0)
    jittered_columns = [pl.col(name) + rng.integers(0, 3, row_count) for name in ("age", "hours-per-week")]
    return frame.with_columns(pl.col("fnlwgt").shuffle(0), *jittered_columns)


def measure_command(*arguments):
    """Run `demur ARGUMENTS`, and return its measurements as a table row."""
    start_time = time.perf_counter()
    command = [sys.executable, "-c", INSTRUMENTED_SCRIPT, *map(os.fspath, arguments)]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
    seconds = time.perf_counter() - start_time
    peak_kib, predictor_seconds = (
        float(re.search(rf"{field}:\s+([\d.]+)", output)[1]) for field in ("VmHWM", "PredictorSeconds")
    )
    return {"seconds": seconds, "peak MiB": peak_kib / 1024, "fraction in predictor": predictor_seconds / seconds}


def measure_scoring(directory):
    model_directory, table = directory / "adult", {}
    measure_command("train", get_split_path("adult", "train"), "--target=target", "--out", model_directory)
    for suffix in ("csv", "parquet"):
        input_path, output_path = directory / f"rows.{suffix}", directory / f"out.{suffix}"
        for row_count in SCORING_ROW_COUNTS:
            getattr(resample_adult(row_count), f"write_{suffix}")(input_path)
            row = measure_command("predict", model_directory, input_path, "--out", output_path)
            table[f"{suffix}, {row_count:,}"] = row
    print_table("demur predict, including startup", table)


def measure_training(directory):
    input_path, table = directory / "rows.csv", {}
    for row_count in TRAINING_ROW_COUNTS:
        resample_adult(row_count).write_csv(input_path)
        row = measure_command("train", input_path, "--target=target", "--out", directory / str(row_count))
        del row["fraction in predictor"]
        table[f"{row_count:,} rows"] = row
    print_table("demur train", table)


BENCHMARKS = {"scoring": measure_scoring, "training": measure_training}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for benchmark_name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[benchmark_name](Path(temporary_directory))
