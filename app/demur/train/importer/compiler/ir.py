"""The intermediate representation: values that reference their inputs, which are easier to rewrite than a node list."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from demur.errors import ModelError
from demur.posterior.networks.graph import CONSTANT, STRING_ARGUMENTS, Graph, Node, NodeReference, get_tensor_name
from demur.posterior.networks.graph_ops import ALLOWED_OPERATIONS, Shape
from demur.train.importer.library_internals import tree_leaves, tree_map_only


class UntraceableError(ModelError):
    """The user's code does something that a graph cannot represent."""

    code = "unsupported_model"


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A `Node` whose arguments reference other values directly. Values compare by identity."""

    operation: str
    shape: Shape
    arguments: dict[str, Any] = field(default_factory=dict)
    output_index: int | None = None
    tensor: Tensor | None = None
    """The data of a `CONSTANT` or `STORED` value."""

    @property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Value)]

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def view_base(self) -> Value:
        """The value that this one reshapes, or itself if it is not a view."""
        return self.inputs[0].view_base if self.operation == "view" else self

    def create_view(self, shape: Shape) -> Value:
        """Return a value with the same elements in `shape`. Views are never chained."""
        base = self.view_base
        return base if base.shape == shape else Value("view", shape, {"self": base})


def get_serving_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype that represents `dtype` in a graph: float32, bool or int64."""
    return torch.float32 if dtype.is_floating_point else dtype if dtype is torch.bool else torch.int64


def create_constant(tensor: Tensor) -> Value:
    """Return a constant with a copy of `tensor`, which may be one of the caller's weights."""
    copy = tensor.detach().to(get_serving_dtype(tensor.dtype), copy=True)
    return Value(CONSTANT, tuple(tensor.shape), tensor=copy)


def sort_dependencies(output: Value) -> list[Value]:
    """Return `output` and all its dependencies, inputs first.

    The order is depth-first, unlike that of `graphlib`, and determines the node and noise indices of a saved model.
    The traversal is iterative, because a graph can be deeper than the recursion limit.
    """
    visited: dict[Value, None] = {}
    stack = [output]
    while stack:
        if pending := [value for value in stack[-1].inputs if value not in visited]:
            stack += pending
        else:
            visited[stack.pop()] = None
    return list(visited)


def rewrite_graph(output: Value, transform: Callable[[Value, Value], Value]) -> Value:
    """Replace every value with `transform(original, copy)`, where the inputs of `copy` are already replaced."""
    replacements: dict[Value, Value] = {}
    for value in sort_dependencies(output):
        arguments = tree_map_only(Value, replacements.__getitem__, value.arguments)
        replacements[value] = transform(value, replace(value, arguments=arguments))
    return replacements[output]


def to_graph(output: Value) -> tuple[Graph, dict[str, Tensor]]:
    """Return the serializable graph that computes `output`, and its tensors by name."""
    node_indices = {value: index for index, value in enumerate(sort_dependencies(output))}

    def serialize_argument(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(serialize_argument, argument))
        if isinstance(argument, Value):
            return NodeReference(node_indices[argument])
        if isinstance(argument, torch.dtype):
            return str(get_serving_dtype(argument)).removeprefix("torch.")
        if isinstance(argument, float) and abs(argument) > torch.finfo(torch.float32).max:
            argument *= math.inf
        return str(argument) if isinstance(argument, float) and str(argument) in STRING_ARGUMENTS else argument

    nodes = []
    for value in node_indices:
        if value.inputs and value.operation not in ALLOWED_OPERATIONS:
            raise UntraceableError(
                f"The model uses the operation {value.operation}, which a saved graph does not support: "
                "write that step with other torch operations."
            )
        arguments = {name: serialize_argument(argument) for name, argument in value.arguments.items()}
        nodes.append(Node(value.operation, value.shape, arguments, value.output_index))
    return Graph(tuple(nodes)), {
        get_tensor_name(index): value.tensor for value, index in node_indices.items() if value.tensor is not None
    }
