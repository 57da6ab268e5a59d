"""float64, a Bernoulli likelihood with `probs` of shape (row_count, 1), keyword-only labels, and a messenger guide."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import autoguide

CLASS_COUNT = 2
DTYPE = torch.float64


def model(x, *, labels=None):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(8, 1, dtype=DTYPE), 1).to_event(2))
    probability = torch.sigmoid(torch.tanh(x) @ weights)
    if labels is not None:
        with pyro.plate("rows", len(x)):
            pyro.sample("observation", dist.Bernoulli(probs=probability).to_event(1), obs=labels[:, None].double())
    return torch.cat([1 - probability, probability], -1)


guide = autoguide.AutoNormalMessenger(model, init_scale=0.3)
