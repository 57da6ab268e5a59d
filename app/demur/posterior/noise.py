"""The posterior samples' noise. It is generated once from a seed and shared by all rows, so predictions repeat."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

MIN_GROUP_COUNT = 2
"""The fewest groups per stratum from which the Monte Carlo error can be estimated."""


@dataclass(frozen=True)
class SampleLayout:
    """Samples are ordered (stratum_count, group_count, group_size). Each group's noise sums to zero.

    A group of one is an independent sample, and a group of two an antithetic pair. A group of four cancels
    the same first-order error in the mean, and loses a quarter of the information about the variance where
    a pair loses half.
    """

    stratum_count: int
    group_size: int

    @property
    def block_size(self) -> int:
        return self.stratum_count * self.group_size

    def round_sample_count(self, sample_count: int) -> int:
        """Round up to a multiple of `block_size`, with at least `MIN_GROUP_COUNT` blocks."""
        return self.block_size * max(MIN_GROUP_COUNT, -(-sample_count // self.block_size))


def generate_noise(
    sample_count: int, noise_size: int, group_size: int, seed: int, directions: Tensor | None = None
) -> Tensor:
    """Return standard normal noise (sample_count, noise_size) in zero-sum groups of `group_size`.

    `directions` (direction_count, noise_size) are orthonormal, the most important first. The noise has exactly
    unit covariance along them, which removes most of the error in the estimated standard deviation.
    """
    group_count = sample_count // group_size
    # NumPy has frozen RandomState's stream, whereas torch's differs between releases and devices.
    noise = torch.from_numpy(np.random.RandomState(seed).standard_normal((group_count, group_size, noise_size)))
    if group_size > 1:
        noise = (noise - noise.mean(1, keepdim=True)) * (group_size / (group_size - 1)) ** 0.5
    noise = noise.reshape(sample_count, noise_size)
    if directions is not None:
        degrees_of_freedom = sample_count - group_count if group_size > 1 else sample_count
        basis = directions[:degrees_of_freedom].cpu().double()
        projection = noise @ basis.T
        q, r = torch.linalg.qr(projection)
        noise += (q * r.diagonal().sign() * sample_count**0.5 - projection) @ basis
    return noise.float()
