import pytest
import torch

from demur.posterior.noise import SampleLayout, generate_noise


@pytest.mark.parametrize("group_size", [2, 4])
def test_groups_sum_to_zero_and_samples_are_standard_normal(group_size):
    noise = generate_noise(16, 20_000, group_size, seed=0)
    assert noise.view(-1, group_size, 20_000).sum(1).abs().max() < 1e-5
    assert torch.allclose(noise.std(1), torch.ones(16), atol=0.03)


def test_random_stream_is_frozen():
    # Saved models' probe probabilities depend on these numbers: NumPy's RandomState(0).standard_normal.
    assert generate_noise(2, 2, 1, seed=0).flatten().tolist() == pytest.approx(
        [1.7640524, 0.4001572, 0.978738, 2.2408931]
    )


def test_noise_has_unit_covariance_along_directions_and_zero_group_sums():
    directions = torch.linalg.qr(torch.randn(50, 6, generator=torch.Generator().manual_seed(0))).Q.T
    noise = generate_noise(16, 50, 4, seed=0, directions=directions)
    projection = noise @ directions.T
    assert torch.allclose(projection.T @ projection / 16, torch.eye(6), atol=1e-4)
    assert noise.view(4, 4, 50).sum(1).abs().max() < 1e-4


def test_sample_count_rounds_up_to_at_least_two_blocks():
    assert [SampleLayout(stratum_count=5, group_size=2).round_sample_count(count) for count in (1, 20, 21, 64)] == [
        20,
        20,
        30,
        70,
    ]
