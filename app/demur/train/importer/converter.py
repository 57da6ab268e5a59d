"""The import pipeline: load, validate, compile, compare with Pyro, tune and calibrate."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from demur.artifact.model import Model
from demur.config import PolicyConfig, PolicyOptions, ReadOptions, TaskName, TrainingConfig
from demur.errors import InputError, OptionError, TooLargeError, format_option
from demur.features.tabular_fitting import fit_encoder
from demur.posterior.sampler import PosteriorConfig, Sampler
from demur.progress import ProgressCallback, ignore_progress
from demur.table.fingerprint import fit_fingerprint
from demur.table.inference.schema_inference import TrainingDataset, infer_dataset
from demur.train.calibration.calibration_set import predict_calibration_set, read_calibration_set
from demur.train.calibration.column_limits import parse_ranges
from demur.train.importer.compiler.simplification import simplify_graph
from demur.train.importer.compiler.tracing import trace_program
from demur.train.importer.equivalence_checks import EquivalenceChecker
from demur.train.importer.laplace import apply_laplace_posterior
from demur.train.importer.loading.checkpoint import read_checkpoint
from demur.train.importer.loading.parameter_loading import load_live_program, load_saved_program
from demur.train.importer.model_validation import (
    POINT_ESTIMATE_NOTE,
    inspect_samples,
    validate_global_latents,
    validate_program,
)
from demur.train.importer.pyro_program import PyroCallable, PyroProgram, translate_call_errors
from demur.train.importer.sampling_tuning import tune_imported_posterior
from demur.train.importer.tasks import IMPORT_TASKS, ImportTask
from demur.train.model_builder import build_model, calibrate_model
from demur.train.rng_state import isolate_rng_state
from demur.train.sampling_tuning import TUNING_ROW_COUNT
from demur.train.splits import assign_groups, create_folds, subsample_indices
from demur.train.tasks import create_trainer

SAMPLE_GROUP_SIZE = 4
"""The number of samples whose noise is balanced together; see `SampleLayout`."""
COMPARISON_ROW_COUNT = 64
SENTINEL_SEED = 0x5EED_DE30
"""A seed that no user's file sets, so that `torch.initial_seed()` shows whether the file seeded torch."""

PASSTHROUGH_NOTE = (
    "Every column is passed to the network unchanged, in the table's order: clients must send values preprocessed "
    "(scaled, encoded) as in this table, with no missing values."
)
MODEL_NOISE_NOTE = (
    "The model samples random numbers outside the guide, as dropout does in training mode. They contribute "
    "to the standard deviation, as in Pyro; call .eval() on the model to serve without dropout."
)


class ImportOptions(PolicyOptions, ReadOptions, total=False):
    """The keywords of `from_pyro` and `import_from_files`, which match the flags of `demur import`."""

    classes: Sequence[object] | None
    """A classifier's labels in the order of its outputs. Required unless they are integers from 0, or Booleans."""
    calibration: object
    """A held-out labeled table for the thresholds, in any form that `data` accepts."""
    weight: str | None
    group: str | None
    """With `weight`, the names of columns of the calibration table."""
    samples: int | None
    seed: int
    progress: ProgressCallback


def from_pyro(
    model: PyroCallable, guide: PyroCallable, data: object, target: str, **options: Unpack[ImportOptions]
) -> Model:
    """Import a trained model and guide from memory.

    The model's likelihood determines the task. Pyro's parameter store, `model`, `guide` and the random number
    generators are left unchanged. A guide that is a point estimate causes a `UserWarning`.

    Args:
        model: The Pyro model, called as `model(x, y)` with `x` of shape (row_count, column_count).
        guide: Its trained guide, with the same signature.
        data: The training table: a path, a data frame or a list of dicts.
        target: The name of the label column.
        options: See `ImportOptions`.
    """
    if not callable(model) or not callable(guide):
        raise InputError(
            f"model and guide must be callable; got {type(model).__name__} and {type(guide).__name__}. "
            "Call from_pyro(model, guide, data, target)."
        )
    imported_model = _convert_program(partial(load_live_program, model, guide), data, target, **options)
    if POINT_ESTIMATE_NOTE in imported_model.manifest.record.notes:
        warnings.warn(POINT_ESTIMATE_NOTE, stacklevel=2)
    return imported_model


def import_from_files(
    code: str | PathLike[str],
    parameters: str | PathLike[str],
    data: object,
    target: str,
    *,
    model: str = "model",
    guide: str = "guide",
    **options: Unpack[ImportOptions],
) -> Model:
    """Import a trained model and guide from a source file and a checkpoint.

    Args:
        code: The Python file that defines the model and the guide. It is executed once.
        parameters: A saved Pyro parameter store or `state_dict`.
        data: The training table: a path, a data frame or a list of dicts.
        target: The name of the label column.
        model: The name of the model in `code`, which may be dotted.
        guide: The name of the guide in `code`, which may be dotted.
        options: See `ImportOptions`.
    """
    load_program = partial(load_saved_program, Path(code), model, guide, read_checkpoint(Path(parameters)))
    return _convert_program(load_program, data, target, **options)


