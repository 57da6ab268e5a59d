"""Selection of the smallest sufficient sample count, and of the approximations that stay within tolerance."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.config import MAX_SAMPLES
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.graph import Graph
from demur.posterior.noise import generate_noise
from demur.posterior.sampler import DIRECTIONS_KEY, PosteriorConfig, Sampler
from demur.predictions import Predictions

TUNING_ROW_COUNT = 768
MAX_PROBABILITY_ERROR, MAX_SPREAD_ERROR = 0.0038, 0.15
"""Limits on the results of `compute_sampling_errors`, with a margin below the documented 0.005 and 20%."""
TRAINING_ROW_ERROR_RATIO = 0.55
"""Tightens the limit for a mixture of folds, which is more confident on its training rows than on new rows."""
APPROXIMATION_PROBABILITY_TOLERANCE, APPROXIMATION_SPREAD_TOLERANCE = 0.001, 0.03
"""The errors allowed to variance pooling and to bfloat16. They are negligible beside the Monte Carlo error."""
APPROXIMATION_SAMPLE_COUNT = 32
BATCH_INVARIANCE_TOLERANCE, BATCH_INVARIANCE_ROW_COUNT = 3e-4, 48
"""A row's probabilities alone and in a batch must agree well within the documented 0.001."""
SAMPLE_COUNT_GROWTH_RATIO = 1.25
DIRECTION_COUNT = 24


def plan_sampling(
    posterior: PosteriorConfig, parameters: dict[str, Tensor], features: NDArray[np.float32], samples: int | None
) -> tuple[PosteriorConfig, dict[str, Tensor]]:
    """Return `posterior` with its sample count and approximations selected, and the parameters to save with it.

    Args:
        posterior: The guide's configuration. Its `sample_count` is ignored.
        parameters: The guide's parameters. For a dense network, the result adds `DIRECTIONS_KEY`.
        features: (row_count, feature_count), up to `TUNING_ROW_COUNT` rows on which errors are measured.
        samples: A sample count to use instead of the tuned one. It is rounded up to a whole number of blocks.
    """

    def predict_features(config: PosteriorConfig) -> Predictions:
        return Sampler(config, parameters, dtype=torch.float32)(features)

    posterior = replace(posterior, sample_count=APPROXIMATION_SAMPLE_COUNT)
    if isinstance(posterior.network, Dense):
        parameters = parameters | {DIRECTIONS_KEY: _compute_noise_directions(posterior, parameters, features)}
        pooled = replace(posterior, network=replace(posterior.network, pooled_variance=True))
        posterior = pooled if _is_within_tolerance(predict_features(pooled), predict_features(posterior)) else posterior
    if not isinstance(posterior.network, Graph):
        posterior = replace(
            posterior,
            allow_bfloat16=_is_bfloat16_accurate(posterior, parameters, features, predict_features(posterior)),
        )
    if samples:
        return replace(posterior, sample_count=posterior.layout.round_sample_count(samples)), parameters
    reference = predict_features(replace(posterior, sample_count=MAX_SAMPLES, seed=posterior.seed + 1))
    error_limit = MAX_PROBABILITY_ERROR * (TRAINING_ROW_ERROR_RATIO if posterior.network.stratum_count > 1 else 1)
    for candidate in _create_candidates(posterior):
        probability_error, spread_error = compute_sampling_errors(predict_features(candidate), reference)
        if probability_error < error_limit and spread_error < MAX_SPREAD_ERROR:
            break
    return candidate, parameters


def compute_sampling_errors(predictions: Predictions, reference: Predictions) -> tuple[float, float]:
    """Return the RMS of `Predictions.compute_deviations`, and the RMS error of `std` relative to its own RMS."""
    errors = predictions.compute_deviations(reference)
    return _compute_rms(errors), _compute_rms(predictions.std - reference.std) / max(_compute_rms(reference.std), 1e-12)


def _compute_rms(values: NDArray[np.float32]) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def _is_within_tolerance(approximation: Predictions, reference: Predictions) -> bool:
    probability_error, spread_error = compute_sampling_errors(approximation, reference)
    return probability_error < APPROXIMATION_PROBABILITY_TOLERANCE and spread_error < APPROXIMATION_SPREAD_TOLERANCE


def _is_bfloat16_accurate(
    posterior: PosteriorConfig, parameters: dict[str, Tensor], features: NDArray[np.float32], reference: Predictions
) -> bool:
    """Return whether bfloat16 matches the float32 `reference`, and is batch-invariant on the least certain rows."""
    sampler = Sampler(posterior, parameters, dtype=torch.bfloat16)
    batched = sampler(features)
    is_uncertain = (-reference.entropy).argsort().argsort() < BATCH_INVARIANCE_ROW_COUNT
    unbatched = Predictions.concatenate_batches([sampler(row[None]) for row in features[is_uncertain]])
    batch_differences = (unbatched.scores - batched.scores[is_uncertain]).T * unbatched.deviation_scale
    return (
        _is_within_tolerance(batched, reference) and float(np.abs(batch_differences).max()) < BATCH_INVARIANCE_TOLERANCE
    )


def _create_candidates(posterior: PosteriorConfig) -> list[PosteriorConfig]:
    """Return variants of `posterior` in increasing order of sample count."""
    # A mixture's strata may suffice without antithetic pairs, which double the minimum sample count.
    candidates = [replace(posterior, group_size=1, sample_count=1)] if posterior.network.stratum_count > 1 else []
    sample_count = posterior.layout.round_sample_count(1)
    while sample_count <= MAX_SAMPLES:
        candidates.append(replace(posterior, sample_count=sample_count))
        sample_count = posterior.layout.round_sample_count(int(sample_count * SAMPLE_COUNT_GROWTH_RATIO))
    return [replace(candidate, sample_count=candidate.resolve_sample_count(None)) for candidate in candidates]


def _compute_noise_directions(
    posterior: PosteriorConfig, parameters: dict[str, Tensor], features: NDArray[np.float32]
) -> Tensor:
    """Return the noise directions to which the predictions are most sensitive: (DIRECTION_COUNT, noise_size)."""
    network, group_size = posterior.network, posterior.group_size
    noise = generate_noise(group_size, network.get_noise_size(parameters), group_size, seed=0).requires_grad_()
    outputs = network.bind_noise(parameters, noise, torch.float32)(torch.from_numpy(features))
    estimates = posterior.summarizer.select_estimate(outputs / posterior.temperature)
    # Summing the rows with random signs sketches their gradients, and preserves the principal directions.
    signs = torch.randn(8 * DIRECTION_COUNT, len(features), generator=torch.Generator().manual_seed(0)).sign()
    sketch = [
        torch.autograd.grad(estimates @ row_signs, noise, torch.ones(group_size), retain_graph=True)[0].mean(0)
        for row_signs in signs
    ]
    directions: Tensor = torch.linalg.svd(torch.stack(sketch), full_matrices=False).Vh[:DIRECTION_COUNT]
    return directions.contiguous()
