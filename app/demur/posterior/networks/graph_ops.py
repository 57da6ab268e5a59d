"""The allowed graph operations, and rules that apply each to all samples and rows at once.

A graph describes one sample of one row. Here every tensor has two leading batch axes, (sample_count, row_count),
of length 1 where the value does not vary, so nothing is computed twice. Every operation is a pure function of
tensors: none reads a file, generates random numbers or modifies its input.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from demur.posterior.networks.torch_ops import bind_linear

Shape = tuple[int, ...]
Arguments = dict[str, Any]
"""Keyed by the parameter names in the operation's ATen schema."""
BatchingRule = Callable[[Arguments, Shape], Tensor]
"""Takes the arguments, and the result's shape for one sample of one row."""

BATCH_RANK = 2

_POINTWISE_OPERATIONS = """
    abs acos acosh add.Scalar add.Tensor asin asinh atan atan2 atanh bitwise_and.Tensor bitwise_not
    bitwise_or.Tensor bitwise_xor.Tensor ceil clamp clamp.Tensor cos cosh div.Scalar div.Tensor
    div.Tensor_mode elu eq.Scalar eq.Tensor erf erfinv exp expm1 floor fmod.Scalar fmod.Tensor ge.Scalar
    ge.Tensor gelu gt.Scalar gt.Tensor hardtanh isinf isnan le.Scalar le.Tensor leaky_relu log log10 log1p
    log2 logical_and logical_not logical_or logical_xor lt.Scalar lt.Tensor maximum minimum mish mul.Scalar
    mul.Tensor ne.Scalar ne.Tensor neg pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal relu
    remainder.Scalar remainder.Tensor round rsqrt sigmoid sign silu sin sinh softplus sqrt sub.Scalar
    sub.Tensor tan tanh trunc where.self
"""
_AXIS_OPERATIONS = """
    _log_softmax _softmax amax amin any.dim cumprod cumsum flip linalg_vector_norm logsumexp max.dim mean.dim
    min.dim prod.dim_int select.int slice.Tensor sort sum.dim_IntList topk var.correction var_mean.correction
"""
_VMAP_OPERATIONS = """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _cdist_forward adaptive_max_pool2d any argmax argmin avg_pool2d
    avg_pool3d constant_pad_nd diagonal embedding gather index.Tensor index_put index_select
    linalg_solve_triangular max max_pool3d_with_indices mean min prod reflection_pad1d reflection_pad2d repeat
    replication_pad2d scatter.src scatter.value scatter_add select_scatter slice_scatter unfold
    upsample_bilinear2d.vec upsample_nearest2d.vec
"""


