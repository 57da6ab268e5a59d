"""Calibration of a regression's noise outputs, which underestimate the errors on rows that were not trained on."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize

from demur.posterior.target_decoding import INTERVAL_Z_SCORE, TargetDecoder
from demur.train.variational.likelihoods.base import HeldOutOutputs
from demur.train.variational.likelihoods.regression_losses import compute_interval_scores, compute_std_losses

LOG_MULTIPLIER_RANGE = (-2.0, 3.0)
LOG_FLOOR_RANGE = (-2.0, 1.0)
"""Relative to the median absolute residual. The lower limit keeps a row's interval from having zero width."""


def calibrate_noise(decoder: TargetDecoder, held_out: HeldOutOutputs, min_outlier_limit: float) -> TargetDecoder:
    """Return `decoder` with the noise offsets and floors that minimize the held-out loss.

    `decoder` has a scale of 1, and no offsets or floors. The std is fitted by its Normal log likelihood, and the
    other two scales by the interval score, each combined with the sample spread as a prediction combines them.
    No residual under `min_outlier_limit` counts as an outlier.
    """
    decoded = decoder.decode_outputs(held_out.outputs).double()
    spread_variance, means = torch.var_mean(decoded[0], 0, correction=0)
    residuals = held_out.targets - means
    noise_variances, floor_unit = decoded[1:].square().mean(1), residuals.abs().median().clamp_min(1e-6)
    width_unit = noise_variances.sqrt().mean() + floor_unit

    @torch.enable_grad()
    def compute_loss_and_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(values, device=decoded.device, requires_grad=True)
        multipliers, floors = parameters.exp().view(2, 3, 1)
        std, lower, upper = (noise_variances * multipliers**2 + (floors * floor_unit) ** 2 + spread_variance).sqrt()
        if decoder.link == "softplus":
            # The interval is clipped at zero. Penalizing the clipped part would put its end just above exact zeros.
            lower = lower.minimum(means / INTERVAL_Z_SCORE)
        interval_losses = compute_interval_scores(residuals, lower, upper) / width_unit
        loss = held_out.average_rows(compute_std_losses(residuals, std, min_outlier_limit) + interval_losses)
        return loss.item(), torch.autograd.grad(loss, parameters)[0].cpu().numpy()

    bounds = [LOG_MULTIPLIER_RANGE] * 3 + [LOG_FLOOR_RANGE] * 3
    solution = minimize(compute_loss_and_gradient, np.zeros(6), jac=True, bounds=bounds, options={"maxiter": 50}).x
    offsets, floors = solution[:3].round(3), np.exp(solution[3:]) * floor_unit.item()
    return replace(decoder, noise_offsets=tuple(offsets.tolist()), noise_floors=tuple(floors.tolist()))
