"""Pattern matching of linear layers and ReLUs with independent Normal weights, which `Dense` samples fastest."""

import torch
from torch import Tensor

from demur.posterior.networks.dense import Dense
from demur.posterior.networks.graph import ROW
from demur.train.importer.compiler.ir import Value
from demur.train.importer.compiler.normal_analysis import NormalTensor

MIN_BIAS_SCALE = 1e-12
"""For a point-estimate bias: tuning differentiates a standard deviation, and `sqrt` has no derivative at zero."""


def match_dense_network(logits: Value, normals: dict[Value, NormalTensor]) -> tuple[Dense, dict[str, Tensor]] | None:
    """Return the `Dense` network that computes `logits` and its parameters, or None if there is none.

    `normals` is the result of `find_independent_normals(logits)`.
    """

    def stack_moments(value: Value) -> Tensor | None:
        """Return the location and the scale, (2, *value.shape), or None unless `value` is Normal or constant."""
        if value in normals:
            return torch.stack([normals[value].loc, normals[value].scale])
        if value.tensor is None or value.tensor.shape != value.shape:
            return None
        return torch.stack([value.tensor, torch.zeros_like(value.tensor)]).float()

    layers: list[tuple[Tensor, Tensor]] = []
    value = logits.view_base
    while True:
        bias = torch.zeros(2, value.element_count)
        if value.operation == "add.Tensor" and value.arguments["alpha"] == 1 and len(value.inputs) == 2:
            product, addend = sorted(value.inputs, key=lambda operand: operand.view_base.operation != "mm")
            moments = stack_moments(addend)
            if moments is None or not addend.element_count == product.element_count == value.element_count:
                return None
            value, bias = product.view_base, moments.reshape(2, -1)
        if value.operation != "mm" or value.shape[0] != 1 or (weight := stack_moments(value.inputs[1])) is None:
            return None
        layers.insert(0, (weight.mT, bias))
        value = value.inputs[0].view_base
        if value.operation == ROW:
            return Dense(layer_count=len(layers)), _build_parameters(layers)
        if value.operation != "relu":
            return None
        value = value.inputs[0].view_base


def _build_parameters(layers: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    """Name each layer's weight (2, output_count, input_count) and bias (2, output_count) as `Dense` expects."""
    parameters = {}
    for index, (weight, bias) in enumerate(layers):
        if index == len(layers) - 1 and bias.shape[1] == 1:
            # A single logit is that of the second class; the first class's is zero.
            weight, bias = (torch.cat([torch.zeros_like(moments), moments], 1) for moments in (weight, bias))
        for name, (loc, scale) in (("weight", weight), ("bias", (bias[0], bias[1].clamp_min(MIN_BIAS_SCALE)))):
            parameters[f"layer{index}.{name}.loc"] = loc.contiguous()
            parameters[f"layer{index}.{name}.scale"] = scale.contiguous()
    return parameters
