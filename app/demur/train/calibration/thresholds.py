"""Selection of the confidence from which a row is accepted, for an error target or a referral budget."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.bounds import compute_effective_row_count, compute_p_value, compute_upper_bound
from demur.decision.policy import ERROR_BOUND_CONFIDENCE

CANDIDATE_COUNT = 100
PRIMARY_START_WEIGHT = 0.8
"""The fraction of the significance level given to the candidate that the confidences alone make most likely to pass."""
FALLBACK_START_POSITIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""The candidates that share the remainder, as fractions of the list. They matter if the model is overconfident."""


@dataclass(frozen=True)
class EligibleRows:
    """The held-out rows that every rule except the confidence threshold accepts. All arrays are (row_count,)."""

    confidence: NDArray[np.float32]
    """The predicted probability that the row is not an error."""
    is_error: NDArray[np.bool_]
    weights: NDArray[np.float64]
    groups: NDArray[np.intp]
    group_correlation: float
    """The within-group correlation of errors, estimated on all held-out rows."""

    def count_errors(self, threshold: float) -> tuple[float, float]:
        """Return the effective numbers of errors and of rows among those that `threshold` accepts."""
        weights = self.weights * (self.confidence >= threshold)
        row_count = compute_effective_row_count(self.is_error, weights, self.groups, self.group_correlation)
        return row_count and row_count * float(weights @ self.is_error / weights.sum()), row_count

    def compute_error_bound(self) -> float:
        return float(compute_upper_bound(*self.count_errors(0), 1 - ERROR_BOUND_CONFIDENCE))


def count_required_rows(max_error: float) -> int:
    """Return the fewest accepted rows that can establish `max_error`, even if none is an error."""
    return math.ceil(math.log((1 - ERROR_BOUND_CONFIDENCE) * PRIMARY_START_WEIGHT) / math.log(1 - max_error))


def fit_error_threshold(rows: EligibleRows, max_error: float, min_confidence: float) -> float | None:
    """Return the lowest threshold whose error is at most `max_error` with `ERROR_BOUND_CONFIDENCE`, or None.

    Candidates are tested from strict to lenient with the fallback procedure (Wiens 2003): each has a share of the
    significance level that is chosen without the labels, plus the share of its predecessor if that passed.
    """
    descending, required_count = np.sort(rows.confidence)[::-1], count_required_rows(max_error)
    if len(descending) < required_count:
        return None
    ranks = np.linspace(required_count, len(descending), CANDIDATE_COUNT).astype(np.intp)
    thresholds = np.unique([*descending[ranks[:-1] - 1], np.float32(min_confidence)])[::-1]
    error_counts, row_counts = np.array([rows.count_errors(threshold) for threshold in thresholds]).T
    accepted_counts = np.searchsorted(-descending, -thresholds, side="right")
    expected_errors = np.cumsum(1 - descending, dtype=np.float64)[accepted_counts - 1] * row_counts / accepted_counts
    levels = np.zeros(len(thresholds))
    fallback_starts = (np.array(FALLBACK_START_POSITIONS) * len(thresholds)).astype(np.intp)
    np.add.at(levels, fallback_starts, (1 - PRIMARY_START_WEIGHT) / len(fallback_starts))
    levels[_compute_pass_z_scores(expected_errors, row_counts, max_error).argmax()] += PRIMARY_START_WEIGHT
    selected, level = None, 0.0
    p_values = compute_p_value(error_counts, row_counts, max_error)
    for threshold, p_value, own_level in zip(thresholds.tolist(), p_values, levels, strict=True):
        level += own_level * (1 - ERROR_BOUND_CONFIDENCE)
        selected, level = (threshold, level) if 0 < level >= p_value else (selected, 0.0)
    return None if selected is None else max(selected, min_confidence)


def _compute_pass_z_scores(
    expected_errors: NDArray[np.float64], row_counts: NDArray[np.float64], max_error: float
) -> NDArray[np.float64]:
    """Return how far below the largest passing error count each expected count is, in Poisson standard deviations."""
    critical_z_score = NormalDist().inv_cdf(1 - (1 - ERROR_BOUND_CONFIDENCE) * PRIMARY_START_WEIGHT)
    # The halves are continuity corrections.
    passing_counts = max_error * row_counts - critical_z_score * np.sqrt(max_error * row_counts) - 0.5
    z_scores: NDArray[np.float64] = (passing_counts - expected_errors) / np.sqrt(expected_errors + 0.5)
    return z_scores


def fit_budget_threshold(
    certainty: NDArray[Any], weights: NDArray[np.float64], refer_rate: float, total_weight: float, minimum: float = 0.0
) -> float:
    """Return the highest threshold on `certainty` that refers at most `refer_rate` of `total_weight`.

    The arrays hold the rows that are not referred for their input; the others use up the budget first.
    If nothing is left of it, the result is `minimum`.
    """
    order, budget = np.argsort(certainty), weights.sum() - (1 - refer_rate) * total_weight
    referred_count = int(np.searchsorted(np.cumsum(weights[order]), budget + 1e-9, side="right"))
    return float(certainty[order[min(referred_count, len(order) - 1)]]) if referred_count else minimum
