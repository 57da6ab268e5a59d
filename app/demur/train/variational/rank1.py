"""The rank-1 family: the Pyro model and guide of one ensemble member, batched over its folds."""

import math
from dataclasses import dataclass
from itertools import pairwise

import pyro
import torch
from pyro.distributions import Delta, Independent, Laplace, Normal
from torch import Tensor
from torch.nn import functional

from demur.config import Prior
from demur.posterior.networks.rank1 import Member, Rank1
from demur.posterior.noise import generate_noise
from demur.train.variational.base import (
    LOG_SCALE_SUFFIX,
    VALIDATION_SAMPLE_COUNT,
    VariationalNetwork,
    scale_elbo_terms,
)
from demur.train.variational.likelihoods.base import Likelihood
from demur.train.variational.muon import Muon
from demur.train.variational.priors import KL_WEIGHT, compute_weight_scale

GAIN_PRIOR_SCALE = 0.3
INITIAL_GAIN_SCALE = 0.15
PARTICLE_COUNT = 4
"""A batch is split into this many parts, each with its own sample of the gains."""
SCALE_LEARNING_RATE = 0.02
INPUT_GAIN_RATE_MULTIPLIER = 3
"""Multiplies the first layer's gain learning rate, so that irrelevant features vanish before they are overfitted."""


@dataclass(frozen=True)
class MemberHyperparameters:
    learning_rate: float = 7e-3
    use_muon: bool = True
    shrinkage: float = 0.001
    """The weight in the objective of the prior on the point-estimated parameters. The exact ELBO has 1."""
    sparsity: float = 0.0
    """The weight of the Laplace prior on the first layer's gains, which selects features. 0 uses `shrinkage`."""


class _IsotropicNormal(Independent):
    """A zero-mean Normal with one scale. An elementwise log density would take half of a training step."""

    def log_prob(self, value: Tensor) -> Tensor:
        scale, flat = self.base_dist.scale[0, 0, 0], value.flatten()
        density: Tensor = flat.dot(flat) / (-2 * scale**2) - len(flat) * (scale * math.sqrt(2 * math.pi)).log()
        return density


class _PointMass(Delta):
    """A Delta that skips the elementwise comparison when it is evaluated at its own tensor."""

    def log_prob(self, x: Tensor) -> Tensor:
        is_same_tensor = x.data_ptr() == self.v.data_ptr() and x.shape == self.v.shape
        density: Tensor = self.log_density if is_same_tensor else Delta.log_prob(self, x)
        return density


