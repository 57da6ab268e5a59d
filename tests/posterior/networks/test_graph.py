"""Batched evaluation of a graph must match a loop over samples and rows."""

import math

import pytest
import torch
from pydantic import TypeAdapter, ValidationError

from demur.posterior.networks.graph import Graph, Node, NodeReference, get_tensor_name
from demur.posterior.networks.graph_ops import ALLOWED_OPERATIONS, get_aten_operator

SAMPLE_COUNT = 4
A, B = NodeReference(0), NodeReference(1)
CONVOLUTION = {"input": A, "weight": B, "bias": None, "stride": (1,), "padding": (1,), "dilation": (1,)}
CONVOLUTION |= {"transposed": False, "output_padding": (0,), "groups": 1}
POOL = {"self": A, "kernel_size": (2,), "stride": (), "padding": (0,), "dilation": (1,), "ceil_mode": False}

CASES = {
    "broadcast": ("mul.Tensor", [(2, 3), (3,)], {"self": A, "other": B}),
    "scalar": ("add.Tensor", [(), (1, 3)], {"self": A, "other": B}),
    "product": ("mm", [(2, 3), (3, 4)], {"self": A, "mat2": B}),
    "batched product": ("bmm", [(2, 1, 3), (2, 3, 4)], {"self": A, "mat2": B}),
    "cat": ("cat", [(1, 2), (1, 3)], {"tensors": (A, B), "dim": -1}),
    "softmax": ("_softmax", [(2, 3)], {"self": A, "dim": 0, "half_to_float": False}),
    "sum of all": ("sum.dim_IntList", [(2, 3)], {"self": A, "dim": (), "keepdim": True}),
    "permute": ("permute", [(2, 3, 4)], {"self": A, "dims": (-1, 0, 1)}),
    "scatter": ("select_scatter", [(2, 3), (3,)], {"self": A, "src": B, "dim": 0, "index": 1}),
    "convolution": ("convolution", [(1, 2, 5, 4), (3, 2, 3, 2)], CONVOLUTION),
    "strided": ("convolution", [(2, 2, 7, 6), (3, 2, 2, 2)], CONVOLUTION | {"stride": (2, 1), "dilation": (2, 3)}),
    "grouped": ("convolution", [(1, 4, 5), (2, 2, 3)], CONVOLUTION | {"groups": 2}),
    "pool": ("max_pool2d_with_indices", [(1, 2, 5, 4)], POOL),
    "padded pool": ("max_pool2d_with_indices", [(1, 2, 5, 4)], POOL | {"kernel_size": (3, 2), "padding": (1, 0)}),
}


@pytest.mark.parametrize("row_count", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_batched_operation_matches_loop(case, row_count):
    name, shapes, arguments = CASES[case]
    output_index = 0 if name.endswith("indices") else None
    generator = torch.Generator().manual_seed(0)

    def apply_unbatched(*inputs):
        def resolve_item(item):
            return inputs[item.node_index] if isinstance(item, NodeReference) else item

        resolved = {
            k: list(map(resolve_item, v)) if isinstance(v, tuple) else resolve_item(v) for k, v in arguments.items()
        }
        result = get_aten_operator(name)(**resolved)
        return result if output_index is None else result[output_index]

    pairs = [("row", "noise"), ("noise", "row"), ("row", "constant"), ("constant", "row"), ("stored", "row")]
    for sources in pairs:
        counts = {"row": row_count, "noise": SAMPLE_COUNT, "stored": SAMPLE_COUNT, "constant": 1}
        source_shapes = list(zip(sources, shapes, strict=False))
        inputs = [torch.randn(counts[source], *shape, generator=generator) for source, shape in source_shapes]
        nodes = [Node(source, shape, {"start": 0} if source == "noise" else {}) for source, shape in source_shapes]
        by_source = {source: x.reshape(len(x), -1) for source, x in zip(sources, inputs, strict=False)}
        tensors = {get_tensor_name(i): x if sources[i] == "stored" else x[0] for i, x in enumerate(inputs)}
        expanded = [
            (x[None] if source == "row" else x[:, None]).expand(SAMPLE_COUNT, row_count, *shape).flatten(0, 1)
            for x, (source, shape) in zip(inputs, source_shapes, strict=True)
        ]
        expected = torch.stack(list(map(apply_unbatched, *expanded, strict=True))).unflatten(
            0, (SAMPLE_COUNT, row_count)
        )
        graph = Graph((*nodes, Node(name, tuple(expected.shape[2:]), arguments, output_index)))
        with torch.inference_mode():
            compute_logits = graph.bind_noise(
                tensors, by_source.get("noise", torch.empty(SAMPLE_COUNT, 0)), torch.float32
            )
            actual = compute_logits(by_source.get("row", torch.empty(row_count, 1)))
        expected = expected.flatten(2).permute(2, 0, 1)
        torch.testing.assert_close(actual[-len(expected) :], expected, rtol=1e-5, atol=1e-5)


def test_single_logit_is_second_class_against_zero():
    compute_logits = Graph((Node("row", (1, 1)),)).bind_noise({}, torch.empty(SAMPLE_COUNT, 0), torch.float32)
    torch.testing.assert_close(compute_logits(torch.tensor([[2.0]]))[:, 0, 0], torch.tensor([0.0, 2.0]))


def test_pass_reads_no_values_on_host():
    # A tensor on the meta device has no values, and cannot be mixed with one made on the CPU.
    nodes = (Node("row", (1, 2, 5, 4)), Node("noise", (3, 2, 3, 2), {"start": 0}))
    graph = Graph((*nodes, Node("convolution", (1, 3, 5, 5), CONVOLUTION)))
    compute_logits = graph.bind_noise(
        {}, torch.empty(SAMPLE_COUNT, graph.get_noise_size({}), device="meta"), torch.float32
    )
    assert compute_logits(torch.empty(7, 40, device="meta")).shape == (75, SAMPLE_COUNT, 7)


def test_json_round_trip_preserves_int_float_and_infinity():
    clamp = Node("clamp", (1, 2), {"self": A, "min": 1.0, "max": "inf"})
    graph = Graph((Node("row", (1, 2)), clamp, Node("pow.Tensor_Scalar", (1, 2), {"self": B, "exponent": 2})))
    adapter = TypeAdapter(Graph)
    restored = adapter.validate_json(adapter.dump_json(graph))
    assert repr(restored) == repr(graph)
    compute_logits = restored.bind_noise({}, torch.empty(1, 0), torch.float32)(torch.tensor([[0.0, math.inf]]))
    assert compute_logits.flatten().tolist() == [1, math.inf]


@pytest.mark.parametrize(
    "node",
    [
        {"operation": "from_file", "shape": [1]},
        {"operation": "__class__", "shape": [1]},
        {"operation": "relu", "shape": [1], "arguments": {"self": "weights.bin"}},
        {"operation": "relu", "shape": [1], "arguments": {"self": {"node_index": 0}}},
    ],
)
def test_graph_rejects_unknown_operation_or_forward_reference(node):
    with pytest.raises(ValidationError, match="graph"):
        TypeAdapter(Graph).validate_python({"nodes": [node]})


def test_allowed_operations_are_pure():
    operations = list(map(get_aten_operator, ALLOWED_OPERATIONS))
    assert not [operation for operation in operations if operation._schema.is_mutable]
    assert not [operation for operation in operations if torch.Tag.nondeterministic_seeded in operation.tags]
