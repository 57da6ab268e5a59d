"""A function with a hyperprior, required labels, a likelihood with `probs`, and a full-rank guide."""

import pyro
import pyro.distributions as dist
from pyro.infer import autoguide


def model(x, y):
    scale = pyro.sample("scale", dist.HalfCauchy(1.0))
    with pyro.plate("columns", 8):
        weights = pyro.sample("weights", dist.Normal(0.0, scale).expand([3]).to_event(1))
    probabilities = (x @ weights).softmax(-1)
    with pyro.plate("rows", len(x)):
        pyro.sample("outcome", dist.Categorical(probs=probabilities), obs=y)
    return probabilities


guide = autoguide.AutoMultivariateNormal(model)
