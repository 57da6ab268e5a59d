"""A discrete latent site that selects one of two experts, Laplace weights, and a Bernoulli feature mask."""

import pyro
import pyro.distributions as dist
import torch
from torch.distributions import constraints


def model(x, y=None):
    expert_index = pyro.sample("expert_index", dist.Categorical(torch.ones(2)))
    feature_mask = pyro.sample("feature_mask", dist.Bernoulli(torch.full((8,), 0.8)).to_event(1))
    weights = pyro.sample("weights", dist.Laplace(torch.zeros(2, 8, 3), 1).to_event(3))
    logits = (x * feature_mask) @ weights[expert_index]
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
    return logits.softmax(-1)


def guide(x, y=None):
    expert_probs = pyro.param("expert_probs", torch.tensor([0.3, 0.7]), constraint=constraints.simplex)
    pyro.sample("expert_index", dist.Categorical(expert_probs))
    pyro.sample("feature_mask", dist.Bernoulli(logits=pyro.param("mask_logits", torch.full((8,), 2.0))).to_event(1))
    pyro.sample("weights", dist.Laplace(pyro.param("loc", torch.randn(2, 8, 3)), 0.2).to_event(3))
