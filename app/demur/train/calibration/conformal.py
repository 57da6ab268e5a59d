"""Split conformal quantiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.bounds import compute_effective_row_count, estimate_group_correlation


def compute_conformal_quantile(
    scores: NDArray[Any],
    level: float,
    weights: NDArray[np.float64] | None = None,
    groups: NDArray[np.intp] | None = None,
) -> tuple[float, float, int]:
    """Return a value that a new row's score does not exceed, the probability of that, and the effective row count n.

    The probability is `level`, or n / (n + 1) if n is too small for `level`: the value is then the largest score.
    It is exact for equal weights and independent rows.

    Args:
        scores: At least one nonconformity score, (row_count,).
        level: The requested probability.
        weights: Sample weights, (row_count,).
        groups: Non-negative codes that are equal for dependent rows, (row_count,).
    """
    weights, row_count = np.ones(len(scores)) if weights is None else weights, len(scores)
    if groups is not None:
        is_in_tail = scores >= np.quantile(scores, level)
        correlation = estimate_group_correlation(is_in_tail, groups)
        row_count = max(1, round(compute_effective_row_count(is_in_tail, weights, groups, correlation)))
    order = np.argsort(scores)
    rank = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), level * (row_count + 1) / row_count - 1e-9)
    return float(scores[order[min(int(rank), len(scores) - 1)]]), min(level, row_count / (row_count + 1)), row_count
