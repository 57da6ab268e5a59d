"""Tracing of a guide and a model, for one row and one sample, to core ATen operations."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from demur.config import MAX_SAMPLES
from demur.errors import ModelError
from demur.posterior.networks.graph import NOISE, ROW, STORED
from demur.posterior.networks.graph_ops import ALLOWED_OPERATIONS, get_aten_operator
from demur.train.importer.compiler.ir import UntraceableError, Value, get_serving_dtype
from demur.train.importer.compiler.lowering import lower_fx_graph
from demur.train.importer.compiler.reparameterization import FixedNoiseMode
from demur.train.importer.library_internals import create_fx_tracer, get_normalization_decompositions
from demur.train.importer.pyro_program import Latents, PyroProgram, translate_user_errors

MAX_STORED_BYTES = 2**28
"""Every worker process loads all the stored samples."""


@dataclass(frozen=True)
class ProgramReplay:
    """The user's code as a deterministic function of rows and one sample."""

    program: PyroProgram
    stored_samples: Latents
    """Samples of every latent site, on axis 0, which replace the guide. Empty if the guide itself is traced."""
    preserves_row_axis: bool
    """Whether `squeeze()` must keep axis 0, because the model otherwise fails on a single row."""

    def __call__(self, rows: Tensor, noise_mode: FixedNoiseMode, *latent_values: Tensor) -> Tensor:
        """Return the outputs: (row_count, column_count) -> (row_count, output_count)."""
        with noise_mode, _TraceableCallMode(self.preserves_row_axis and len(rows) == 1):
            return self.program.compute_outputs(
                rows, dict(zip(self.stored_samples, latent_values, strict=True)) or None
            )

    def get_stored_sample(self, sample_index: int) -> list[Tensor]:
        """Return the `latent_values` of one stored sample."""
        return [samples[sample_index] for samples in self.stored_samples.values()]

    def measure_noise_size(self, row: Tensor) -> int:
        """Return the number of noise values that one call consumes for `row` (1, column_count)."""
        self(row, noise_mode := FixedNoiseMode(), *self.get_stored_sample(0))
        return noise_mode.consumed_count


def trace_program(
    program: PyroProgram, rows: Tensor, check_trace: Callable[[Value, ProgramReplay], None]
) -> tuple[Value, ProgramReplay]:
    """Trace the model, and the guide as a function of noise. If the guide is untraceable, store its samples instead.

    Args:
        program: The model and the guide.
        rows: Example input, (row_count, column_count).
        check_trace: Raises `UntraceableError` if the traced outputs differ from those of the replay.

    Returns:
        The outputs of one row, and the replay that they were traced from.
    """
    preserves_row_axis = True
    with suppress(Exception):
        program.compute_outputs(rows[:1])
        preserves_row_axis = False

    def trace_and_check(stored_samples: Latents) -> tuple[Value, ProgramReplay]:
        replay = ProgramReplay(program, stored_samples, preserves_row_axis)
        with translate_user_errors(
            "The model cannot be traced for a single row",
            "write it in torch operations that accept any number of rows",
            UntraceableError,
        ):
            check_trace(outputs := _trace_replay(replay, rows[:1]), replay)
        return outputs, replay

    try:
        return trace_and_check({})
    except UntraceableError as error:
        if not (latents := program.sample_latents(rows)):
            raise
        # Two samples show whether the model is untraceable too, before all `MAX_SAMPLES` are generated.
        trace_and_check(_collect_guide_samples(program, rows, 2))
        if (byte_count := MAX_SAMPLES * sum(value.nbytes for value in latents.values())) > MAX_STORED_BYTES:
            raise ModelError(
                f"The guide cannot be traced, and {MAX_SAMPLES:,} stored samples would take {byte_count / 2**20:,.0f} "
                f"MiB (limit {MAX_STORED_BYTES // 2**20} MiB): build it from Normal distributions and torch "
                "operations.",
                code="unsupported_model",
            ) from error
        return trace_and_check(_collect_guide_samples(program, rows, MAX_SAMPLES))


