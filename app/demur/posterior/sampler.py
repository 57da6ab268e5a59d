"""The Monte Carlo pass from features to predictive statistics, with the same arithmetic on every device."""

import threading
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.posterior.backends.cuda_graph import BufferedPass, ForwardPass, capture_cuda_graph
from demur.posterior.networks.base import Parameters
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.graph import Graph
from demur.posterior.networks.rank1 import Rank1
from demur.posterior.networks.torch_ops import round_row_count, supports_bfloat16
from demur.posterior.noise import SampleLayout, generate_noise
from demur.posterior.summaries.base import Summarizer
from demur.posterior.summaries.classification import ClassificationSummarizer
from demur.posterior.summaries.regression import RegressionSummarizer
from demur.posterior.target_decoding import TargetDecoder
from demur.predictions import Predictions

CPU = torch.device("cpu")
DIRECTIONS_KEY = "noise.directions"
"""An optional parameter: see `generate_noise`."""

TILE_BYTES = {"cpu": 2**21, "cuda": 2**29}
"""The size of a tile's widest activation: close to a CPU's cache size, or enough to saturate a GPU."""
MAX_TILE_ROW_COUNT = 4096
CUDA_GRAPH_ROW_COUNTS = (1, 8, 64, 512)
"""A GPU batch is padded to one of these, or to a full tile."""
PASS_CACHE_SIZE = 3


@dataclass(frozen=True)
class PosteriorConfig:
    """How to sample a guide's parameters."""

    network: Dense | Rank1 | Graph
    output_count: int
    feature_count: int
    sample_count: int
    """The default, at which the thresholds were fitted."""
    group_size: int
    """See `SampleLayout`."""
    temperature: float = 1.0
    seed: int = 0
    allow_bfloat16: bool = False
    """Whether bfloat16 was verified to be accurate for this guide."""
    target_decoder: TargetDecoder | None = None
    """Decodes the outputs of a regression network. None means that the outputs are logits."""

    @property
    def summarizer(self) -> Summarizer:
        decoder = self.target_decoder
        return ClassificationSummarizer(self.output_count) if decoder is None else RegressionSummarizer(decoder)

    @property
    def layout(self) -> SampleLayout:
        return SampleLayout(self.network.stratum_count, self.group_size)

    def resolve_sample_count(self, samples: int | None) -> int:
        """Round `samples` up to a whole number of blocks, and to at least the default."""
        return self.layout.round_sample_count(max(samples or 0, self.sample_count))


class Sampler:
    """A guide on one device. A lock serializes concurrent calls."""

    def __init__(
        self,
        posterior: PosteriorConfig,
        parameters: Parameters,
        device: torch.device = CPU,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.posterior, self.device, self._summarizer = posterior, device, posterior.summarizer
        use_bfloat16 = posterior.allow_bfloat16 and supports_bfloat16(device)
        self.dtype = dtype or (torch.bfloat16 if use_bfloat16 else torch.float32)
        parameters = {name: value.to(device) for name, value in parameters.items()}
        activation_bytes = posterior.network.get_activation_width(parameters) * self.dtype.itemsize
        self._tile_size = TILE_BYTES[device.type] // max(activation_bytes, 4 * posterior.output_count)
        self._is_cpu, self._lock = device.type == "cpu", threading.Lock()
        # Other sample counts than the default are too many to capture CUDA graphs for, so they run eagerly.
        self._get_cached_pass = lru_cache(PASS_CACHE_SIZE)(
            partial(build_pass, posterior, parameters, device, self.dtype)
        )
        self._default_sample_count = posterior.resolve_sample_count(None)
        with torch.inference_mode():
            self._default_pass = build_pass(posterior, parameters, device, self.dtype, self._default_sample_count)
            if not self._is_cpu:
                tile_row_count = self._get_tile_row_count(self._default_sample_count)
                row_counts = {min(count, tile_row_count) for count in (*CUDA_GRAPH_ROW_COUNTS, tile_row_count)}
                self._default_pass = BufferedPass(
                    self._default_pass, posterior.feature_count, row_counts, device, capture_cuda_graph
                )

    def __call__(
        self, features: NDArray[np.float32], sample_count: int | None = None, keep_draws: bool = False
    ) -> Predictions:
        """Predict `features` (row_count, feature_count). `sample_count` is a multiple of the layout's block size."""
        sample_count, summarizer = sample_count or self._default_sample_count, self._summarizer
        statistics = np.empty((summarizer.count_statistics(sample_count, keep_draws), len(features)), np.float32)
        tile_row_count = self._get_tile_row_count(sample_count)
        is_default = sample_count == self._default_sample_count and not keep_draws
        with self._lock, torch.inference_mode():
            run_pass = self._default_pass if is_default else self._get_cached_pass(sample_count, keep_draws)
            for start in range(0, len(features), tile_row_count):
                row_count = len(tile := features[start : start + tile_row_count])
                if self._is_cpu and (padding := min(round_row_count(row_count), tile_row_count) - row_count):
                    tile = np.concatenate([tile, tile[:padding]])
                statistics[:, start : start + row_count] = run_pass(torch.from_numpy(tile)).numpy(force=True)[
                    :, :row_count
                ]
        return summarizer.unpack_statistics(statistics, sample_count)

    def warm_up(self) -> None:
        """Run every padded CPU batch shape, so that memory reaches its steady state before the first request."""
        tile_row_count = self._get_tile_row_count(self._default_sample_count) if self._is_cpu else 0
        for row_count in {min(round_row_count(count), tile_row_count) for count in range(1, tile_row_count + 1)}:
            self(np.zeros((row_count, self.posterior.feature_count), np.float32))

    def _get_tile_row_count(self, sample_count: int) -> int:
        return max(1, min(MAX_TILE_ROW_COUNT, self._tile_size // sample_count))


def build_pass(
    posterior: PosteriorConfig,
    parameters: Parameters,
    device: torch.device,
    dtype: torch.dtype,
    sample_count: int,
    keep_draws: bool = False,
) -> ForwardPass:
    """Return the pass from features to statistics on `device`, which must hold `parameters`."""
    noise_size, directions = posterior.network.get_noise_size(parameters), parameters.get(DIRECTIONS_KEY)
    noise = generate_noise(sample_count, noise_size, posterior.group_size, posterior.seed, directions)
    compute_outputs = posterior.network.bind_noise(parameters, noise.to(device), dtype)
    inverse_temperature, layout, summarizer = 1 / posterior.temperature, posterior.layout, posterior.summarizer

    is_cpu = device.type == "cpu"

    def run_pass(features: Tensor) -> Tensor:
        # Extreme input can overflow. The novelty detector refers such a row, but its outputs must still be finite.
        outputs = compute_outputs(features if is_cpu else features.to(device)).mul(inverse_temperature).nan_to_num_()
        return summarizer.reduce_outputs(outputs, layout, keep_draws)

    return run_pass
