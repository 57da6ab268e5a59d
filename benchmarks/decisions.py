"""Measure the default decision policy, the input check and the cost policies on test rows.

    python -m benchmarks.decisions [NAME...] [--models DIRECTORY]

The data sets are those of `benchmarks.quality`, thyroid_sick, and adult with its positives thinned to 3%.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import kurtosis

import demur
from benchmarks.datasets import DATA_DIRECTORY, SHARED_DIRECTORY
from benchmarks.evaluation import evaluate_predictor
from benchmarks.markdown_table import print_table
from demur.decision.metrics import compute_risk_curve
from demur.predictions import Reason
from demur.predictor import Predictor
from demur.report.confidence_intervals import compute_lower_bound
from demur.table.dataset import read_labeled_dataset
from demur.train import fit, refit
from demur.train.calibration.column_limits import fit_column_limit

THINNED_NAME, THINNED_POSITIVE_FRACTION = "adult_3_percent", 0.03
MISS_COST, REVIEW_COST = 20, 0.5
MAX_LIGHT_TAIL_KURTOSIS = 1.5
"""Excess kurtosis: 0 for a normal distribution, 1.2 for a logistic one, and 6 for an exponential one."""
TYPO_TRIAL_COUNT = 20


def load_split(name, split):
    """Return a path or a frame."""
    if name != THINNED_NAME:
        return SHARED_DIRECTORY / ("imbalanced" if name == "thyroid_sick" else "data") / name / f"{split}.csv.gz"
    table = pl.read_csv(load_split("adult", split))
    negatives, positives = sorted(table.partition_by("target"), key=len, reverse=True)
    positive_count = round(len(negatives) * THINNED_POSITIVE_FRACTION / (1 - THINNED_POSITIVE_FRACTION))
    return pl.concat([negatives, positives.sample(positive_count, seed=0)]).sample(fraction=1, shuffle=True, seed=0)


def compute_hindsight_acceptance(predictions, labels, policy):
    """Return the largest fraction that any confidence threshold accepts within the error target on these rows."""
    is_eligible = (predictions.prediction_set_mask.sum(1) == 1) & ~predictions.input_flagged_mask
    is_eligible &= predictions.confidence >= policy.min_confidence
    risks = compute_risk_curve(predictions.confidence[is_eligible], (predictions.label_indices != labels)[is_eligible])
    return (np.flatnonzero(risks <= policy.max_error) + 1).max(initial=0) / len(labels)


def measure_default_policy(predictor, dataset, predictions, metrics):
    """The limits are what sampling error explains at 99%, given the calibration rows, test rows and class count."""
    policy, accepted = predictor.manifest.policy, ~predictions.referred
    class_results = [
        (
            per_class.wrongly_accepted,
            1 - compute_lower_bound(policy.coverage, per_class.rows, count, len(metrics.classes)),
        )
        for per_class, count in zip(metrics.classes.values(), policy.class_calibration_rows, strict=True)
    ]
    held_out = predictor.manifest.record.held_out
    calibration_count = round(held_out.rows * (1 - held_out.referred))
    wrongly_accepted, class_limit = max(class_results, key=lambda result: result[0] / result[1])
    return {
        "accepted": accepted.mean(),
        "hindsight": compute_hindsight_acceptance(predictions, dataset.labels, policy),
        "accepted error": metrics.accepted_error,
        "target": policy.max_error,
        "error limit": 1 - compute_lower_bound(1 - policy.max_error, max(1, accepted.sum()), calibration_count),
        "worst class": wrongly_accepted,
        "class limit": class_limit,
        "lowest confidence": float(predictions.confidence[accepted].min(initial=1)),
        "largest set": int(predictions.prediction_set_mask[accepted].sum(1).max(initial=1)),
    }


def measure_input_check(predictor, training_values, values, predictions):
    """Move each light-tailed column half its range outside it, with limits fitted with and without a 10x typo."""
    named_fractions, typo_results, generator = [], [], np.random.default_rng(0)
    for index, column in enumerate(predictor.schema.columns):
        present = training_values[~np.isnan(training_values[:, index]), index]
        if column.kind != "number" or not kurtosis(present) < MAX_LIGHT_TAIL_KURTOSIS:
            continue
        low, high = np.array([present.min(), present.max()]) + np.ptp(present) * np.array([-0.5, 0.5])
        for outside_value in (low, high):
            moved = values[:50].copy()
            moved[:, index] = outside_value
            named_fractions += [
                Reason("out_of_range", column.name) in row for row in predictor.predict_parsed(moved).reasons
            ]
        for row_index in generator.integers(len(present), size=TYPO_TRIAL_COUNT):
            limit = fit_column_limit(column, np.where(np.arange(len(present)) == row_index, 10 * present, present))
            typo_results += [low < limit.low, high > limit.high]
    return {
        "real rows referred": predictions.input_flagged_mask.mean(),
        "light-tailed columns": len(typo_results) // (2 * TYPO_TRIAL_COUNT),
        "referred and named": np.mean(named_fractions) if named_fractions else None,
        "with a typo": np.mean(typo_results) if typo_results else None,
    }


def measure_costs(model, dataset, predictions):
    """Return the cost per row with a miss cost on the rarest class. The label-only policies refer no row."""
    rare_index = int(np.argmin(model.manifest.record.class_row_counts))
    miss_cost, row_costs = (
        {model.manifest.table.classes[rare_index]: MISS_COST},
        np.where(dataset.labels == rare_index, MISS_COST, 1),
    )
    reviewed = Predictor(refit(model, miss_cost=miss_cost, review_cost=REVIEW_COST)).predict_parsed(dataset.values)
    label_costs = row_costs * (reviewed.label_indices != dataset.labels)
    return {
        "most probable label": np.mean(row_costs * (predictions.label_indices != dataset.labels)),
        "least-cost label": label_costs.mean(),
        "always refer": REVIEW_COST,
        "with review": np.where(reviewed.referred, REVIEW_COST, label_costs).mean(),
    }


def evaluate_dataset(name, models_directory):
    if not (model_directory := models_directory / name).exists():
        fit(load_split(name, "train"), "target").save(model_directory)
    predictor = demur.load(model_directory)
    dataset, predictions, metrics = evaluate_predictor(predictor, load_split(name, "test"))
    training_values = read_labeled_dataset(load_split(name, "train"), predictor.schema).values
    budget_predictor = Predictor(refit(predictor.model, refer_rate=0.2))
    return {
        "Default policy": measure_default_policy(predictor, dataset, predictions, metrics)
        | {"referred for a budget of 0.2": budget_predictor.predict_parsed(dataset.values).referred.mean()},
        "Input check": measure_input_check(predictor, training_values, dataset.values, predictions),
        "Cost per row": measure_costs(predictor.model, dataset, predictions),
    }


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--models", type=Path, help="directory in which trained models are cached")
    args = parser.parse_args()
    default_names = [
        *sorted(path.name for path in DATA_DIRECTORY.iterdir() if (path / "train.csv.gz").exists()),
        "thyroid_sick",
        THINNED_NAME,
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        results = {
            name: evaluate_dataset(name, args.models or Path(temporary_directory))
            for name in args.names or default_names
        }
    for title in next(iter(results.values())):
        print_table(title, {name: result[title] for name, result in results.items()})


if __name__ == "__main__":
    run_benchmark()
