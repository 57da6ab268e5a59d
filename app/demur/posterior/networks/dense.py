"""A ReLU network with an independent Normal on every weight and bias.

Given its inputs, a layer's outputs are independent Normals, so the noise is added to the outputs
(Kingma et al. 2015, local reparameterization). For each row this has the same distribution as sampling
the weights, and all samples share one copy of the weights.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from demur.posterior.networks.base import LogitFunction, Parameters
from demur.posterior.networks.torch_ops import apply_relu_, bind_linear

POOLING_DIVISOR = 4
"""A pooled variance is the mean over the first sample_count / POOLING_DIVISOR samples."""


@dataclass(frozen=True)
class Dense:
    """Its sites are `layer{i}.weight` (output_size, input_size) and `layer{i}.bias`, each with `.loc` and `.scale`."""

    layer_count: int
    pooled_variance: bool = False
    """Whether a row's samples share one variance in each hidden layer, which halves the matrix products.

    The approximation is accurate for wide layers, and is enabled only after it is verified.
    """
    family: Literal["dense"] = "dense"

    @property
    def stratum_count(self) -> int:
        return 1

    def get_layer_sizes(self, parameters: Parameters) -> list[int]:
        """Return each layer's output size."""
        return [len(parameters[f"layer{index}.bias.loc"]) for index in range(self.layer_count)]

    def get_noise_size(self, parameters: Parameters) -> int:
        return sum(self.get_layer_sizes(parameters))

    def get_activation_width(self, parameters: Parameters) -> int:
        return max(self.get_layer_sizes(parameters))

    def bind_noise(self, parameters: Parameters, noise: Tensor, dtype: torch.dtype) -> LogitFunction:
        sample_count = len(noise)
        pooled_count = -(-sample_count // POOLING_DIVISOR) if self.pooled_variance else 1
        *hidden_noise, output_noise = noise.split(self.get_layer_sizes(parameters), dim=1)

        def get_moments(layer_index: int, precision: torch.dtype, divisor: int = 1) -> list[Tensor]:
            """Return the weight mean, bias mean, weight variance over `divisor`, and bias variance."""
            weight, bias = f"layer{layer_index}.weight", f"layer{layer_index}.bias"
            means = parameters[f"{weight}.loc"], parameters[f"{bias}.loc"]
            variances = parameters[f"{weight}.scale"].square() / divisor, parameters[f"{bias}.scale"].square()
            return [moment.to(precision) for moment in (*means, *variances)]

        hidden_layers = []
        for index, layer_noise in enumerate(hidden_noise):
            # The first and last layers need float32: their rounding error is not averaged over many units.
            moments = get_moments(index, dtype, pooled_count) if index else get_moments(0, torch.float32)
            layer_noise = layer_noise.unsqueeze(1).to(dtype).contiguous()
            hidden_layers.append((bind_linear(*moments[:2]), bind_linear(*moments[2:]), layer_noise))
        weight, bias, weight_variance, bias_variance = get_moments(self.layer_count - 1, torch.float32)
        bias, bias_variance = bias[:, None], bias_variance[:, None]
        output_noise = output_noise.T[..., None].contiguous()

        def compute_logits(features: Tensor) -> Tensor:
            row_count, x = features.shape[0], features
            for compute_mean, compute_variance, layer_noise in hidden_layers:
                if x is features:
                    # The first layer's moments are the same in every sample.
                    x = torch.addcmul(compute_mean(x).to(dtype), compute_variance(x * x).sqrt_().to(dtype), layer_noise)
                else:
                    flat = x.view(sample_count * row_count, -1)
                    if self.pooled_variance:
                        pooled = x[:pooled_count]
                        std = compute_variance((pooled * pooled).sum(0)).sqrt_()
                    else:
                        std = compute_variance(flat * flat).sqrt_().view(sample_count, row_count, -1)
                    x = compute_mean(flat).view(sample_count, row_count, -1).addcmul_(std, layer_noise)
                apply_relu_(x)
            # With x transposed, the last products have the class axis first.
            x, shape = x.float().view(-1, x.shape[-1]).T, (weight.shape[0], -1, row_count)
            std = torch.addmm(bias_variance, weight_variance, x * x).sqrt_().view(shape)
            return torch.addcmul(torch.addmm(bias, weight, x).view(shape), std, output_noise)

        return compute_logits
