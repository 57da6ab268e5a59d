"""Isolation of training from the caller's global torch and Pyro state."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

from demur.posterior.sampler import CPU


@contextmanager
def isolate_rng_state(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the CPU and `device` generators, enable gradients and disable Pyro's slow validation; restore on exit."""
    cuda_devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices), pyro.validation_enabled(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for cuda_device in cuda_devices:
            torch.cuda.default_generators[cuda_device.index].manual_seed(seed)
        yield
