"""Any network and guide, as a list of tensor operations from one row and one sample's noise to the logits.

The list is data: it names operations from `ALLOWED_OPERATIONS` and contains no code. Because it describes
a single row, no row can affect another row's prediction.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from demur.posterior.networks.base import LogitFunction, Parameters
from demur.posterior.networks.graph_ops import ALLOWED_OPERATIONS, get_batching_rule

ROW, NOISE, CONSTANT, STORED = SOURCES = ("row", "noise", "constant", "stored")
"""Nodes without inputs: the features; standard normal noise from index `start`; the tensor that
`get_tensor_name` names; and such a tensor with one entry per sample on axis 0."""

STRING_ARGUMENTS: dict[str, object] = {
    "float32": torch.float32,
    "int64": torch.int64,
    "bool": torch.bool,
    "inf": math.inf,
    "-inf": -math.inf,
    "nan": math.nan,
    **{mode: mode for mode in ("none", "tanh", "floor", "trunc")},
}
"""The allowed string arguments and their values. JSON has no infinity."""


@dataclass(frozen=True)
class NodeReference:
    """An argument that refers to an earlier node's value."""

    node_index: int


ScalarArgument = NodeReference | bool | int | float | str | None
Argument = ScalarArgument | tuple[ScalarArgument, ...]


def get_tensor_name(node_index: int) -> str:
    return f"graph.{node_index}"


@dataclass(frozen=True)
class Node:
    operation: str
    shape: tuple[int, ...]
    """The shape of its value for one sample of one row."""
    arguments: dict[str, Argument] = field(default_factory=dict)
    output_index: int | None = None
    """The index of the result, if the operation returns several."""

    def __post_init__(self) -> None:
        if self.operation not in ALLOWED_OPERATIONS and self.operation not in SOURCES:
            raise ValueError(f"{self.operation!r} is not an allowed graph operation")
        if unknown := [item for item in self.flat_arguments if isinstance(item, str) and item not in STRING_ARGUMENTS]:
            raise ValueError(f"{unknown[0]!r} is not an allowed graph argument")

    @property
    def flat_arguments(self) -> list[ScalarArgument]:
        values = self.arguments.values()
        return [item for value in values for item in (value if isinstance(value, tuple) else (value,))]

    @property
    def input_indices(self) -> list[int]:
        return [item.node_index for item in self.flat_arguments if isinstance(item, NodeReference)]

    @property
    def noise_slice(self) -> slice:
        """Its slice of one sample's noise."""
        start = self.arguments.get("start")
        if self.operation != NOISE or not isinstance(start, int):
            return slice(0, 0)
        return slice(start, start + math.prod(self.shape))


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """The last node holds one logit per class, or a single logit of the second class against the first."""
    family: Literal["graph"] = "graph"

    def __post_init__(self) -> None:
        if not self.nodes or any(not 0 <= j < i for i, node in enumerate(self.nodes) for j in node.input_indices):
            raise ValueError("a graph must have at least one node, and each node may read only earlier nodes")

    @property
    def stratum_count(self) -> int:
        return 1

    def get_noise_size(self, parameters: Parameters) -> int:
        return max(int(node.noise_slice.stop) for node in self.nodes)

    def get_activation_width(self, parameters: Parameters) -> int:
        sample_dependent, sizes = self.find_descendants(NOISE, STORED), [1]
        for node in map(self.nodes.__getitem__, self.find_descendants(ROW)):
            sizes.append(math.prod(node.shape))
            if node.operation == "convolution" and node.input_indices[0] in sample_dependent:
                # Each sample then has its own copy of the patches.
                sizes.append(math.prod(node.shape[2:]) * math.prod(self.nodes[node.input_indices[1]].shape[1:]))
        return max(sizes)

    def find_descendants(self, *sources: str) -> set[int]:
        """Return the indices of the nodes that are, or depend on, a source node of these operations."""
        descendants: set[int] = set()
        for index, node in enumerate(self.nodes):
            if node.operation in sources or not descendants.isdisjoint(node.input_indices):
                descendants.add(index)
        return descendants

    def bind_noise(self, parameters: Parameters, noise: Tensor, dtype: torch.dtype) -> LogitFunction:
        """Values that do not depend on the row, such as a sample's weights, are computed here, once."""
        row_dependent, output_index, sample_count = self.find_descendants(ROW), len(self.nodes) - 1, len(noise)
        order = sorted(range(len(self.nodes)), key=row_dependent.__contains__)
        last_consumer = {j: index for index in order for j in self.nodes[index].input_indices}
        constants: dict[int, Tensor] = {}
        steps = []
        for index in order:
            node = self.nodes[index]
            dead_inputs = {j for j in node.input_indices if last_consumer[j] == index and j != output_index}
            if node.operation not in SOURCES:
                steps.append(_Step(index, _compile_node(node), dead_inputs))
                if index not in row_dependent:
                    steps.pop().evaluate_node(constants)
            elif node.operation != ROW:
                constants[index] = _evaluate_source(node, parameters.get(get_tensor_name(index)), noise)
        for node in map(self.nodes.__getitem__, row_dependent):
            if node.operation == "mm" and (weight_index := node.input_indices[1]) in constants:
                # Output-major is the only layout in which all samples' weights also form a single matrix.
                constants[weight_index] = constants[weight_index].mT.contiguous().mT
        row_shapes = {index: node.shape for index, node in enumerate(self.nodes) if node.operation == ROW}

        def compute_logits(features: Tensor) -> Tensor:
            row_count = len(features)
            values = constants | {index: features.reshape(1, row_count, *shape) for index, shape in row_shapes.items()}
            for step in steps:
                step.evaluate_node(values)
            output = values[output_index].reshape(*values[output_index].shape[:2], -1).permute(2, 0, 1)
            logits = features.new_zeros(max(len(output), 2), sample_count, row_count)
            logits[-len(output) :] = output
            return logits

        return compute_logits


@dataclass(frozen=True, slots=True)
class _Step:
    node_index: int
    compute_value: Callable[[dict[int, Tensor]], Tensor]
    dead_inputs: set[int]
    """The nodes whose values no later step reads."""

    def evaluate_node(self, values: dict[int, Tensor]) -> None:
        values[self.node_index] = self.compute_value(values)
        for index in self.dead_inputs:
            del values[index]


def _evaluate_source(node: Node, stored: Tensor | None, noise: Tensor) -> Tensor:
    if node.operation == NOISE:
        return noise[:, node.noise_slice].reshape(len(noise), 1, *node.shape)
    if stored is None:
        raise ValueError(f"the tensor of a {node.operation} node is missing")
    if node.operation == STORED:
        return stored[torch.arange(len(noise), device=stored.device) % len(stored), None]
    return stored[None, None]


def _compile_node(node: Node) -> Callable[[dict[int, Tensor]], Tensor]:
    apply_rule = get_batching_rule(node.operation, node.output_index)

    def resolve_argument(argument: Argument, values: dict[int, Tensor]) -> Any:
        if isinstance(argument, NodeReference):
            return values[argument.node_index]
        if isinstance(argument, tuple):
            return [resolve_argument(item, values) for item in argument]
        return STRING_ARGUMENTS[argument] if isinstance(argument, str) else argument

    return lambda values: apply_rule({k: resolve_argument(v, values) for k, v in node.arguments.items()}, node.shape)
