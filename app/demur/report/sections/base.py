"""The interface of a task's section of an evaluation, and the measurements that all tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.decision.policy import Policy
from demur.predictions import Predictions
from demur.report.curves import RiskPoint, compute_risk_points
from demur.report.formatting import TextMetric, TextTable
from demur.report.labeled_rows import select_labeled_rows
from demur.report.prediction_collector import TablePredictions
from demur.report.results import Evaluation, ExpectedMetrics, Finding, Intervals
from demur.tasks.base import Task


class TaskSection[PolicyType: Policy, PredictionsType: Predictions](ABC):
    """Measures a table's predictions against its labels.

    `labels`, `labeled_predictions`, `sample` and `outcomes` have one entry per labeled row, and may be empty.
    """

    coverage_statement: ClassVar[str]
    """Says that a row is covered."""

    def __init__(self, task: Task[PolicyType, PredictionsType], table: TablePredictions) -> None:
        self.task, self.policy, self.table = task, task.policy, table
        self.predictions = predictions = cast(PredictionsType, table.predictions)
        covariates = (predictions.entropy, self._get_predicted_values())
        labeled = select_labeled_rows(table.readable_sample, table.has_label, predictions.referred, covariates)
        self.labeled_mask, self.sample, self.label_selection = labeled.mask, labeled.sample, labeled.selection
        self.labels, self.labeled_predictions = table.labels[labeled.mask], predictions.select_rows(labeled.mask)
        self.outcomes = task.assess_rows(
            self.labeled_predictions.scores, self.labels, self.labeled_predictions.input_flagged_mask
        )
        self.intervals = self.estimate_rates(np.ones(len(table.referred), bool))

    @property
    def has_labels(self) -> bool:
        return len(self.labels) > 0

    def restrict_to_labeled(self, row_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Convert a mask of all rows to a mask of the labeled rows."""
        return row_mask[self.table.is_readable][self.labeled_mask]

    def estimate_rates(self, row_mask: NDArray[np.bool_]) -> Intervals:
        """Return the rates among the rows in `row_mask`, which has one entry per row and selects a positive weight."""
        outcomes, mask = self.outcomes, self.restrict_to_labeled(row_mask)
        error = self.sample.estimate_subset_proportion(outcomes.is_error, mask & ~outcomes.referred)
        return Intervals(
            referred=self.table.sample.select_rows(row_mask).estimate_proportion(self.table.referred[row_mask]),
            accepted_error=error if self.task.defines_errors else None,
            coverage=self.sample.estimate_subset_proportion(outcomes.is_covered, mask),
        )

    def compute_scores(self) -> ClassificationMetrics | RegressionMetrics | None:
        if not self.has_labels:
            return None
        labeled = self.labeled_predictions
        scores = self.task.compute_metrics(labeled.scores, self.labels, labeled.input_flagged_mask, self.sample.weights)
        # The referral rate needs no labels, and the labeled rows may not represent it.
        return scores.model_copy(update={"referred": self.intervals.referred.estimate})

    def compute_expected_metrics(self) -> ExpectedMetrics:
        error_probabilities = 1 - self.predictions.confidence.astype(np.float64)
        error, accepted_error = self._compute_means(error_probabilities) if self.task.defines_errors else (None, None)
        return ExpectedMetrics(
            error=error,
            accepted_error=accepted_error,
            referred=self.intervals.referred.estimate,
            referred_for_input=self.table.readable_sample.compute_mean(self.predictions.input_flagged_mask),
        )

    def compute_risk_curve(self) -> tuple[RiskPoint, ...]:
        predictions, row_fractions = self._select_risk_rows()
        error_probabilities = 1 - predictions.confidence.astype(np.float64)
        losses = self.outcomes.is_error if self.has_labels else None
        return compute_risk_points(error_probabilities, losses, error_probabilities, row_fractions)

    @property
    @abstractmethod
    def error_phrase(self) -> str:
        """Completes "5% of the rows ..." for the rows that are errors."""

    @property
    @abstractmethod
    def calibration_row_count(self) -> int:
        """The effective number of rows that the policy was fitted on."""

    @abstractmethod
    def get_coverage_target(self, mask: NDArray[np.bool_]) -> tuple[float, float]:
        """Return the coverage that the labeled rows in `mask` should have, and the calibration row count behind it."""

    @abstractmethod
    def compute_details(self) -> dict[str, Any]:
        """Return the task's own fields of `Evaluation`. It requires labels."""

    @abstractmethod
    def assess_details(self) -> Iterator[Finding]:
        """Yield the findings that only this task has. It requires labels."""

    @abstractmethod
    def summarize_details(self) -> Iterator[str]:
        """Yield the sentences of `Verdict.summary` that only this task has."""

    @staticmethod
    @abstractmethod
    def format_metrics(evaluation: Evaluation) -> Iterator[TextMetric]:
        """Yield the metrics that only this task has."""

    @staticmethod
    @abstractmethod
    def format_tables(evaluation: Evaluation) -> Iterator[tuple[str, TextTable]]:
        """Yield the task's tables, each with its element id in the report."""

    @abstractmethod
    def _get_predicted_values(self) -> NDArray[Any]:
        """Return each readable row's label index or mean."""

    def _compute_means(self, values: NDArray[np.float64]) -> tuple[float, float | None]:
        """Return the mean of `values` over the readable rows, and over the accepted rows if there are any."""
        sample = self.table.readable_sample
        weights = sample.weights * ~self.predictions.referred
        return sample.compute_mean(values), float(weights @ values / weights.sum()) if weights.any() else None

    def _select_risk_rows(self) -> tuple[PredictionsType, NDArray[np.float64]]:
        """Return the labeled rows, or all readable rows if there are none, and their `row_fractions`."""
        readable = self.table.readable_sample
        predictions, sample = (
            (self.labeled_predictions, self.sample) if self.has_labels else (self.predictions, readable)
        )
        readable_fraction = readable.weights.sum() / self.table.sample.weights.sum()
        # As in serving, no threshold accepts a row that is unreadable or flagged for its input.
        return predictions, sample.weights / sample.weights.sum() * readable_fraction * ~predictions.input_flagged_mask
