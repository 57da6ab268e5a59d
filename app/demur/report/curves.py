"""The data of the report's plots. The number of points does not depend on the number of rows.

Every array argument is (row_count,).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import assign_calibration_bins
from demur.frozen_model import FrozenModel
from demur.report.confidence_intervals import RowSample

RISK_POINT_COUNT = 200
"""About one point for every two pixels of the plot."""
MIN_ACCEPTED_ROW_COUNT = 10
"""The error rate of fewer rows is mostly noise, and would determine the plot's scale."""
ENTROPY_BIN_COUNT = 20
MIN_ENTROPY_RANGE = 0.01
"""In nats. It keeps the bins' width positive when every entropy is 0."""
DENSITY_BIN_COUNT = 50
DENSITY_TAIL_FRACTION = 0.002
"""The fraction of values left out at each end of the axes, so that one outlier does not determine the scale."""


class ReliabilityBin(FrozenModel):
    """The mean confidence and the accuracy of one calibration bin. `low` and `high` bound the accuracy."""

    row_count: int
    confidence: float
    accuracy: float
    low: float
    high: float


class RiskPoint(FrozenModel):
    """The error of the accepted rows at one threshold: a rate, or an RMSE. `error` is None without labels."""

    referral_rate: float
    error: float | None
    expected_error: float


class EntropyBin(FrozenModel):
    """The fraction of all correct, and of all incorrect, predictions whose entropy is from `low` to `high`."""

    low: float
    high: float
    correct_fraction: float
    incorrect_fraction: float


class DensityCell(FrozenModel):
    """The center of a cell in a grid of predicted against true values, and the fraction of rows in it."""

    predicted: float
    true: float
    fraction: float


def compute_reliability_bins(
    confidence: NDArray[np.float32], is_correct: NDArray[np.bool_], sample: RowSample
) -> tuple[ReliabilityBin, ...]:
    """Return the calibration bins that have rows, in ascending order of confidence."""
    bin_indices, bins = assign_calibration_bins(confidence), []
    for mask in (bin_indices == index for index in np.unique(bin_indices)):
        bin_sample = sample.select_rows(mask)
        accuracy = bin_sample.estimate_proportion(is_correct[mask])
        bins.append(
            ReliabilityBin(
                row_count=accuracy.rows,
                confidence=bin_sample.compute_mean(confidence[mask]),
                accuracy=accuracy.estimate,
                low=accuracy.low,
                high=accuracy.high,
            )
        )
    return tuple(bins)


def compute_risk_points(
    uncertainty: NDArray[Any],
    losses: NDArray[Any] | None,
    expected_losses: NDArray[Any],
    row_fractions: NDArray[np.float64],
    exponent: float = 1,
) -> tuple[RiskPoint, ...]:
    """Return the risk curve in ascending order of referral rate.

    Args:
        uncertainty: Rows are referred in descending order of this.
        losses: Each row's error indicator or squared error. None without labels.
        expected_losses: The model's own estimates of `losses`.
        row_fractions: Each row's fraction of the table. It is 0 for a row that is referred at every threshold.
        exponent: Applied to each mean loss: 0.5 gives an RMSE.
    """
    order = np.flatnonzero(row_fractions)
    order = order[np.argsort(uncertainty[order], kind="stable")]
    if len(order) < MIN_ACCEPTED_ROW_COUNT:
        return ()
    last_indices = (
        np.unique(np.linspace(MIN_ACCEPTED_ROW_COUNT, len(order), RISK_POINT_COUNT).astype(np.intp))[::-1] - 1
    )
    accepted_fractions = row_fractions[order].cumsum()[last_indices]

    def compute_errors(values: NDArray[Any]) -> list[float]:
        return list(((values * row_fractions)[order].cumsum()[last_indices] / accepted_fractions) ** exponent)

    errors = [None] * len(last_indices) if losses is None else compute_errors(losses)
    return tuple(
        RiskPoint(referral_rate=max(0, 1 - fraction), error=error, expected_error=expected_error)
        for fraction, error, expected_error in zip(
            accepted_fractions, errors, compute_errors(expected_losses), strict=True
        )
    )


def compute_entropy_bins(
    entropy: NDArray[np.float32], is_error: NDArray[np.bool_], weights: NDArray[np.float64]
) -> tuple[EntropyBin, ...]:
    """Return the entropy histograms of the correct and the incorrect predictions, on shared equal-width bins."""
    entropy = entropy.clip(0)
    edges = np.linspace(0, max(float(entropy.max()), MIN_ENTROPY_RANGE), ENTROPY_BIN_COUNT + 1)
    histograms = (
        np.histogram(entropy[mask], edges, weights=weights[mask])[0] / (weights[mask].sum() or 1)
        for mask in (~is_error, is_error)
    )
    return tuple(
        EntropyBin(low=low, high=high, correct_fraction=correct_fraction, incorrect_fraction=incorrect_fraction)
        for low, high, correct_fraction, incorrect_fraction in zip(edges[:-1], edges[1:], *histograms, strict=True)
    )


def compute_density_cells(
    predicted: NDArray[np.float64], true: NDArray[np.float64], weights: NDArray[np.float64]
) -> tuple[DensityCell, ...]:
    """Return the cells that have rows. Unlike a scatter plot, a grid has a bounded size and holds no row's label."""
    values = np.concatenate([predicted, true])
    low = np.quantile(values, DENSITY_TAIL_FRACTION, method="lower")
    high = np.quantile(values, 1 - DENSITY_TAIL_FRACTION, method="higher")
    histogram, edges, _ = np.histogram2d(predicted, true, DENSITY_BIN_COUNT, [(low, high)] * 2, weights=weights)
    centers, fractions = (edges[:-1] + edges[1:]) / 2, histogram / weights.sum()
    return tuple(
        DensityCell(predicted=centers[predicted_index], true=centers[true_index], fraction=fraction)
        for (predicted_index, true_index), fraction in np.ndenumerate(fractions)
        if fraction
    )