def _collect_guide_samples(program: PyroProgram, rows: Tensor, sample_count: int) -> Latents:
    samples = [program.sample_latents(rows[:2]) for _ in range(sample_count)]
    with translate_user_errors("The guide's sites differ between samples", "sample the same sites in every call"):
        return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}


def _trace_replay(replay: ProgramReplay, row: Tensor) -> Value:
    noise = torch.randn(replay.measure_noise_size(row))
    example_inputs = (row, noise, *replay.get_stored_sample(1))

    def compute_outputs(row: Tensor, noise: Tensor, *latent_values: Tensor) -> Tensor:
        return replay(row, FixedNoiseMode(noise), *latent_values)

    # Tracing uses real tensors, because Pyro's handlers do not run on symbolic ones; `lower_fx_graph` rejects reads
    # of their values. oneDNN is disabled, because its fused LSTM would hide the individual operations.
    with torch.backends.mkldnn.flags(enabled=False):
        traced_module = create_fx_tracer(compute_outputs)(*example_inputs)
    # A second pass, so that Pyro and the user's code do not have to run under functionalization.
    trace_functional = create_fx_tracer(torch.func.functionalize(traced_module), _build_decomposition_table())
    sources = [Value(ROW, tuple(row.shape)), Value(NOISE, tuple(noise.shape), {"start": 0})] + [
        Value(STORED, tuple(samples.shape[1:]), tensor=samples.to(get_serving_dtype(samples.dtype)))
        for samples in replay.stored_samples.values()
    ]
    return lower_fx_graph(trace_functional(*example_inputs), example_inputs, sources)


@cache
def _build_decomposition_table() -> dict[Any, Callable[..., Any]]:
    """Return the decompositions that reduce ATen operators to `ALLOWED_OPERATIONS`."""

    def decompose_addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
        return torch.add(left.mm(right) if alpha == 1 else left.mm(right) * alpha, bias, alpha=beta)

    def decompose_split(tensor: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
        return [tensor.narrow(dim, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def decompose_index_put(tensor: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Any:
        mask = indices[0]
        if len(indices) > 1 or mask.dtype is not torch.bool or values.numel() > 1 or accumulate:
            return NotImplemented
        return torch.where(mask.view(*mask.shape, *(1,) * (tensor.dim() - mask.dim())), values, tensor)

    aten, allowed_operators = torch.ops.aten, set(map(get_aten_operator, ALLOWED_OPERATIONS))
    decompositions = dict(torch.export.default_decompositions().items()) | get_normalization_decompositions()
    return {operator: rule for operator, rule in decompositions.items() if operator not in allowed_operators} | {
        aten.addmm.default: decompose_addmm,
        aten.copy.default: lambda target, source, non_blocking=False: source.to(target.dtype).expand(target.shape),
        aten.dot.default: lambda left, right: left[None].mm(right[:, None]).view(()),
        aten.index_put.default: decompose_index_put,
        aten.mv.default: lambda matrix, vector: matrix.mm(vector[:, None]).view(-1),
        aten.split_with_sizes.default: decompose_split,
    }


@dataclass(eq=False)
class _TraceableCallMode(TorchFunctionMode):
    """Replaces the common calls that would read a tensor's value in Python, or drop the row axis of a single row."""

    preserves_row_axis: bool

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.squeeze, Tensor.squeeze) and self.preserves_row_axis and len(args) + len(kwargs) == 1:
            return args[0].squeeze(tuple(range(1, args[0].dim())))
        if func is Tensor.__getitem__:
            tensor, key = args
            first_index, *other_indices = (key or (...,)) if isinstance(key, tuple) else (key,)
            if isinstance(first_index, Tensor) and not first_index.dim() and first_index.dtype is torch.int64:
                return tensor.index_select(0, first_index.view(1) % len(tensor))[(0, *other_indices)]
        if func is torch.nn.functional.one_hot and (class_count := [*args, *kwargs.values(), -1][1]) > 0:
            return (args[0][..., None] == torch.arange(class_count)).long()
        return func(*args, **kwargs)
