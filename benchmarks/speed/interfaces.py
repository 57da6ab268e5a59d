"""Time default models through every interface, and compare the default model with CatBoost behind BentoML."""

import json
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import demur
from benchmarks.datasets import get_split_path, read_split
from benchmarks.load_generator import SERVER_CORE, PostRequest, encode_body, measure_interleaved_load
from benchmarks.markdown_table import print_table
from benchmarks.server_launcher import start_demur_server, start_peer_server
from benchmarks.speed.networks import generate_test_values, load_or_train_model
from benchmarks.timing import time_interleaved

MODELS = {
    "adult": ("adult", "rank1"),
    "german_credit": ("german_credit", "rank1"),
    "adult-dense": ("adult", "dense"),
}
"""The data set and network of each model."""
BULK_ROW_COUNT = 256
STARTUP_RUN_COUNT = 5


def time_command(*arguments):
    """Return the wall time of `demur ARGUMENTS` in seconds."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "demur", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start_time


def read_test_inputs(dataset):
    return read_split(dataset, "test").drop("target")


def measure_commands(models_directory):
    """Time `train`, `predict` and `check`. This trains the `MODELS` that the other measurements load."""
    table = {}
    for name, (dataset, network) in MODELS.items():
        model_directory, test_path = models_directory / name, get_split_path(dataset, "test")
        row = table[name] = {"train s": None}
        if not model_directory.exists():
            options = ["--target=target", f"--network={network}", f"--out={model_directory}"]
            row["train s"] = time_command("train", get_split_path(dataset, "train"), *options)
        row["test rows"] = len(read_test_inputs(dataset))
        row["predict s"] = time_command("predict", model_directory, test_path, "--out", models_directory / "scores.csv")
        report_path = models_directory / "report.html"
        row["check --report s"] = time_command("check", model_directory, test_path, "--report", report_path)
    return table


def measure_python_api(models_directory):
    table = {}
    for name, (dataset, _) in MODELS.items():
        predictor, frame = demur.load(models_directory / name, device="cpu"), read_test_inputs(dataset)
        row = table[name] = {"samples": predictor.resolve_sample_count(None)}
        for batch in (frame[:1], frame.sample(10_000, with_replacement=True, seed=0)):
            inputs = {"dicts": batch.to_dicts(), "polars": batch, "pandas": pd.DataFrame(batch.to_dicts())}
            functions = {input_type: partial(predictor.predict, rows) for input_type, rows in inputs.items()}
            for input_type, seconds in time_interleaved(functions, rounds=3).items():
                row[f"{len(batch):,} {input_type}"] = seconds * 1000
    return table


def measure_single_row_latency(models_directory):
    table = {}
    for name, (dataset, _) in MODELS.items():
        frame = read_test_inputs(dataset)[:1]
        named_body, positional_body = encode_body(frame.to_dicts()), encode_body(frame.rows())
        with (
            start_demur_server(models_directory / name, named_body) as (demur_url, _),
            start_peer_server(named_body, server="empty") as (empty_url, _),
        ):
            requests = {
                "empty route ms": PostRequest(f"{empty_url}/predict", named_body),
                "by name ms": PostRequest(f"{demur_url}/predict", named_body),
                "by position ms": PostRequest(f"{demur_url}/predict", positional_body),
            }
            results = measure_interleaved_load(requests, connection_count=1)
        row = table[name] = {column: result.median_latency_ms for column, result in results.items()}
        row["ratio to empty route"] = row["by name ms"] / row["empty route ms"]
    return table


def create_v2_request(url, values):
    """Return an Open Inference Protocol request for `values`, with binary input and output tensors."""
    data = values.astype(np.float32).tobytes()
    tensor = {"name": "input", "shape": values.shape, "datatype": "FP32", "parameters": {"binary_data_size": len(data)}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return PostRequest(url, header + data, {"Inference-Header-Content-Length": len(header)})


def compare_protocols(models_directory):
    """Compare `/predict` with binary v2 requests, on the small dense network."""
    load_or_train_model("small", models_directory)
    table, values = {}, generate_test_values()
    with start_demur_server(models_directory / "small", encode_body(values[:1].tolist())) as (url, _):
        for row_count in (1, BULK_ROW_COUNT):
            requests = {
                "/predict ms": PostRequest(f"{url}/predict", encode_body(values[:row_count].tolist())),
                "v2 binary ms": create_v2_request(f"{url}/v2/models/small/infer", values[:row_count]),
            }
            results = measure_interleaved_load(requests, connection_count=1, rounds=5)
            table[f"{row_count} rows"] = {column: result.median_latency_ms for column, result in results.items()}
    return table


def train_catboost(output_path):
    """Train CatBoost on adult, with early stopping on 15% of the training rows."""
    import catboost

    inputs = pd.read_csv(get_split_path("adult", "train")).sample(frac=1, random_state=0)
    labels, split_index = inputs.pop("target"), int(0.85 * len(inputs))
    categorical_columns = list(inputs.select_dtypes(exclude="number"))
    model = catboost.CatBoostClassifier(10_000, 0.1, cat_features=categorical_columns, allow_writing_files=False)
    eval_set = inputs[split_index:], labels[split_index:]
    model.fit(inputs[:split_index], labels[:split_index], eval_set=eval_set, early_stopping_rounds=100, verbose=False)
    model.save_model(output_path)


def compare_with_catboost(models_directory):
    if not (catboost_path := models_directory / "adult.cbm").exists():
        train_catboost(catboost_path)
    rows, table = read_test_inputs("adult").to_dicts(), {}
    probe_body = encode_body(rows[:1])
    with (
        start_demur_server(models_directory / "adult", probe_body) as (demur_url, _),
        start_peer_server(probe_body, server="BentoML", catboost_path=catboost_path) as (peer_url, _),
    ):
        urls = {"demur": f"{demur_url}/predict", "unbatched": f"{peer_url}/predict", "batched": f"{peer_url}/batched"}
        for connection_count, row_count in ((1, 1), (64, 1), (4, BULK_ROW_COUNT)):
            requests = {name: PostRequest(url, encode_body(rows[:row_count])) for name, url in urls.items()}
            results = measure_interleaved_load(requests, connection_count)
            row_rates = {name: result.requests_per_second * row_count for name, result in results.items()}
            peer_rate = max(row_rates["unbatched"], row_rates["batched"])
            table[f"{connection_count} x {row_count} rows"] = {
                "demur": row_rates["demur"],
                "peer": peer_rate,
                "ratio": row_rates["demur"] / peer_rate,
            }
    return table


def measure_startup(models_directory):
    def record_run(name, start_time, process_status):
        seconds[name].append(time.perf_counter() - start_time)
        resident_mib[name].append(int(re.search(r"VmRSS:\s*(\d+)", process_status)[1]) / 1024)

    names = ["import torch", *MODELS]
    seconds, resident_mib = {name: [] for name in names}, {name: [] for name in names}
    script = "import os, torch; print(open('/proc/self/status').read(), flush=True); os._exit(0)"
    baseline_command = ["taskset", "-c", str(SERVER_CORE), sys.executable, "-c", script]
    bodies = {name: encode_body(read_test_inputs(dataset)[:1].rows()) for name, (dataset, _) in MODELS.items()}
    for _ in range(STARTUP_RUN_COUNT):
        start_time = time.perf_counter()
        record_run("import torch", start_time, subprocess.check_output(baseline_command, text=True))
        for name, body in bodies.items():
            start_time = time.perf_counter()
            with start_demur_server(models_directory / name, body) as (_, process):
                record_run(name, start_time, Path(f"/proc/{process.pid}/status").read_text())
    return {name: {"seconds": median(seconds[name]), "MiB": median(resident_mib[name])} for name in names}


def report_interfaces(models_directory):
    print_table("Commands", measure_commands(models_directory))
    print_table("Python API, ms by row count and input type", measure_python_api(models_directory))
    print_table("One row over HTTP", measure_single_row_latency(models_directory))
    print_table("Protocols, one connection", compare_protocols(models_directory))
    print_table("adult: demur and CatBoost behind BentoML, rows/s", compare_with_catboost(models_directory))
    print_table("Startup, to the first response", measure_startup(models_directory))
