"""The default sample count of an imported guide, whose variance is often far higher than that of one trained here."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from demur.config import MAX_SAMPLES
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.graph import CONSTANT, NOISE, STORED, Graph
from demur.posterior.sampler import PosteriorConfig, Sampler
from demur.train.sampling_tuning import compute_sampling_errors, plan_sampling

COMPUTE_BUDGET, MIN_SAMPLE_LIMIT = 2**23, 32
"""The default sample count is limited to `COMPUTE_BUDGET` weights x samples, or to `MIN_SAMPLE_LIMIT` if that is more.
A request can only raise the count, and a large, high-variance guide would otherwise use 1,024 samples for every row."""
MAX_TUNABLE_NOISE_SIZE = 2**15
"""With more noise values per sample, the 1,024 reference samples for tuning would take gigabytes."""
POOLING_ROW_COUNT = 64
MAX_POOLING_ERROR_RATIO = 0.5
"""An error of this fraction of the Monte Carlo error increases their sum in quadrature by an eighth."""


def tune_imported_posterior(
    posterior: PosteriorConfig, parameters: dict[str, Tensor], features: NDArray[np.float32], samples: int | None
) -> tuple[PosteriorConfig, dict[str, Tensor], list[str]]:
    """Run `plan_sampling` within a memory and compute budget.

    Args:
        posterior: The configuration to tune.
        parameters: The network's tensors.
        features: The tuning rows, (row_count, feature_count).
        samples: The user's default sample count, or None to select one.

    Returns:
        The tuned configuration, its parameters, and notes for the model's summary.
    """
    network, fixed_sample_count, notes = posterior.network, samples, []
    sample_limit = posterior.layout.round_sample_count(
        max(MIN_SAMPLE_LIMIT, COMPUTE_BUDGET // _count_weights(posterior, parameters))
    )
    if (noise_size := network.get_noise_size(parameters)) > MAX_TUNABLE_NOISE_SIZE:
        fixed_sample_count = samples or MIN_SAMPLE_LIMIT
        notes.append(f"Each sample stores {noise_size:,} random values, so memory use is high with a large `samples`.")
    elif isinstance(network, Graph) and not network.find_descendants(NOISE, STORED):
        fixed_sample_count = samples or 1
    posterior, parameters = plan_sampling(posterior, parameters, features, fixed_sample_count)
    if sample_limit < MAX_SAMPLES:
        posterior = _select_variance_pooling(posterior, parameters, features[:POOLING_ROW_COUNT])
    if samples is None and posterior.sample_count > sample_limit:
        required_count, posterior = posterior.sample_count, replace(posterior, sample_count=sample_limit)
        rms_error = np.linalg.norm(Sampler(posterior, parameters)(features).mc_error) / math.sqrt(len(features))
        notes.append(
            f"For speed, the default is limited to {sample_limit} samples, where a prediction's Monte Carlo error is "
            f"about {rms_error:.2g}. This guide needs {required_count} for the standard tolerance: pass --samples, or "
            "`samples` in a request."
        )
    return posterior, parameters, notes


def _count_weights(posterior: PosteriorConfig, parameters: dict[str, Tensor]) -> int:
    """Return the number of stored values that one sample reads."""
    if not isinstance(graph := posterior.network, Graph):
        return sum(tensor.numel() for tensor in parameters.values())
    return 1 + sum(math.prod(node.shape) for node in graph.nodes if node.operation in (CONSTANT, STORED))


def _select_variance_pooling(
    posterior: PosteriorConfig, parameters: dict[str, Tensor], features: NDArray[np.float32]
) -> PosteriorConfig:
    """Enable variance pooling if its error is small relative to the Monte Carlo error even at `MAX_SAMPLES`."""
    if not isinstance(posterior.network, Dense) or posterior.network.pooled_variance:
        return posterior
    pooled_posterior = replace(posterior, network=replace(posterior.network, pooled_variance=True))
    pooled, reference, reseeded = (
        Sampler(replace(candidate, sample_count=MAX_SAMPLES, allow_bfloat16=False), parameters)(features)
        for candidate in (pooled_posterior, posterior, replace(posterior, seed=posterior.seed ^ 1))
    )
    # The errors of the probability and of the standard deviation. Two independent estimates differ by sqrt(2)
    # times the error of one.
    tolerances = MAX_POOLING_ERROR_RATIO * np.array(compute_sampling_errors(reseeded, reference)) / math.sqrt(2)
    return pooled_posterior if (compute_sampling_errors(pooled, reference) < tolerances).all() else posterior
