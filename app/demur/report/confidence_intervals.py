"""Proportions with confidence intervals, for rows that may be weighted, grouped or copied."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from scipy.stats import betabinom, binom

from demur.decision.bounds import compute_effective_row_count, compute_proportion_interval, estimate_group_correlation
from demur.frozen_model import FrozenModel

CONFIDENCE_LEVEL = 0.99
"""A verdict tests about three independent targets. At 95% each, a model that meets them would fail 1 table in 15."""
TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2


class Proportion(FrozenModel):
    """A weighted proportion, and its Clopper-Pearson interval at `CONFIDENCE_LEVEL`."""

    estimate: float
    low: float
    high: float
    rows: int
    effective_rows: float
    """The number of independent, equally weighted rows that would be as precise."""

    @classmethod
    def from_estimate(cls, estimate: float, row_count: int, effective_row_count: float) -> Self:
        low, high = compute_proportion_interval(estimate * effective_row_count, effective_row_count, TAIL_PROBABILITY)
        return cls(estimate=estimate, low=low, high=high, rows=row_count, effective_rows=effective_row_count)

    def clearly_exceeds(self, limit: float, comparison_count: int = 1) -> bool:
        """Return whether the whole interval is above `limit`, with a Bonferroni correction for `comparison_count`."""
        event_count, tail_probability = self.estimate * self.effective_rows, TAIL_PROBABILITY / comparison_count
        return compute_proportion_interval(event_count, self.effective_rows, tail_probability)[0] > limit

    def compute_floor(self, target: float, calibration_row_count: float, comparison_count: int = 1) -> float:
        """Return `compute_lower_bound` for these rows."""
        row_count = max(1, round(self.effective_rows))
        floor = compute_lower_bound(target, row_count, calibration_row_count, comparison_count)
        # Unless the rows are independent, the estimate can lie between the floor and the next lower count.
        return floor if self.effective_rows == self.rows else max(0.0, floor - 1 / row_count)


@dataclass(frozen=True)
class RowSample:
    """The weights of rows and the dependence between them. Every array is (row_count,)."""

    weights: NDArray[np.float64]
    groups: NDArray[np.intp]
    """Non-negative codes. Rows with different codes are independent."""
    copies: NDArray[np.intp]
    """Non-negative codes that are equal for the copies of one row."""

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        # Consecutive codes keep the cost of an estimate proportional to the number of selected rows.
        groups, copies = (np.unique(codes[mask], return_inverse=True)[1] for codes in (self.groups, self.copies))
        return replace(self, weights=self.weights[mask], groups=groups, copies=copies)

    def compute_mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def count_effective_rows(self, values: NDArray[Any]) -> float:
        """Return the number of independent, equally weighted rows whose mean of `values` is as precise."""
        correlation = estimate_group_correlation(values, self.groups)
        row_count = min(
            compute_effective_row_count(values, self.weights, self.groups, correlation),
            # With few events the estimated correlation can be near 0, but that of copies is known.
            compute_effective_row_count(values, self.weights, self.copies, correlation=1),
        )
        if (group_count := np.count_nonzero(np.bincount(self.groups))) < len(values):
            # A variance from few groups is itself uncertain (Korn and Graubard 1998). At worst, a group is one row.
            row_quantile, group_quantile = stdtrit([len(values) - 1, max(1, group_count - 1)], TAIL_PROBABILITY)
            minimum = compute_effective_row_count(values, self.weights, self.groups, correlation=1)
            row_count = min(row_count, max(minimum, float(row_count * (row_quantile / group_quantile) ** 2)))
        return round(row_count, 3)

    def estimate_proportion(self, events: NDArray[np.bool_]) -> Proportion:
        """Return the proportion of `events` (row_count,). The total weight must be positive."""
        return Proportion.from_estimate(self.compute_mean(events), len(events), self.count_effective_rows(events))

    def estimate_subset_proportion(self, events: NDArray[np.bool_], mask: NDArray[np.bool_]) -> Proportion | None:
        """Return the proportion of `events` among the rows in `mask`, or None if they have no weight."""
        return self.select_rows(mask).estimate_proportion(events[mask]) if self.weights[mask].any() else None


def compute_lower_bound(
    target: float, row_count: int, calibration_row_count: float, comparison_count: int = 1
) -> float:
    """Return the lowest observed proportion that is consistent with a threshold fitted to give `target`.

    Args:
        target: The proportion that the threshold aims at, such as the coverage.
        row_count: The number of rows that the proportion is observed on.
        calibration_row_count: The number of rows that the threshold is a quantile of, or 0 if it was not fitted.
            A fitted threshold has its own sampling error, which makes its true proportion Beta-distributed.
        comparison_count: The number of simultaneous tests, for a Bonferroni correction.
    """
    counts, concentration = np.arange(row_count + 1), calibration_row_count + 1
    if calibration_row_count and 0 < target < 1:
        probabilities = betabinom.pmf(counts, row_count, concentration * target, concentration * (1 - target))
    else:
        probabilities = binom.pmf(counts, row_count, target)
    return int(np.searchsorted(np.cumsum(probabilities), TAIL_PROBABILITY / comparison_count)) / row_count
