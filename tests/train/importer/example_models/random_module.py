"""A network lifted by `random_module`, whose `squeeze()` drops the row axis of a single row."""

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from pyro.infer import autoguide
from torch import nn

network = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 3))


def model(x, y=None):
    priors = {
        name: dist.Normal(torch.zeros_like(weight), 1).to_event(weight.dim())
        for name, weight in network.named_parameters()
    }
    log_probabilities = F.log_softmax(pyro.random_module("network", network, priors)()(x).squeeze(), dim=1)
    pyro.sample("obs", dist.Categorical(logits=log_probabilities).to_event(1), obs=y)
    return log_probabilities.exp()


guide = autoguide.AutoDiagonalNormal(model, init_scale=0.2)
