"""A user's guide and model as two functions: rows -> latent values, and (rows, latent values) -> outputs."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

import demur
from demur.errors import DemurError, ModelError
from demur.train.importer.library_internals import DETERMINISTIC_SITE_KEY, disable_subsampling
from demur.train.importer.likelihood import CategoricalLikelihood, ImportedLikelihood, Site, detect_likelihood
from demur.train.rng_state import isolate_rng_state

type PyroCallable = Callable[..., Any]
type Latents = dict[str, Tensor]

LABEL_PARAMETER_NAMES = ("y", "ys", "y_data", "y_obs", "label", "labels", "target", "targets", "obs")
"""A parameter with one of these names receives the labels, at any position. Otherwise the second parameter does."""
LIBRARY_DIRECTORIES = tuple(Path(inspect.getfile(module)).parent for module in (torch, pyro, demur, inspect))


@contextmanager
def translate_user_errors(context: str, hint: str, error_type: type[ModelError] = ModelError) -> Iterator[None]:
    """Convert an exception in the user's code to `error_type`, naming the innermost line of that code.

    Args:
        context: What failed. It starts the message.
        hint: The fix. It ends the message.
        error_type: The class to raise.
    """
    try:
        yield
    except DemurError:
        raise
    except (Exception, SystemExit) as error:
        locations = [
            f" at {Path(frame.filename).name} line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if not any(map(Path(frame.filename).is_relative_to, LIBRARY_DIRECTORIES))
        ]
        cause = str(error).strip().partition("\n")[0].rstrip(".:")
        raise error_type(
            f"{context}{locations[-1] if locations else ''} ({type(error).__name__}: {cause}): {hint}.",
            code="import_failed",
        ) from error


def translate_call_errors(hint: str = "both must accept any number of rows") -> AbstractContextManager[None]:
    """Return `translate_user_errors` for calls to the model and the guide."""
    return translate_user_errors("The model or guide failed", hint)


class _SiteRecorder(Messenger):
    """Records the sample sites and their latent values, and replays the values already in `latents`."""

    def __init__(self, latents: Latents) -> None:
        super().__init__()
        self.latents = dict(latents)
        self.sites: list[Site] = []

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg) or any(map(msg["infer"].get, (DETERMINISTIC_SITE_KEY, "is_auxiliary"))):
            return
        plate_names = tuple(frame.name for frame in msg["cond_indep_stack"])
        self.sites.append(Site(msg["name"], msg["fn"], msg["value"] if msg["is_observed"] else None, plate_names))
        if msg["name"] in self.latents and not msg["is_observed"]:
            msg["value"], msg["done"] = self.latents[msg["name"]], True

    def _pyro_post_sample(self, msg: Any) -> None:
        if self.sites and self.sites[-1].name == msg["name"] and not msg["is_observed"]:
            self.latents[msg["name"]] = msg["value"]


@dataclass(frozen=True)
class PyroProgram:
    """A model and a guide with their calling convention.

    In every method, `rows` has shape (row_count, column_count), and `label` is a placeholder that is passed for
    all rows, or a tensor of their actual labels.
    """

    model: PyroCallable
    guide: PyroCallable
    row_dtype: torch.dtype
    label_dtype: torch.dtype
    label_shape: tuple[int, ...]
    """The shape of one row's placeholder label."""
    likelihood: ImportedLikelihood = CategoricalLikelihood()  # noqa: RUF009
    auxiliary_site_names: frozenset[str] = frozenset()
    """The observed sites whose values are not the labels."""
    row_plate_names: tuple[str, ...] | None = None
    """The plates over the rows. While this is None, every plate subsamples as the user's code specifies."""
    unlabeled_site_name: str | None = None
    """The likelihood site, if the model reaches it without labels, as under `Predictive`."""

    @classmethod
    def infer_calling_convention(cls, model: PyroCallable, guide: PyroCallable, table: Tensor) -> Self:
        """Make the first call as in training, with labels and the whole `table` (row_count, column_count)."""
        errors: list[Exception] = []
        row_dtypes = [torch.float32, torch.float64] + ([] if table.frac().any() else [torch.int64])
        with translate_call_errors(
            f"both must run as f(x, y) on the table's {table.shape[1]} feature columns, with their trained parameters"
        ):
            for label_shape, row_dtype, label_dtype in product(((), (1,)), row_dtypes, (torch.int64, torch.float32)):
                program = cls(model, guide, row_dtype, label_dtype, label_shape)
                try:
                    sites = program.record_sites(table, latents := program.sample_latents(table))
                    break
                except Exception as error:
                    errors.append(error)
            else:
                raise errors[0]
        auxiliary_names = program._find_auxiliary_sites(table, latents)
        label_sites = [site for site in sites if site.name not in auxiliary_names]
        likelihood = detect_likelihood(label_sites)
        likelihood_sites = likelihood.select_sites(label_sites)
        program = replace(
            program,
            likelihood=likelihood,
            auxiliary_site_names=auxiliary_names,
            row_plate_names=likelihood_sites[0].plate_names,
        )
        if len(likelihood_sites) == 1:
            unlabeled_program = replace(program, unlabeled_site_name=likelihood_sites[0].name)
            # Many models require labels. They get placeholder labels instead.
            with suppress(Exception):
                unlabeled_program.compute_outputs(table[:2], latents)
                return unlabeled_program
        return program

    def sample_latents(self, rows: Tensor, label: int = 0) -> Latents:
        """Sample the guide once. It always gets labels, because some guides would treat absent ones as latent."""
        with _SiteRecorder({}) as recorder:
            self._call_function(self.guide, rows, label)
        return recorder.latents

    def record_sites(self, rows: Tensor, latents: Latents, label: int | Tensor | None = 0) -> list[Site]:
        """Run the model with `latents`, and return its sample sites. `label=None` passes no labels."""
        with _SiteRecorder(latents) as recorder:
            self._call_function(self.model, rows, label)
        return recorder.sites

    def record_likelihood_sites(self, rows: Tensor, latents: Latents, label: int | Tensor = 0) -> list[Site]:
        """Run the model with `latents`, and return the sites that observe the labels."""
        sites = self.likelihood.select_sites(self.record_sites(rows, latents, label))
        return [site for site in sites if site.name not in self.auxiliary_site_names]

    def record_site_shapes(self, rows: Tensor, latents: Latents) -> dict[str, tuple[int, ...]]:
        """Return the shape of each site's distribution in the model, up to the first exception if there is one."""
        with _SiteRecorder(latents) as recorder, suppress(Exception):
            self._call_function(self.model, rows, 0)
        return {site.name: site.shape for site in recorder.sites}

    def compute_outputs(self, rows: Tensor, latents: Latents | None = None, label: int = 0) -> Tensor:
        """Return the outputs (row_count, output_count) for `latents`, or for a new sample of the guide."""
        latents = self.sample_latents(rows, label) if latents is None else latents
        if self.unlabeled_site_name is None:
            sites = self.record_likelihood_sites(rows, latents, label)
        else:
            sites = [site for site in self.record_sites(rows, latents, None) if site.name == self.unlabeled_site_name]
        return self.likelihood.extract_outputs(sites, len(rows))

    def compute_loss(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Return the negative ELBO of `rows` and their `labels`, for one sample of the guide."""
        guide_trace = poutine.trace(partial(self._call_function, self.guide)).get_trace(rows, labels)
        model = poutine.replay(partial(self._call_function, self.model), trace=guide_trace)
        return torch.as_tensor(guide_trace.log_prob_sum() - poutine.trace(model).get_trace(rows, labels).log_prob_sum())

    def _find_auxiliary_sites(self, rows: Tensor, latents: Latents) -> frozenset[str]:
        """Return the observed sites whose values do not change with the labels, unless that is all of them."""
        with suppress(Exception):
            values = []
            for label in (0, 1):
                # The same seed selects the same subsample.
                with isolate_rng_state(seed=0), torch.no_grad():
                    sites = self.record_sites(rows, latents, label)
                values.append({site.name: site.observed_value for site in sites if site.observed_value is not None})
            names = frozenset(name for name, value in values[0].items() if torch.equal(value, values[1][name]))
            if len(names) < len(values[0]):
                return names
        return frozenset()

    def _call_function(self, function: PyroCallable, rows: Tensor, label: int | Tensor | None) -> None:
        # Copies, because the user's code may modify its input in place.
        features, labels = rows.to(self.row_dtype, copy=True), None
        if isinstance(label, Tensor):
            float_dtype = torch.promote_types(self.row_dtype, torch.float32)
            labels = label.to(float_dtype if label.is_floating_point() else label.dtype, copy=True)
        elif label is not None:
            labels = torch.full((len(rows), *self.label_shape), label, dtype=self.label_dtype)
        names = _list_parameter_names(function) or _list_parameter_names(self.model)
        label_name = next((name for name in names if name.lower() in LABEL_PARAMETER_NAMES), None)
        with (
            nullcontext()
            if self.row_plate_names is None
            else disable_subsampling(dict.fromkeys(self.row_plate_names, len(rows)))
        ):
            if label_name in (None, *names[1:2]) and "*" not in names[:2]:
                function(features, labels)
            elif label_name == names[0]:
                function(labels, features)
            else:
                function(features, **{label_name or names[-1]: labels})


def _list_parameter_names(function: PyroCallable) -> list[str]:
    """Return the names of the non-variadic parameters, with "*" before each keyword-only one."""
    signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    return [
        entry
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for entry in (("*", name) if parameter.kind is parameter.KEYWORD_ONLY else (name,))
    ]
