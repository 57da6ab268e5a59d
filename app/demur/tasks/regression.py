"""From a predictive distribution to an interval and a decision."""

import numpy as np
import torch
from numpy.typing import NDArray

from demur.decision.metrics import RegressionMetrics, compute_regression_metrics
from demur.decision.policy import RegressionPolicy
from demur.predictions import RegressionPredictions, Scores
from demur.table.schema import Labels
from demur.tasks.base import RowOutcomes, Task, format_fraction


class RegressionTask(Task[RegressionPolicy, RegressionPredictions]):
    """The columns of its scores are the mean, the lower scale, the upper scale and the predictive std."""

    @property
    def defines_errors(self) -> bool:
        return self.policy.tolerance is not None

    def apply_policy(self, predictions: RegressionPredictions) -> None:
        predictions.mean, predictions.prediction_interval, predictions.confidence, predictions.uncertain_mask = (
            self._decide_rows(predictions.scores)
        )

    def assess_rows(self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_]) -> RowOutcomes:
        mean, interval, confidence, uncertain_mask = self._decide_rows(scores)
        tolerance = np.inf if self.policy.tolerance is None else self.policy.tolerance
        is_error = np.abs(labels - mean) > (
            tolerance * np.abs(labels) if self.policy.is_tolerance_relative else tolerance
        )
        is_covered = (interval[:, 0] <= labels) & (labels <= interval[:, 1])
        return RowOutcomes(confidence, uncertain_mask | input_flagged_mask, is_error, is_covered, (labels - mean) ** 2)

    def compute_metrics(
        self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_], weights: NDArray[np.float64]
    ) -> RegressionMetrics:
        outcomes, (mean, interval, *_) = self.assess_rows(scores, labels, input_flagged_mask), self._decide_rows(scores)
        is_error = outcomes.is_error if self.defines_errors else None
        return compute_regression_metrics(
            mean, scores[:, 3], interval, self.policy.coverage, outcomes.referred, is_error, labels, weights
        )

    def compute_baseline_loss(self, labels: Labels, weights: NDArray[np.float64]) -> float:
        return float(np.average(np.square(labels - np.average(labels, weights=weights)), weights=weights))

    def compute_nonconformity(self, scores: Scores, labels: Labels) -> NDArray[np.float64]:
        """Return the smallest `interval_factor` whose interval contains each row's label."""
        residuals = labels - self._clip_at_zero(scores[:, 0])
        nonconformity: NDArray[np.float64] = np.maximum(-residuals / scores[:, 1], residuals / scores[:, 2])
        return nonconformity

    def compute_interval_widths(self, scores: Scores) -> NDArray[np.float64]:
        """Return the width of each row's interval before it is clipped."""
        widths: NDArray[np.float64] = self.policy.interval_factor * (scores[:, 1] + scores[:, 2])
        return widths

    def _decide_rows(
        self, scores: Scores
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float32], NDArray[np.bool_]]:
        """Return the mean, the interval (row_count, 2), the confidence and the `uncertain` mask."""
        mean, factor = self._clip_at_zero(scores[:, 0]), self.policy.interval_factor
        interval = self._clip_at_zero(mean[:, None] + scores[:, 1:3] * (-factor, factor))
        confidence = self._compute_confidence(mean, scores[:, 1:3])
        is_accepted = self._reaches_threshold(confidence)
        if self.policy.max_interval_width is not None:
            is_accepted &= self.compute_interval_widths(scores) <= self.policy.max_interval_width
        return mean, interval, confidence, ~is_accepted

    def _compute_confidence(self, mean: NDArray[np.float64], scales: Scores) -> NDArray[np.float32]:
        """Return the probability of a target within the tolerance, if each side of the mean is a half-Normal.

        It does not depend on `interval_factor`, so the interval and the error bound can be fitted on the same rows.
        """
        if (tolerance := self.policy.tolerance) is None:
            return np.ones(len(mean), np.float32)
        margins = np.full((len(mean), 2), tolerance)
        if self.policy.is_tolerance_relative:
            # |target - mean| <= t |target| holds from mean / (1 + t) to mean / (1 - t).
            signs = np.where(mean[:, None] < 0, (-1, 1), (1, -1))
            margins *= np.abs(mean)[:, None] / (1 + signs * tolerance)
        elif self.policy.is_non_negative:
            margins[mean <= tolerance, 0] = np.inf
        return (torch.special.ndtr(torch.from_numpy(margins / scales)).sum(1) - 1).float().numpy()  # type: ignore[no-any-return]

    def _clip_at_zero(self, values: Scores) -> NDArray[np.float64]:
        return np.maximum(values, 0) if self.policy.is_non_negative else values

    def _describe_rule(self, confidence_threshold: float) -> str:
        if (tolerance := self.policy.tolerance) is None:
            return "Without a tolerance or a referral rate, a row is referred only for its input."
        amount = (
            f"{format_fraction(tolerance)} of the true value" if self.policy.is_tolerance_relative else f"{tolerance:g}"
        )
        return (
            f"An error is a miss by more than {amount}. A row is accepted if its probability of no error is at least "
            f"{confidence_threshold:.3f}, and its input is like the training rows."
        )

    def _describe_coverage(self) -> list[str]:
        level = self.policy.interval_coverage or 0
        suffix = f", the most that {self.policy.calibration_rows} held-out rows establish" * (
            level < self.policy.coverage
        )
        return [
            f"On average, the prediction interval contains the true value for {format_fraction(level)} of rows{suffix}."
        ]
