"""`fit`: train a model on a labeled table."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Unpack

import numpy as np

from demur.artifact.model import Model
from demur.config import NaLabel, NetworkName, PolicyConfig, PolicyOptions, Prior, ReadOptions, TaskName, TrainingConfig
from demur.errors import ModelError, OptionError, format_option
from demur.features.tabular_fitting import fit_encoder
from demur.posterior.device import resolve_device
from demur.progress import ProgressCallback, ignore_progress
from demur.table.dataset import LabeledDataset
from demur.table.fingerprint import fit_fingerprint
from demur.table.inference.schema_inference import TrainingDataset, infer_dataset
from demur.table.parsing.normalization import format_row_count
from demur.tasks import create_task
from demur.train import splits
from demur.train.calibration.calibration_set import (
    OUT_OF_FOLD_REASON,
    create_calibration_data,
    predict_calibration_set,
    read_calibration_set,
)
from demur.train.calibration.column_limits import parse_ranges
from demur.train.calibration.data import CalibrationData
from demur.train.model_builder import build_model, calibrate_model
from demur.train.rng_state import isolate_rng_state
from demur.train.sampling_tuning import TUNING_ROW_COUNT, plan_sampling
from demur.train.tasks import create_trainer
from demur.train.variational.guide_fitting import TrainingJob, fit_dense_guide, fit_rank1_guide
from demur.train.variational.priors import KL_WEIGHT


def fit(
    table: object,
    target: str,
    *,
    task: TaskName = "auto",
    network: NetworkName = TrainingConfig.network,
    hidden: Sequence[int] | None = TrainingConfig.hidden,
    prior: Prior = TrainingConfig.prior,
    samples: int | None = TrainingConfig.samples,
    calibration: object = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    use: Sequence[str] = (),
    na_label: NaLabel | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int = TrainingConfig.seed,
    device: str = TrainingConfig.device,
    progress: ProgressCallback = ignore_progress,
    **policy_options: Unpack[PolicyOptions],
) -> Model:
    """Train a guide, fit its novelty detector and decision policy, and return the model.

    Args:
        table: A path, a pandas or polars frame, or a list of dicts.
        target: The label column.
        task: `classification` or `regression`. `auto` infers it from the target's values.
        network: The network family: `rank1` or `dense`.
        hidden: The widths of the hidden layers. None uses the family's defaults.
        prior: The prior on the weights: `fan-in`, `unit` or `empirical`.
        samples: The model's default posterior sample count. None tunes it.
        calibration: Held-out labeled rows for the policy, in any form that `table` may have.
        weight: A column of sample weights, for the fit and for the bounds.
        group: A column whose equal values mark dependent rows, which are never split between folds.
        time: A date or number column; the policy is fitted on the latest rows. Excludes `calibration`.
        ignore: Columns to exclude.
        categorical: Columns to parse as categories.
        use: Columns to include that feature screening would exclude.
        na_label: Whether the label `NA` is a `class` or `missing`, for a table that leaves it open.
        decimal, date_order, sheet, encoding: How to read `table` and `calibration`: see `ReadOptions`.
        seed: The same seed and table give the same model version.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Receives the current stage and its completed fraction.
        policy_options: See `PolicyConfig`.

    Raises:
        InputError: An option or the table is invalid.
        ModelError: Training diverged, or the model does not improve on a constant prediction.
    """
    started_at, torch_device = datetime.now(UTC), resolve_device(device)
    policy_config = PolicyConfig().override_options(**policy_options)
    config = TrainingConfig(network, hidden, prior, samples, seed, device, policy_config)
    read_options = ReadOptions(decimal=decimal, date_order=date_order, sheet=sheet, encoding=encoding)
    if calibration is not None and time is not None:
        raise OptionError(
            f"Pass {format_option('calibration')} or {format_option('time')}, not both: "
            "each selects the calibration rows."
        )
    progress("Reading the table", 0)
    dataset = infer_dataset(
        table,
        target,
        task=task,
        weight=weight,
        group=group,
        time=time,
        ignore=ignore,
        categorical=categorical,
        use=use,
        na_label=na_label,
        **read_options,
    )
    schema, trainer, notes = dataset.schema, create_trainer(dataset.schema), list(dataset.notes)
    # These validate the options that depend on the table, before the slow steps.
    trainer.create_uncalibrated_policy(policy_config, dataset.rows.labels, dataset.rows.weights)
    parse_ranges(schema, policy_config.range or {})
    if copy_count := len(dataset.rows.labels) - len(np.unique(dataset.rows.copy_codes)):
        notes.append(
            f"Found {format_row_count(copy_count)} that copy another. Copies share a fold and count as one row."
        )
    if calibration is None:
        rows, calibration_set, source = _reserve_calibration_set(dataset, time, seed, notes)
    else:
        rows, source = dataset.rows, "a calibration table"
        fingerprint = fit_fingerprint(rows.values, rows.labels)
        calibration_set = read_calibration_set(calibration, schema, fingerprint, weight, group, **read_options)
        calibration_set = _drop_shared_groups(calibration_set, rows, notes)

    groups = splits.assign_groups(rows)
    weights = rows.weights / np.bincount(rows.copy_codes)[rows.copy_codes]
    weights /= weights.mean()
    folds = splits.create_folds(trainer.assign_strata(rows.labels), groups, seed)
    likelihood = trainer.create_likelihood(rows.labels, weights)
    encoder = fit_encoder(schema, rows.values, "fine" if network == "rank1" else "plain", likelihood.binning)
    features = encoder.encode_in_chunks(rows.values)
    with isolate_rng_state(seed, torch_device):
        job = TrainingJob(config, features, rows.labels, weights, likelihood, encoder, folds, torch_device, progress)
        result = (fit_rank1_guide if network == "rank1" else fit_dense_guide)(job)
        held_out, predictions = result.held_out_indices, result.held_out_predictions
        posterior_check = likelihood.check_posterior(
            predictions, rows.labels[held_out], weights[held_out], groups[held_out]
        )
        progress("Tuning the sample count", 0)
        tuning_features = features[splits.subsample_indices(held_out, TUNING_ROW_COUNT)]
        posterior, parameters = plan_sampling(result.posterior, result.parameters, tuning_features, samples)

    progress("Fitting the novelty detector and the policy", 0)
    model, input_flagged_mask = build_model(
        schema,
        rows,
        encoder,
        posterior,
        parameters,
        folds,
        policy_config,
        calibration_set,
        tuple(notes),
        origin="trained",
        prior=prior,
        kl_weight=KL_WEIGHT,
        weight_column=weight,
        group_column=group,
        time_column=time,
        excluded_columns=dataset.excluded_columns,
        learning_curve=result.learning_curve,
        prior_check=result.prior_check,
        posterior_check=posterior_check,
    )
    if calibration_set is None:
        data = create_calibration_data(
            rows.select_rows(held_out), predictions.scores, input_flagged_mask[held_out], OUT_OF_FOLD_REASON
        )
    else:
        data = predict_calibration_set(model, calibration_set, device)
        if calibration is not None or time is not None:
            _check_improvement(model, data, source)
    source += f", in groups by {group}" if group else ""
    return calibrate_model(model, policy_config, data, source).attach_provenance(started_at)


def _reserve_calibration_set(
    dataset: TrainingDataset, time_column: str | None, seed: int, notes: list[str]
) -> tuple[LabeledDataset, LabeledDataset | None, str]:
    """Return the training rows, the rows withheld for calibration if any, and a description of the held-out rows."""
    rows, groups = dataset.rows, splits.assign_groups(dataset.rows)
    if dataset.times is not None:
        is_earlier, is_latest = splits.split_by_time(dataset.times, groups, str(time_column), seed)
        if unused_count := int((~is_earlier & ~is_latest).sum()):
            notes.append(
                f"Dropped {format_row_count(unused_count)}, so that no group is on both sides of the --time split."
            )
        return rows.select_rows(is_earlier), rows.select_rows(is_latest), f"the latest rows by {time_column}"
    is_reserved = splits.select_reserved_rows(create_trainer(dataset.schema).assign_strata(rows.labels), groups, seed)
    if is_reserved is None:
        return rows, None, "rows held out of each fold"
    return rows.select_rows(~is_reserved), rows.select_rows(is_reserved), "reserved rows"


def _drop_shared_groups(
    calibration_set: LabeledDataset, training_set: LabeledDataset, notes: list[str]
) -> LabeledDataset:
    training_keys = set(training_set.group_keys) - {""}
    is_shared = np.fromiter((key in training_keys for key in calibration_set.group_keys), bool)
    if is_shared.all():
        raise OptionError(
            f"Every {format_option('group')} value of the calibration table also occurs in the training table, which "
            "biases the thresholds. Pass calibration rows of other groups.",
            code="training_data_reused",
        )
    if is_shared.any():
        notes.append(
            f"Dropped {format_row_count(int(is_shared.sum()))} of the calibration table whose group was trained on."
        )
    return calibration_set.select_rows(~is_shared)


def _check_improvement(model: Model, data: CalibrationData, source: str) -> None:
    """Cross-validation mixes periods and sources, so it can pass a model that fails on the calibration rows."""
    task = create_task(model.manifest.table, model.manifest.policy)
    loss = np.average(task.assess_rows(data.scores, data.labels, data.input_flagged_mask).loss, weights=data.weights)
    if loss >= (baseline_loss := task.compute_baseline_loss(data.labels, data.weights)) > 0:
        raise ModelError(
            f"On {source} ({len(data.labels):,}), the model is no better than a constant prediction "
            f"(loss {loss:.4g} against {baseline_loss:.4g}). Those rows differ from the training rows: "
            "add rows like them, or columns that stay predictive.",
            code="insufficient_data",
        )
