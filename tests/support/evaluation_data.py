"""Synthetic inputs for the tests of `demur check`, and access to its findings."""

import numpy as np
import polars as pl

from demur.report.confidence_intervals import Proportion, RowSample


def get_finding(evaluation, topic):
    """Return the most severe finding of `topic` as a dict, or None. `evaluation` is an `Evaluation` or its JSON."""
    verdict = evaluation["verdict"] if isinstance(evaluation, dict) else evaluation.verdict.model_dump()
    return next((finding for finding in verdict["findings"] if finding["topic"] == topic), None)


def create_proportion(event_count, row_count):
    return Proportion.from_estimate(event_count / row_count, row_count, row_count)


def create_sample(row_count, **arrays):
    """Return independent rows of equal weight, except for the given `arrays`."""
    indices = np.arange(row_count)
    return RowSample(**{"weights": np.ones(row_count), "groups": indices, "copies": indices} | arrays)


def create_rows(*class_counts):
    """Return confident probabilities of 3 classes, and labels, from an (error_count, row_count) pair per class."""
    is_error = np.concatenate([np.arange(row_count) < error_count for error_count, row_count in class_counts])
    labels = np.repeat(np.arange(len(class_counts)), [row_count for _, row_count in class_counts])
    return 0.005 + 0.985 * np.eye(3)[labels - is_error], labels


def generate_calibrated_rows(row_count, seed):
    """Return probabilities of 3 classes, and labels drawn from them."""
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet([0.25] * 3, row_count)
    return probabilities, generator.multinomial(1, probabilities).argmax(1)


def generate_prices(row_count, seed):
    """Return a table with the numeric target `price`, whose noise grows with `area`."""
    generator = np.random.default_rng(seed)
    area, is_urban = generator.uniform(20, 120, row_count).round(2), generator.random(row_count) < 0.5
    price = 100 + 4 * area + 50 * is_urban + generator.normal(0, area / 4)
    return pl.DataFrame({"area": area, "district": np.where(is_urban, "urban", "rural"), "price": price.round(2)})
