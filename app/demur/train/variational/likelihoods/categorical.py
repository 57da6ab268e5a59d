"""Classification: the outputs are the logits of a Categorical distribution."""

import math
from collections.abc import Sequence

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from pyro.distributions import Categorical
from scipy.optimize import minimize_scalar
from torch import Tensor

from demur.artifact.manifest import ClassCheck, PosteriorCheck, PriorCheck
from demur.decision.metrics import MIN_PROBABILITY
from demur.features.tabular import TabularEncoder
from demur.posterior.networks.rank1 import Member
from demur.predictions import ClassificationPredictions
from demur.train.splits import Indices
from demur.train.variational.likelihoods.base import HeldOutOutputs, Likelihood, Targets
from demur.train.variational.member_configs import create_classification_members
from demur.train.variational.predictive_checks import validate_improvement, validate_spread

TEMPERATURE_RANGE = (0.4, 4.0)
LOG_TEMPERATURE_PRIOR_SCALE = 0.15
"""The standard deviation of a Normal prior on the log temperature, which dominates a few dozen rows."""
VALIDATION_TEMPERATURES = (0.8, 1.0, 1.25, 1.6)
"""Temperature scaling corrects overconfidence later, so a checkpoint's loss is its minimum over these."""
MIN_LIKELIHOOD = 1e-12
PRIOR_BIN_COUNT, SATURATION_THRESHOLD = 20, 0.99
REPLICATE_COUNT, MAX_SIMULATION_BIN_COUNT = 400, 200


class CategoricalLikelihood(Likelihood):
    """The training rows' `targets` and `weights`, both (row_count,), only determine `initial_bias`."""

    # The mixture of all folds is less confident than the single fold on which the temperature is fitted.
    ensemble_temperature_ratio = 0.96

    def __init__(
        self,
        classes: Sequence[str],
        targets: NDArray[np.int64] | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.classes, self.output_count = classes, len(classes)
        counts = np.zeros(len(classes)) if targets is None else np.bincount(targets, weights, len(classes))
        smoothed_counts = torch.from_numpy(counts + 1.0).float()
        self.initial_bias = (smoothed_counts / smoothed_counts.sum()).log()

    def create_members(
        self, encoder: TabularEncoder, row_count: int, hidden_sizes: Sequence[int] | None
    ) -> list[Member]:
        return create_classification_members(encoder, row_count, self.output_count, hidden_sizes)

    def encode_targets(self, targets: Targets) -> Tensor:
        return torch.from_numpy(targets)

    def normalize_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)

    def observe_targets(self, outputs: Tensor, targets: Tensor) -> None:
        pyro.sample("obs", Categorical(logits=outputs), obs=targets)

    def compute_held_out_loss(self, held_out: HeldOutOutputs) -> float:
        return min(compute_log_loss(held_out.apply_temperature(value)) for value in VALIDATION_TEMPERATURES)

    def fit_temperature(self, held_out: HeldOutOutputs) -> float:
        """Return the maximum a posteriori divisor of the logits, within `TEMPERATURE_RANGE`."""
        effective_row_count = held_out.effective_weights.sum().item()

        def compute_penalized_loss(log_temperature: float) -> float:
            return (
                effective_row_count * compute_log_loss(held_out.apply_temperature(math.exp(log_temperature)))
                + (log_temperature / LOG_TEMPERATURE_PRIOR_SCALE) ** 2 / 2
            )

        bounds = [math.log(limit) for limit in TEMPERATURE_RANGE]
        return round(math.exp(minimize_scalar(compute_penalized_loss, bounds=bounds, options={"xatol": 0.005}).x), 3)

    def score_mixtures(self, members: Sequence[HeldOutOutputs], fractions: Tensor) -> Tensor:
        likelihoods = fractions @ torch.stack([_compute_true_class_probabilities(member) for member in members])
        return (likelihoods.clamp_min(MIN_LIKELIHOOD).log() * members[0].effective_weights).sum(1)

    def check_prior(self, outputs: Tensor) -> PriorCheck:
        confidence = outputs.softmax(-1).amax(-1)
        return PriorCheck(
            logit_std=(outputs - outputs.mean(-1, keepdim=True)).std().item(),
            saturated_fraction=(confidence > SATURATION_THRESHOLD).float().mean().item(),
            confidence_histogram=tuple((confidence.histc(PRIOR_BIN_COUNT, 0, 1) / confidence.numel()).tolist()),
        )

    def check_posterior(
        self,
        predictions: ClassificationPredictions,
        targets: Targets,
        weights: NDArray[np.float64],
        groups: Indices | None = None,
    ) -> PosteriorCheck:
        probabilities, labels = predictions.probabilities.astype(np.float64), targets.astype(np.intp)
        class_frequencies = np.bincount(labels, weights, self.output_count) / weights.sum()
        baseline_losses = -np.log(class_frequencies[labels])
        losses = -np.log(probabilities[np.arange(len(labels)), labels].clip(MIN_PROBABILITY))
        validate_improvement(losses, baseline_losses, weights, groups, "log loss", "the class frequencies")
        rms_spread = float(np.sqrt(np.square(predictions.std, dtype=np.float64).mean()))
        validate_spread(rms_spread, np.sqrt((probabilities * (1 - probabilities)).mean()))
        generator = np.random.default_rng(0)
        simulated_frequencies = [_simulate_class_frequencies(column, weights, generator) for column in probabilities.T]
        return PosteriorCheck(
            classes={
                name: ClassCheck(observed=observed, low=np.quantile(simulated, 0.05), high=np.quantile(simulated, 0.95))
                for name, observed, simulated in zip(
                    self.classes, class_frequencies, simulated_frequencies, strict=True
                )
            },
            baseline_log_loss=np.average(baseline_losses, weights=weights),
            mean_mutual_information=float(predictions.mutual_information.mean()),
            rms_spread=rms_spread,
        )


def compute_log_loss(held_out: HeldOutOutputs) -> float:
    """Return the weighted mean log loss, in nats, of the probabilities averaged over samples."""
    return -held_out.average_rows(_compute_true_class_probabilities(held_out).clamp_min(MIN_LIKELIHOOD).log()).item()


def _compute_true_class_probabilities(held_out: HeldOutOutputs) -> Tensor:
    return held_out.outputs.softmax(0).mean(1).gather(0, held_out.targets[None])[0]


def _simulate_class_frequencies(
    probabilities: NDArray[np.float64], weights: NDArray[np.float64], generator: np.random.Generator
) -> NDArray[np.float64]:
    """Simulate one class's weighted frequency: (row_count,) probabilities -> (REPLICATE_COUNT,)."""
    # Rows with nearly equal probabilities share one binomial sample, with their effective row count as its size.
    bins = np.array_split(probabilities.argsort(), min(len(probabilities), MAX_SIMULATION_BIN_COUNT))
    bin_weights = np.array([weights[rows].sum() for rows in bins])
    trial_counts = (bin_weights**2 / [np.square(weights[rows]).sum() for rows in bins]).round().astype(np.int64)
    bin_probabilities = np.clip([np.average(probabilities[rows], weights=weights[rows]) for rows in bins], 0, 1)
    counts = generator.binomial(trial_counts, bin_probabilities, (REPLICATE_COUNT, len(bins)))
    return np.asarray(counts @ (bin_weights / trial_counts) / weights.sum())