class MemberNetwork(VariationalNetwork):
    """Point-estimated weights and biases, with a Normal guide over a gain on each layer's inputs.

    In the methods, `fold_slice` selects the folds to sample, and `particle_count` must divide the row count.
    """

    def __init__(
        self,
        member: Member,
        hyperparameters: MemberHyperparameters,
        fold_count: int,
        prior: Prior,
        likelihood: Likelihood,
    ) -> None:
        super().__init__(likelihood)
        self.member, self.hyperparameters, self.prior = member, hyperparameters, prior
        self.name, self._output_layer_index = member.name, len(member.layer_sizes) - 2
        for layer_index, (input_size, output_size) in enumerate(pairwise(member.layer_sizes)):
            # The initial prediction is close to the marginal distribution, so even the first checkpoint is usable.
            is_output = layer_index == self._output_layer_index
            self.add_parameter(
                member.get_site_name(layer_index, "weight"),
                torch.randn(fold_count, input_size, output_size) * input_size**-0.5 * (0.1 if is_output else 1),
            )
            self.add_parameter(
                member.get_site_name(layer_index, "bias"),
                likelihood.initial_bias.repeat(fold_count, 1)
                if is_output
                else torch.randn(fold_count, output_size) / 10,
            )
            gain_site = member.get_site_name(layer_index, "gain")
            if self._has_stochastic_gain(layer_index):
                self.add_parameter(f"{gain_site}.loc", torch.ones(fold_count, input_size))
                self.add_parameter(
                    gain_site + LOG_SCALE_SUFFIX, torch.full((fold_count, input_size), math.log(INITIAL_GAIN_SCALE))
                )
                self.add_parameter(
                    f"{gain_site}.prior{LOG_SCALE_SUFFIX}",
                    torch.full((fold_count, 1), 0.0 if prior == "unit" else math.log(GAIN_PRIOR_SCALE)),
                    trainable=prior == "empirical",
                )
            else:
                self.add_parameter(gain_site, torch.ones(fold_count, input_size))

    def sample_outputs(
        self, features: Tensor, fold_slice: slice = slice(None), particle_count: int = PARTICLE_COUNT
    ) -> Tensor:
        fold_count, row_count, _ = features.shape
        hidden = features[..., : self.member.layer_sizes[0]]
        for layer_index, (input_size, output_size) in enumerate(pairwise(self.member.layer_sizes)):
            zero, samples = torch.zeros((), device=hidden.device), {}
            weight_prior = Normal(zero, compute_weight_scale(self.prior, input_size))
            priors = {
                "weight": _IsotropicNormal(weight_prior.expand((fold_count, input_size, output_size)), 3),
                "bias": Normal(zero, 1.0).expand((fold_count, output_size)).to_event(),
                "gain": Laplace(zero, 1.0).expand((fold_count, input_size)).to_event(),
            }
            for suffix, prior_weight in self._get_point_prior_weights(layer_index).items():
                with scale_elbo_terms(prior_weight):
                    samples[suffix] = pyro.sample(self.member.get_site_name(layer_index, suffix), priors[suffix])
            if self._has_stochastic_gain(layer_index):
                scale = self._get_parameter(layer_index, "gain.prior" + LOG_SCALE_SUFFIX)[fold_slice].exp()
                gain = self._sample_gain(layer_index, zero + 1, scale, particle_count).to(hidden.dtype)
                hidden = (hidden.reshape(fold_count, particle_count, -1, input_size) * gain).view(
                    fold_count, row_count, input_size
                )
            else:
                samples["weight"] = samples["weight"] * samples["gain"][..., None]
            hidden = torch.baddbmm(
                samples["bias"][:, None].to(hidden.dtype), hidden, samples["weight"].to(hidden.dtype)
            )
            if layer_index < self._output_layer_index:
                hidden = getattr(functional, self.member.activation)(hidden)
        return hidden.float()

    def run_guide(
        self,
        features: Tensor | None = None,
        targets: Tensor | None = None,
        fold_slice: slice = slice(None),
        particle_count: int = PARTICLE_COUNT,
    ) -> None:
        for layer_index in range(self._output_layer_index + 1):
            for suffix, prior_weight in self._get_point_prior_weights(layer_index).items():
                value = self._get_parameter(layer_index, suffix)[fold_slice]
                with scale_elbo_terms(prior_weight):
                    pyro.sample(
                        self.member.get_site_name(layer_index, suffix),
                        _PointMass(value, event_dim=value.dim()),  # type: ignore[no-untyped-call]
                    )
            if self._has_stochastic_gain(layer_index):
                loc = self._get_parameter(layer_index, "gain.loc")[fold_slice]
                log_scale = self._get_parameter(layer_index, "gain" + LOG_SCALE_SUFFIX)[fold_slice]
                self._sample_gain(layer_index, loc[:, None, None], log_scale.exp(), particle_count)

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        base_rate = self.hyperparameters.learning_rate
        hidden_weight_names = [self.member.get_site_name(index, "weight") for index in range(self._output_layer_index)]
        muon_parameters: list[Tensor] = []
        adam_groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.site_parameters.items():
            if self.hyperparameters.use_muon and name in hidden_weight_names:
                muon_parameters.append(parameter)
            else:
                multiplier = INPUT_GAIN_RATE_MULTIPLIER if name == self.member.get_site_name(0, "gain") else 1
                rate = SCALE_LEARNING_RATE if name.endswith(LOG_SCALE_SUFFIX) else base_rate * multiplier
                adam_groups.setdefault(rate, []).append(parameter)
        adam = torch.optim.Adam(
            [{"params": group, "lr": rate} for rate, group in adam_groups.items()], betas=(0.9, 0.98), fused=True
        )
        return [adam, Muon(muon_parameters, base_rate)] if muon_parameters else [adam]

    def compute_posterior_outputs(self, features: Tensor) -> Tensor:
        family, parameters = Rank1((self.member,), fold_count=1), self.export_parameters()
        noise = generate_noise(
            VALIDATION_SAMPLE_COUNT, family.get_noise_size(parameters), VALIDATION_SAMPLE_COUNT, seed=0
        ).to(features.device)
        fold_outputs = [
            family.bind_noise(select_fold(parameters, fold_index), noise, features.dtype)(fold_features.float())
            for fold_index, fold_features in enumerate(features)
        ]
        return torch.stack(fold_outputs, dim=2)

    def _get_parameter(self, layer_index: int, suffix: str) -> Tensor:
        return self.site_parameters[self.member.get_site_name(layer_index, suffix)]

    def _has_stochastic_gain(self, layer_index: int) -> bool:
        """The first layer's gain is a point estimate, unless it is the only layer."""
        return layer_index > 0 or self._output_layer_index == 0

    def _get_point_prior_weights(self, layer_index: int) -> dict[str, float]:
        """Return the prior's weight for each point-estimated site of the layer, by the site's suffix."""
        weights = dict.fromkeys(("weight", "bias"), self.hyperparameters.shrinkage)
        gain_weight = self.hyperparameters.sparsity or self.hyperparameters.shrinkage
        return weights if self._has_stochastic_gain(layer_index) else weights | {"gain": gain_weight}

    def _sample_gain(self, layer_index: int, loc: Tensor, scale: Tensor, particle_count: int) -> Tensor:
        """Return gains with shape (fold_count, particle_count, 1, input_size)."""
        shape = (len(scale), particle_count, 1, self.member.layer_sizes[layer_index])
        with scale_elbo_terms(KL_WEIGHT / particle_count):
            distribution = Normal(loc, scale[:, None, None]).expand(shape).to_event()
            return pyro.sample(self.member.get_site_name(layer_index, "gain"), distribution)


def select_fold(parameters: dict[str, Tensor], fold_index: int) -> dict[str, Tensor]:
    """Return one fold's parameters: (fold_count, ...) -> (1, ...)."""
    return {name: value[fold_index : fold_index + 1] for name, value in parameters.items()}
