"""Metrics of predictions against true labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.frozen_model import FrozenModel

CALIBRATION_BIN_COUNT = 15
MIN_PROBABILITY = 1e-15


class ClassMetrics(FrozenModel):
    """Metrics over the rows of one true class. Means are None if there is no such row."""

    rows: int
    coverage: float | None
    set_size: float | None
    referred: float | None
    wrongly_accepted: float | None


class ClassificationMetrics(FrozenModel):
    rows: int
    log_loss: float
    accuracy: float
    brier: float
    """Summed over the classes."""
    calibration_error: float
    """The mean difference between confidence and accuracy, in equal-width confidence bins."""
    aurc: float
    """The area under the risk-coverage curve."""
    coverage: float
    set_size: float
    referred: float
    accepted_error: float | None
    classes: dict[str, ClassMetrics]


class RegressionMetrics(FrozenModel):
    """Errors and widths are in the target's units."""

    rows: int
    rmse: float
    mae: float
    nll: float
    """The mean negative log density of a Normal distribution with the predictive mean and std, in nats."""
    coverage: float
    interval_width: float
    interval_score: float
    """Winkler's score: the width, plus 2 / (1 - coverage) times the distance by which the interval misses."""
    referred: float
    accepted_rmse: float | None
    error_rate: float | None
    """The fraction of all rows that miss by more than the tolerance. None without a tolerance."""
    accepted_error: float | None


def compute_log_losses(probabilities: NDArray[Any], labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return each row's negative log-likelihood in nats: (row_count, class_count), (row_count,) -> (row_count,)."""
    losses: NDArray[np.float64] = -np.log(
        probabilities[np.arange(len(labels)), labels].clip(MIN_PROBABILITY), dtype=np.float64
    )
    return losses


def compute_log_loss(probabilities: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    return float(compute_log_losses(probabilities, labels).mean())


def compute_risk_curve(confidence: NDArray[np.float32], is_error: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the error rate among the 1, 2, ..., row_count most confident rows."""
    error_counts = np.cumsum(is_error[np.argsort(-confidence, kind="stable")])
    return np.asarray(error_counts / np.arange(1, len(is_error) + 1), np.float64)


def assign_calibration_bins(confidence: NDArray[np.float32]) -> NDArray[np.intp]:
    return (confidence * CALIBRATION_BIN_COUNT).astype(np.intp).clip(max=CALIBRATION_BIN_COUNT - 1)


def compute_classification_metrics(
    probabilities: NDArray[Any],
    set_mask: NDArray[np.bool_],
    referred: NDArray[np.bool_],
    is_error: NDArray[np.bool_],
    labels: NDArray[np.int64],
    weights: NDArray[np.float64],
    classes: Sequence[str],
) -> ClassificationMetrics:
    """`probabilities` and `set_mask` are (row_count, class_count), and the other arrays (row_count,).

    `is_error` refers to the policy's labels. Calibration and the risk curve refer to the most probable class.
    """
    row_indices, weights = np.arange(len(labels)), weights / weights.sum()
    confidence, is_miss = probabilities.max(1), probabilities.argmax(1) != labels
    is_covered, set_sizes = set_mask[row_indices, labels], set_mask.sum(1)
    order = np.argsort(-confidence, kind="stable")
    squared_norms = np.square(probabilities).sum(1, dtype=np.float64)
    return ClassificationMetrics(
        rows=len(labels),
        log_loss=weights @ compute_log_losses(probabilities, labels),
        accuracy=np.average(~is_error, weights=weights),
        brier=weights @ (squared_norms - 2 * probabilities[row_indices, labels] + 1),
        calibration_error=np.abs(
            np.bincount(assign_calibration_bins(confidence), weights * (confidence - ~is_miss))
        ).sum(),
        aurc=weights[order] @ (np.cumsum((weights * is_miss)[order]) / np.cumsum(weights[order])),
        coverage=np.average(is_covered, weights=weights),
        set_size=np.average(set_sizes, weights=weights),
        referred=np.average(referred, weights=weights),
        accepted_error=_compute_masked_mean(is_error, weights, ~referred),
        classes={
            name: ClassMetrics(
                rows=int((in_class := labels == class_index).sum()),
                coverage=_compute_masked_mean(is_covered, weights, in_class),
                set_size=_compute_masked_mean(set_sizes, weights, in_class),
                referred=_compute_masked_mean(referred, weights, in_class),
                wrongly_accepted=_compute_masked_mean(is_error & ~referred, weights, in_class),
            )
            for class_index, name in enumerate(classes)
        },
    )


def compute_regression_metrics(
    mean: NDArray[np.float64],
    predictive_std: NDArray[np.float64],
    interval: NDArray[np.float64],
    coverage: float,
    referred: NDArray[np.bool_],
    is_error: NDArray[np.bool_] | None,
    labels: NDArray[np.float64],
    weights: NDArray[np.float64],
) -> RegressionMetrics:
    """`interval` is (row_count, 2), and the other arrays (row_count,). `is_error` is None without a tolerance."""
    weights, residuals, (low, high) = weights / weights.sum(), labels - mean, interval.T
    miss_distances = np.maximum(low - labels, labels - high).clip(0)
    accepted_mse = _compute_masked_mean(np.square(residuals), weights, ~referred)
    return RegressionMetrics(
        rows=len(labels),
        rmse=np.sqrt(weights @ np.square(residuals)),
        mae=weights @ np.abs(residuals),
        nll=weights @ (np.square(residuals / predictive_std) / 2 + np.log(predictive_std * np.sqrt(2 * np.pi))),
        coverage=np.average(miss_distances == 0, weights=weights),
        interval_width=weights @ (high - low),
        interval_score=weights @ (high - low + 2 / (1 - coverage) * miss_distances),
        referred=np.average(referred, weights=weights),
        accepted_rmse=accepted_mse and accepted_mse**0.5,
        error_rate=None if is_error is None else np.average(is_error, weights=weights),
        accepted_error=None if is_error is None else _compute_masked_mean(is_error, weights, ~referred),
    )


def _compute_masked_mean(values: NDArray[Any], weights: NDArray[np.float64], mask: NDArray[np.bool_]) -> float | None:
    return float(np.average(values[mask], weights=weights[mask])) if mask.any() else None
