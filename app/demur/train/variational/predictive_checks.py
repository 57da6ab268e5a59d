"""The conditions under which a posterior predictive check rejects a guide, for any likelihood."""

import numpy as np
from numpy.typing import NDArray

from demur.decision.bounds import compute_effective_row_count
from demur.errors import ModelError, format_option
from demur.train.splits import Indices

MIN_IMPROVEMENT_Z_SCORE = 2
"""The required improvement on the baseline, in standard errors. Selecting the best checkpoint biases it upward."""
MIN_RELATIVE_SPREAD = 1e-5


def validate_improvement(
    losses: NDArray[np.float64],
    baseline_losses: NDArray[np.float64],
    weights: NDArray[np.float64],
    groups: Indices | None,
    loss_name: str,
    baseline_name: str,
) -> None:
    """Raise `ModelError` unless the weighted mean of `losses` is significantly under that of `baseline_losses`.

    The arrays have shape (row_count,). `groups` holds group indices, if the rows are not independent.
    """
    loss, baseline_loss = np.average(losses, weights=weights), np.average(baseline_losses, weights=weights)
    influences = (baseline_losses - losses - (baseline_loss - loss)) * weights / weights.mean()
    row_count = len(losses) if groups is None else compute_effective_row_count(influences, np.ones(len(losses)), groups)
    standard_error = influences.std() / row_count**0.5
    if not baseline_loss - loss > MIN_IMPROVEMENT_Z_SCORE * standard_error:
        raise ModelError(
            f"The model is no better than {baseline_name} on {len(losses)} held-out rows ({loss_name} "
            f"{loss:.3f} against {baseline_loss:.3f}). Check {format_option('target')}, add rows or predictive "
            f"columns, or use the default {format_option('network')} and {format_option('prior')}.",
            code="insufficient_data",
        )


def validate_spread(rms_spread: float, rms_predictive_std: float) -> None:
    """Raise `ModelError` if the sample spread is negligible beside the predictive std, which is its maximum."""
    if rms_spread <= MIN_RELATIVE_SPREAD * rms_predictive_std:
        raise ModelError(
            f"The posterior has collapsed to a point mass (RMS sample spread {rms_spread:.2g}), so it cannot estimate "
            f"uncertainty. Use {format_option('prior', 'fan-in')}, or larger widths in {format_option('hidden')}.",
            code="training_failed",
        )
