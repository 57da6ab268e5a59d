"""An `nn.Module` under `pyro.module`, a subsampled plate of fixed size, and a custom guide."""

import pyro
import pyro.distributions as dist
import torch
from torch import nn
from torch.distributions import constraints

backbone = nn.Sequential(nn.Linear(8, 6), nn.ReLU(inplace=True))


def model(x, y=None):
    pyro.module("backbone", backbone)
    weights = pyro.sample("weights", dist.Normal(torch.zeros(6, 3), 1).to_event(2))
    with pyro.plate("rows", 96, subsample_size=32) as indices:
        pyro.sample(
            "obs", dist.Categorical(logits=backbone(x[indices]) @ weights), obs=None if y is None else y[indices]
        )
    return (backbone(x) @ weights).softmax(-1)


def guide(x, y=None):
    scale = pyro.param("scale", torch.full((6, 3), 0.3), constraint=constraints.positive)
    pyro.sample("weights", dist.Normal(pyro.param("loc", torch.randn(6, 3)), scale).to_event(2))
