"""The interface of a network family."""

from collections.abc import Callable, Mapping
from typing import Protocol

import torch
from torch import Tensor

type Parameters = Mapping[str, Tensor]
"""The guide's constrained parameters by site name: a scale is a standard deviation."""

type LogitFunction = Callable[[Tensor], Tensor]
"""float32 (row_count, feature_count) -> float32 (class_count, sample_count, row_count)."""


class NetworkFamily(Protocol):
    @property
    def stratum_count(self) -> int:
        """The number of equally weighted mixture components. Each gets the same number of samples."""

    def get_noise_size(self, parameters: Parameters) -> int:
        """Return the number of standard normal variables in one posterior sample."""

    def get_activation_width(self, parameters: Parameters) -> int:
        """Return the largest activation size for one sample of one row, which determines the tile size."""

    def bind_noise(self, parameters: Parameters, noise: Tensor, dtype: torch.dtype) -> LogitFunction:
        """Fix the posterior samples. `noise` is (sample_count, noise_size), ordered by stratum, on the device."""
