"""Synthetic loan tables whose labels follow a known logistic rule."""

import numpy as np
import polars as pl

FAST_FIT_OPTIONS = {"network": "dense", "hidden": [16], "samples": 8}
"""Options for `fit` in tests that do not depend on the network."""


def generate_loans(row_count, seed=0, strength=2.0):
    """Return a table with the label column `outcome`. `strength` scales the logit: at 0 the labels are noise."""
    generator = np.random.default_rng(seed)
    income, age = generator.lognormal(10.5, 0.5, row_count).round(), generator.integers(18, 80, row_count)
    debt = (income * generator.uniform(0.3, 0.5, row_count)).round()
    region = generator.choice(["north", "south", "east"], row_count)
    features = pl.DataFrame({"income": income, "debt": debt, "age": age, "region": region})
    is_repaid = generator.logistic(size=row_count) < compute_true_logits(features, strength)
    return features.with_columns(outcome=np.where(is_repaid, "repaid", "defaulted"))


def compute_true_logits(loans, strength=2.0):
    """Return each row's true log odds of `repaid`, with shape (row_count,)."""
    income, age, region = (loans[name].to_numpy() for name in ("income", "age", "region"))
    return strength * (2 * (np.log(income) - 10.5) + (age - 49) / 30 + (region == "east") - 0.3)


def generate_claims(row_count, seed=0):
    """Return a table with the skewed, positive target `amount`. Its noise is larger for the `fleet` segment."""
    generator = np.random.default_rng(seed)
    severity, segment = generator.uniform(0, 3, row_count).round(3), generator.choice(["private", "fleet"], row_count)
    noise = generator.normal(0, np.where(segment == "fleet", 0.5, 0.08))
    return pl.DataFrame({"severity": severity, "segment": segment, "amount": (300 * np.exp(severity + noise)).round(2)})
