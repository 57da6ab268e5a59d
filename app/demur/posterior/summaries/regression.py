"""Statistics of a numeric target's predictive distribution."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.posterior.noise import SampleLayout
from demur.posterior.summaries.base import sum_moments
from demur.posterior.target_decoding import TargetDecoder
from demur.predictions import RegressionPredictions

STATISTIC_COUNT = 7
STANDARD_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


@dataclass(frozen=True)
class RegressionSummarizer:
    """Its statistics are the moments of the samples' means; the mean squares of the noise std, the lower scale and
    the upper scale; the mean log of the noise std; and optionally every sample's mean.

    Entropies are those of Normal distributions with the same variances.
    """

    decoder: TargetDecoder

    def count_statistics(self, sample_count: int, keep_draws: bool) -> int:
        return STATISTIC_COUNT + keep_draws * sample_count

    def reduce_outputs(self, outputs: Tensor, layout: SampleLayout, keep_draws: bool) -> Tensor:
        decoded = self.decoder.decode_outputs(outputs)
        sums = [*sum_moments(decoded[:1], layout), decoded[1:].square().sum(1), decoded[1:2].log().sum(1)]
        means = torch.cat(sums).div_(outputs.shape[1])
        return torch.cat([means, decoded[0]]) if keep_draws else means

    def unpack_statistics(self, statistics: NDArray[np.float32], sample_count: int) -> RegressionPredictions:
        variance, draws = statistics[1], statistics[STATISTIC_COUNT:]
        predictive_std, lower_scale, upper_scale = np.sqrt(statistics[3:6] + variance)
        mean, log_std = statistics[0].astype(np.float64) + self.decoder.center, np.log(predictive_std)
        predictions = RegressionPredictions(
            sample_count=sample_count,
            mean=mean,
            std=np.sqrt(variance),
            predictive_std=predictive_std,
            interval_scales=np.stack([lower_scale, upper_scale], axis=1),
            entropy=log_std + np.float32(STANDARD_NORMAL_ENTROPY),
            # Floating-point rounding can make the difference negative when all samples are equal.
            mutual_information=np.maximum(log_std - statistics[6], 0),
            draws=draws.T.astype(np.float64) + self.decoder.center if len(draws) else None,
        )
        predictions.mc_error = np.sqrt(statistics[2])
        return predictions

    def select_estimate(self, outputs: Tensor) -> Tensor:
        decoded = self.decoder.decode_outputs(outputs)
        return decoded[0] / decoded[1].detach().mean(0)
