"""Regression: the outputs are a mean, the noise's standard deviation, and the two scales of an interval.

Training uses normalized targets: `(target - center) / scale`, with the center and scale of the `TargetDecoder`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from pyro.distributions import Normal
from torch import Tensor

from demur.artifact.manifest import RegressionPosteriorCheck, RegressionPriorCheck
from demur.features.tabular import TabularEncoder
from demur.features.tabular_fitting import BinningConfig
from demur.posterior.networks.rank1 import Member
from demur.posterior.target_decoding import INTERVAL_Z_SCORE, OUTPUT_COUNT, TargetDecoder
from demur.predictions import RegressionPredictions
from demur.train.splits import Indices
from demur.train.variational.likelihoods.base import HeldOutOutputs, Likelihood, StepSchedule, Targets
from demur.train.variational.likelihoods.noise_calibration import calibrate_noise
from demur.train.variational.likelihoods.regression_losses import (
    compute_interval_scores,
    compute_outlier_limits,
    compute_robust_squares,
    compute_std_losses,
)
from demur.train.variational.likelihoods.target_scaling import TargetScaling
from demur.train.variational.member_configs import create_regression_members
from demur.train.variational.predictive_checks import validate_improvement, validate_spread

VARIANCE_EXPONENT = 0.5
"""The beta of Seitzer et al. 2022. At 0 the mean underfits rows with large noise; at 1 it minimizes squared error."""
MIN_RELATIVE_VARIANCE = 0.01
"""Added to each row's variance, as a fraction of the batch's mean, to bound a row's weight."""
NOISE_LOSS_WEIGHT = 0.1
"""The weight of the noise outputs' losses. It is small so that the hidden layers are fitted mainly to the mean."""
REDESCENT_RATIO = 2.0
"""A residual's gradient is constant from the outlier limit to this multiple of it, and then falls as 1 / residual."""
HELD_OUT_OUTLIER_LIMIT = 2.0
"""In normalized units. It is one constant for all rows and networks, so that held-out losses are comparable."""
MAX_NORMALIZED_TARGET = 1e4
"""Keeps the losses finite in float32."""


