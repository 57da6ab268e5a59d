"""Fitting of a classifier's policy."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from demur.config import DEFAULT_MAX_ERROR, PolicyConfig
from demur.decision.policy import ClassificationPolicy
from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.cell_parsers import create_label_parser
from demur.table.parsing.normalization import format_cell, format_names
from demur.table.schema import Labels
from demur.train.calibration.conformal import compute_conformal_quantile
from demur.train.calibration.data import CalibrationData
from demur.train.tasks.base import TaskTrainer
from demur.train.variational.likelihoods.categorical import CategoricalLikelihood

SET_SPLIT_DIVISOR, MIN_SET_SPLIT_ROWS = 3, 200
"""A third of the rows is set apart for the prediction sets if that third has this many rows of every class."""
SHARED_ROWS_REASON = "the prediction sets and the error bound were fitted on the same rows"


class ClassificationTrainer(TaskTrainer[ClassificationPolicy]):
    def create_likelihood(self, labels: Labels, weights: NDArray[np.float64]) -> CategoricalLikelihood:
        return CategoricalLikelihood(self.schema.classes, labels, weights)

    def assign_strata(self, labels: Labels) -> NDArray[np.int64]:
        return labels

    def create_uncalibrated_policy(
        self, config: PolicyConfig, labels: Labels, weights: NDArray[np.float64]
    ) -> ClassificationPolicy:
        self._reject_options(config, "tolerance")
        policy = ClassificationPolicy(coverage=config.coverage, refer_rate=config.refer_rate, set_thresholds=None)
        if config.miss_cost is not None or config.review_cost is not None:
            return policy.model_copy(
                update={"miss_costs": self._resolve_costs(config), "review_cost": config.review_cost}
            )
        if config.refer_rate is not None:
            return policy
        # With a flat 5%, a class rarer than that could be misclassified every time.
        majority_error = 1 - np.bincount(labels, weights).max() / weights.sum()
        default_max_error = min(DEFAULT_MAX_ERROR, float(f"{majority_error / 2:.3g}"))
        return policy.model_copy(update=self._resolve_error_rule(config, default_max_error))

    def fit_policy(
        self, config: PolicyConfig, data: CalibrationData, previous: ClassificationPolicy
    ) -> ClassificationPolicy:
        if len(np.unique(data.labels)) < 2:
            raise InputError("The calibration rows all have one class. Provide at least two.", code="insufficient_data")
        policy, reasons = self.create_uncalibrated_policy(config, data.labels, data.weights), data.approximation_reasons
        set_data, class_count = data, len(self.schema.classes)
        if policy.max_error is not None:
            # The error bound is exact only if the sets, which select the rows that it covers, come from other rows.
            is_for_sets = data.groups % SET_SPLIT_DIVISOR == 0
            required_count = max(MIN_SET_SPLIT_ROWS, policy.coverage / (1 - policy.coverage))
            if not reasons and np.bincount(data.labels[is_for_sets], minlength=class_count).min() >= required_count:
                set_data, data = data.select_rows(is_for_sets), data.select_rows(~is_for_sets)
            else:
                reasons += (SHARED_ROWS_REASON,)
        fitted = zip(
            *(_fit_set_threshold(set_data, index, policy.coverage) for index in range(class_count)), strict=True
        )
        set_fields = dict(zip(("set_thresholds", "class_coverage", "class_calibration_rows"), fitted, strict=True))
        return self._fit_threshold(policy.model_copy(update=set_fields), data, reasons)

    def recover_config(self, policy: ClassificationPolicy) -> PolicyConfig:
        miss_cost = policy.miss_costs and dict(zip(self.schema.classes, policy.miss_costs, strict=True))
        return replace(super().recover_config(policy), miss_cost=miss_cost or None, review_cost=policy.review_cost)

    def _resolve_costs(self, config: PolicyConfig) -> tuple[float, ...]:
        parse_label, costs = create_label_parser(self.schema.classes), dict[int, float]()
        for name, cost in (config.miss_cost or {}).items():
            if (class_index := parse_label(name)) < 0 or class_index in costs:
                raise OptionError(
                    f"{format_option('miss_cost')} names {format_cell(name)}. It must name each class at most once, "
                    f"from {format_names(self.schema.classes)}.",
                    code="unknown_class",
                )
            costs[class_index] = cost
        return tuple(float(costs.get(index, 1)) for index in range(len(self.schema.classes)))


def _fit_set_threshold(data: CalibrationData, class_index: int, coverage: float) -> tuple[float, float, int]:
    """Return the probability from which the class is in the set, the coverage established, and the row count."""
    if not (in_class := data.labels == class_index).any():
        # Without rows nothing is established, so the class is included whenever it is not improbable.
        return 1 - coverage, 0.0, 0
    scores = -data.scores[in_class, class_index]
    quantile, level, row_count = compute_conformal_quantile(
        scores, coverage, data.weights[in_class], data.groups[in_class]
    )
    return -quantile, level, row_count
