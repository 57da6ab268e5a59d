"""The Monte Carlo pass on a GPU. It needs only torch and NumPy, so it uses a posterior with random weights.

python -m benchmarks.gpu [DEVICE]
"""

import sys
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from benchmarks.markdown_table import print_table
from benchmarks.timing import time_interleaved
from demur.errors import DemurError
from demur.posterior.device import resolve_device
from demur.posterior.networks.dense import Dense
from demur.posterior.sampler import PosteriorConfig, Sampler

LAYER_SIZES, SAMPLE_COUNT = (64, 1024, 256, 128, 2), 64
ROW_COUNTS = {"cuda": (1, 64, 4096, 262_144), "cpu": (1, 64, 4096)}


def generate_dense_parameters(layer_sizes):
    generator, parameters = torch.Generator().manual_seed(0), {}
    for index, (input_size, output_size) in enumerate(pairwise(layer_sizes)):
        scale = (2 / input_size) ** 0.5
        for site, shape in (("weight", (output_size, input_size)), ("bias", (output_size,))):
            parameters[f"layer{index}.{site}.loc"] = torch.randn(shape, generator=generator) * scale
            parameters[f"layer{index}.{site}.scale"] = torch.full(shape, 0.05 * scale)
    return parameters


def run_benchmark():
    try:
        device = resolve_device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    except DemurError as error:
        sys.exit(str(error))
    network, parameters = Dense(len(LAYER_SIZES) - 1, pooled_variance=True), generate_dense_parameters(LAYER_SIZES)
    posterior = PosteriorConfig(network, LAYER_SIZES[-1], LAYER_SIZES[0], SAMPLE_COUNT, group_size=4)
    samplers = {str(dtype): Sampler(posterior, parameters, device, dtype) for dtype in (torch.bfloat16, torch.float32)}
    table = {}
    for row_count in ROW_COUNTS[device.type]:
        features = np.random.default_rng(0).standard_normal((row_count, LAYER_SIZES[0]), np.float32)
        durations = time_interleaved({name: partial(sampler, features) for name, sampler in samplers.items()}, rounds=3)
        table[f"{row_count:,} rows"] = {f"{name} ms": seconds * 1000 for name, seconds in durations.items()}
        table[f"{row_count:,} rows"] |= {f"{name} rows/s": row_count / seconds for name, seconds in durations.items()}
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    architecture = "-".join(map(str, LAYER_SIZES))
    print_table(f"{device_name}: {architecture} with {SAMPLE_COUNT} samples, host memory to host memory", table)


if __name__ == "__main__":
    run_benchmark()
