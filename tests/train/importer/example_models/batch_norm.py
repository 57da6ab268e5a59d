"""Batch normalization, whose running statistics are not in Pyro's parameter store."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule, PyroSample
from torch import nn


class Network(PyroModule):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.weights = PyroSample(dist.Normal(torch.zeros(8, 3), 1).to_event(2))

    def forward(self, x, y=None):
        logits = self.norm(x) @ self.weights
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
        return logits.softmax(-1)


model = Network()
guide = AutoNormal(model)
