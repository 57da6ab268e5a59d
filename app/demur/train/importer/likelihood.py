"""The supported likelihoods: detection of the sites that observe the labels, and their conversion to outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import NormalDist
from typing import Any, Literal

import torch
from pyro.distributions import MaskedDistribution
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Independent, Normal, OneHotCategorical, StudentT

from demur.errors import ModelError
from demur.posterior.target_decoding import INTERVAL_Z_SCORE
from demur.table.parsing.normalization import format_cell, format_names

MIN_VARIANCE_DF = 2.1
"""A Student-t's variance is infinite at 2 degrees of freedom or fewer, so its std is computed with at least this."""
MIN_QUANTILE_DF = 0.25
QUANTILE_COEFFICIENTS = (5.18112, -13.73498, 12.77163, -4.78172, 1.59146, 0.33097, 0.92951)
"""A least-squares polynomial in 1 / (1 + df), highest power first, for df * log(t / z), where t and z are the 95%
quantiles of the Student-t and the Normal. From `MIN_QUANTILE_DF` up, the relative error of t is under 1e-4."""


@dataclass(frozen=True)
class Site:
    """One call to `pyro.sample`."""

    name: str
    distribution: Any
    observed_value: Any
    """None for a site that is sampled."""
    plate_names: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.distribution.batch_shape, *self.distribution.event_shape)

    @property
    def base_distribution(self) -> Any:
        """The distribution without the wrappers that only reshape or mask it."""
        distribution = self.distribution
        while isinstance(distribution, Independent | MaskedDistribution | ExpandedDistribution):
            distribution = distribution.base_dist
        return distribution


class ImportedLikelihood(ABC):
    """The conversion of one family of distributions to the outputs of a served network."""

    task: Literal["classification", "regression"]
    distribution_types: tuple[type, ...]

    @abstractmethod
    def convert_distribution(self, distribution: Any) -> Tensor:
        """Return the outputs for each value of `distribution`: (*batch_shape, output_count)."""

    def list_notes(self, distribution: Any) -> list[str]:
        """Return the ways in which the outputs misrepresent `distribution`, for the model's summary."""
        return []

    def select_sites(self, sites: Sequence[Site]) -> list[Site]:
        """Return the observed sites of this family: usually one, but one per row if the model loops over the rows."""
        return [
            site
            for site in sites
            if site.observed_value is not None and isinstance(site.base_distribution, self.distribution_types)
        ]

    def extract_outputs(self, sites: Sequence[Site], row_count: int) -> Tensor:
        """Return the outputs (row_count, output_count) of the distributions at `sites`."""
        site_outputs = [self.convert_distribution(site.base_distribution) for site in sites]
        site_outputs = [outputs.reshape(-1, outputs.shape[-1]) for outputs in site_outputs]
        label_count, output_counts = sum(map(len, site_outputs)), {outputs.shape[1] for outputs in site_outputs}
        if label_count != row_count or len(output_counts) > 1:
            is_broadcast = label_count == row_count**2
            raise ModelError(
                f"The model observes {label_count:,} labels for {row_count:,} rows at "
                f"{format_names([site.name for site in sites])}: use one likelihood, with one label per row."
                + " A parameter of shape (rows, 1) is broadcast against (rows,): apply .squeeze(-1)."
                * is_broadcast,
                code="unsupported_model",
            )
        return torch.cat(site_outputs) if len(site_outputs) > 1 else site_outputs[0]


class CategoricalLikelihood(ImportedLikelihood):
    task, distribution_types = "classification", (Categorical, OneHotCategorical)

    def convert_distribution(self, distribution: Categorical) -> Tensor:
        return distribution.logits


class BernoulliLikelihood(ImportedLikelihood):
    task, distribution_types = "classification", (Bernoulli,)

    def convert_distribution(self, distribution: Bernoulli) -> Tensor:
        return torch.stack([torch.zeros_like(distribution.logits), distribution.logits], -1)


class NormalLikelihood(ImportedLikelihood):
    """Its outputs, like those of `StudentTLikelihood`, are what the default `TargetDecoder` decodes."""

    task, distribution_types = "regression", (Normal,)

    def convert_distribution(self, distribution: Normal) -> Tensor:
        return torch.stack([distribution.loc, *[distribution.scale.log()] * 3], -1)


class StudentTLikelihood(ImportedLikelihood):
    task, distribution_types = "regression", (StudentT,)

    def convert_distribution(self, distribution: StudentT) -> Tensor:
        log_scale = distribution.scale.log()
        log_std = log_scale - (-2 / distribution.df.clamp(min=MIN_VARIANCE_DF)).log1p() / 2
        # torch has no Student-t quantile function, and a latent df needs one in the graph.
        df = distribution.df.clamp(min=MIN_QUANTILE_DF)
        polynomial = reduce(lambda total, term: total / (1 + df) + term, QUANTILE_COEFFICIENTS, torch.zeros_like(df))
        log_interval_scale = log_scale + polynomial / df + math.log(NormalDist().inv_cdf(0.95) / INTERVAL_Z_SCORE)
        return torch.stack([distribution.loc, log_std, log_interval_scale, log_interval_scale], -1)

    def list_notes(self, distribution: StudentT) -> list[str]:
        note = (
            f"The Student-t likelihood can have under {MIN_VARIANCE_DF} degrees of freedom, and at 2 its variance is "
            f"infinite. predictive_std, entropy and mutual_information use {MIN_VARIANCE_DF} there; the prediction "
            "interval uses the actual value."
        )
        return [note] if (distribution.df < MIN_VARIANCE_DF).any() else []


LIKELIHOODS = (CategoricalLikelihood(), BernoulliLikelihood(), NormalLikelihood(), StudentTLikelihood())
"""In order of precedence, for a model that observes the labels at several sites."""


def detect_likelihood(sites: Sequence[Site]) -> ImportedLikelihood:
    """Return the likelihood of the observed `sites`. Raise `ModelError` if none is supported."""
    if not (observed_sites := [site for site in sites if site.observed_value is not None]):
        raise ModelError(
            "The model has no observed site when it is called with labels: pass them to pyro.sample as obs=.",
            code="unsupported_model",
        )
    for likelihood in LIKELIHOODS:
        if likelihood.select_sites(observed_sites):
            return likelihood
    raise ModelError(
        f"The likelihood at {format_cell(observed_sites[-1].name)} is "
        f"{type(observed_sites[-1].base_distribution).__name__}, which cannot be imported: use Categorical, "
        "OneHotCategorical or Bernoulli for classification, or Normal or StudentT for regression.",
        code="unsupported_model",
    )
