from dataclasses import replace

import numpy as np
import pytest
import torch

from demur.config import MAX_SAMPLES
from demur.posterior.sampler import DIRECTIONS_KEY, Sampler
from demur.train.sampling_tuning import compute_sampling_errors, plan_sampling
from support.random_posteriors import create_dense_posterior, create_rank1_posterior, generate_features

FEATURES = generate_features(48)


def multiply_scales(parameters, factor):
    return {name: value * factor if name.endswith("scale") else value for name, value in parameters.items()}


def test_sampling_errors_are_label_probability_rms_and_relative_spread_rms():
    reference = Sampler(*create_dense_posterior())(FEATURES)
    label_mask = np.eye(3, dtype=bool)[reference.label_indices]
    perturbed = replace(
        reference, probabilities=reference.probabilities + np.where(label_mask, 0.01, -0.005), std=reference.std * 1.2
    )
    assert compute_sampling_errors(reference, reference) == (0, 0)
    assert compute_sampling_errors(perturbed, reference) == pytest.approx((0.01, 0.2), rel=1e-4)


@pytest.mark.integration
def test_wider_posterior_gets_more_samples_and_meets_documented_tolerances():
    posterior, parameters = create_dense_posterior()
    sample_counts = []
    for factor in (0.05, 2):
        tuned, tuned_parameters = plan_sampling(posterior, multiply_scales(parameters, factor), FEATURES, None)
        reference_posterior = replace(posterior, sample_count=2 * MAX_SAMPLES, seed=99)
        probability_error, spread_error = compute_sampling_errors(
            Sampler(tuned, tuned_parameters)(FEATURES), Sampler(reference_posterior, tuned_parameters)(FEATURES)
        )
        assert probability_error < 0.005
        assert spread_error < 0.2
        sample_counts.append(tuned.sample_count)
    assert sample_counts[0] < sample_counts[1] < MAX_SAMPLES


def test_mixture_without_gain_noise_gets_fewest_unpaired_samples():
    posterior, parameters = create_rank1_posterior()
    tuned, _ = plan_sampling(posterior, multiply_scales(parameters, 0), FEATURES, None)
    assert (tuned.group_size, tuned.sample_count) == (1, 2 * posterior.network.stratum_count)


def test_explicit_sample_count_is_rounded_up_to_whole_blocks():
    posterior, parameters = create_rank1_posterior()
    block_size = posterior.layout.block_size
    assert plan_sampling(posterior, parameters, FEATURES, 3 * block_size + 1)[0].sample_count == 4 * block_size


@pytest.mark.integration
def test_dense_posterior_gets_orthonormal_noise_directions():
    posterior, parameters = create_dense_posterior()
    directions = plan_sampling(posterior, parameters, FEATURES, 8)[1][DIRECTIONS_KEY]
    assert directions.shape[1] == posterior.network.get_noise_size(parameters)
    torch.testing.assert_close(directions @ directions.T, torch.eye(len(directions)), atol=1e-4, rtol=0)
    assert DIRECTIONS_KEY not in parameters


@pytest.mark.integration
def test_bfloat16_is_allowed_only_if_its_rounding_error_is_negligible():
    posterior, parameters = create_dense_posterior()
    # A low temperature amplifies the logits' rounding error, and a high one suppresses it.
    low_temperature, high_temperature = (
        plan_sampling(replace(posterior, temperature=temperature), parameters, FEATURES, 8)[0]
        for temperature in (0.02, 50)
    )
    assert (low_temperature.allow_bfloat16, high_temperature.allow_bfloat16) == (False, True)
