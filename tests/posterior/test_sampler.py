from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from demur.posterior.noise import generate_noise
from demur.posterior.sampler import Sampler
from support.random_posteriors import (
    create_dense_posterior,
    create_rank1_posterior,
    create_regression_posterior,
    each_family,
    generate_features,
)


@each_family
def test_statistics_match_draws(create_posterior):
    predictions = Sampler(*create_posterior())(generate_features(20), keep_draws=True)
    draws = predictions.draws.astype(np.float64)
    mean = draws.mean(2)
    entropy = -(mean * np.log(mean)).sum(1)
    np.testing.assert_allclose(draws.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(predictions.probabilities, mean, atol=1e-6)
    np.testing.assert_allclose(predictions.std, draws.std(2), atol=1e-6)
    np.testing.assert_allclose(predictions.entropy, entropy, atol=1e-5)
    np.testing.assert_allclose(
        predictions.mutual_information, entropy + (draws * np.log(draws)).sum(1).mean(1), atol=1e-5
    )
    assert (predictions.label_indices == mean.argmax(1)).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-3)])
@each_family
def test_prediction_is_independent_of_batch(create_posterior, dtype, tolerance):
    sampler, features = Sampler(*create_posterior(), dtype=dtype), generate_features(1500)
    expected = sampler(features).probabilities

    @settings(max_examples=15)
    @given(st.integers(0, 1400), st.integers(1, 100))
    def check_slice(start, row_count):
        row_slice = slice(start, start + row_count)
        np.testing.assert_allclose(sampler(features[row_slice]).probabilities, expected[row_slice], atol=tolerance)

    check_slice()


@each_family
def test_overflowing_input_gives_finite_outputs(create_posterior):
    predictions = Sampler(*create_posterior())(np.sign(generate_features(8)) * np.float32(3e38))
    np.testing.assert_allclose(predictions.probabilities.sum(1), 1, atol=1e-5)
    assert np.isfinite([predictions.entropy, predictions.mutual_information, predictions.mc_error]).all()


def test_pooled_variance_is_close_to_exact():
    exact, pooled = (Sampler(*create_dense_posterior(pooled))(generate_features(100), 256) for pooled in (False, True))
    assert 0 < np.abs(pooled.probabilities - exact.probabilities).max() < 0.005


def test_seed_changes_samples():
    posterior, parameters = create_rank1_posterior()
    first, second = (Sampler(replace(posterior, seed=seed), parameters)(generate_features(5)) for seed in (0, 1))
    assert not np.allclose(first.probabilities, second.probabilities)


def test_empty_batch_gives_empty_predictions():
    assert Sampler(*create_dense_posterior())(generate_features(0)).probabilities.shape == (0, 3)


def test_regression_statistics_match_decoded_samples():
    (posterior, parameters), features = create_regression_posterior(), generate_features(20)
    noise = generate_noise(16, posterior.network.get_noise_size(parameters), posterior.group_size, posterior.seed)
    outputs = posterior.network.bind_noise(parameters, noise, torch.float32)(torch.from_numpy(features))
    means, stds, lower, upper = posterior.target_decoder.decode_outputs(outputs).double().numpy()
    predictions = Sampler(posterior, parameters)(features, keep_draws=True)
    total_stds = np.sqrt(np.square([stds, lower, upper]).mean(1) + means.var(0))
    np.testing.assert_allclose(predictions.draws - 1e9, means.T, atol=1e-4)
    np.testing.assert_allclose(predictions.mean - 1e9, means.mean(0), atol=1e-4)
    np.testing.assert_allclose(predictions.std, means.std(0), rtol=1e-4)
    np.testing.assert_allclose(predictions.scores[:, [3, 1, 2]], total_stds.T, rtol=1e-4)
    np.testing.assert_allclose(predictions.entropy, norm.entropy(scale=total_stds[0]), atol=1e-4)
    expected_information = predictions.entropy - norm.entropy(scale=stds).mean(0)
    np.testing.assert_allclose(predictions.mutual_information, expected_information, atol=1e-4)


def test_overflowing_input_gives_finite_regression_outputs():
    predictions = Sampler(*create_regression_posterior())(np.sign(generate_features(8)) * np.float32(3e38))
    assert np.isfinite(
        [*predictions.scores.T, predictions.entropy, predictions.mutual_information, predictions.mc_error]
    ).all()
