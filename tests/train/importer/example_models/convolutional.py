"""Two 1-D convolutions, pooling, and an embedding of a column, with an `AutoGuideList`."""

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from pyro.infer import autoguide


def sample_weights(name, *shape):
    return pyro.sample(name, dist.Normal(torch.zeros(shape), 1).to_event(len(shape)))


def model(x, y=None):
    hidden = F.conv1d(x[:, None], sample_weights("conv1", 4, 1, 3), padding=1).relu()
    hidden = F.avg_pool1d(F.conv1d(F.max_pool1d(hidden, 2), sample_weights("conv2", 3, 4, 2), dilation=2), 2)
    logits = hidden.squeeze() + F.embedding(x[:, 7].long(), sample_weights("embedding", 4, 3))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Categorical(logits=logits), obs=y)
    return logits.softmax(-1)


guide = autoguide.AutoGuideList(model)
guide.append(autoguide.AutoDelta(pyro.poutine.block(model, expose=["conv1"])))
guide.append(autoguide.AutoDiagonalNormal(pyro.poutine.block(model, hide=["conv1"])))
