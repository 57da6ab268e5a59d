"""Compares CUDA with the CPU. With `--noconftest` this file needs only torch, NumPy and pytest."""

import numpy as np
import pytest
import torch

from demur.posterior.device import resolve_device
from demur.posterior.sampler import Sampler, build_pass
from support.random_posteriors import create_regression_posterior, each_family, generate_features, needs_cuda

pytestmark = [pytest.mark.gpu, needs_cuda]
FIELDS = ("probabilities", "std", "entropy", "mutual_information", "mc_error")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
@each_family
def test_cuda_graphs_match_cpu_at_every_padded_size(create_posterior, dtype, tolerance, caplog):
    gpu, cpu = Sampler(*create_posterior(), resolve_device("cuda"), dtype), Sampler(*create_posterior())
    assert "differs" not in caplog.text
    for row_count in (1, 5, 64, 65, 5000, 1):
        actual, expected = gpu(generate_features(row_count)), cpu(generate_features(row_count))
        for field in FIELDS[:-1] if dtype is torch.bfloat16 else FIELDS:
            np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=tolerance)


@each_family
def test_eager_pass_matches_cpu_draws(create_posterior):
    gpu, cpu = Sampler(*create_posterior(), resolve_device("cuda")), Sampler(*create_posterior())
    np.testing.assert_allclose(
        gpu(generate_features(9), 128, True).draws, cpu(generate_features(9), 128, True).draws, atol=1e-4
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-3)])
@each_family
def test_prediction_is_independent_of_batch(create_posterior, dtype, tolerance):
    gpu, features = Sampler(*create_posterior(), resolve_device("cuda"), dtype), generate_features(600)
    unbatched = np.concatenate([gpu(features[i : i + 1]).probabilities for i in range(50)])
    np.testing.assert_allclose(unbatched, gpu(features).probabilities[:50], atol=tolerance)


@each_family
def test_pass_does_not_synchronize(create_posterior):
    posterior, parameters = create_posterior()
    device = resolve_device("cuda")
    parameters = {name: value.to(device) for name, value in parameters.items()}
    run_pass = build_pass(posterior, parameters, device, torch.float32, posterior.sample_count)
    features = torch.from_numpy(generate_features(8)).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert run_pass(features).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_regression_on_cuda_matches_cpu():
    gpu, cpu = Sampler(*create_regression_posterior(), resolve_device("cuda")), Sampler(*create_regression_posterior())
    for features in map(generate_features, (1, 65, 5000)):
        actual, expected = gpu(features), cpu(features)
        np.testing.assert_allclose(actual.mean - 1e9, expected.mean - 1e9, atol=1e-2)
        np.testing.assert_allclose(actual.scores[:, 1:], expected.scores[:, 1:], rtol=1e-3)
