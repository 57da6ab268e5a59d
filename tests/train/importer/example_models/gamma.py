"""A guide with a Gamma site and a Python branch, which requires stored samples."""

import pyro
import pyro.distributions as dist
import torch
from torch.distributions import constraints


def model(x, y=None):
    gain = pyro.sample("gain", dist.Gamma(2.0, 2.0))
    logits = gain * x @ pyro.sample("weights", dist.Normal(torch.zeros(8, 3), 1).to_event(2))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
    return logits.softmax(-1)


def guide(x, y=None):
    concentration = pyro.param("concentration", torch.tensor(3.0), constraint=constraints.greater_than(0.5))
    gain = pyro.sample("gain", dist.Gamma(concentration, 3.0))
    pyro.sample("weights", dist.Normal(pyro.param("loc", torch.randn(8, 3)), 0.1 if gain > 1 else 0.5).to_event(2))
