"""An LSTM, attention, slice and mask assignment, and a mixture guide."""

import pyro
import pyro.distributions as dist
import torch
from torch import nn

layers = nn.ModuleList([nn.LSTM(4, 4, batch_first=True), nn.MultiheadAttention(4, 2, batch_first=True)])


def model(x, y=None):
    lstm, attention = pyro.module("layers", layers, update_module_params=True)
    states = lstm(x.view(-1, 2, 4))[0]
    hidden = x.clone()
    hidden[:, 4:] += attention(states, states, states)[0].mean(1)
    hidden[hidden < -1] = 0
    logits = hidden @ pyro.sample("weights", dist.Normal(torch.zeros(8, 3), 1).to_event(2))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
    return logits.softmax(-1)


def guide(x, y=None):
    components = dist.Normal(pyro.param("loc", 0.3 * torch.randn(2, 8, 3)), 0.2).to_event(2)
    pyro.sample("weights", dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), components))
