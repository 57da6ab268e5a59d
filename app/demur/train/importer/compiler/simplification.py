"""Reduction of a traced graph to the cheapest network with the same predictive distribution for every row."""

from dataclasses import replace

import torch

from demur.posterior.networks.dense import Dense
from demur.posterior.networks.graph import NOISE, ROW, STORED, Graph
from demur.train.importer.compiler.dense_matching import match_dense_network
from demur.train.importer.compiler.ir import Value, create_constant, rewrite_graph, sort_dependencies, to_graph
from demur.train.importer.compiler.normal_analysis import NormalTensor, find_independent_normals

MIN_LOCAL_REPARAMETERIZATION_WEIGHTS = 2048
"""From this weight count, two matrix products shared by all samples are faster than one weight copy per sample."""
TRIAL_ROW_COUNT, TRIAL_LOG10_SCALE_RANGE = 512, (-1, 2)
"""The random logits on which a subgraph is tested for being a normalization."""
NORMALIZATION_TOLERANCE = 2e-6


def simplify_graph(outputs: Value) -> tuple[Dense | Graph, dict[str, torch.Tensor]]:
    """Return the network for `outputs`, `Dense` if the graph matches that family, and its parameters."""
    normals = find_independent_normals(outputs)
    if normals and (dense_match := match_dense_network(outputs, normals)):
        return dense_match
    return to_graph(_minimize_noise(outputs, normals))


def strip_normalization(logits: Value) -> Value:
    """Return the earliest value with the same softmax as `logits`. Models, Pyro and the sampler all normalize."""
    for candidate in sort_dependencies(logits):
        counts = (candidate.element_count, logits.element_count)
        # A binary classifier's single logit is expanded to two.
        if (counts[0] == counts[1] or counts == (1, 2)) and candidate.inputs and _is_normalization(candidate, logits):
            return candidate
    return logits


def _is_normalization(start: Value, output: Value) -> bool:
    """Return whether `output` is a function of `start` alone that preserves its softmax."""
    placeholder = Value(ROW, start.shape)
    subgraph = rewrite_graph(output, lambda original, copy: placeholder if original is start else copy)
    if [value for value in sort_dependencies(subgraph) if value.operation in (ROW, NOISE, STORED)] != [placeholder]:
        return False
    scales = torch.logspace(*TRIAL_LOG10_SCALE_RANGE, TRIAL_ROW_COUNT)[:, None]
    trial_logits = (torch.randn(TRIAL_ROW_COUNT, start.element_count) * scales).float()
    try:
        expected, actual = (
            graph.bind_noise(tensors, torch.empty(1, 0), torch.float32)(trial_logits).softmax(0)
            for graph, tensors in map(to_graph, (placeholder, subgraph))
        )
    except RuntimeError:
        # `start` is a mask or an index, so the subgraph rejects floating-point input.
        return False
    return torch.allclose(expected, actual, rtol=0, atol=NORMALIZATION_TOLERANCE)


def _minimize_noise(outputs: Value, normals: dict[Value, NormalTensor]) -> Value:
    """Apply local reparameterization to large linear layers, as `Dense` does, and eliminate unused noise."""
    noise_size = 0

    def reparameterize_value(original: Value, copy: Value) -> Value:
        if normal := normals.get(original):
            return _create_normal(create_constant(normal.loc), create_constant(normal.scale))
        weight = normals.get(original.inputs[1]) if original.operation == "mm" and original.shape[0] == 1 else None
        if weight is None or weight.loc.numel() < MIN_LOCAL_REPARAMETERIZATION_WEIGHTS:
            return copy
        activations = copy.inputs[0]
        squares = Value("mul.Tensor", activations.shape, {"self": activations, "other": activations})
        variance = Value("mm", original.shape, {"self": squares, "mat2": create_constant(weight.scale.square())})
        mean = Value("mm", original.shape, {"self": activations, "mat2": create_constant(weight.loc)})
        return _create_normal(mean, Value("sqrt", original.shape, {"self": variance}))

    def assign_noise_offset(_original: Value, copy: Value) -> Value:
        nonlocal noise_size
        if copy.operation != NOISE:
            return copy
        noise_size += copy.element_count
        return replace(copy, arguments={"start": noise_size - copy.element_count})

    return rewrite_graph(rewrite_graph(outputs, reparameterize_value), assign_noise_offset)


def _create_normal(loc: Value, scale: Value) -> Value:
    """Return `loc + scale * noise`, with a new noise source that has no offset yet."""
    deviation = Value("mul.Tensor", loc.shape, {"self": scale, "other": Value(NOISE, loc.shape)})
    return Value("add.Tensor", loc.shape, {"self": loc, "other": deviation})
