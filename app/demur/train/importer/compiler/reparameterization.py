"""Reparameterization of torch's random operators as deterministic functions of standard normal noise."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from demur.train.importer.library_internals import TorchDispatchMode, bind_schema_arguments

UNIFORM_EPSILON = 2**-24
"""Keeps a float32 uniform value away from 0 and 1, where inverse distribution functions are infinite."""


def is_random_operator(operator: Any) -> bool:
    """Return whether `operator`, an ATen operator or any other FX target, consumes random numbers."""
    # Attention operators have the tag because of a dropout argument that the CPU kernel does not implement.
    return torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ()) and "attention" not in operator.__name__


class FixedNoiseMode(TorchDispatchMode):
    """Computes torch's random operators from consecutive elements of `noise` (noise_size,).

    Without `noise`, it only counts the elements in `consumed_count`. An operator that is not a simple function of
    noise, such as the Gamma sampler, runs unchanged.
    """

    def __init__(self, noise: Tensor | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._noise, self.consumed_count = noise, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_random_operator(func):
            operation, arguments = func.overloadpacket.__name__, bind_schema_arguments(func, args, kwargs or {})
            if (sample := self._compute_sample(operation, arguments)) is not None:
                if operation.endswith("_"):
                    return args[0].copy_(sample)
                input_dtype = next((arg.dtype for arg in args if isinstance(arg, Tensor)), torch.get_default_dtype())
                return sample if operation == "multinomial" else sample.to(arguments.get("dtype") or input_dtype)
        return func(*args, **kwargs or {})

    def _compute_sample(self, operation: str, arguments: dict[str, Any]) -> Any:
        """Return the result of a random `operation`, or None if it has no reparameterization."""
        shape: Any = arguments["self"].shape if "self" in arguments else arguments.get("size")
        match operation:
            case "randn" | "randn_like":
                return self._consume_normal(shape)
            case "normal" | "normal_":
                mean, std = arguments["mean"], arguments["std"]
                if shape is None:
                    shape = torch.broadcast_shapes(*(arg.shape for arg in (mean, std) if isinstance(arg, Tensor)))
                return self._consume_normal(shape) * std + mean
            case "rand" | "rand_like":
                return self._consume_uniform(shape)
            case "uniform_":
                return self._consume_uniform(shape) * (arguments["to"] - arguments["from"]) + arguments["from"]
            case "bernoulli" | "bernoulli_":
                return self._consume_uniform(shape) < arguments.get("p", arguments["self"])
            case "exponential_":
                return -self._consume_uniform(shape).log() / arguments["lambd"]
            case "cauchy_":
                return (math.pi * (self._consume_uniform(shape) - 0.5)).tan() * arguments["sigma"] + arguments["median"]
            case "multinomial" if arguments["num_samples"] == 1:
                cumulative_weights = arguments["self"].cumsum(-1)
                threshold = self._consume_uniform((*shape[:-1], 1)) * cumulative_weights[..., -1:]
                return (cumulative_weights[..., :-1] < threshold).sum(-1, keepdim=True)
        return None

    def _consume_normal(self, shape: Sequence[int]) -> Tensor:
        start, self.consumed_count = self.consumed_count, self.consumed_count + math.prod(shape)
        # A batch consumes more noise than a single row, but only to sample labels that are never read.
        if self._noise is None or self.consumed_count > len(self._noise):
            return torch.zeros(tuple(shape))
        return self._noise[start : self.consumed_count].view(tuple(shape))

    def _consume_uniform(self, shape: Sequence[int]) -> Tensor:
        uniform = (self._consume_normal(shape) / math.sqrt(2)).erf() * 0.5 + 0.5
        return uniform.clamp(UNIFORM_EPSILON, 1 - UNIFORM_EPSILON)
