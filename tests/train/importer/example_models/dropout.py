"""Dropout in training mode, one-hot labels, and a point-estimate guide."""

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from pyro.infer import autoguide
from torch import nn

dropout = nn.Dropout(0.3)


def model(x, y=None):
    logits = dropout(x) @ pyro.sample("weights", dist.Normal(torch.zeros(8, 3), 1).to_event(2))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.OneHotCategorical(logits=logits), obs=None if y is None else F.one_hot(y, 3))
    return logits.softmax(-1)


guide = autoguide.AutoDelta(model)
