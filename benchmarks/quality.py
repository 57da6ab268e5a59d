"""Compare demur's predictions with the best peer's, and measure its sets and novelty detector on test rows.

    python -m benchmarks.quality [NAME...] [--data DIRECTORY] [--models DIRECTORY]

The data directory contains NAME/train.csv.gz, NAME/test.csv.gz and peers.json. Training uses the default options.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np
from sklearn.metrics import roc_auc_score

import demur
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.evaluation import evaluate_predictor
from benchmarks.markdown_table import print_table
from demur.posterior.sampler import Sampler
from demur.train import fit
from demur.train.sampling_tuning import compute_sampling_errors

REFERENCE_SAMPLE_COUNT = 4000
REFERENCE_ROW_COUNT = 1000


def compare_with_peers(metrics, peer_results):
    log_losses = {name: min(result["nll"], result["nll_unscaled"]) for name, result in peer_results.items()}
    best_peer = min(log_losses, key=log_losses.__getitem__)
    return {
        "log loss": metrics.log_loss,
        "best peer": f"{log_losses[best_peer]:.4f} {best_peer}",
        "ratio": metrics.log_loss / log_losses[best_peer],
        "AURC ratio": metrics.aurc / min(result["aurc"] for result in peer_results.values()),
    }


def measure_prediction_sets(metrics, probabilities, labels, coverage):
    """Compare the prediction sets with oracle thresholds that are fitted to `labels`."""
    true_class_probabilities = probabilities[np.arange(len(labels)), labels]
    class_thresholds = [
        np.quantile(true_class_probabilities[labels == class_index], 1 - coverage, method="lower")
        for class_index in range(probabilities.shape[1])
    ]
    return {
        "coverage": metrics.coverage,
        "worst class": min(class_metrics.coverage for class_metrics in metrics.classes.values() if class_metrics.rows),
        "set size": metrics.set_size,
        "oracle set size": (probabilities >= class_thresholds).sum(1).clip(min=1).mean(),
    }


def measure_novelty_detection(predictor, values, predictions):
    """Measure how often corrupted copies of the test rows `values` are referred for their input."""

    def compute_flagged_fraction(corrupted_values):
        return len(predictor.predict_parsed(corrupted_values).input_reasons) / len(corrupted_values)

    is_numeric = np.array([column.kind == "number" for column in predictor.schema.columns])
    shuffled_predictions = predictor.predict_parsed(np.random.default_rng(0).permuted(values, axis=0))
    novelty = np.concatenate([predictions.novelty, shuffled_predictions.novelty])
    return {
        "x100": compute_flagged_fraction(np.where(is_numeric, values * 100, values)),
        "-999": compute_flagged_fraction(np.where(is_numeric, -999, values)),
        "shuffled AUROC": roc_auc_score(np.repeat([0, 1], len(values)), novelty),
    }


def measure_sampling_error(predictor, values):
    posterior = predictor.manifest.posterior
    features, _ = predictor.manifest.encoder(values[:REFERENCE_ROW_COUNT])
    reference_posterior = replace(posterior, sample_count=REFERENCE_SAMPLE_COUNT, seed=99, allow_bfloat16=False)
    reference = Sampler(reference_posterior, predictor.model.tensors)(features)
    probability_error, std_error = compute_sampling_errors(predictor.sampler(features), reference)
    return {
        "samples": posterior.sample_count,
        "probability error": probability_error,
        "std error": std_error,
        "ensemble weights": " ".join(f"{member.name}:{member.weight}" for member in posterior.network.members),
    }


def evaluate_dataset(dataset_directory, peer_results, models_directory):
    """Return the data set's row of each table, by title. The model is trained unless `models_directory` has it."""
    training_seconds = None
    if not (model_directory := models_directory / dataset_directory.name).exists():
        start_time = time.perf_counter()
        fit(dataset_directory / "train.csv.gz", "target").save(model_directory)
        training_seconds = round(time.perf_counter() - start_time)
    predictor = demur.load(model_directory)
    dataset, predictions, metrics = evaluate_predictor(predictor, dataset_directory / "test.csv.gz")
    return {
        "Probabilities": compare_with_peers(metrics, peer_results) | {"training s": training_seconds},
        "Prediction sets": measure_prediction_sets(
            metrics, predictions.probabilities, dataset.labels, predictor.manifest.policy.coverage
        ),
        "Novelty detection": measure_novelty_detection(predictor, dataset.values, predictions),
        "Sampling error": measure_sampling_error(predictor, dataset.values),
    }


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY)
    parser.add_argument("--models", type=Path, help="directory in which trained models are cached")
    args = parser.parse_args()
    peer_results = json.loads((args.data / "peers.json").read_text())
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = {
            name: evaluate_dataset(args.data / name, peer_results[name], args.models or Path(temporary_directory))
            for name in args.names or peer_results
        }
    for title in next(iter(results.values())):
        print_table(title, {name: result[title] for name, result in results.items()})
    for column in ("ratio", "AURC ratio"):
        ratios = [result["Probabilities"][column] for result in results.values()]
        print(f"Geometric mean of {column}: {geometric_mean(ratios):.3f}")
    aurocs = [result["Novelty detection"]["shuffled AUROC"] for result in results.values()]
    print(f"Mean shuffled AUROC: {mean(aurocs):.3f}")


if __name__ == "__main__":
    run_benchmark()
