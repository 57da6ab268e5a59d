"""The scale of each selectable prior, and the weight of the KL term."""

from demur.config import Prior

KL_WEIGHT = 0.1
"""The multiplier of the ELBO's KL term. At 1, a wide mean-field network collapses to the prior and underfits."""


def compute_weight_scale(prior: Prior, fan_in: int) -> float:
    """Return the prior standard deviation of a weight with `fan_in` inputs. `empirical` starts from `fan-in`."""
    # A variance of 2 / fan_in preserves the activations' scale across ReLU layers (He et al. 2015).
    return 1.0 if prior == "unit" else float((2 / fan_in) ** 0.5)
