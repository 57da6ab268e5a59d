"""Detection of the tensors whose elements are independent Normals, whichever operations the guide built them with."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from demur.posterior.networks.graph import CONSTANT, NOISE
from demur.posterior.networks.graph_ops import get_aten_operator
from demur.train.importer.compiler.ir import Value, sort_dependencies
from demur.train.importer.compiler.lowering import DATA_MOVEMENT_OPERATIONS
from demur.train.importer.library_internals import tree_map_only

SHIFT_OPERATIONS = ("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar")
SCALE_OPERATIONS = ("mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar", "neg")


@dataclass(frozen=True)
class NormalTensor:
    """A tensor distributed as `loc + scale * noise[noise_indices]`. The three fields have its shape."""

    loc: Tensor
    scale: Tensor
    noise_indices: Tensor


def find_independent_normals(output: Value) -> dict[Value, NormalTensor]:
    """Return the Normal dependencies of `output` that are read once, and whose elements share no noise index."""
    normals: dict[Value, NormalTensor] = {}
    reads: list[Value] = []
    for value in sort_dependencies(output):
        if normal := _infer_normal(value, normals):
            normals[value] = normal
        else:
            reads += [source for source in value.inputs if source in normals]
    if not reads:
        return {}
    use_counts = torch.cat([normals[value].noise_indices.flatten() for value in reads]).bincount()
    return {value: normals[value] for value in reads if (use_counts[normals[value].noise_indices] == 1).all()}


def _infer_normal(value: Value, normals: dict[Value, NormalTensor]) -> NormalTensor | None:
    """Return the distribution of `value` if it is noise, or an elementwise affine map or a selection of one Normal."""
    if value.operation == NOISE:
        noise_indices = value.arguments["start"] + torch.arange(value.element_count).view(value.shape)
        return NormalTensor(torch.zeros(value.shape), torch.ones(value.shape), noise_indices)
    variables = [source for source in value.inputs if source.operation != CONSTANT]
    if len(variables) != 1 or (normal := normals.get(variables[0])) is None:
        return None
    operation, is_first_argument = value.operation, value.arguments.get("self") is variables[0]

    def apply_operation(tensor: Tensor) -> Any:
        if operation == "view":
            return tensor.reshape(value.shape)
        arguments = tree_map_only(Value, lambda leaf: tensor if leaf is variables[0] else leaf.tensor, value.arguments)
        return get_aten_operator(operation)(**arguments)

    if operation in DATA_MOVEMENT_OPERATIONS and is_first_argument:
        return NormalTensor(*map(apply_operation, (normal.loc, normal.scale, normal.noise_indices)))
    is_shift = operation in SHIFT_OPERATIONS and value.arguments["alpha"] == 1
    if is_shift or (operation in SCALE_OPERATIONS and (is_first_argument or operation.startswith("mul"))):
        scale = normal.scale.expand(value.shape) if is_shift else apply_operation(normal.scale)
        return NormalTensor(apply_operation(normal.loc), scale.abs(), normal.noise_indices.expand(value.shape))
    return None
