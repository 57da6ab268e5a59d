"""A synthetic table with one column of each type, whose names and values contain HTML and shell syntax."""

from functools import cache

import numpy as np
import polars as pl

from demur.train import fit

NUMBER = "<img src=x onerror=console.error(1)>"
CATEGORY = "it's $(echo run) `too`"
DATE, BOOLEAN, TARGET = "</script><!--", "__proto__", "<u>label</u>"
CATEGORIES = ["<i>a</i>", "b & 'c'"]
CLASSES = ["<b>no</b>", "</script><img src=y>"]
INJECTED_SELECTOR = "img, u, i:text-is('a'), b:text-is('no')"
"""Matches the elements that would exist if a page parsed the names as HTML."""


def generate_table(row_count, seed):
    generator = np.random.default_rng(seed)
    numbers, category_indices = generator.normal(size=row_count).round(4), generator.integers(2, size=row_count)
    dates = np.datetime64("2024-01-01") + generator.integers(365, size=row_count).astype("timedelta64[D]")
    booleans = generator.random(row_count) < 0.5
    labels = (3 * numbers + category_indices > generator.logistic(size=row_count)).astype(int)
    return pl.DataFrame(
        {
            NUMBER: numbers,
            CATEGORY: np.array(CATEGORIES)[category_indices],
            DATE: dates,
            BOOLEAN: booleans,
            TARGET: np.array(CLASSES)[labels],
        }
    )


def generate_training_table():
    return generate_table(2000, seed=0)


@cache
def fit_model():
    """Fit a small model. About 1 label in 7 is noise, so this `max_error` accepts most rows and refers some."""
    policy_options = {"max_error": 0.08, "calibration": generate_table(4000, seed=100)}
    return fit(generate_training_table(), TARGET, network="dense", hidden=[16], device="cpu", **policy_options)
