"""Small posteriors with random weights. They need only torch, so they also work on a bare GPU host."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch

from benchmarks.gpu import generate_dense_parameters
from demur.posterior.networks.dense import Dense
from demur.posterior.networks.rank1 import Member, Rank1
from demur.posterior.sampler import PosteriorConfig
from demur.posterior.target_decoding import OUTPUT_COUNT, TargetDecoder

FEATURE_COUNT, CLASS_COUNT, FOLD_COUNT = 12, 3, 2
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def create_dense_posterior(pooled_variance=False):
    parameters = generate_dense_parameters((FEATURE_COUNT, 128, 64, CLASS_COUNT))
    parameters = {name: value * 4 if name.endswith("scale") else value for name, value in parameters.items()}
    network = Dense(3, pooled_variance)
    return PosteriorConfig(network, CLASS_COUNT, FEATURE_COUNT, sample_count=16, group_size=4), parameters


def create_rank1_posterior():
    members = (
        Member("deep", (8, 32, 32, CLASS_COUNT), "silu", weight=2),
        Member("shallow", (FEATURE_COUNT, 32, CLASS_COUNT)),
        Member("flat", (FEATURE_COUNT, CLASS_COUNT), temperature=1.5),
    )
    sample_normal, parameters = partial(torch.randn, FOLD_COUNT, generator=torch.Generator().manual_seed(0)), {}
    for member in members:
        for index, (input_size, output_size) in enumerate(pairwise(member.layer_sizes)):
            sites = {
                "weight": sample_normal(input_size, output_size) / input_size**0.5,
                "bias": sample_normal(output_size) / 4,
                "gain": torch.ones(FOLD_COUNT, input_size),
                "gain.loc": torch.ones(FOLD_COUNT, input_size),
                "gain.scale": torch.full((FOLD_COUNT, input_size), 0.3),
            }
            parameters |= {member.get_site_name(index, suffix): value for suffix, value in sites.items()}
    network = Rank1(members, FOLD_COUNT)
    return PosteriorConfig(network, CLASS_COUNT, FEATURE_COUNT, sample_count=32, group_size=2), parameters


def create_regression_posterior():
    parameters = generate_dense_parameters((FEATURE_COUNT, 64, OUTPUT_COUNT))
    decoder = TargetDecoder(center=1e9, scale=20.0)
    return PosteriorConfig(Dense(2), OUTPUT_COUNT, FEATURE_COUNT, 16, group_size=4, target_decoder=decoder), parameters


POSTERIOR_FACTORIES = {
    "dense": create_dense_posterior,
    "pooled": partial(create_dense_posterior, pooled_variance=True),
    "rank1": create_rank1_posterior,
}
each_family = pytest.mark.parametrize("create_posterior", POSTERIOR_FACTORIES.values(), ids=POSTERIOR_FACTORIES)


def generate_features(row_count):
    return np.random.default_rng(row_count).standard_normal((row_count, FEATURE_COUNT), np.float32)
