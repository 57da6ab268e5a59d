"""Confidence bounds on a proportion, for independent, grouped or weighted rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv


def compute_upper_bound(event_count: ArrayLike, row_count: ArrayLike, tail_probability: float) -> NDArray[np.float64]:
    """Return the one-sided Clopper-Pearson bound. Counts broadcast, and may be fractional effective counts."""
    events, rows = np.asarray(event_count, np.float64), np.asarray(row_count, np.float64)
    bounds: NDArray[np.float64] = betaincinv(events + 1, np.maximum(rows - events, 1e-9), 1 - tail_probability)
    return np.where(events < rows, bounds, 1.0)


def compute_proportion_interval(event_count: float, row_count: float, tail_probability: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval with `tail_probability` on each side."""
    complement, high = compute_upper_bound([row_count - event_count, event_count], row_count, tail_probability)
    return float(1 - complement), float(high)


def compute_p_value(event_count: ArrayLike, row_count: ArrayLike, rate: float) -> NDArray[np.float64]:
    """Return P(Binomial(row_count, rate) <= event_count): the p-value of "the true rate is at least `rate`"."""
    events, rows = np.asarray(event_count, np.float64), np.asarray(row_count, np.float64)
    p_values: NDArray[np.float64] = betainc(np.maximum(rows - events, 1e-9), events + 1, 1 - rate)
    return np.where(events < rows, p_values, 1.0)


def estimate_group_correlation(values: NDArray[Any], groups: NDArray[np.intp]) -> float:
    """Return the correlation of `values` (row_count,) between two rows of one group, from 0 to 1."""
    deviations, sizes = values - values.mean(), np.bincount(groups)
    if not (pair_count := (sizes * (sizes - 1)).sum()):
        return 0.0
    if not (sum_of_squares := np.square(deviations).sum()):
        return 1.0
    covariance = (np.square(np.bincount(groups, deviations)).sum() - sum_of_squares) / pair_count
    return float(np.clip(covariance / (sum_of_squares / len(values)), 0, 1))


def compute_effective_row_count(
    values: NDArray[Any], weights: NDArray[np.float64], groups: NDArray[np.intp], correlation: float = 0.0
) -> float:
    """Return the number of independent, equally weighted rows whose mean is as precise as this weighted mean.

    It is the smaller of two estimates: Kish's (1965), from the weights and an assumed within-group `correlation`;
    and one from the cluster-robust variance of `values`, which alone is unreliable when events are few.
    All arrays are (row_count,), and `groups` holds non-negative codes.
    """
    if not (total := weights.sum()):
        return 0.0
    variance = (1 - correlation) * np.square(weights).sum() + correlation * np.square(
        np.bincount(groups, weights)
    ).sum()
    deviations = values - weights @ values / total
    if sum_of_squares := weights @ np.square(deviations):
        variance = max(variance, np.square(np.bincount(groups, weights * deviations)).sum() * total / sum_of_squares)
    return float(total**2 / variance)
