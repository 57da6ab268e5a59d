"""Checks that a prediction is a function of one row and one sample of the guide, and notes on how it is sampled."""

from functools import partial

import torch
from torch import Tensor

from demur.errors import ModelError
from demur.table.parsing.normalization import format_names
from demur.train.importer.pyro_program import Latents, PyroProgram
from demur.train.importer.tasks import ImportTask
from demur.train.rng_state import isolate_rng_state

ROUNDING_TOLERANCE = 1e-4
"""The change in a normalized output that a different summation order can cause."""
MIN_SPREAD = 1e-6
"""A guide is a point estimate if no sample changes a normalized estimate by more than this."""
INSPECTION_SAMPLE_COUNT = 32
POINT_ESTIMATE_NOTE = (
    "THE GUIDE IS A POINT ESTIMATE: all its samples give the same prediction, as with AutoDelta or a MAP guide. std "
    "and mutual_information therefore include no uncertainty about the weights, and are 0 unless the model has "
    "dropout or other noise of its own. For a posterior, train a guide such as AutoNormal or AutoLaplaceApproximation."
)

_is_within_rounding = partial(torch.allclose, rtol=0, atol=ROUNDING_TOLERANCE)


def validate_program(program: PyroProgram, task: ImportTask, rows: Tensor) -> bool:
    """Raise `ModelError` unless the predictions are finite and independent of other rows and of the labels.

    Args:
        program: The model and the guide.
        task: The meaning of the program's outputs.
        rows: The rows on which predictions are compared, (row_count, column_count).

    Returns:
        Whether the model samples random numbers outside the guide, as dropout does.
    """
    latents = program.sample_latents(rows)

    def predict_batch(batch: Tensor, seed: int = 0, label: int = 0) -> Tensor:
        with isolate_rng_state(seed):
            return task.normalize_outputs(program.compute_outputs(batch, latents, label))

    expected, midpoint = predict_batch(rows), len(rows) // 2
    if not expected.isfinite().all():
        raise ModelError(
            "The model returns NaN or infinity for rows of the table: check that its training converged, and that "
            "the table is preprocessed as it was for training.",
            code="import_failed",
        )
    has_model_noise = not _is_within_rounding(expected, predict_batch(rows, seed=1))
    # Each half is predicted with the other half replaced. A batch of the same size consumes the same random
    # numbers, so this comparison is valid under dropout too.
    first_half = predict_batch(torch.cat([rows[:midpoint], rows[:1].expand_as(rows[midpoint:])]))[:midpoint]
    second_half = predict_batch(torch.cat([rows[-1:].expand_as(rows[:midpoint]), rows[midpoint:]]))[midpoint:]
    if not _is_within_rounding(expected, torch.cat([first_half, second_half])) or not (
        has_model_noise or _is_within_rounding(expected[midpoint:], predict_batch(rows[midpoint:]))
    ):
        raise ModelError(
            "A row's prediction depends on the other rows in its batch, as with batch normalization in training "
            "mode or a mean over rows: call .eval() on such layers, and keep fixed statistics in the model.",
            code="unsupported_model",
        )
    if not _is_within_rounding(expected, predict_batch(rows, label=1)):
        raise ModelError(
            "The model's predictions depend on the labels, which a request does not have: use them only as obs=.",
            code="unsupported_model",
        )
    return has_model_noise


def inspect_samples(program: PyroProgram, task: ImportTask, rows: Tensor) -> list[str]:
    """Return notes on a guide without spread, and on a likelihood that the outputs do not represent exactly."""
    estimates, notes = [], dict[str, None]()
    for _ in range(INSPECTION_SAMPLE_COUNT):
        latents = program.sample_latents(rows)
        # The model's own noise is fixed, so that dropout does not hide a point estimate.
        with isolate_rng_state(seed=0), torch.no_grad():
            sites = program.record_likelihood_sites(rows, latents)
            estimates.append(task.select_estimates(program.likelihood.extract_outputs(sites, len(rows))))
        for site in sites:
            notes |= dict.fromkeys(program.likelihood.list_notes(site.base_distribution))
    is_point_estimate = (torch.stack(estimates) - estimates[0]).abs().max() <= MIN_SPREAD
    return [POINT_ESTIMATE_NOTE, *notes] if is_point_estimate else [*notes]


def validate_global_latents(program: PyroProgram, table: Tensor, rows: Tensor) -> None:
    """Raise `ModelError` if a latent site's shape or value depends on the rows. `rows` is a subset of `table`."""

    def sample_guide(batch: Tensor, label: int = 0) -> Latents:
        with isolate_rng_state(seed=0):
            return program.sample_latents(batch, label)

    latents = sample_guide(table)
    two_row_shapes, three_row_shapes = (program.record_site_shapes(rows[:count], latents) for count in (2, 3))
    local_names = [name for name in latents if two_row_shapes.get(name) != three_row_shapes.get(name)]
    if not local_names:
        original, perturbed = sample_guide(rows), sample_guide(rows.roll(1, 0) * 2, label=1)
        local_names = [name for name in original if name in perturbed and not original[name].equal(perturbed[name])]
    if local_names:
        raise ModelError(
            f"The guide is per-row at {format_names(local_names)}, so its posterior does not apply to new rows: "
            "import a model whose latent sites are outside the plate over rows and do not depend on the rows.",
            code="unsupported_model",
        )
