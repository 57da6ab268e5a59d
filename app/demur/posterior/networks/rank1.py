"""A mixture of networks, each with point-estimate weights and a Normal gain on every layer's inputs.

A sample multiplies a weight matrix elementwise by a rank-one matrix (Dusenberry et al. 2020), so one matrix
product per layer serves all samples. The mixture has a component for each member and cross-validation fold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import silu

from demur.posterior.networks.base import LogitFunction, Parameters
from demur.posterior.networks.torch_ops import apply_relu_, bind_linear

Activation = Literal["relu", "silu"]
IN_PLACE_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": apply_relu_,
    "silu": partial(silu, inplace=True),
}


@dataclass(frozen=True)
class Member:
    """One architecture, fitted once per fold.

    Its sites have the folds on axis 0: `{name}.layer{i}.weight` (input_size, output_size) and `.bias`, both point
    estimates, and `.gain`, which scales the layer's inputs. A gain has a `.loc` and a `.scale`, except before the
    first hidden layer: there it is a point estimate, so that the largest product is computed once for all samples.
    """

    name: str
    layer_sizes: tuple[int, ...]
    """From the number of leading features that it reads to the number of classes."""
    activation: Activation = "relu"
    weight: int = 1
    """Its mixture weight, relative to the other members."""
    temperature: float = 1.0

    @property
    def noise_sizes(self) -> tuple[int, ...]:
        """The size of each random gain."""
        return self.layer_sizes[1:-1] or self.layer_sizes[:1]

    def get_site_name(self, layer_index: int, suffix: str) -> str:
        return f"{self.name}.layer{layer_index}.{suffix}"


@dataclass(frozen=True)
class Rank1:
    members: tuple[Member, ...]
    fold_count: int
    family: Literal["rank1"] = "rank1"

    @property
    def stratum_count(self) -> int:
        return self.fold_count * sum(member.weight for member in self.members)

    def get_noise_size(self, parameters: Parameters) -> int:
        return max(sum(member.noise_sizes) for member in self.members)

    def get_activation_width(self, parameters: Parameters) -> int:
        # Members run sequentially, each on its own fraction of the samples.
        return max(max(m.layer_sizes[1:]) * m.weight * self.fold_count for m in self.members) // self.stratum_count + 1

    def bind_noise(self, parameters: Parameters, noise: Tensor, dtype: torch.dtype) -> LogitFunction:
        samples_per_weight = len(noise) // self.stratum_count * self.fold_count
        member_noises = noise.split([member.weight * samples_per_weight for member in self.members])
        member_functions = [
            _bind_member(member, parameters, member_noise.view(self.fold_count, -1, noise.shape[1]), dtype)
            for member, member_noise in zip(self.members, member_noises, strict=True)
        ]

        def compute_logits(features: Tensor) -> Tensor:
            cast_features = features.to(dtype)
            return torch.cat([function(features, cast_features) for function in member_functions], dim=1)

        return compute_logits


def _bind_member(
    member: Member, parameters: Parameters, noise: Tensor, dtype: torch.dtype
) -> Callable[[Tensor, Tensor], Tensor]:
    """`noise` is (fold_count, samples per fold, at least the member's noise size)."""
    (fold_count, sample_count, _), last = noise.shape, len(member.layer_sizes) - 2
    input_size, class_count = member.layer_sizes[0], member.layer_sizes[-1]
    apply_activation = IN_PLACE_ACTIVATIONS[member.activation]

    def get_site(layer_index: int, suffix: str) -> Tensor:
        return parameters[member.get_site_name(layer_index, suffix)]

    layer_noises = noise[..., : sum(member.noise_sizes)].split(member.noise_sizes, dim=2)
    gains = {
        index: (get_site(index, "gain.loc")[:, None] + get_site(index, "gain.scale")[:, None] * layer_noise)[:, :, None]
        for index, layer_noise in enumerate(layer_noises, start=min(last, 1))
    }
    # The last layer is narrow, so each sample gets its own copy with the gain applied.
    output_weight = (get_site(last, "weight").mT[:, None] * gains[last] / member.temperature).contiguous()
    output_bias = (get_site(last, "bias")[:, None] / member.temperature).expand(-1, sample_count, -1).contiguous()
    # The last layer's input is shared by all folds with no hidden layer, and by a fold's samples with one.
    batch_size = (1, fold_count, fold_count * sample_count)[min(last, 2)]
    output_weight = output_weight.view(batch_size, -1, member.layer_sizes[-2])
    output_bias = output_bias.view(batch_size, -1, 1)
    inner_layers = [
        (gains[index].to(dtype), get_site(index, "weight").to(dtype), get_site(index, "bias")[:, None].to(dtype))
        for index in range(1, last)
    ]
    if last:
        # The folds' first layers are concatenated into one product.
        first_weight = (get_site(0, "weight") * get_site(0, "gain")[..., None]).mT.reshape(-1, input_size)
        apply_first_layer = bind_linear(first_weight.to(dtype), get_site(0, "bias").flatten().to(dtype))

    def compute_logits(features: Tensor, cast_features: Tensor) -> Tensor:
        (row_count, feature_count), x = features.shape, cast_features if last else features
        if input_size < feature_count:
            x = x[:, :input_size]
        if last:
            x = apply_activation(apply_first_layer(x)).view(row_count, fold_count, -1).transpose(0, 1).contiguous()
        for gain, weight, bias in inner_layers:
            x = (x.view(fold_count, -1, row_count, x.shape[2]) * gain).view(fold_count, sample_count * row_count, -1)
            x = apply_activation(torch.bmm(x, weight).add_(bias))
        # float32, because a logit's rounding error is not averaged over many units.
        x = x.float().view(batch_size, row_count, -1)
        return torch.baddbmm(output_bias, output_weight, x.mT).view(-1, class_count, row_count).transpose(0, 1)

    return compute_logits
