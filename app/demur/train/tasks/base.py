"""Policy fitting that is common to all tasks."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.config import PolicyConfig, get_default_min_confidence
from demur.decision.bounds import estimate_group_correlation
from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.decision.policy import Policy
from demur.errors import OptionError, format_option
from demur.table.schema import Labels, Schema
from demur.tasks import create_task
from demur.tasks.base import RowOutcomes, format_fraction
from demur.train.calibration.data import CalibrationData
from demur.train.calibration.thresholds import (
    EligibleRows,
    count_required_rows,
    fit_budget_threshold,
    fit_error_threshold,
)
from demur.train.variational.likelihoods.base import Likelihood


class TaskTrainer[PolicyType: Policy](ABC):
    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @abstractmethod
    def create_likelihood(self, labels: Labels, weights: NDArray[np.float64]) -> Likelihood: ...

    @abstractmethod
    def assign_strata(self, labels: Labels) -> NDArray[np.int64]:
        """Return the codes by which folds are stratified."""

    @abstractmethod
    def create_uncalibrated_policy(
        self, config: PolicyConfig, labels: Labels, weights: NDArray[np.float64]
    ) -> PolicyType:
        """Validate `config`, resolve its defaults, and take the model's probabilities as calibrated."""

    @abstractmethod
    def fit_policy(self, config: PolicyConfig, data: CalibrationData, previous: PolicyType) -> PolicyType:
        """Fit the sets or the interval, then the threshold. `previous` is the policy that the result replaces."""

    def recover_config(self, policy: PolicyType) -> PolicyConfig:
        """Return the options that reproduce `policy`. A default `min_confidence` stays a default."""
        is_default = policy.max_error and policy.min_confidence == get_default_min_confidence(policy.max_error)
        return PolicyConfig(
            max_error=policy.max_error,
            min_confidence=None if is_default else policy.min_confidence,
            refer_rate=policy.refer_rate,
            coverage=policy.coverage,
        )

    def assess_rows(self, policy: PolicyType, data: CalibrationData) -> RowOutcomes:
        return create_task(self.schema, policy).assess_rows(data.scores, data.labels, data.input_flagged_mask)

    def evaluate_policy(self, policy: PolicyType, data: CalibrationData) -> ClassificationMetrics | RegressionMetrics:
        task = create_task(self.schema, policy)
        return task.compute_metrics(data.scores, data.labels, data.input_flagged_mask, data.weights)

    def select_accepted_rows(self, policy: PolicyType, data: CalibrationData) -> EligibleRows:
        outcomes = self.assess_rows(policy, data)
        accepted, correlation = ~outcomes.referred, estimate_group_correlation(outcomes.is_error, data.groups)
        return EligibleRows(
            outcomes.confidence[accepted],
            outcomes.is_error[accepted],
            data.weights[accepted],
            data.groups[accepted],
            correlation,
        )

    def _reject_options(self, config: PolicyConfig, *keywords: str) -> None:
        for keyword in (keyword for keyword in keywords if getattr(config, keyword) is not None):
            raise OptionError(
                f'{format_option(keyword)} does not apply to {self.schema.task}, the task for "{self.schema.target}".'
            )

    @staticmethod
    def _resolve_error_rule(config: PolicyConfig, default_max_error: float) -> dict[str, Any]:
        """Return the fields of an uncalibrated policy with an error target."""
        max_error = config.max_error or default_max_error
        min_confidence = (
            get_default_min_confidence(max_error) if config.min_confidence is None else config.min_confidence
        )
        threshold = max(1 - max_error, min_confidence)
        return {"max_error": max_error, "min_confidence": min_confidence, "confidence_threshold": threshold}

    def _fit_threshold(self, policy: PolicyType, data: CalibrationData, reasons: tuple[str, ...]) -> PolicyType:
        """Fit the confidence threshold on the rows of `data` that all other rules accept."""
        threshold: float | None = policy.min_confidence or 0.0
        policy, why = policy.model_copy(update={"confidence_threshold": threshold}), None
        rows = self.select_accepted_rows(policy, data)
        if data.input_flagged_mask.all():
            threshold, why = None, "Every held-out row is unlike the training rows. Use rows from the same source."
        elif policy.refer_rate is not None:
            threshold = fit_budget_threshold(rows.confidence, rows.weights, policy.refer_rate, data.weights.sum())
        elif policy.max_error is not None:
            threshold = fit_error_threshold(rows, policy.max_error, policy.min_confidence or 0)
            why = None if threshold is not None else _explain_unmet_target(policy.max_error, rows, len(data.labels))
        return policy.model_copy(
            update={
                "guarantee": "approximate" if reasons else "exact",
                "approximation_reasons": reasons,
                "confidence_threshold": threshold,
                "all_referred_reason": why,
            }
        )


def _explain_unmet_target(max_error: float, rows: EligibleRows, row_count: int) -> str:
    eligible_count, required_count = len(rows.confidence), count_required_rows(max_error)
    cause = (
        f"and it takes at least {required_count:,}"
        if eligible_count < required_count
        else f"{rows.is_error.sum():,} of them are errors, and no higher threshold establishes it"
    )
    return (
        f"An error of at most {format_fraction(max_error)} cannot be established: {eligible_count:,} of {row_count:,} "
        f"held-out rows pass the other acceptance rules, {cause}. Add labeled rows or informative columns, "
        "or refit with a higher --max-error or with --refer-rate."
    )
