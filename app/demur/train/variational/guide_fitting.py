"""Fitting of a guide of either family to encoded rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.artifact.manifest import CurvePoint, PriorCheck, RegressionPriorCheck
from demur.config import TrainingConfig
from demur.features.tabular import TabularEncoder
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.rank1 import Rank1
from demur.posterior.networks.torch_ops import supports_bfloat16
from demur.posterior.sampler import PosteriorConfig, Sampler
from demur.predictions import Predictions
from demur.progress import ProgressCallback
from demur.train.splits import Fold, Indices, subsample_indices
from demur.train.variational.base import VariationalNetwork
from demur.train.variational.dense import DenseNetwork
from demur.train.variational.ensemble_weights import fit_member_weights
from demur.train.variational.likelihoods.base import HeldOutOutputs, Likelihood, Targets
from demur.train.variational.member_configs import MEMBER_HYPERPARAMETERS
from demur.train.variational.rank1 import MemberNetwork, select_fold
from demur.train.variational.svi import HeldOutSet, train_network

MAX_WEIGHTING_OUTPUT_COUNT, MAX_WEIGHTING_ROW_COUNT = 200_000, 10_000
"""Per fold, the limits on rows x outputs and on rows for fitting the temperatures and member weights."""
HELD_OUT_SAMPLE_COUNT = 32
PRIOR_SAMPLE_COUNT, PRIOR_ROW_COUNT = 24, 64


@dataclass(frozen=True)
class TrainingJob:
    """The inputs for fitting a guide."""

    config: TrainingConfig
    features: NDArray[np.float32]
    """(row_count, feature_count), from `encoder`."""
    targets: Targets
    weights: NDArray[np.float64]
    """(row_count,) positive sample weights with a mean of 1."""
    likelihood: Likelihood
    encoder: TabularEncoder
    folds: list[Fold]
    device: torch.device
    progress: ProgressCallback


@dataclass(frozen=True)
class TrainingResult:
    """A fitted guide and its diagnostics."""

    posterior: PosteriorConfig
    parameters: dict[str, Tensor]
    learning_curve: list[CurvePoint]
    prior_check: PriorCheck | RegressionPriorCheck
    held_out_indices: Indices
    held_out_predictions: Predictions
    """For each of `held_out_indices`, the prediction of the fold that was not fitted to that row."""


def fit_dense_guide(job: TrainingJob) -> TrainingResult:
    """Fit one dense network, on the first of `job.folds`."""
    job, likelihood = replace(job, folds=job.folds[:1]), job.likelihood
    layer_sizes = [
        job.encoder.feature_count,
        *(job.config.hidden or likelihood.dense_hidden_sizes),
        likelihood.output_count,
    ]
    network = DenseNetwork(layer_sizes, job.config.prior, likelihood)
    curve, prior_check, (outputs,) = _train_networks(job, [network])
    parameters = _export_to_cpu([network])
    posterior = _calibrate_posterior(job, network.family, outputs, group_size=4)
    return TrainingResult(posterior, parameters, curve, prior_check, *_predict_held_out(job, posterior, [parameters]))


def fit_rank1_guide(job: TrainingJob) -> TrainingResult:
    """Fit every candidate member on every fold, and keep the members that get a nonzero weight."""
    fold_count, likelihood = len(job.folds), job.likelihood
    networks = [
        MemberNetwork(member, MEMBER_HYPERPARAMETERS[member.name], fold_count, job.config.prior, likelihood)
        for member in likelihood.create_members(job.encoder, len(job.targets), job.config.hidden)
    ]
    curve, prior_check, member_outputs = _train_networks(job, networks)
    temperatures = [likelihood.fit_temperature(outputs) for outputs in member_outputs]
    member_outputs = list(map(HeldOutOutputs.apply_temperature, member_outputs, temperatures, strict=True))
    member_weights = fit_member_weights(likelihood, member_outputs)
    members = tuple(
        replace(network.member, weight=weight, temperature=temperature)
        for network, weight, temperature in zip(networks, member_weights, temperatures, strict=True)
        if weight
    )
    parameters = _export_to_cpu(list(compress(networks, member_weights)))
    samples = [
        member.outputs for member, weight in zip(member_outputs, member_weights, strict=True) for _ in range(weight)
    ]
    mixture_outputs = replace(member_outputs[0], outputs=torch.cat(samples, dim=1))
    fold_posterior = _calibrate_posterior(job, Rank1(members, fold_count=1), mixture_outputs, group_size=2)
    held_out = _predict_held_out(job, fold_posterior, [select_fold(parameters, index) for index in range(fold_count)])
    posterior = replace(
        fold_posterior,
        network=Rank1(members, fold_count),
        temperature=round(fold_posterior.temperature * likelihood.ensemble_temperature_ratio, 3),
    )
    return TrainingResult(posterior, parameters, curve, prior_check, *held_out)


def _train_networks(
    job: TrainingJob, networks: Sequence[VariationalNetwork]
) -> tuple[list[CurvePoint], PriorCheck | RegressionPriorCheck, list[HeldOutOutputs]]:
    """Train `networks` in order. Return the learning curves, the prior check and each network's held-out outputs."""
    dtype = torch.bfloat16 if supports_bfloat16(job.device) else torch.float32
    features = torch.from_numpy(job.features).to(job.device, dtype)
    targets = job.likelihood.encode_targets(job.targets).to(job.device)
    prior_outputs = _sample_prior([network.to(job.device) for network in networks], features, len(job.folds))
    curve: list[CurvePoint] = []
    for network in networks:
        best_previous_loss = min((point.held_out_loss for point in curve), default=math.inf)
        curve += train_network(network, features, targets, job.weights, job.folds, job.progress, best_previous_loss)
    rows_per_fold = min(
        MAX_WEIGHTING_OUTPUT_COUNT // job.likelihood.output_count,
        MAX_WEIGHTING_ROW_COUNT,
        *(len(fold.held_out_indices) for fold in job.folds),
    )
    held_out_indices = np.stack([subsample_indices(fold.held_out_indices, rows_per_fold) for fold in job.folds])
    held_out_set = HeldOutSet.select_rows(features, targets, job.weights, held_out_indices)
    return curve, job.likelihood.check_prior(prior_outputs), list(map(held_out_set.compute_outputs, networks))


