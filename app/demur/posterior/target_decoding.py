"""Conversion of a regression network's outputs to the target's units."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

Link = Literal["identity", "softplus"]

OUTPUT_COUNT = 4
"""The mean, the noise's standard deviation, and the interval's lower and upper scales."""
INTERVAL_Z_SCORE = 1.645
"""A lower or upper scale is the 90% interval's half-width over this, so it equals the std of Normal noise."""
MAX_MAGNITUDE = 1e17
"""Bounds every decoded value, so that a sum of 1,024 squares is finite in float32."""


@dataclass(frozen=True)
class TargetDecoder:
    """With outputs `o`, and `i` from 0 to 2 for the std, the lower scale and the upper scale:

        mean     = center + scale * link_scale * link(o[0] + mean_offset)
        noise[i] = scale * hypot(exp(o[i + 1] + noise_offsets[i]), noise_floors[i])

    The defaults decode (mean, log std, log lower scale, log upper scale) in the target's units.
    """

    center: float = 0.0
    """Not included in the decoded mean: add it in float64, where a large offset loses no precision."""
    scale: float = 1.0
    link: Link = "identity"
    link_scale: float = 1.0
    """With softplus, the mean is exponential in the output up to about this many scales, and linear beyond."""
    mean_offset: float = 0.0
    noise_offsets: tuple[float, float, float] = (0.0, 0.0, 0.0)
    noise_floors: tuple[float, float, float] = (0.0, 0.0, 0.0)
    max_noise: float = MAX_MAGNITUDE
    """The limit of each exponential, which otherwise explodes far from the training rows."""

    def decode_outputs(self, outputs: Tensor) -> Tensor:
        """Return `mean - center`, the noise std, the lower scale and the upper scale: (4, ...) -> (4, ...).

        The result is finite for any input, and the last three are positive. It is differentiable, and copies
        nothing from the host, so a CUDA graph can capture it.
        """
        outputs = outputs.nan_to_num()
        mean = outputs[0] + self.mean_offset
        decoded = [(softplus(mean) if self.link == "softplus" else mean) * self.link_scale]
        log_limits = -math.log(MAX_MAGNITUDE * self.scale), math.log(self.max_noise)
        for output, offset, floor in zip(outputs[1:], self.noise_offsets, self.noise_floors, strict=True):
            noise = (output + offset).clamp(*log_limits).exp()
            decoded.append((noise.square() + floor**2).sqrt() if floor else noise)
        return (torch.stack(decoded) * self.scale).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE)
