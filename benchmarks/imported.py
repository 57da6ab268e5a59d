"""Compare imported guides with Pyro's `Predictive`, and a full-size guide with a `dense` model that demur trains.

python -m benchmarks.imported [--seconds 3] [--only predictive|full-size]
"""

import argparse
import runpy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyro
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO

import demur
from benchmarks.datasets import SHARED_DIRECTORY
from benchmarks.markdown_table import print_table
from benchmarks.timing import time_interleaved
from demur.train import fit
from demur.train.importer import import_from_files

GUIDES_DIRECTORY = SHARED_DIRECTORY / "guides"
ROW_COUNTS = {"1 row": 1, "1,024 rows": 1024}
FULL_SIZE_REPLACEMENTS = {
    "(n_features, 32)": "(n_features, 1024)",
    "(32, 16)": "(1024, 256)",
    "(16, 8)": "(256, 128)",
    "(8, n_classes)": "(128, n_classes)",
}
FULL_SIZE_STEP_COUNT = 100
MIN_EQUAL_SAMPLE_COUNT = 64
ROUND_COUNT = 3


def time_pair(first_function, second_function, total_seconds):
    """Return the median milliseconds per call of each function."""
    functions = {"first": first_function, "second": second_function}
    durations = time_interleaved(functions, ROUND_COUNT, total_seconds / (len(functions) * ROUND_COUNT))
    return [1000 * seconds for seconds in durations.values()]


def read_batch(table_path, row_count):
    """Return `row_count` input rows, repeating the table if necessary."""
    values = pl.read_csv(table_path).drop("target").to_numpy()
    return values[np.arange(row_count) % len(values)]


def load_pyro_program(code_path, table_path):
    """Return the model and guide that `code_path` defines, and the arguments that initialized the guide."""
    namespace, frame = runpy.run_path(str(code_path)), pl.read_csv(table_path)
    arguments = frame.drop("target").to_torch().float(), frame["target"].to_torch().float()
    namespace["guide"](*arguments)
    return namespace["model"], namespace["guide"], arguments


def reload_model(model):
    """Return a CPU predictor for `model` after a save and load, as it would be served."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model"))
        return demur.load(Path(directory, "model"), device="cpu")


def compare_with_predictive(guide_directory, seconds):
    code_path, parameters_path, table_path = (guide_directory / name for name in ("model.py", "params.pt", "train.csv"))
    predictor = reload_model(import_from_files(code_path, parameters_path, table_path, "target"))
    sample_count = predictor.resolve_sample_count(None)
    row = {"engine": predictor.describe_model()["network"], "samples": sample_count}
    with pyro.get_param_store().scope():
        pyro.get_param_store().load(parameters_path)
        model, guide, _ = load_pyro_program(code_path, table_path)
        predictive = Predictive(model, guide=guide, num_samples=sample_count, return_sites=["obs"])
        for batch_name, row_count in ROW_COUNTS.items():
            batch = read_batch(table_path, row_count)
            demur_ms, pyro_ms = time_pair(
                partial(predictor.predict, batch), partial(predictive, torch.from_numpy(batch).float()), seconds
            )
            row[f"{batch_name}, ms"] = demur_ms
            row[f"Predictive, {batch_name}"] = pyro_ms
            row[f"speedup, {batch_name}"] = pyro_ms / demur_ms
    return row


def import_full_size_guide(guide_directory, output_directory):
    """Widen the guide in `guide_directory` to 1024-256-128, train it briefly, and return the imported model."""
    code_path, parameters_path = output_directory / "model.py", output_directory / "params.pt"
    source_code, table_path = (guide_directory / "model.py").read_text(), guide_directory / "train.csv"
    for original, replacement in FULL_SIZE_REPLACEMENTS.items():
        assert original in source_code
        source_code = source_code.replace(original, replacement)
    code_path.write_text(source_code)
    with pyro.get_param_store().scope():
        model, guide, arguments = load_pyro_program(code_path, table_path)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.003}), Trace_ELBO())
        for _ in range(FULL_SIZE_STEP_COUNT):
            svi.step(*arguments)
        pyro.get_param_store().save(parameters_path)
    return import_from_files(code_path, parameters_path, table_path, "target")


def compare_with_trained_model(output_directory, seconds):
    guide_directory, model_directory = GUIDES_DIRECTORY / "random_module", output_directory / "imported"
    table_path = guide_directory / "train.csv"
    imported_model = import_full_size_guide(guide_directory, output_directory)
    imported_model.save(model_directory)
    megabytes = sum(path.stat().st_size for path in model_directory.iterdir()) / 1e6
    predictors = reload_model(imported_model), reload_model(fit(table_path, "target", network="dense", device="cpu"))
    equal_sample_count = max(predictor.resolve_sample_count(MIN_EQUAL_SAMPLE_COUNT) for predictor in predictors)
    table = {}
    for case_name, samples in (("equal samples", equal_sample_count), ("default samples", None)):
        for batch_name, row_count in ROW_COUNTS.items():
            batch = read_batch(table_path, row_count)
            functions = [partial(predictor.predict, batch, samples=samples) for predictor in predictors]
            imported_ms, trained_ms = time_pair(*functions, total_seconds=seconds)
            table[f"{case_name}, {batch_name}"] = {
                "imported, MB": megabytes,
                "samples": " and ".join(str(predictor.resolve_sample_count(samples)) for predictor in predictors),
                "precision": " and ".join(predictor.describe_model()["precision"] for predictor in predictors),
                "imported, ms": imported_ms,
                "trained, ms": trained_ms,
                "ratio": imported_ms / trained_ms,
            }
    return table


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="duration of each comparison")
    parser.add_argument("--only", choices=("predictive", "full-size"))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The `random_module` primitive")
    pyro.set_rng_seed(0)
    # Argument validation is not part of sampling, and would bias the comparison against Pyro.
    pyro.enable_validation(False)
    if args.only != "full-size":
        directories = sorted(path.parent for path in GUIDES_DIRECTORY.glob("*/model.py"))
        table = {directory.name: compare_with_predictive(directory, args.seconds) for directory in directories}
        print_table("Imported guides and Predictive, at equal sample counts", table)
    if args.only != "predictive":
        with tempfile.TemporaryDirectory() as directory:
            table = compare_with_trained_model(Path(directory), args.seconds)
        print_table("The random_module guide at 1024-256-128", table)


if __name__ == "__main__":
    run_benchmark()
