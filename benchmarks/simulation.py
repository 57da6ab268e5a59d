"""Count how often the whole default pipeline misses its error target, on simulated tables.

    python -m benchmarks.simulation [--tables 200] [--start 0]

Tables have independent, duplicated or grouped rows, in rotation. Each is trained with default options, and
`group` for grouped rows. The true class probabilities of the test rows give the accepted error without label noise.
"""

import argparse
from statistics import mean

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.markdown_table import print_table
from demur.predictor import Predictor
from demur.train import fit

KINDS = ("independent", "duplicated", "grouped")
FEATURE_COUNT, ROW_COUNT, TEST_ROW_COUNT = 4, 500, 5000
UNIT_SIZES = (1,) * 300 + (2,) * 40 + (6,) * 20
"""The rows in each group, or the copies of each row. They sum to `ROW_COUNT`."""
GROUP_CORRELATION = 0.9


def generate_rows(generator, coefficients, units):
    """Return a table and its true probabilities. Rows of one unit share most of their features and label noise."""
    unit_features, own_features = generator.normal(size=(2, len(units), FEATURE_COUNT))
    features = GROUP_CORRELATION**0.5 * unit_features[units] + (1 - GROUP_CORRELATION) ** 0.5 * own_features
    probabilities = expit(features @ coefficients + features[:, 0] * features[:, 1] - 0.5)
    labels = generator.random(len(units))[units] < probabilities
    return pl.DataFrame(features.round(3)).with_columns(label=np.where(labels, "yes", "no")), probabilities


def simulate_table(seed):
    """Return whether the target was missed, the fraction accepted, and the most that the rules allow in hindsight."""
    generator, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    coefficients = generator.normal(size=FEATURE_COUNT)
    coefficients *= generator.uniform(3, 4.5) / np.linalg.norm(coefficients)
    units = np.repeat(np.arange(len(UNIT_SIZES)), UNIT_SIZES)
    table, _ = generate_rows(generator, coefficients, units if kind == "grouped" else np.arange(ROW_COUNT))
    if kind == "grouped":
        model = fit(table.with_columns(customer=units), "label", group="customer")
    else:
        model = fit(table[units] if kind == "duplicated" else table, "label")
    test_table, probabilities = generate_rows(generator, coefficients, np.arange(TEST_ROW_COUNT))
    predictions, policy = Predictor(model).predict(test_table), model.manifest.policy
    risks = np.where(np.array(predictions.labels) == "yes", 1 - probabilities, probabilities)
    is_eligible = (predictions.prediction_set_mask.sum(1) == 1) & ~predictions.input_flagged_mask
    is_eligible &= predictions.confidence >= policy.min_confidence
    cumulative_risks = np.cumsum(risks[is_eligible][np.argsort(-predictions.confidence[is_eligible])])
    feasible_counts = np.flatnonzero(cumulative_risks <= policy.max_error * np.arange(1, is_eligible.sum() + 1)) + 1
    accepted = ~predictions.referred
    is_missed = risks[accepted].sum() > policy.max_error * accepted.sum()
    return bool(is_missed), float(accepted.mean()), float(feasible_counts.max(initial=0) / TEST_ROW_COUNT)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--start", type=int, default=0, help="the first table's seed")
    args = parser.parse_args()
    results = {kind: [] for kind in (*KINDS, "all")}
    for seed in range(args.start, args.start + args.tables):
        print(seed, kind := KINDS[seed % len(KINDS)], *(result := simulate_table(seed)), flush=True)
        results[kind].append(result)
        results["all"].append(result)
    columns = {kind: list(zip(*rows, strict=True)) for kind, rows in results.items() if rows}
    print_table(
        "Default pipeline",
        {
            kind: {
                "tables": len(missed),
                "target missed": sum(missed),
                "accepted": mean(accepted),
                "hindsight": mean(hindsight),
            }
            for kind, (missed, accepted, hindsight) in columns.items()
        },
    )


if __name__ == "__main__":
    run_benchmark()
