"""The interface between the networks, which produce outputs, and the targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from demur.artifact.manifest import PosteriorCheck, PriorCheck, RegressionPosteriorCheck, RegressionPriorCheck
from demur.features.tabular import TabularEncoder
from demur.features.tabular_fitting import BinningConfig
from demur.posterior.networks.rank1 import Member
from demur.posterior.target_decoding import TargetDecoder
from demur.train.splits import Indices

DEFAULT_DENSE_HIDDEN_SIZES = (1024, 256, 128)

type Targets = NDArray[np.int64] | NDArray[np.float64]
"""(row_count,) class indices, or numbers in the target's units."""


@dataclass(frozen=True)
class HeldOutOutputs:
    """Posterior samples of the outputs, for rows that the network was not fitted to."""

    outputs: Tensor
    """(output_count, sample_count, row_count)."""
    targets: Tensor
    """(row_count,), from `Likelihood.encode_targets`."""
    weights: Tensor
    """(row_count,) positive sample weights."""

    @property
    def effective_weights(self) -> Tensor:
        """The weights, scaled to sum to the effective row count (Kish 1965), for comparison with a penalty."""
        return self.weights * (self.weights.sum() / self.weights.square().sum())

    def apply_temperature(self, temperature: float) -> Self:
        return replace(self, outputs=self.outputs / temperature)

    def average_rows(self, values: Tensor) -> Tensor:
        """Return the weighted mean over the last axis: (..., row_count) -> (...)."""
        return (values * self.weights).mean(-1) / self.weights.mean()


@dataclass(frozen=True)
class StepSchedule:
    """The parts of a network's training schedule that depend on the type of target."""

    base_step_count: int = 300
    """The step limit for a table with no rows. It grows with the row count."""
    max_step_count: int = 2500
    full_budget_row_count: int = 3000
    budget_exponent: float = 1.0
    """A smaller table gets the fraction `(row_count / full_budget_row_count) ** budget_exponent` of the compute."""
    decay_fraction: float = 0.5
    """The learning rate falls linearly over this final fraction of the steps."""


class Likelihood(ABC):
    """The distribution of a target given a network's outputs, and the losses and checks that follow from it."""

    output_count: int
    initial_bias: Tensor
    """(output_count,) outputs that predict the marginal distribution of the targets."""
    ensemble_temperature_ratio: float = 1.0
    """The temperature of the mixture of all folds, over that of one fold."""
    binning = BinningConfig()
    """For the encoder of a rank-1 guide."""
    dense_hidden_sizes: tuple[int, ...] = DEFAULT_DENSE_HIDDEN_SIZES
    schedule = StepSchedule()

    @abstractmethod
    def create_members(
        self, encoder: TabularEncoder, row_count: int, hidden_sizes: Sequence[int] | None
    ) -> list[Member]:
        """Return the rank-1 members to train. `hidden_sizes` overrides the hidden layers of each that has any."""

    @abstractmethod
    def encode_targets(self, targets: Targets) -> Tensor:
        """Return the (row_count,) values that `observe_targets` takes."""

    def normalize_outputs(self, outputs: Tensor) -> Tensor:
        """Remove any degree of freedom that does not affect the distribution from (..., output_count)."""
        return outputs

    @abstractmethod
    def observe_targets(self, outputs: Tensor, targets: Tensor) -> None:
        """Observe `targets` (row_count,) at the site `obs`, given `outputs` (row_count, output_count), in a plate."""

    @abstractmethod
    def compute_held_out_loss(self, held_out: HeldOutOutputs) -> float:
        """Return the non-negative loss of the mixture of the samples, by which checkpoints are compared."""

    def fit_temperature(self, held_out: HeldOutOutputs) -> float:
        """Return the divisor of the outputs that calibrates them."""
        return 1.0

    def fit_target_decoder(self, held_out: HeldOutOutputs) -> TargetDecoder | None:
        """Return a decoder with calibrated noise, or None if the outputs are logits."""
        return None

    @abstractmethod
    def score_mixtures(self, members: Sequence[HeldOutOutputs], fractions: Tensor) -> Tensor:
        """Return total log likelihoods in nats: `fractions` (mixture_count, len(members)) -> (mixture_count,)."""

    @abstractmethod
    def check_prior(self, outputs: Tensor) -> PriorCheck | RegressionPriorCheck:
        """Summarize `outputs` (..., output_count), sampled from the prior."""

    @abstractmethod
    def check_posterior(
        self, predictions: Any, targets: Targets, weights: NDArray[np.float64], groups: Indices | None = None
    ) -> PosteriorCheck | RegressionPosteriorCheck:
        """Compare held-out `predictions` with the true `targets`.

        Args:
            predictions: The sampler's result, for rows that the guide was not fitted to.
            targets: (row_count,).
            weights: (row_count,) positive sample weights.
            groups: (row_count,) group indices, if the rows are not independent.

        Raises:
            ModelError: The guide does not improve on a constant prediction, or has collapsed to a point mass.
        """
