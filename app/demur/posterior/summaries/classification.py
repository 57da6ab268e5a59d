"""Statistics of class probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.posterior.noise import SampleLayout
from demur.posterior.summaries.base import sum_moments
from demur.predictions import ClassificationPredictions

LOG_EPSILON = 1e-30
"""Keeps the logarithm of an underflowed probability finite."""


@dataclass(frozen=True)
class ClassificationSummarizer:
    """Its statistics are each class's moments, the negative mean entropy, and optionally every probability."""

    class_count: int

    def count_statistics(self, sample_count: int, keep_draws: bool) -> int:
        return 3 * self.class_count + 1 + keep_draws * self.class_count * sample_count

    def reduce_outputs(self, outputs: Tensor, layout: SampleLayout, keep_draws: bool) -> Tensor:
        probabilities, (_, sample_count, row_count) = outputs.softmax(0), outputs.shape
        negative_entropy = probabilities.clamp_min(LOG_EPSILON).log_().mul_(probabilities).sum((0, 1))
        means = torch.cat([*sum_moments(probabilities, layout), negative_entropy.view(1, row_count)]).div_(sample_count)
        return torch.cat([means, probabilities.flatten(0, 1)]) if keep_draws else means

    def unpack_statistics(self, statistics: NDArray[np.float32], sample_count: int) -> ClassificationPredictions:
        count = self.class_count
        mean, deviations, draws = (
            statistics[:count],
            np.sqrt(statistics[count : 3 * count]),
            statistics[3 * count + 1 :],
        )
        entropy = np.abs((mean * np.log(mean + LOG_EPSILON)).sum(0))
        predictions = ClassificationPredictions(
            sample_count=sample_count,
            probabilities=mean.T,
            std=deviations[:count].T,
            class_mc_errors=deviations[count:].T,
            entropy=entropy,
            # Floating-point rounding can make the difference negative when all samples are equal.
            mutual_information=np.maximum(entropy + statistics[3 * count], 0),
            draws=draws.T.reshape(len(entropy), count, sample_count) if len(draws) else None,
        )
        predictions.assign_labels(mean.argmax(0))
        return predictions

    def select_estimate(self, outputs: Tensor) -> Tensor:
        probabilities = outputs.softmax(0)
        return probabilities.take_along_dim(probabilities.mean(1, keepdim=True).argmax(0, keepdim=True), dim=0)[0]