@torch.no_grad()
def _sample_prior(networks: Sequence[VariationalNetwork], features: Tensor, fold_count: int) -> Tensor:
    """Return outputs (sample_count, PRIOR_ROW_COUNT, output_count) for random rows of `features`, on the CPU."""
    batch = features[torch.randint(len(features), (fold_count, PRIOR_ROW_COUNT))]
    # Without a guide trace to replay, the model samples every site from its prior.
    return torch.cat([network.sample_outputs(batch) for network in networks for _ in range(PRIOR_SAMPLE_COUNT)]).cpu()


def _calibrate_posterior(
    job: TrainingJob, family: Dense | Rank1, held_out: HeldOutOutputs, group_size: int
) -> PosteriorConfig:
    return PosteriorConfig(
        family,
        job.likelihood.output_count,
        job.encoder.feature_count,
        HELD_OUT_SAMPLE_COUNT,
        group_size,
        temperature=job.likelihood.fit_temperature(held_out),
        target_decoder=job.likelihood.fit_target_decoder(held_out),
    )


def _predict_held_out(
    job: TrainingJob, posterior: PosteriorConfig, fold_parameters: list[dict[str, Tensor]]
) -> tuple[Indices, Predictions]:
    """Return the held-out row indices of all folds, and each row's prediction from its fold's parameters."""
    batches = [
        Sampler(posterior, parameters, job.device)(job.features[fold.held_out_indices])
        for fold, parameters in zip(job.folds, fold_parameters, strict=True)
    ]
    return np.concatenate([fold.held_out_indices for fold in job.folds]), Predictions.concatenate_batches(batches)


def _export_to_cpu(networks: Sequence[VariationalNetwork]) -> dict[str, Tensor]:
    return {name: value.cpu() for network in networks for name, value in network.export_parameters().items()}
