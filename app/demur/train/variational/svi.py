"""Stochastic variational inference, with weight averaging and early stopping on held-out rows."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from demur.artifact.manifest import CurvePoint
from demur.errors import ModelError, format_option
from demur.progress import ProgressCallback
from demur.train.splits import Fold, Indices, subsample_indices
from demur.train.variational.base import VariationalNetwork
from demur.train.variational.likelihoods.base import HeldOutOutputs

BATCH_SIZE_BY_MAX_ROW_COUNT = {2000: 128, 10_000: 256, 100_000: 512, math.inf: 1024}
MIN_STEP_COUNT = 300
COMPUTE_BUDGET = 1.1e12
"""Per network, in parameters x rows; more for a large table. A wall-clock limit would be nondeterministic."""
STEPS_PER_HELD_OUT_ROW = 2.5
"""A small table gets fewer steps: with separable classes, its loss would never stop falling."""
STEP_OVERHEAD_ROW_COUNT = 512
"""The optimizer and the priors cost about as much as this many additional rows in a batch."""
WARMUP_STEP_COUNT = 10
"""The learning rate rises linearly for this many steps."""
AVERAGING_RATE = 8
"""The averaged weights cover about the last `1 / AVERAGING_RATE` of the steps."""
EPOCH_OFFSET_STEP = (5**0.5 - 1) / 2
"""The golden ratio, whose multiples modulo 1 cover the unit interval evenly."""
VALIDATION_ROW_COUNT = 8000
VALIDATION_STEP_RATIO, MIN_VALIDATION_INTERVAL = 1.12, 10
"""Validation steps grow geometrically by this ratio, and are at least this many steps apart."""
EARLY_STOPPING_STEP_RATIO, EARLY_STOPPING_EXTRA_STEPS = 1.5, 100
"""Training stops at this multiple of the last step with a significant improvement, plus this many steps."""
MIN_RELATIVE_IMPROVEMENT, MIN_ABSOLUTE_IMPROVEMENT = 5e-4, 1e-4
"""A smaller improvement updates the best checkpoint, but does not postpone early stopping."""
PRUNING_LOSS_RATIO, PRUNING_START_STEP = 1.25, 400
"""From this step, training stops if the loss exceeds that of a previous network by this factor."""


@dataclass(frozen=True)
class HeldOutSet:
    """Rows held out of each fold. Each tensor starts with the axes (fold_count, row_count)."""

    features: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def select_rows(cls, features: Tensor, targets: Tensor, weights: NDArray[np.float64], indices: Indices) -> Self:
        """Select `indices` (fold_count, row_count) from the whole table."""
        rows = torch.from_numpy(indices).to(features.device)
        return cls(features[rows], targets[rows], torch.from_numpy(weights[indices]).float().to(features.device))

    @torch.no_grad()
    def compute_outputs(self, network: VariationalNetwork) -> HeldOutOutputs:
        outputs = network.compute_posterior_outputs(self.features)
        return HeldOutOutputs(outputs.flatten(2), self.targets.flatten(), self.weights.flatten())


def train_network(
    network: VariationalNetwork,
    features: Tensor,
    targets: Tensor,
    weights: NDArray[np.float64],
    folds: Sequence[Fold],
    progress: ProgressCallback,
    best_previous_loss: float,
) -> list[CurvePoint]:
    """Train `network` in place, restore its best checkpoint, and return the learning curve.

    All folds stop at the same step, so that none overfits its own held-out rows.

    Args:
        network: Has one set of parameters for each of `folds`.
        features: (row_count, feature_count), on the network's device.
        targets: (row_count,), from the likelihood's `encode_targets`.
        weights: (row_count,) positive sample weights.
        folds: Row indices into `features`, `targets` and `weights`.
        progress: Called after each validation.
        best_previous_loss: The lowest held-out loss of the networks trained before this one, or infinity.
    """
    schedule = network.likelihood.schedule
    train_row_count = min(len(fold.train_indices) for fold in folds)
    batch_size, step_count = _plan_steps(network, len(targets), len(folds))
    batches = _generate_batches(folds, weights, batch_size, step_count).to(features.device)
    validation_set = HeldOutSet.select_rows(features, targets, weights, _select_validation_indices(folds))

    def compute_rate_multiplier(completed_steps: int) -> float:
        warmup_multiplier = (completed_steps + 1) / WARMUP_STEP_COUNT
        return min(warmup_multiplier, 1, (step_count - completed_steps) / (schedule.decay_fraction * step_count))

    network.likelihood_scale = train_row_count / batch_size
    elbo = TraceMeanField_ELBO(max_plate_nesting=1)
    schedulers = [LambdaLR(optimizer, compute_rate_multiplier) for optimizer in network.create_optimizers()]
    averaged_network, best_state = copy.deepcopy(network), copy.deepcopy(network.state_dict())
    curve: list[CurvePoint] = []
    batch_losses: list[Tensor] = []
    best_loss, improved_loss, improved_step, next_validation_step = math.inf, math.inf, 0, MIN_VALIDATION_INTERVAL
    for step, batch in enumerate(batches, start=1):
        network.zero_grad()
        loss = (
            elbo.differentiable_loss(network.run_model, network.run_guide, features[batch], targets[batch])
            / train_row_count
        )
        loss.backward()
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()
        batch_losses.append(loss.detach())
        with torch.no_grad():
            for average, parameter in zip(averaged_network.parameters(), network.parameters(), strict=True):
                average.lerp_(parameter, min(1.0, AVERAGING_RATE / step))
            if step < min(next_validation_step, step_count):
                continue
            held_out_loss = network.likelihood.compute_held_out_loss(validation_set.compute_outputs(averaged_network))
        training_loss = torch.stack(batch_losses).mean().item() / len(folds)
        if not np.isfinite([held_out_loss, training_loss]).all():
            raise ModelError(
                f"Training of {network.name} diverged: the loss is not finite at step {step}. "
                f"Use {format_option('prior', 'fan-in')}, or smaller widths in {format_option('hidden')}.",
                code="training_failed",
            )
        curve.append(
            CurvePoint(member=network.name, step=step, training_loss=training_loss, held_out_loss=held_out_loss)
        )
        batch_losses, next_validation_step = [], max(step + MIN_VALIDATION_INTERVAL, int(step * VALIDATION_STEP_RATIO))
        if held_out_loss < best_loss:
            best_loss, best_state = held_out_loss, copy.deepcopy(averaged_network.state_dict())
        if held_out_loss < min(
            improved_loss * (1 - MIN_RELATIVE_IMPROVEMENT), improved_loss - MIN_ABSOLUTE_IMPROVEMENT
        ):
            improved_loss, improved_step = held_out_loss, step
        stop_step = min(step_count, EARLY_STOPPING_STEP_RATIO * improved_step + EARLY_STOPPING_EXTRA_STEPS)
        progress(f"Fitting {network.name}", min(1, step / stop_step))
        if step >= stop_step or (step >= PRUNING_START_STEP and best_loss > PRUNING_LOSS_RATIO * best_previous_loss):
            break
    network.load_state_dict(best_state)
    return curve


def _plan_steps(network: VariationalNetwork, row_count: int, fold_count: int) -> tuple[int, int]:
    """Return the batch size and the maximum step count."""
    batch_size = next(size for max_rows, size in BATCH_SIZE_BY_MAX_ROW_COUNT.items() if row_count <= max_rows)
    step_cost = sum(parameter.numel() for parameter in network.parameters()) * (batch_size + STEP_OVERHEAD_ROW_COUNT)
    schedule = network.likelihood.schedule
    budget_fraction = min(1, row_count / schedule.full_budget_row_count) ** schedule.budget_exponent
    budget = COMPUTE_BUDGET * max(1, batch_size / 512) * budget_fraction
    step_count = min(schedule.base_step_count + STEPS_PER_HELD_OUT_ROW * row_count / fold_count, budget / step_cost)
    return batch_size, int(np.clip(step_count, MIN_STEP_COUNT, schedule.max_step_count))


def _generate_batches(folds: Sequence[Fold], weights: NDArray[np.float64], batch_size: int, step_count: int) -> Tensor:
    """Return training row indices (step_count, fold_count, batch_size), in proportion to `weights`.

    Each epoch is a shuffled systematic sample, so with equal weights it has every row once.
    """
    fold_batches = []
    for fold in folds:
        row_count, cumulative_weights = len(fold.train_indices), weights[fold.train_indices].cumsum()
        epoch_count = math.ceil(step_count * batch_size / row_count)
        offsets = (0.5 + EPOCH_OFFSET_STEP * np.arange(epoch_count)[:, None]) % 1
        positions = (torch.rand(epoch_count, row_count).argsort(1).numpy() + offsets).ravel()[: step_count * batch_size]
        selected = cumulative_weights[:-1].searchsorted(positions * (cumulative_weights[-1] / row_count), "right")
        fold_batches.append(torch.from_numpy(fold.train_indices[selected]).view(step_count, batch_size))
    return torch.stack(fold_batches, dim=1)


def _select_validation_indices(folds: Sequence[Fold]) -> Indices:
    """Return held-out row indices (fold_count, row_count). A smaller fold repeats rows to reach `row_count`."""
    row_count = min(VALIDATION_ROW_COUNT // len(folds), max(len(fold.held_out_indices) for fold in folds))
    return np.stack([np.resize(subsample_indices(fold.held_out_indices, row_count), row_count) for fold in folds])
