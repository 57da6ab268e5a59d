"""Deterministic layers, layer normalization, an in-place residual sum, and a wide Bayesian layer."""

import pyro
import pyro.distributions as dist
import torch.nn.functional as F
from pyro.infer import autoguide
from pyro.nn import PyroModule, PyroSample
from torch import nn


class Network(PyroModule):
    def __init__(self):
        super().__init__()
        self.input_layer = nn.Linear(8, 48)
        self.norm = PyroModule[nn.LayerNorm](48)
        self.block = PyroModule[nn.Linear](48, 48)
        self.block.weight = PyroSample(dist.Normal(0.0, 0.3).expand([48, 48]).to_event(2))
        self.output_layer = nn.Linear(48, 3)

    def forward(self, x, y=None):
        hidden = self.norm(self.input_layer(x))
        residual = F.gelu(self.block(hidden))
        residual += hidden
        logits = self.output_layer(F.silu(residual))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
        return logits.softmax(-1)


model = Network()
guide = autoguide.AutoNormal(model, init_scale=0.2)
