"""Compare demur's regressions with the best peer's, or score them on the official UCI splits.

    python -m benchmarks.regression_quality [NAME...] [--official] [--network NAME] [--data DIRECTORY]

The data directory contains NAME/train.csv.gz, NAME/test.csv.gz and peers.json, and for `--official`,
NAME/all.csv.gz and NAME/official_splits.json. Training otherwise uses the default options.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import geometric_mean, mean, stdev

import numpy as np
import polars as pl

from benchmarks.datasets import SHARED_DIRECTORY
from benchmarks.evaluation import evaluate_predictor
from benchmarks.markdown_table import print_table
from demur.config import TrainingConfig
from demur.predictor import Predictor
from demur.report.confidence_intervals import compute_lower_bound
from demur.train import fit


def compare_with_peers(dataset_directory, peer_results, network):
    start_time = time.process_time()
    model = fit(dataset_directory / "train.csv.gz", "target", task="regression", network=network)
    training_seconds = round(time.process_time() - start_time)
    dataset, predictions, metrics = evaluate_predictor(Predictor(model), dataset_directory / "test.csv.gz")
    low, high = predictions.prediction_interval.T
    is_covered = (low <= dataset.labels) & (dataset.labels <= high)
    return {
        "RMSE": metrics.rmse,
        "RMSE ratio": metrics.rmse / min(result["rmse"] for result in peer_results.values()),
        "interval score": metrics.interval_score,
        "score ratio": metrics.interval_score / min(result["interval_score"] for result in peer_results.values()),
        "coverage": metrics.coverage,
        "lower bound": compute_lower_bound(
            model.manifest.policy.coverage, metrics.rows, model.manifest.record.held_out.rows
        ),
        "worst third by width": min(is_covered[rows].mean() for rows in np.array_split((high - low).argsort(), 3)),
        "test rows": metrics.rows,
        "training CPU s": training_seconds,
    }


def score_official_splits(dataset_directory, network):
    """Return the mean and standard error over the splits. The NLL is that of a Normal with the predictive std."""
    table = pl.read_csv(dataset_directory / "all.csv.gz", infer_schema_length=None)
    split_metrics = []
    for test_indices in json.loads((dataset_directory / "official_splits.json").read_text())["test_indices"]:
        is_test = np.isin(np.arange(len(table)), test_indices)
        model = fit(table.filter(~is_test), "target", task="regression", network=network)
        split_metrics.append(evaluate_predictor(Predictor(model), table.filter(is_test))[2])
    scores = {"NLL": [each.nll for each in split_metrics], "RMSE": [each.rmse for each in split_metrics]}
    return {name: f"{mean(values):.2f} ± {stdev(values) / len(values) ** 0.5:.2f}" for name, values in scores.items()}


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--official", action="store_true", help="score the official splits instead")
    parser.add_argument("--network", default=TrainingConfig.network)
    parser.add_argument("--data", type=Path, default=SHARED_DIRECTORY / "regression")
    args = parser.parse_args()
    if args.official:
        names = args.names or sorted(path.parent.name for path in args.data.glob("*/official_splits.json"))
        print_table("Official splits", {name: score_official_splits(args.data / name, args.network) for name in names})
        return
    peer_results = json.loads((args.data / "peers.json").read_text())
    results = {
        name: compare_with_peers(args.data / name, peer_results[name], args.network)
        for name in args.names or peer_results
    }
    print_table("Regression", results)
    for column in ("RMSE ratio", "score ratio"):
        print(f"Geometric mean of {column}: {geometric_mean(result[column] for result in results.values()):.3f}")


if __name__ == "__main__":
    run_benchmark()