def _convert_program(
    load_program: Callable[[Tensor], AbstractContextManager[PyroProgram]],
    data: object,
    target: str,
    *,
    classes: Sequence[object] | None = None,
    calibration: object = None,
    weight: str | None = None,
    group: str | None = None,
    samples: int | None = TrainingConfig.samples,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int = TrainingConfig.seed,
    progress: ProgressCallback = ignore_progress,
    **policy_options: Unpack[PolicyOptions],
) -> Model:
    started_at = datetime.now(UTC)
    config = TrainingConfig(samples=samples, seed=seed, policy=PolicyConfig().override_options(**policy_options))
    read_options = ReadOptions(decimal=decimal, date_order=date_order, sheet=sheet, encoding=encoding)
    for keyword, value in (("refer_rate", config.policy.refer_rate), ("weight", weight), ("group", group)):
        if value is not None and calibration is None:
            raise OptionError(f"{format_option(keyword)} requires held-out rows. Pass {format_option('calibration')}.")
    progress("Reading the table", 0)
    read_dataset = partial(_read_dataset, data, target, read_options)
    dataset = read_dataset("auto")

    progress("Running the model and the guide", 0)
    # The RNG state is isolated twice, because the user's file may seed torch and enable Pyro's validation.
    with (
        warnings.catch_warnings(action="ignore"),
        isolate_rng_state(SENTINEL_SEED),
        torch.no_grad(),
        load_program(torch.from_numpy(dataset.rows.values)) as program,
        isolate_rng_state(seed),
        torch.no_grad(),
    ):
        if dataset.schema.task != program.likelihood.task:
            dataset = read_dataset(program.likelihood.task)
        table = torch.from_numpy(dataset.rows.values)
        tuning_indices = subsample_indices(np.arange(len(table)), TUNING_ROW_COUNT)
        # Rounded to float32, the serving precision, so that both sides of a comparison get the same input.
        rows = table[subsample_indices(tuning_indices, COMPARISON_ROW_COUNT)].float().double()
        with translate_call_errors():
            validate_global_latents(program, table, rows)
            task = IMPORT_TASKS[dataset.schema.task](dataset.schema, dataset.rows, program, rows, classes)
        schema, training_set, calibration_set = task.schema, task.training_set, None
        # The options depend on the task and the classes, so this is the earliest point at which they can be validated.
        create_trainer(schema).create_uncalibrated_policy(config.policy, training_set.labels, training_set.weights)
        parse_ranges(schema, config.policy.range or {})
        if calibration is not None:
            fingerprint = fit_fingerprint(training_set.values, training_set.labels)
            calibration_set = read_calibration_set(calibration, schema, fingerprint, weight, group, **read_options)
        with translate_call_errors():
            posterior, parameters, program_notes = _compile_program(program, task, rows, seed, progress)

    progress("Tuning the sample count", 0)
    features = training_set.values[tuning_indices].astype(np.float32)
    with isolate_rng_state(seed):
        posterior, parameters, tuning_notes = tune_imported_posterior(posterior, parameters, features, samples)
    fit_notes = task.check_fit(Sampler(posterior, parameters)(features).scores, training_set.labels[tuning_indices])

    progress("Fitting the novelty detector and the thresholds", 0)
    model, _ = build_model(
        schema,
        training_set,
        fit_encoder(schema, training_set.values, "verbatim"),
        posterior,
        parameters,
        create_folds(create_trainer(schema).assign_strata(training_set.labels), assign_groups(training_set), seed),
        config.policy,
        calibration_set,
        origin="imported",
        weight_column=weight,
        group_column=group,
        notes=(*program_notes, *dataset.notes, PASSTHROUGH_NOTE, *tuning_notes, *fit_notes),
    )
    if calibration_set is not None:
        calibration_data = predict_calibration_set(model, calibration_set, "cpu")
        model = calibrate_model(model, config.policy, calibration_data, "a calibration table")
    return model.attach_provenance(started_at)


def _read_dataset(data: object, target: str, read_options: ReadOptions, task: TaskName) -> TrainingDataset:
    """Read the training table. With `auto`, the target is read in any way that succeeds.

    The likelihood determines the task, but the model needs the features before it can run.
    """
    try:
        return infer_dataset(data, target, task=task, passthrough=True, **read_options)
    except InputError as error:
        if task != "auto":
            raise
        try:
            return _read_dataset(data, target, read_options, "classification")
        except TooLargeError:
            raise error from None


def _compile_program(
    program: PyroProgram, task: ImportTask, rows: Tensor, seed: int, progress: ProgressCallback
) -> tuple[PosteriorConfig, dict[str, Tensor], list[str]]:
    """Return a posterior that matches `program` on `rows`, its parameters, and notes for the model's summary."""
    checker = EquivalenceChecker(task, rows, has_model_noise=validate_program(program, task, rows))
    with apply_laplace_posterior(program, task) as laplace_notes:
        notes = [*inspect_samples(program, task, rows), *laplace_notes]
        progress("Tracing the network", 0)
        outputs, replay = trace_program(program, rows, checker.check_traced_graph)
        network, parameters = simplify_graph(task.simplify_outputs(outputs))
        posterior = PosteriorConfig(
            network,
            task.output_count,
            rows.shape[1],
            sample_count=1,
            group_size=SAMPLE_GROUP_SIZE,
            seed=seed,
            target_decoder=task.target_decoder,
        )
        progress("Comparing with Pyro", 0)
        checker.check_simplified_network(network, parameters, replay)
        checker.check_distribution(posterior, parameters, program)
    return posterior, parameters, [*notes, MODEL_NOISE_NOTE] if checker.has_model_noise else notes
