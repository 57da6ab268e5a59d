"""Elementwise losses of a regression's residuals, `target - mean`. Training and calibration share them."""

import torch
from torch import Tensor

from demur.posterior.target_decoding import INTERVAL_Z_SCORE

MISS_PENALTY = 20
"""2 / alpha, for a 90% interval."""
OUTLIER_Z_SCORE = 5.0
"""Clipping at this many stds (Huber's proposal 2) keeps the std bounded with up to 1 / 5**2 = 4% of outliers."""


def compute_robust_squares(values: Tensor, limit: Tensor | float) -> Tensor:
    """Return the squares of `values`, continued logarithmically, with a continuous slope, beyond `limit`."""
    magnitudes = values.abs()
    return magnitudes.clamp(max=limit).square() * (1 + 2 * (magnitudes / limit).clamp_min(1).log())


def compute_outlier_limits(stds: Tensor, min_limit: float) -> Tensor:
    """Return the magnitude beyond which a residual is an outlier, without a gradient."""
    return (OUTLIER_Z_SCORE * stds.detach()).clamp_min(min_limit)


def compute_std_losses(residuals: Tensor, stds: Tensor, min_limit: float) -> Tensor:
    """Return the Normal negative log likelihood, up to a constant, with a power-law tail for outliers."""
    z_score_limits = compute_outlier_limits(stds, min_limit) / stds.detach()
    return stds.log() + compute_robust_squares(residuals / stds, z_score_limits) / 2


def compute_interval_scores(residuals: Tensor, lower_scales: Tensor, upper_scales: Tensor) -> Tensor:
    """Return the Winkler score at 90%, which is proportional to the pinball losses at 5% and 95%."""
    lower, upper = INTERVAL_Z_SCORE * lower_scales, INTERVAL_Z_SCORE * upper_scales
    return lower + upper + MISS_PENALTY * (torch.relu(-residuals - lower) + torch.relu(residuals - upper))