def get_aten_operator(name: str) -> Any:
    """Return the ATen overload for a name such as `add.Tensor`."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def get_batching_rule(name: str, output_index: int | None) -> BatchingRule:
    """`output_index` selects one result of an operation that returns several."""
    apply_rule, operation = ALLOWED_OPERATIONS[name], get_aten_operator(name)

    def call_operator(arguments: Arguments) -> Tensor:
        result: Tensor = operation(**arguments) if output_index is None else operation(**arguments)[output_index]
        return result

    if name == "max_pool2d_with_indices" and output_index:
        apply_rule = _apply_vmap
    return partial(apply_rule, call_operator)


_Operator = Callable[[Arguments], Tensor]


def _align_rank(x: Tensor, rank: int) -> Tensor:
    """Insert missing axes after the batch axes; broadcasting would insert them before."""
    missing = BATCH_RANK + rank - x.dim()
    return x.view(*x.shape[:BATCH_RANK], *(1,) * missing, *x.shape[BATCH_RANK:]) if missing else x


def _apply_pointwise(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    return call_operator({k: _align_rank(v, len(shape)) if isinstance(v, Tensor) else v for k, v in arguments.items()})


def _apply_along_axes(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    key = "dims" if "dims" in arguments else "dim"
    axes, rank = arguments[key], arguments["self"].dim() - BATCH_RANK
    if not rank or axes in (None, []):
        return _apply_vmap(call_operator, arguments, shape)
    shifted = axes % rank + BATCH_RANK if isinstance(axes, int) else [axis % rank + BATCH_RANK for axis in axes]
    return call_operator(arguments | {key: shifted})


def _apply_vmap(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    """Valid for any operation, and tens of microseconds slower than a dedicated rule."""
    items = {(name, index): item for name, value in arguments.items() for index, item in enumerate(_to_list(value))}
    keys = [key for key, item in items.items() if isinstance(item, Tensor)]

    def map_axes(axis_count: int, *tensors: Tensor) -> Tensor:
        if not axis_count:
            mapped = items | dict(zip(keys, tensors, strict=True))
            return call_operator(
                {
                    name: [mapped[name, index] for index in range(len(value))]
                    if isinstance(value, list)
                    else mapped[name, 0]
                    for name, value in arguments.items()
                }
            )
        in_dims = tuple(0 if len(x) > 1 else None for x in tensors)
        inputs, map_inner = [x if len(x) > 1 else x[0] for x in tensors], partial(map_axes, axis_count - 1)
        return torch.vmap(map_inner, in_dims)(*inputs) if 0 in in_dims else map_inner(*inputs)[None]

    return map_axes(BATCH_RANK, *(items[key] for key in keys))


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _apply_view(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    x: Tensor = arguments["self"]
    return x.reshape(*x.shape[:BATCH_RANK], *shape)


def _apply_expand(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    return _align_rank(arguments["self"], len(shape)).expand(-1, -1, *shape)


def _apply_permute(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    x: Tensor = arguments["self"]
    return x.permute(0, 1, *(axis % len(shape) + BATCH_RANK for axis in arguments["dims"]))


def _apply_cast(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    x: Tensor = arguments["self"].to(arguments["dtype"])
    return x


def _apply_cat(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    parts = arguments["tensors"]
    batch_shape = [max(part.shape[axis] for part in parts) for axis in range(BATCH_RANK)]
    expanded = [part.expand(*batch_shape, *part.shape[BATCH_RANK:]) for part in parts]
    return torch.cat(expanded, arguments["dim"] % len(shape) + BATCH_RANK)


def _multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    if b.shape[:-2].numel() == 1:
        weight = b.reshape(b.shape[-2:]).mT.contiguous()
        return bind_linear(weight)(a.reshape(-1, a.shape[-1])).view(*a.shape[:-1], -1)
    # Unlike matmul, einsum merges an axis that only one operand has into the product, without copying the other.
    return torch.einsum("...mk,...kn->...mn", a, b)


def _apply_matmul(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    return _multiply_matrices(arguments["self"], arguments["mat2"])


def _extract_windows(x: Tensor, sizes: list[int], arguments: Arguments, padding_value: float) -> Tensor:
    """(..., *positions) -> (..., *positions, *sizes), as a view of the padded input."""
    rank = len(sizes)
    stride, padding, dilation = (
        _broadcast_to_axes(arguments[key] or sizes, rank) for key in ("stride", "padding", "dilation")
    )
    if any(padding):
        x = pad(x, [side for width in reversed(padding) for side in (width, width)], value=padding_value)
    for size, step, spacing in zip(sizes, stride, dilation, strict=True):
        x = x.unfold(-rank, spacing * (size - 1) + 1, step)[..., ::spacing]
    return x


def _broadcast_to_axes(values: list[int] | int, rank: int) -> list[int]:
    """ATen accepts one value for all axes."""
    return _to_list(values) * (rank // len(_to_list(values)))


def _apply_convolution(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    """Convolve by a matrix product: all samples share a first layer's patches, and cuDNN cannot round it to TF32."""
    if arguments["transposed"] or arguments["groups"] > 1:
        return _apply_vmap(call_operator, arguments, shape)
    weight, bias, rank = arguments["weight"], arguments["bias"], len(shape) - 2
    patches = _extract_windows(arguments["input"], weight.shape[-rank:], arguments, 0).movedim(
        BATCH_RANK + 1, -rank - 1
    )
    weight = weight.flatten(BATCH_RANK + 1)
    feature_maps = _multiply_matrices(patches.reshape(*patches.shape[:BATCH_RANK], -1, weight.shape[-1]), weight.mT)
    if bias is not None:
        feature_maps = feature_maps + bias.unsqueeze(BATCH_RANK)
    return torch.unflatten(feature_maps, BATCH_RANK, (shape[0], *shape[2:])).movedim(-1, BATCH_RANK + 1)


def _apply_max_pool(call_operator: _Operator, arguments: Arguments, shape: Shape) -> Tensor:
    """torch's kernel also computes the index of each maximum, which costs more than the convolution before it."""
    if arguments["ceil_mode"]:
        return _apply_vmap(call_operator, arguments, shape)
    windows = _extract_windows(arguments["self"], _broadcast_to_axes(arguments["kernel_size"], 2), arguments, -math.inf)
    return reduce(torch.maximum, (element for column in windows.unbind(-1) for element in column.unbind(-1)))


ALLOWED_OPERATIONS: dict[str, Callable[[_Operator, Arguments, Shape], Tensor]] = {
    **dict.fromkeys(_POINTWISE_OPERATIONS.split(), _apply_pointwise),
    **dict.fromkeys(_AXIS_OPERATIONS.split(), _apply_along_axes),
    **dict.fromkeys(_VMAP_OPERATIONS.split(), _apply_vmap),
    "_to_copy": _apply_cast,
    "bmm": _apply_matmul,
    "cat": _apply_cat,
    "convolution": _apply_convolution,
    "expand": _apply_expand,
    "max_pool2d_with_indices": _apply_max_pool,
    "mm": _apply_matmul,
    "permute": _apply_permute,
    "view": _apply_view,
}
