"""The peers' engines: complete weight sets sampled once from demur's posterior, and run as batched products."""

from functools import partial

import numpy as np
import torch

TILE_ROW_COUNT = 64


def sample_weights(model, sample_count, seed=0):
    """Sample a `dense` model's layers, with its temperature applied to the last.

    Each layer is a weight (sample_count, input_size, output_size) and a bias (sample_count, 1, output_size).
    """
    generator, layers = torch.Generator().manual_seed(seed), []

    def sample_site(site):
        loc, scale = model.tensors[f"{site}.loc"], model.tensors[f"{site}.scale"]
        return loc + scale * torch.randn(sample_count, *loc.shape, generator=generator)

    while f"layer{len(layers)}.bias.loc" in model.tensors:
        name = f"layer{len(layers)}"
        layers.append((sample_site(f"{name}.weight").mT.contiguous(), sample_site(f"{name}.bias")[:, None]))
    layers[-1] = tuple(tensor / model.manifest.posterior.temperature for tensor in layers[-1])
    return layers


def compute_statistics(logits):
    """Reduce `logits` (sample_count, row_count, class_count) to the mean, std, entropy and mutual information."""
    probabilities = np.exp(logits - logits.max(-1, keepdims=True))
    probabilities /= probabilities.sum(-1, keepdims=True)
    mean = probabilities.mean(0)
    entropy = -(mean * np.log(mean + 1e-30)).sum(-1)
    mutual_information = entropy + (probabilities * np.log(probabilities + 1e-30)).sum(-1).mean(0)
    return mean, probabilities.std(0), entropy, mutual_information


def build_torch_forward(layers, dtype):
    layers = [(weight.to(dtype), bias.to(dtype)) for weight, bias in layers]

    @torch.inference_mode()
    def compute_logits(features):
        activations = torch.from_numpy(features).to(dtype).expand(len(layers[0][0]), -1, -1)
        for index, (weight, bias) in enumerate(layers):
            activations = torch.baddbmm(bias, activations.relu_() if index else activations, weight)
        return activations.float().numpy()

    return compute_logits


def build_numpy_forward(layers):
    layers = [(weight.numpy(), bias.numpy()) for weight, bias in layers]

    def compute_logits(features):
        activations = features
        for index, (weight, bias) in enumerate(layers):
            activations = (np.maximum(activations, 0, out=activations) if index else activations) @ weight
            activations += bias
        return activations

    return compute_logits


def build_onnx_forward(layers):
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, initializers, output_name = [], [], "features"
    for index, (weight, bias) in enumerate(layers):
        initializers.append(numpy_helper.from_array(weight.numpy(), f"weight{index}"))
        initializers.append(numpy_helper.from_array(bias.numpy(), f"bias{index}"))
        if index:
            nodes.append(helper.make_node("Relu", [output_name], [output_name := f"relu{index}"]))
        nodes.append(helper.make_node("MatMul", [output_name, f"weight{index}"], [f"product{index}"]))
        nodes.append(helper.make_node("Add", [f"product{index}", f"bias{index}"], [output_name := f"sum{index}"]))
    graph_input = helper.make_tensor_value_info("features", TensorProto.FLOAT, ["row_count", layers[0][0].shape[1]])
    graph_output = helper.make_tensor_value_info(output_name, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "presampled", [graph_input], [graph_output], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda features: session.run(None, {"features": features})[0]


FORWARD_BUILDERS = {
    "torch fp32": partial(build_torch_forward, dtype=torch.float32),
    "torch bf16": partial(build_torch_forward, dtype=torch.bfloat16),
    "NumPy": build_numpy_forward,
    "ONNX Runtime": build_onnx_forward,
}


def build_engine(name, layers, tiled=False):
    """Return a function from features (row_count, feature_count) to the result of `compute_statistics`.

    With `tiled`, a large batch is split so that it stays in cache, which speeds up some engines.
    """
    compute_logits = FORWARD_BUILDERS[name](layers)

    def run_batch(features):
        return compute_statistics(compute_logits(features))

    def run_tiles(features):
        starts = range(0, len(features), TILE_ROW_COUNT)
        tiles = [compute_logits(features[start : start + TILE_ROW_COUNT]) for start in starts]
        return compute_statistics(np.concatenate(tiles, axis=1))

    return run_tiles if tiled else run_batch
