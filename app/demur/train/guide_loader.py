"""`load_guide`: reconstruct the Pyro model and guide of a saved model."""

from collections.abc import Callable, Sequence
from itertools import count
from os import PathLike
from typing import cast

import pyro
import torch
from pyro.distributions import Categorical, Normal
from torch import Tensor

from demur.artifact.model import Model
from demur.config import Prior
from demur.errors import ModelError
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.rank1 import Rank1
from demur.posterior.target_decoding import TargetDecoder
from demur.table.input_conversion import read_rows
from demur.table.parsing.row_parser import RowParser
from demur.train.rng_state import isolate_rng_state
from demur.train.variational.base import VariationalNetwork
from demur.train.variational.dense import DenseNetwork
from demur.train.variational.likelihoods.categorical import CategoricalLikelihood
from demur.train.variational.likelihoods.regression import RegressionLikelihood
from demur.train.variational.likelihoods.target_scaling import TargetScaling
from demur.train.variational.member_configs import MEMBER_HYPERPARAMETERS
from demur.train.variational.rank1 import MemberNetwork

_GUIDE_COUNTER = count()
"""Gives each loaded guide a unique name in Pyro's parameter store."""


def load_guide(path: str | PathLike[str]) -> tuple[Callable[..., Tensor], Callable[..., None]]:
    """Return `model(rows, labels=None)` and `guide(rows, labels=None)`, for use with `Predictive` or `SVI`.

    `rows` holds raw values in any form that `Predictor.predict` accepts, or is a 2-D tensor. The model observes
    `labels`, with shape (row_count,), at the site `obs`.

    For a classifier, `labels` holds class indices. The model returns the calibrated probabilities, with shape
    (row_count, class_count), and records them at the site `probabilities`.

    For regression, `labels` is in the target's units and `obs` is Normal. The model records its parameters at the
    sites `mean` and `noise_std`, and returns the mean. Both are float64, with shape (row_count,).

    Args:
        path: The directory of a trained model. An imported model raises `ModelError`.
    """
    model = Model.load(path)
    if model.manifest.record.origin != "trained":
        raise ModelError(
            f"{path} was imported and contains no Pyro code. Use its original model and guide.",
            code="unsupported_model",
        )
    with isolate_rng_state(seed=0):
        program = _RestoredProgram(model)
    return program.run_model, program.run_guide


class _ClassificationHead:
    """The sites that follow a classifier's network."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        self.likelihood = CategoricalLikelihood(classes)

    def observe_labels(self, outputs: Tensor, labels: Tensor | None) -> Tensor:
        pyro.sample("obs", Categorical(logits=outputs), obs=labels)
        return pyro.deterministic("probabilities", outputs.softmax(-1), event_dim=1)


class _RegressionHead:
    """The sites that follow a regression network. `RegressionLikelihood` observes normalized, tempered residuals."""

    def __init__(self, decoder: TargetDecoder) -> None:
        self.likelihood, self._decoder = RegressionLikelihood(TargetScaling(decoder)), decoder

    def observe_labels(self, outputs: Tensor, labels: Tensor | None) -> Tensor:
        # float64, so that a target with a large offset loses no precision.
        centered_mean, noise_std, *_ = self._decoder.decode_outputs(outputs.T).double()
        mean = pyro.deterministic("mean", centered_mean + self._decoder.center, event_dim=0)
        pyro.sample("obs", Normal(mean, pyro.deterministic("noise_std", noise_std, event_dim=0)), obs=labels)
        return mean


class _RestoredProgram:
    """A Pyro model and guide over raw rows, with the parameters of a saved model."""

    def __init__(self, model: Model) -> None:
        self._manifest, self._module_name = model.manifest, f"demur_{next(_GUIDE_COUNTER)}"
        self._parser = RowParser(model.manifest.table)
        posterior, prior = model.manifest.posterior, cast(Prior, model.manifest.record.prior)
        self._family = family = posterior.network
        decoder = posterior.target_decoder
        self._head = _ClassificationHead(model.manifest.table.classes) if decoder is None else _RegressionHead(decoder)
        likelihood = self._head.likelihood
        self._members: list[MemberNetwork] = []
        if isinstance(family, Rank1):
            self._members = [
                MemberNetwork(member, MEMBER_HYPERPARAMETERS[member.name], family.fold_count, prior, likelihood)
                for member in family.members
            ]
        self._networks: Sequence[VariationalNetwork] = self._members or [
            DenseNetwork(
                [posterior.feature_count, *cast(Dense, family).get_layer_sizes(model.tensors)], prior, likelihood
            )
        ]
        for network in self._networks:
            network.load_parameters(model.tensors)
        self._module = torch.nn.ModuleList(self._networks).eval()

    def run_model(self, rows: object, labels: Tensor | None = None) -> Tensor:
        values = read_rows(rows.numpy() if isinstance(rows, Tensor) else rows, self._manifest.table, self._parser)
        features = torch.from_numpy(self._manifest.encoder(values)[0])[None]
        if isinstance(self._family, Rank1):
            member_index, fold_slice = _sample_mixture_component(self._family)
            # Every member's sites are sampled, because Predictive requires the same sites in each trace.
            samples = [member.sample_outputs(features, fold_slice, particle_count=1) for member in self._members]
            outputs = samples[member_index] / self._family.members[member_index].temperature
        else:
            outputs = self._networks[0].sample_outputs(features)
        outputs = outputs[0] / self._manifest.posterior.temperature
        with pyro.plate("rows", len(outputs)):
            return self._head.observe_labels(outputs, labels)

    def run_guide(self, rows: object = None, labels: Tensor | None = None) -> None:
        pyro.module(self._module_name, self._module)
        if isinstance(self._family, Rank1):
            _, fold_slice = _sample_mixture_component(self._family)
            for member in self._members:
                member.run_guide(fold_slice=fold_slice, particle_count=1)
        else:
            self._networks[0].run_guide()


def _sample_mixture_component(family: Rank1) -> tuple[int, slice]:
    """Sample the sites `member` and `fold`. Return the member's index and a slice that selects the fold."""
    weights = torch.tensor([float(member.weight) for member in family.members])
    member_index = int(pyro.sample("member", Categorical(weights)))
    fold_index = int(pyro.sample("fold", Categorical(torch.ones(family.fold_count))))
    return member_index, slice(fold_index, fold_index + 1)
