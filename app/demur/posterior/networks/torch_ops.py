"""Operations whose fastest implementation depends on the device and the precision."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

ONEDNN_MIN_OPERATIONS = 4_000_000
"""The multiply-adds from which oneDNN's float32 product outweighs its setup and layout conversions."""
PREFER_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_f", False)
"""On AMD processors, MKL's product, which torch selects, does not use AVX-512, and oneDNN's does."""


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def bind_linear(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """Return the affine map (row_count, input_size) -> (row_count, output_size) of `weight` (output, input)."""
    transposed, multiply = weight.T, torch.mm if bias is None else partial(torch.addmm, bias)
    if not (PREFER_ONEDNN and weight.is_cpu and weight.dtype is torch.float32) or weight.requires_grad:
        return lambda x: multiply(x, transposed)
    min_row_count = ONEDNN_MIN_OPERATIONS // weight.numel()
    # oneDNN reads a bias as contiguous memory, whatever its strides.
    contiguous_bias = None if bias is None else bias.contiguous()

    def apply_linear(x: Tensor) -> Tensor:
        if x.shape[0] > min_row_count and not x.requires_grad:
            return linear(x.to_mkldnn(), weight, contiguous_bias).to_dense()
        return multiply(x, transposed)

    return apply_linear


def round_row_count(row_count: int) -> int:
    """Round up to one of four sizes per doubling, because oneDNN compiles and caches a kernel for every shape."""
    return row_count + -row_count % (1 << max(0, row_count.bit_length() - 3))


def apply_relu_(x: Tensor) -> Tensor:
    if x.dtype is torch.bfloat16:
        # A negative float is also negative as an integer, and comparing integers needs no conversion to float32.
        x.view(torch.int16).clamp_min_(0)
        return x
    return x.relu_()
