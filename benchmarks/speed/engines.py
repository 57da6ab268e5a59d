"""In process: compare the Monte Carlo pass and its statistics with presampled weights and Pyro's `Predictive`."""

from functools import partial

import pyro
import torch
from pyro.infer import Predictive

from benchmarks.peers.presampled_baselines import FORWARD_BUILDERS, TILE_ROW_COUNT, build_engine, sample_weights
from benchmarks.timing import time_interleaved
from demur.posterior.sampler import Sampler
from demur.train import load_guide

ROW_COUNTS = (1, 64, 1024)
ROUND_COUNT = 5


def create_sampler(model):
    return Sampler(model.manifest.posterior, model.tensors)


def create_comparison_row(durations, peer_name):
    return {
        "demur ms": durations["demur"] * 1000,
        "best peer": peer_name,
        "peer ms": durations[peer_name] * 1000,
        "ratio": durations[peer_name] / durations["demur"],
    }


def compare_engines(default_model, matched_model, features, peer_sample_count):
    """Return a table that compares demur with the fastest peer engine at each of `ROW_COUNTS`."""
    layers = sample_weights(default_model, peer_sample_count)
    untiled_peers = {name: build_engine(name, layers) for name in FORWARD_BUILDERS}
    tiled_peers = {f"{name}, tiled": build_engine(name, layers, tiled=True) for name in FORWARD_BUILDERS}
    samplers = {"demur": create_sampler(matched_model), "default": create_sampler(default_model)}
    table = {}
    for row_count in ROW_COUNTS:
        peers = untiled_peers | (tiled_peers if row_count > TILE_ROW_COUNT else {})
        functions = {name: partial(engine, features[:row_count]) for name, engine in (samplers | peers).items()}
        durations = time_interleaved(functions, ROUND_COUNT)
        best_peer = min(peers, key=durations.get)
        row = table[f"{row_count} rows"] = create_comparison_row(durations, best_peer)
        row["ratio at default samples"] = durations[best_peer] / durations["default"]
    return table


def compare_with_predictive(model_directory, matched_model, values, peer_sample_count):
    """Return a table row that compares demur with `Predictive` on the first row of `values`."""
    model, guide = load_guide(model_directory)
    predictive = Predictive(model, guide=guide, num_samples=peer_sample_count, return_sites=["probabilities"])
    features, _ = matched_model.manifest.encoder(values[:1])
    functions = {
        "demur": partial(create_sampler(matched_model), features),
        "Predictive": partial(predictive, values[:1]),
    }
    with pyro.validation_enabled(False), torch.no_grad():
        return create_comparison_row(time_interleaved(functions, ROUND_COUNT), "Predictive")