class RegressionLikelihood(Likelihood):
    """Normal noise that varies by row. `scaling` is from `fit_target_scaling`."""

    output_count = OUTPUT_COUNT
    # A number carries more information than a label, so it supports finer bins, and a small table more steps.
    binning = BinningConfig(total_bin_limit=768, max_bin_count=256, rows_per_bin=30)
    dense_hidden_sizes = (256, 128, 64)
    schedule = StepSchedule(
        base_step_count=600,
        max_step_count=1500,
        full_budget_row_count=100_000,
        budget_exponent=0.5,
        decay_fraction=0.8,
    )

    def __init__(self, scaling: TargetScaling) -> None:
        self.scaling = scaling
        # The decoder's offsets map zero outputs to the marginal distribution.
        self.initial_bias = torch.zeros(OUTPUT_COUNT)
        self._normalized_decoder = replace(scaling.decoder, center=0.0, scale=1.0)

    def create_members(
        self, encoder: TabularEncoder, row_count: int, hidden_sizes: Sequence[int] | None
    ) -> list[Member]:
        return create_regression_members(encoder, row_count, self.output_count, hidden_sizes)

    def encode_targets(self, targets: Targets) -> Tensor:
        return self._normalize(targets).clamp(-MAX_NORMALIZED_TARGET, MAX_NORMALIZED_TARGET).float()

    def observe_targets(self, outputs: Tensor, targets: Tensor) -> None:
        mean, std, lower_scale, upper_scale = self._normalized_decoder.decode_outputs(outputs.T)
        with torch.no_grad():
            residuals, variance = targets - mean, std.square()
            limits = compute_outlier_limits(std, self.scaling.min_outlier_limit)
            robust_residuals = residuals.clamp(-limits, limits) / (
                residuals.abs() / (REDESCENT_RATIO * limits)
            ).clamp_min(1)
            # The precision is tempered, then scaled so that the mean squared z-score is still 1.
            precision = (variance + MIN_RELATIVE_VARIANCE * variance.mean()) ** (VARIANCE_EXPONENT - 1)
            precision /= (precision * variance).mean()
        pyro.sample("obs", Normal(mean, precision.rsqrt()), obs=mean.detach() + robust_residuals)
        # Both losses are proper for the residuals, and neither has a gradient for the mean.
        std_losses = compute_std_losses(residuals, std, self.scaling.min_outlier_limit)
        interval_scores = compute_interval_scores(residuals, lower_scale, upper_scale)
        widths = (INTERVAL_Z_SCORE * (lower_scale + upper_scale) + std).detach()
        pyro.factor("noise", -NOISE_LOSS_WEIGHT * (std_losses + interval_scores / widths))

    def compute_held_out_loss(self, held_out: HeldOutOutputs) -> float:
        """Return the RMSE in normalized units, with a logarithmic loss for outliers."""
        losses = self._compute_squared_errors(self._compute_means(held_out) - held_out.targets)
        return held_out.average_rows(losses).sqrt().item()

    def fit_target_decoder(self, held_out: HeldOutOutputs) -> TargetDecoder:
        calibrated = calibrate_noise(self._normalized_decoder, held_out, self.scaling.min_outlier_limit)
        return replace(calibrated, center=self.scaling.decoder.center, scale=self.scaling.decoder.scale)

    def score_mixtures(self, members: Sequence[HeldOutOutputs], fractions: Tensor) -> Tensor:
        """Return the profile log likelihood of the mixture's mean, under Normal noise with one variance."""
        means, held_out = fractions @ torch.stack([self._compute_means(member) for member in members]), members[0]
        losses = held_out.average_rows(self._compute_squared_errors(means - held_out.targets))
        return -held_out.effective_weights.sum() / 2 * losses.log()

    def check_prior(self, outputs: Tensor) -> RegressionPriorCheck:
        means = self._normalized_decoder.decode_outputs(outputs.movedim(-1, 0))[0]
        low, high = self._normalize(np.array(self.scaling.fences))
        return RegressionPriorCheck(
            relative_mean_std=means.std().item(),
            outlier_fraction=((means < low) | (means > high)).float().mean().item(),
        )

    def check_posterior(
        self,
        predictions: RegressionPredictions,
        targets: Targets,
        weights: NDArray[np.float64],
        groups: Indices | None = None,
    ) -> RegressionPosteriorCheck:
        def compute_rms(values: NDArray[np.floating]) -> float:
            return float(np.sqrt(np.average(np.square(values, dtype=np.float64), weights=weights)))

        encoded_targets = self.encode_targets(targets).double()
        losses = self._compute_squared_errors(self._normalize(predictions.mean) - encoded_targets).numpy()
        # Outliers move the mean away from the constant that is best under the robust loss, so both are tried.
        constants = np.average(encoded_targets.numpy(), weights=weights), encoded_targets.median()
        baseline_losses = min(
            (self._compute_squared_errors(encoded_targets - constant).numpy() for constant in constants),
            key=weights.dot,
        )
        validate_improvement(
            losses, baseline_losses, weights, groups, "normalized squared error", "a constant prediction"
        )
        rms_spread, rms_predictive_std = compute_rms(predictions.std), compute_rms(predictions.predictive_std)
        validate_spread(rms_spread, rms_predictive_std)
        return RegressionPosteriorCheck(
            baseline_rmse=compute_rms(targets - np.average(targets, weights=weights)),
            rmse=compute_rms(targets - predictions.mean),
            rms_predictive_std=rms_predictive_std,
            rms_spread=rms_spread,
        )

    def _normalize(self, values: NDArray[np.number]) -> Tensor:
        return (torch.tensor(values, dtype=torch.float64) - self.scaling.decoder.center) / self.scaling.decoder.scale

    def _compute_means(self, held_out: HeldOutOutputs) -> Tensor:
        return self._normalized_decoder.decode_outputs(held_out.outputs)[0].mean(0)

    def _compute_squared_errors(self, residuals: Tensor) -> Tensor:
        return compute_robust_squares(residuals, max(HELD_OUT_OUTLIER_LIMIT, self.scaling.min_outlier_limit))
