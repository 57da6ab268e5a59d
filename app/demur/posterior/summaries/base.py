"""The interface of a reduction, and the moments that every reduction computes."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.posterior.noise import SampleLayout
from demur.predictions import Predictions


class Summarizer(Protocol):
    def count_statistics(self, sample_count: int, keep_draws: bool) -> int:
        """Return the length of axis 0 of the result of `reduce_outputs`."""

    def reduce_outputs(self, outputs: Tensor, layout: SampleLayout, keep_draws: bool) -> Tensor:
        """Reduce (output_count, sample_count, row_count) to one (statistic_count, row_count) tensor, for one copy."""

    def unpack_statistics(self, statistics: NDArray[np.float32], sample_count: int) -> Predictions:
        """Convert the result of `reduce_outputs` to predictions that have no decisions yet."""

    def select_estimate(self, outputs: Tensor) -> Tensor:
        """Return the quantity whose Monte Carlo error matters, differentiably: -> (sample_count, row_count)."""


def sum_moments(values: Tensor, layout: SampleLayout) -> list[Tensor]:
    """Return `sample_count` times the mean, the variance and the mean's squared Monte Carlo error.

    `values` is (value_count, sample_count, row_count), and each result is (value_count, row_count).
    """
    value_count, sample_count, row_count = values.shape
    group_count, total = sample_count // layout.block_size, values.sum(1, keepdim=True)
    deviation = torch.sub(values, total, alpha=1 / sample_count)
    # Groups are independent within a stratum, so their variance there gives the variance of the mean.
    group_sums = deviation.view(value_count, layout.stratum_count, group_count, layout.group_size, row_count).sum(3)
    if layout.stratum_count > 1:
        group_sums = group_sums - group_sums.mean(2, keepdim=True)
    return [
        total.view(value_count, row_count),
        (deviation * deviation).sum(1),
        (group_sums * group_sums).sum((1, 2)).div_((group_count - 1) * layout.block_size),
    ]
