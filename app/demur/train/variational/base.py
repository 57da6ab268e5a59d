"""The base class of both families' Pyro networks."""

from abc import ABC, abstractmethod
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from demur.train.variational.likelihoods.base import Likelihood

LOG_SCALE_SUFFIX = ".log_scale"
VALIDATION_SAMPLE_COUNT = 4
"""The number of posterior samples in `compute_posterior_outputs`."""


class VariationalNetwork(nn.Module, ABC):
    """A Pyro model and guide with independent parameters for each cross-validation fold.

    `features` has shape (fold_count, row_count, feature_count), and `targets` (fold_count, row_count).
    Parameters are stored in the module under their site names, never in Pyro's global parameter store.
    """

    name: str
    likelihood_scale: float = 1.0
    """The training row count over the batch size, so that a batch's log likelihood estimates the table's."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__()
        self.likelihood = likelihood
        self.site_parameters: dict[str, nn.Parameter] = {}

    def add_parameter(self, name: str, initial_value: Tensor, trainable: bool = True) -> None:
        self.site_parameters[name] = nn.Parameter(initial_value, requires_grad=trainable)
        self.register_parameter(name.replace(".", "_"), self.site_parameters[name])

    @abstractmethod
    def sample_outputs(self, features: Tensor) -> Tensor:
        """Sample every latent site from its prior. Return (fold_count, row_count, output_count)."""

    @abstractmethod
    def run_guide(self, features: Tensor | None = None, targets: Tensor | None = None) -> None:
        """Sample every latent site from the guide. The arguments are unused: Pyro passes the model's."""

    @abstractmethod
    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return optimizers that together cover each parameter once."""

    @abstractmethod
    def compute_posterior_outputs(self, features: Tensor) -> Tensor:
        """Return (output_count, sample_count, fold_count, row_count) from the serving code, with fixed noise."""

    def run_model(self, features: Tensor, targets: Tensor) -> None:
        """Sample the latent sites, and observe `targets` at the site `obs`."""
        outputs = self.sample_outputs(features).flatten(0, 1)
        with pyro.plate("rows", len(outputs)), scale_elbo_terms(self.likelihood_scale):
            self.likelihood.observe_targets(outputs, targets.flatten())

    def export_parameters(self) -> dict[str, Tensor]:
        """Return the parameters in their saved form, with log scales converted to standard deviations."""
        return {
            _to_saved_name(name): (parameter.exp() if name.endswith(LOG_SCALE_SUFFIX) else parameter).detach()
            for name, parameter in self.site_parameters.items()
        }

    @torch.no_grad()
    def load_parameters(self, tensors: dict[str, Tensor]) -> None:
        """Copy the parameters from `tensors`, which has the form that `export_parameters` returns."""
        for name, parameter in self.site_parameters.items():
            saved_value = tensors[_to_saved_name(name)]
            parameter.copy_(saved_value.log() if name.endswith(LOG_SCALE_SUFFIX) else saved_value)


def scale_elbo_terms(weight: float) -> Any:
    """Return a context manager that multiplies the ELBO terms of the enclosed sites by `weight`."""
    return poutine.scale(scale=weight)


def _to_saved_name(name: str) -> str:
    return name.removesuffix(LOG_SCALE_SUFFIX) + ".scale" if name.endswith(LOG_SCALE_SUFFIX) else name
