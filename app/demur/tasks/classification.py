"""From class probabilities to a label, a prediction set and a decision."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import ClassificationMetrics, compute_classification_metrics, compute_log_losses
from demur.decision.policy import ClassificationPolicy
from demur.predictions import ClassificationPredictions, Scores
from demur.table.schema import Labels
from demur.tasks.base import RowOutcomes, Task, format_fraction

RUNNER_UP_RATIO = 0.5
"""If no class reaches its threshold, the set holds every class with this fraction of the label's probability."""
LISTED_CLASS_COUNT = 5


class ClassificationTask(Task[ClassificationPolicy, ClassificationPredictions]):
    def apply_policy(self, predictions: ClassificationPredictions) -> None:
        predictions.classes = self.classes
        if self.policy.miss_costs is not None:
            predictions.assign_labels(self._select_labels(predictions.probabilities))
        predictions.prediction_set_mask, predictions.uncertain_mask = self._decide_rows(
            predictions.probabilities, predictions.confidence
        )

    def assess_rows(self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_]) -> RowOutcomes:
        return self._assess_with_sets(scores, labels, input_flagged_mask)[0]

    def compute_metrics(
        self, scores: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_], weights: NDArray[np.float64]
    ) -> ClassificationMetrics:
        outcomes, set_mask = self._assess_with_sets(scores, labels, input_flagged_mask)
        return compute_classification_metrics(
            scores, set_mask, outcomes.referred, outcomes.is_error, labels, weights, self.classes
        )

    def compute_baseline_loss(self, labels: Labels, weights: NDArray[np.float64]) -> float:
        return float(np.average(-np.log(np.bincount(labels, weights)[labels] / weights.sum()), weights=weights))

    @cached_property
    def _set_thresholds(self) -> NDArray[np.float32]:
        return np.array(self.policy.set_thresholds, np.float32)

    def _assess_with_sets(
        self, probabilities: Scores, labels: Labels, input_flagged_mask: NDArray[np.bool_]
    ) -> tuple[RowOutcomes, NDArray[np.bool_]]:
        row_indices, predicted = np.arange(len(labels)), self._select_labels(probabilities)
        confidence = probabilities[row_indices, predicted]
        set_mask, uncertain_mask = self._decide_rows(probabilities, confidence)
        referred, loss = uncertain_mask | input_flagged_mask, compute_log_losses(probabilities, labels)
        return RowOutcomes(confidence, referred, predicted != labels, set_mask[row_indices, labels], loss), set_mask

    def _select_labels(self, probabilities: Scores) -> NDArray[np.intp]:
        # A label's expected cost is the sum of probability times miss cost over all other classes.
        label_indices: NDArray[np.intp] = (probabilities * (self.policy.miss_costs or 1)).argmax(1)
        return label_indices

    def _decide_rows(
        self, probabilities: Scores, confidence: NDArray[np.float32]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return set membership (row_count, class_count) and the `uncertain` mask."""
        policy, set_mask = self.policy, self._compute_prediction_sets(probabilities, confidence)
        is_accepted = self._reaches_threshold(confidence)
        if policy.max_error is not None:
            is_accepted &= set_mask.sum(1) == 1
        if policy.review_cost is not None:
            costs = probabilities * (policy.miss_costs or 1)
            is_accepted &= costs.sum(1) - costs.max(1) <= policy.review_cost
        return set_mask, ~is_accepted

    def _compute_prediction_sets(self, probabilities: Scores, confidence: NDArray[np.float32]) -> NDArray[np.bool_]:
        """The label and every more probable class are always members, so no set is empty."""
        if self.policy.set_thresholds is not None:
            above_threshold = probabilities >= self._set_thresholds
            cutoff = np.where(above_threshold.any(1), confidence, confidence * RUNNER_UP_RATIO)
            return above_threshold | (probabilities >= cutoff[:, None])
        descending = -np.sort(-probabilities, axis=1)
        last_member = (descending.cumsum(1)[:, :-1] < self.policy.coverage).sum(1, keepdims=True)
        cutoffs = np.minimum(np.take_along_axis(descending, last_member, axis=1), confidence[:, None])
        return np.asarray(probabilities >= cutoffs)

    def _describe_rule(self, confidence_threshold: float) -> str:
        if self.policy.miss_costs is None:
            return (
                "A row is accepted if its prediction set is its label alone, its confidence is at least "
                f"{confidence_threshold:.3f}, and its input is like the training rows."
            )
        return "The label is the class with the least expected cost, and the error is not bounded. " + (
            "Without a review cost, a row is referred only for its input."
            if self.policy.review_cost is None
            else f"A row is referred for its input, or if that cost exceeds {self.policy.review_cost:g}."
        )

    def _describe_coverage(self) -> list[str]:
        policy = self.policy
        levels = sorted(zip(policy.class_coverage or (), self.classes, strict=False))
        exceptions = [(level, name) for level, name in levels if level < policy.coverage]

        def describe_level(template: str, is_complement: bool) -> str:
            def format_level(level: float) -> str:
                return format_fraction(1 - level if is_complement else level)

            listed = [f'{format_level(level)} for "{name}"' for level, name in exceptions[:LISTED_CLASS_COUNT]]
            listed += [f"no worse for {len(exceptions) - len(listed)} more"] * (len(exceptions) > len(listed))
            suffix = f", except for classes with too few held-out rows: {', '.join(listed)}." if listed else "."
            return template.format(format_level(policy.coverage)) + suffix

        sentences = [
            describe_level("On average, the prediction set contains the true class for {} of each class", False)
        ]
        if policy.max_error is not None and policy.confidence_threshold is not None:
            sentences.append(describe_level("On average, at most {} of any class is wrongly accepted", True))
        return sentences
