"""The interface of a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.decision.policy import ERROR_BOUND_CONFIDENCE, Policy
from demur.predictions import Predictions, Scores
from demur.table.schema import Labels


@dataclass(frozen=True)
class RowOutcomes:
    """Decisions compared with true labels. Every array is (row_count,)."""

    confidence: NDArray[np.float32]
    """The predicted probability that the row is not an error."""
    referred: NDArray[np.bool_]
    is_error: NDArray[np.bool_]
    """A wrong label, or a mean that misses by more than the tolerance."""
    is_covered: NDArray[np.bool_]
    """Whether the prediction set or interval contains the true label."""
    loss: NDArray[np.float64]
    """The log loss of a classifier, or the squared error of a regression."""


class Task[PolicyType: Policy, PredictionsType: Predictions](ABC):
    """A policy's decision rule, guarantees and metrics."""

    def __init__(self, classes: tuple[str, ...], policy: PolicyType) -> None:
        self.classes, self.policy = classes, policy

    @property
    def defines_errors(self) -> bool:
        """Whether a prediction is either right or wrong. A regression without a tolerance is neither."""
        return True

    @abstractmethod
    def apply_policy(self, predictions: PredictionsType) -> None:
        """Set the fields of `predictions` that depend on the policy, including `uncertain_mask`."""

    @abstractmethod
    def assess_rows(self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_]) -> RowOutcomes:
        """Apply the policy to `Predictions.scores`, and compare the result with `labels`."""

    @abstractmethod
    def compute_metrics(
        self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_], weights: NDArray[np.float64]
    ) -> ClassificationMetrics | RegressionMetrics:
        """Return the weighted metrics of at least one row. The arguments are as for `assess_rows`."""

    @abstractmethod
    def compute_baseline_loss(self, labels: Labels, weights: NDArray[np.float64]) -> float:
        """Return the mean `RowOutcomes.loss` of the best constant prediction."""

    def describe_policy(self) -> dict[str, Any]:
        """Return the policy as JSON, with per-class values keyed by class."""
        return {
            key: dict(zip(self.classes, value, strict=True))
            if isinstance(value, list) and key not in Policy.model_fields
            else value
            for key, value in self.policy.model_dump(mode="json").items()
        }

    def describe_guarantees(self) -> list[str]:
        """Return sentences that state the decision rule and what it guarantees, for every interface to display."""
        policy = self.policy
        if policy.confidence_threshold is None:
            sentences = [f"Every row is referred. {policy.all_referred_reason}"]
        elif policy.refer_rate is not None:
            sentences = [
                f"About {format_fraction(policy.refer_rate)} of rows are referred: those with unusual input, "
                "and the least certain. The error among the others is not bounded."
            ]
        else:
            sentences = [self._describe_rule(policy.confidence_threshold)]
            if policy.max_error is not None and policy.calibrated:
                sentences.append(
                    f"The error among accepted rows is at most {format_fraction(policy.max_error)}, "
                    f"with {ERROR_BOUND_CONFIDENCE:.0%} confidence."
                )
        if not policy.calibrated:
            return [*sentences, "Nothing is guaranteed: the model was not calibrated on held-out rows."]
        sentences += self._describe_coverage()
        if policy.approximation_reasons:
            sentences.append(f"These guarantees are approximate: {'; '.join(policy.approximation_reasons)}.")
        return sentences

    @abstractmethod
    def _describe_rule(self, confidence_threshold: float) -> str:
        """Return the acceptance rule of a policy that has no referral budget."""

    @abstractmethod
    def _describe_coverage(self) -> list[str]: ...

    def _reaches_threshold(self, confidence: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Return False for NaN, so that such a row is referred."""
        return confidence >= (np.inf if self.policy.confidence_threshold is None else self.policy.confidence_threshold)


def format_fraction(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"
