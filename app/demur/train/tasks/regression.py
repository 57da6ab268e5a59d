"""Fitting of a regression's policy."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from demur.config import DEFAULT_MAX_ERROR, PolicyConfig, parse_tolerance
from demur.decision.policy import RegressionPolicy
from demur.errors import OptionError, format_option
from demur.table.schema import Labels
from demur.tasks.regression import RegressionTask
from demur.train.calibration.conformal import compute_conformal_quantile
from demur.train.calibration.data import CalibrationData
from demur.train.calibration.thresholds import fit_budget_threshold
from demur.train.tasks.base import TaskTrainer
from demur.train.variational.likelihoods.regression import RegressionLikelihood
from demur.train.variational.likelihoods.target_scaling import fit_target_scaling

STRATUM_COUNT = 10
ZERO_INFLATED_FRACTION = 0.1
"""With this many zeros, the interval is never narrower than the network predicts.

A clipped interval covers every zero, so the conformal factor would shrink until it misses most other values.
"""


class RegressionTrainer(TaskTrainer[RegressionPolicy]):
    def create_likelihood(self, labels: Labels, weights: NDArray[np.float64]) -> RegressionLikelihood:
        return RegressionLikelihood(fit_target_scaling(labels, weights))

    def assign_strata(self, labels: Labels) -> NDArray[np.int64]:
        return labels.argsort(kind="stable").argsort() * STRATUM_COUNT // len(labels)

    def create_uncalibrated_policy(
        self, config: PolicyConfig, labels: Labels, weights: NDArray[np.float64]
    ) -> RegressionPolicy:
        self._reject_options(config, "miss_cost", "review_cost")
        policy = RegressionPolicy(
            coverage=config.coverage,
            refer_rate=config.refer_rate,
            interval_factor=NormalDist().inv_cdf((1 + config.coverage) / 2),
            is_non_negative=labels.min() >= 0,
        )
        if config.tolerance is not None:
            tolerance, is_relative = parse_tolerance(config.tolerance)
            error_rule = self._resolve_error_rule(config, DEFAULT_MAX_ERROR) if config.refer_rate is None else {}
            return policy.model_copy(
                update={"tolerance": tolerance, "is_tolerance_relative": is_relative, **error_rule}
            )
        if config.max_error is not None or config.min_confidence is not None:
            raise OptionError(
                f"{format_option('max_error' if config.max_error else 'min_confidence')} needs a definition of an "
                f"error. Pass {format_option('tolerance', 500)} or {format_option('tolerance', '10%')}."
            )
        return policy

    def fit_policy(self, config: PolicyConfig, data: CalibrationData, previous: RegressionPolicy) -> RegressionPolicy:
        policy = self.create_uncalibrated_policy(config, data.labels, data.weights)
        policy = policy.model_copy(update={"is_non_negative": policy.is_non_negative and previous.is_non_negative})
        nonconformity = RegressionTask((), policy).compute_nonconformity(data.scores, data.labels)
        factor, level, row_count = compute_conformal_quantile(nonconformity, policy.coverage, data.weights, data.groups)
        if policy.is_non_negative and np.mean(data.labels == 0) >= ZERO_INFLATED_FRACTION:
            factor = max(factor, policy.interval_factor)
        fields = {"interval_factor": factor, "interval_coverage": level, "calibration_rows": row_count}
        policy = self._fit_threshold(policy.model_copy(update=fields), data, data.approximation_reasons)
        if policy.refer_rate is None or policy.tolerance is not None or policy.confidence_threshold is None:
            return policy
        eligible = data.select_rows(~data.input_flagged_mask)
        widths = RegressionTask((), policy).compute_interval_widths(eligible.scores)
        threshold = fit_budget_threshold(-widths, eligible.weights, policy.refer_rate, data.weights.sum(), -np.inf)
        max_width = -threshold if np.isfinite(threshold) else None
        return policy.model_copy(update={"confidence_threshold": 0.0, "max_interval_width": max_width})

    def recover_config(self, policy: RegressionPolicy) -> PolicyConfig:
        tolerance = policy.tolerance and (
            f"{100 * policy.tolerance:.12g}%" if policy.is_tolerance_relative else policy.tolerance
        )
        return replace(super().recover_config(policy), tolerance=tolerance)
