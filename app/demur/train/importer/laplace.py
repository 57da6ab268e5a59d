"""Replacement of the MAP estimate that an `AutoLaplaceApproximation` samples by its Laplace posterior."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from pyro.distributions import Delta, MultivariateNormal
from pyro.infer.autoguide import AutoLaplaceApproximation
from torch import Tensor
from torch.autograd.functional import hessian
from torch.nn.modules.module import register_module_forward_pre_hook

from demur.errors import ModelError
from demur.train.importer.pyro_program import PyroProgram
from demur.train.importer.tasks import ImportTask

MAX_LATENT_COUNT = 8192
"""The Cholesky factor of this many latent values takes 256 MiB, in every worker process."""
COMPOSITE_SAMPLE_COUNT = 8
"""If other parts of the guide are random, the Hessian is the mean over this many of their samples."""
LAPLACE_NOTE = (
    "The guide is an AutoLaplaceApproximation, and was imported as its Laplace posterior. The covariance was computed "
    "on this table, so it is correct only if the table holds all the training rows."
)


@contextmanager
def apply_laplace_posterior(program: PyroProgram, task: ImportTask) -> Iterator[list[str]]:
    """Within the context, each `AutoLaplaceApproximation` that the guide calls samples its Laplace posterior.

    The result is that of Pyro's `laplace_approximation`, which cannot be applied to a part of a guide, or to a
    guide that a function wraps.

    Args:
        program: The model and the trained guide.
        task: Holds the training rows and their labels.

    Yields:
        Notes for the model's summary.
    """
    table = torch.from_numpy(task.training_set.values)
    with ExitStack() as stack:
        if guides := _find_laplace_guides(program, table[:2]):
            labels = _select_label_encoding(program, table, task.list_label_encodings())
            posteriors = [_compute_posterior(guide, program, table, labels) for guide in guides]
            for guide, posterior in zip(guides, posteriors, strict=True):
                stack.enter_context(_override_posterior(guide, posterior))
        yield [LAPLACE_NOTE] if guides else []


def _find_laplace_guides(program: PyroProgram, rows: Tensor) -> list[AutoLaplaceApproximation]:
    modules: list[torch.nn.Module] = []
    with register_module_forward_pre_hook(lambda module, _inputs: modules.append(module)):
        program.sample_latents(rows)
    # A hook does not see a direct call to a method, such as `guide.forward`.
    candidates = [*modules, getattr(program.guide, "__self__", None)]
    return list(dict.fromkeys(guide for guide in candidates if isinstance(guide, AutoLaplaceApproximation)))


def _override_posterior(guide: AutoLaplaceApproximation, posterior: Any) -> AbstractContextManager[object]:
    return patch.dict(vars(guide), get_posterior=lambda *_args, **_kwargs: posterior)


def _select_label_encoding(program: PyroProgram, table: Tensor, label_encodings: Sequence[Tensor]) -> Tensor:
    """Return the first encoding that the likelihood scores without broadcasting, which would count rows repeatedly."""
    latents = program.sample_latents(table)
    for labels in label_encodings:
        # A wrong dtype or shape raises an error of any type in the user's code.
        with suppress(Exception):
            sites = program.record_likelihood_sites(table, latents, labels)
            if all(
                site.distribution.log_prob(site.observed_value).numel() == site.distribution.batch_shape.numel()
                and torch.broadcast_shapes(site.shape, site.observed_value.shape).numel() == site.observed_value.numel()
                for site in sites
            ):
                return labels
    raise ModelError(
        "The Laplace posterior requires the likelihood of the training labels, and the model cannot compute it: "
        "accept y with shape (rows,) or (rows, 1), and observe it with the shape of the likelihood.",
        code="import_failed",
    )


def _compute_posterior(guide: AutoLaplaceApproximation, program: PyroProgram, table: Tensor, labels: Tensor) -> Any:
    """Return the Normal distribution of the unconstrained latent values whose precision is the loss's Hessian."""
    loc = guide.loc.detach().clone()
    if len(loc) > MAX_LATENT_COUNT:
        raise ModelError(
            f"The AutoLaplaceApproximation has {len(loc):,} latent values, and the limit for a full covariance is "
            f"{MAX_LATENT_COUNT:,}: train an AutoNormal or AutoLowRankMultivariateNormal guide instead.",
            code="unsupported_model",
        )
    compute_loss = partial(_compute_loss, guide, program, table, labels)
    sample_count = 1 if guide is program.guide else COMPOSITE_SAMPLE_COUNT
    precision = sum(hessian(compute_loss, loc).double() for _ in range(sample_count)) / sample_count
    try:
        scale_tril = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(precision)))
    except torch.linalg.LinAlgError as error:  # type: ignore[attr-defined]
        raise ModelError(
            "The AutoLaplaceApproximation has no Laplace posterior, because the Hessian of its loss on the table is "
            "not positive definite: train it to convergence and pass the same rows, or train an AutoNormal guide.",
            code="import_failed",
        ) from error
    return MultivariateNormal(loc, scale_tril=scale_tril.to(loc.dtype).contiguous())


def _compute_loss(
    guide: AutoLaplaceApproximation, program: PyroProgram, table: Tensor, labels: Tensor, loc: Tensor
) -> Tensor:
    with _override_posterior(guide, Delta(loc, event_dim=1)):
        return program.compute_loss(table, labels)
