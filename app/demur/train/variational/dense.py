"""The dense family: a Normal prior and a mean-field Normal guide on every weight and bias."""

import math
from collections.abc import Sequence
from itertools import pairwise

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor
from torch.nn.functional import linear

from demur.config import Prior
from demur.posterior.networks.dense import Dense
from demur.posterior.noise import generate_noise
from demur.train.variational.base import (
    LOG_SCALE_SUFFIX,
    VALIDATION_SAMPLE_COUNT,
    VariationalNetwork,
    scale_elbo_terms,
)
from demur.train.variational.likelihoods.base import DEFAULT_DENSE_HIDDEN_SIZES, Likelihood
from demur.train.variational.priors import KL_WEIGHT, compute_weight_scale

INITIAL_SCALE_RATIO = 0.05
"""The guide's initial scale over that of its means. At the prior's scale, sampling noise dominates the gradient."""
MEAN_LEARNING_RATE, SCALE_LEARNING_RATE = 1e-3, 4e-3
"""For the means at `DEFAULT_DENSE_HIDDEN_SIZES`, and for the log scales."""


class DenseNetwork(VariationalNetwork):
    """A ReLU network for a single fold. `layer_sizes` runs from the feature count to the output count."""

    name = "dense"

    def __init__(self, layer_sizes: Sequence[int], prior: Prior, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.family = Dense(layer_count=len(layer_sizes) - 1)
        # A narrower network has larger weights, which need larger steps.
        self._mean_learning_rate = MEAN_LEARNING_RATE * (max(DEFAULT_DENSE_HIDDEN_SIZES) / max(layer_sizes[1:])) ** 0.5
        self._site_names: list[str] = []
        for layer_index, (input_size, output_size) in enumerate(pairwise(layer_sizes)):
            for suffix, shape in (("weight", (output_size, input_size)), ("bias", (output_size,))):
                site, mean_scale = f"layer{layer_index}.{suffix}", input_size**-0.5
                self._site_names.append(site)
                self.add_parameter(f"{site}.loc", torch.randn(shape) * mean_scale)
                self.add_parameter(
                    site + LOG_SCALE_SUFFIX, torch.full(shape, math.log(INITIAL_SCALE_RATIO * mean_scale))
                )
                self.add_parameter(
                    f"{site}.prior{LOG_SCALE_SUFFIX}",
                    torch.tensor(math.log(compute_weight_scale(prior, input_size))),
                    trainable=prior == "empirical",
                )

    def sample_outputs(self, features: Tensor) -> Tensor:
        samples = []
        with scale_elbo_terms(KL_WEIGHT):
            for site in self._site_names:
                shape = self.site_parameters[f"{site}.loc"].shape
                scale = self.site_parameters[f"{site}.prior{LOG_SCALE_SUFFIX}"].exp()
                samples.append(pyro.sample(site, Normal(0.0, scale).expand(shape).to_event(len(shape))))
        hidden = features
        for layer_index, (weight, bias) in enumerate(zip(samples[::2], samples[1::2], strict=True)):
            hidden = linear(hidden.relu() if layer_index else hidden, weight.to(hidden.dtype), bias.to(hidden.dtype))
        return self.likelihood.normalize_outputs(hidden.float())

    def run_guide(self, features: Tensor | None = None, targets: Tensor | None = None) -> None:
        with scale_elbo_terms(KL_WEIGHT):
            for site in self._site_names:
                loc, scale = self.site_parameters[f"{site}.loc"], self.site_parameters[site + LOG_SCALE_SUFFIX].exp()
                pyro.sample(site, Normal(loc, scale).to_event(loc.dim()))

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        groups = [
            {"params": [value for name, value in self.site_parameters.items() if name.endswith(suffix)], "lr": rate}
            for suffix, rate in ((".loc", self._mean_learning_rate), (LOG_SCALE_SUFFIX, SCALE_LEARNING_RATE))
        ]
        return [torch.optim.Adam(groups, fused=True)]

    def compute_posterior_outputs(self, features: Tensor) -> Tensor:
        parameters = self.export_parameters()
        noise = generate_noise(
            VALIDATION_SAMPLE_COUNT, self.family.get_noise_size(parameters), VALIDATION_SAMPLE_COUNT, seed=0
        ).to(features.device)
        return self.family.bind_noise(parameters, noise, features.dtype)(features[0].float())[:, :, None]
