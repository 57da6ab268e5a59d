"""Lowering of an FX graph to the IR, with constant folding of whatever depends on neither the row nor the sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx

from demur.posterior.networks.graph import CONSTANT, NOISE
from demur.train.importer.compiler.ir import (
    UntraceableError,
    Value,
    create_constant,
    get_serving_dtype,
    sort_dependencies,
)
from demur.train.importer.compiler.reparameterization import is_random_operator
from demur.train.importer.library_internals import bind_schema_arguments, tree_leaves, tree_map_only

DATA_MOVEMENT_OPERATIONS = frozenset(
    """_unsafe_view alias clone detach expand index.Tensor index_select permute select.int slice.Tensor squeeze
    squeeze.dim squeeze.dims unsqueeze view""".split()  # noqa: SIM905
)
"""Operations that only select or reorder the elements of their first argument."""
SCALAR_READ_OPERATIONS = ("_local_scalar_dense", "equal", "is_nonzero", "allclose")
"""Operations that return a Python scalar computed from a tensor's values."""


def reads_only_shape(operation: str) -> bool:
    """Return whether `operation` ignores the values of its tensor argument, as `zeros_like` does."""
    return operation.endswith("_like") or operation.startswith("new_")


def lower_fx_graph(module: fx.GraphModule, example_inputs: Sequence[Tensor], sources: Sequence[Value]) -> Value:
    """Return the value of the module's output.

    Args:
        module: A functional graph of ATen operators.
        example_inputs: One tensor per input of `module`, for shape inference and constant folding.
        sources: The value that represents each input. One is the `NOISE` source.
    """
    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(*example_inputs)
    examples: dict[fx.Node, Any] = interpreter.env
    variables: dict[fx.Node, Value] = dict(zip(module.graph.find_nodes(op="placeholder"), sources, strict=True))
    noise_node = next(node for node, source in variables.items() if source.operation == NOISE)
    random_operations: set[str] = set()

    # Cached, so that all readers of a constant share one value. A node is lowered before its first reader.
    @cache
    def get_value(node: fx.Node) -> Value:
        return variables.get(node) or create_constant(examples[node])

    for node in module.graph.nodes:
        is_random = is_random_operator(node.target)
        if node.op != "call_function" or (variables.keys().isdisjoint(node.all_input_nodes) and not is_random):
            continue
        shape = tuple(examples[node].shape) if isinstance(examples[node], Tensor) else ()
        if node.target is getitem:
            variables[node] = replace(variables[node.args[0]], shape=shape, output_index=node.args[1])
            continue
        operation = node.target.__name__.removesuffix(".default")
        if is_random:
            random_operations.add(operation)
        elif reads_only_shape(operation):
            continue
        arguments = bind_schema_arguments(node.target, node.args, node.kwargs)
        if operation == "slice.Tensor" and node.args[0] is noise_node:
            # One source per random operator, so that unused noise can be eliminated.
            variables[node] = Value(NOISE, shape, {"start": arguments["start"]})
            continue
        value = Value(operation, shape, tree_map_only(fx.Node, get_value, arguments))
        # torch validates a distribution's arguments with `_is_all_true`, which does not affect the result.
        if operation in SCALAR_READ_OPERATIONS and value.inputs[0].operation != "_is_all_true":
            raise UntraceableError(
                "The model branches on a tensor's value, or converts it to a Python number, which a static graph "
                "cannot represent: use torch.where and tensor arithmetic there."
            )
        example_arguments = tree_map_only(fx.Node, examples.__getitem__, arguments)
        variables[node] = _canonicalize_value(value, node.target, example_arguments)
    output = get_value(tree_leaves(module.graph.output_node().args)[0])
    if unsupported := random_operations.intersection(value.operation for value in sort_dependencies(output)):
        raise UntraceableError(
            f"The model samples from {min(unsupported)} outside the guide, which a saved graph does not support: "
            "give that site a distribution in the guide."
        )
    return output


def _canonicalize_value(value: Value, operator: Any, example_arguments: dict[str, Any]) -> Value:
    """Return the simplest equivalent of `value` that can be batched over rows and samples."""
    operation, source = value.operation, value.arguments.get("self")
    if not isinstance(source, Value):
        return _clamp_indices(value, example_arguments)
    example = example_arguments["self"]
    if operation == "_to_copy":
        dtype = example_arguments["dtype"] or example.dtype
        is_identity = get_serving_dtype(dtype) is get_serving_dtype(example.dtype)
        return source if is_identity else replace(value, arguments={"self": source, "dtype": dtype})
    if operation == "slice_scatter":
        # vmap overflows on the maximum integer, which denotes an open-ended slice.
        bounds = slice(example_arguments["start"], example_arguments["end"])
        start, end, _ = bounds.indices(source.shape[example_arguments["dim"]])
        return replace(value, arguments=value.arguments | {"start": start, "end": end})
    has_constant_indices = all(index.operation == CONSTANT for index in value.inputs[1:])
    if operation in (*DATA_MOVEMENT_OPERATIONS, "as_strided") and has_constant_indices:
        source_indices = torch.arange(source.element_count).view(source.shape)
        if operation == "as_strided":
            source_indices = torch.empty_like(example, dtype=torch.int64).copy_(source_indices)
        selected_indices = operator(**example_arguments | {"self": source_indices}).flatten()
        if torch.equal(selected_indices, source_indices.flatten()):
            return source.create_view(value.shape)
        if operation in ("index.Tensor", "as_strided"):
            # A Boolean mask would make a GPU synchronize with the host, and strides are invalid after batching.
            flat_source = source.create_view((source.element_count,))
            arguments = {"self": flat_source, "dim": 0, "index": create_constant(selected_indices)}
            return Value("index_select", (len(selected_indices),), arguments).create_view(value.shape)
    return _clamp_indices(value, example_arguments)


def _clamp_indices(value: Value, example_arguments: dict[str, Any]) -> Value:
    """Clamp non-constant indices, so that a row with an out-of-range index is referred and does not fail its batch."""

    def clamp_index(index: Value | None, minimum: int, axis_size: int) -> Value | None:
        if index is None or index.operation == CONSTANT:
            return index
        return Value("clamp", index.shape, {"self": index, "min": minimum, "max": axis_size - 1})

    arguments = dict(value.arguments)
    if value.operation == "embedding":
        arguments["indices"] = clamp_index(arguments["indices"], 0, arguments["weight"].shape[0])
    elif value.operation in ("index.Tensor", "index_put"):
        if any(index is not None and index.dtype is torch.bool for index in example_arguments["indices"]):
            # This name is not in `ALLOWED_OPERATIONS`, so `to_graph` rejects it if the outputs depend on it.
            return replace(value, operation="indexing by a mask")
        arguments["indices"] = [
            clamp_index(index, -axis_size, axis_size)
            for index, axis_size in zip(arguments["indices"], arguments["self"].shape, strict=False)
        ]
    elif isinstance(arguments.get("index"), Value) and "dim" in arguments:
        arguments["index"] = clamp_index(arguments["index"], 0, arguments["self"].shape[arguments["dim"]])
    return replace(value, arguments=arguments)
