"""`refit`: fit a new decision policy for a model without retraining its guide."""

from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from typing import Unpack

from demur.artifact.model import Model
from demur.config import PolicyConfig, PolicyOptions, ReadOptions, TrainingConfig
from demur.errors import InputError, OptionError, format_option
from demur.table.io.sources import open_table
from demur.train.calibration.calibration_set import predict_calibration_set, read_calibration_set
from demur.train.calibration.data import CalibrationData
from demur.train.model_builder import apply_ranges, calibrate_model
from demur.train.tasks import create_trainer

STALE_INPUT_FLAGS_REASON = "the held-out rows were checked against other column limits"


def refit(
    model: Model | str | PathLike[str],
    table: object = None,
    *,
    weight: str | None = None,
    group: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    device: str = TrainingConfig.device,
    **policy_options: Unpack[PolicyOptions],
) -> Model:
    """Return a copy of `model` with a new decision policy.

    Args:
        model: A model, or its directory.
        table: Labeled rows that the guide was not trained on. None uses the model's stored held-out predictions.
        weight: A column of `table` with sample weights. The default is the column that training used.
        group: A column of `table` whose equal values mark dependent rows. The default is as for `weight`.
        decimal, date_order, sheet, encoding: How to read `table`: see `ReadOptions`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        policy_options: See `PolicyConfig`. An omitted option keeps the model's value.
    """
    started_at = datetime.now(UTC)
    parent = model if isinstance(model, Model) else Model.load(model)
    manifest, record = parent.manifest, parent.manifest.record
    config = create_trainer(manifest.table).recover_config(manifest.policy).override_options(**policy_options)
    if table is None:
        data, source = _load_stored_data(parent, config, weight or group), record.held_out_source
    else:
        read_options = ReadOptions(decimal=decimal, date_order=date_order, sheet=sheet, encoding=encoding)
        with open_table(table, [manifest.table.target], 1, sheet=sheet, encoding=encoding) as opened:
            absent = {
                name
                for name in (record.weight_column, record.group_column)
                if name and not opened.find_column_indices(name)
            }
        weight, group = (
            given or (None if default in absent else default)
            for given, default in ((weight, record.weight_column), (group, record.group_column))
        )
        reasons = [
            f'the table lacks the {role} column "{default}" that training used'
            for role, resolved, default in (
                ("weight", weight, record.weight_column),
                ("group", group, record.group_column),
            )
            if default and not resolved
        ]
        dataset = read_calibration_set(table, manifest.table, record.fingerprint, weight, group, **read_options)
        data = predict_calibration_set(apply_ranges(parent, config), dataset, device, *reasons)
        source = "a table given to demur refit"
    return calibrate_model(apply_ranges(parent, config), config, data, source).attach_provenance(started_at, parent)


def _load_stored_data(model: Model, config: PolicyConfig, column_name: str | None) -> CalibrationData:
    if column_name is not None:
        raise OptionError(f"{format_option('weight')} and {format_option('group')} name columns, so they need a table.")
    if (data := CalibrationData.from_tensors(model.tensors, model.manifest.record.held_out_limitations)) is None:
        raise InputError(
            "The model stores no held-out predictions, because it has format 1 or was imported without calibration. "
            "Pass a table of labeled rows that it was not trained on.",
            code="insufficient_data",
        )
    if config.range and STALE_INPUT_FLAGS_REASON not in data.approximation_reasons:
        return replace(data, approximation_reasons=(*data.approximation_reasons, STALE_INPUT_FLAGS_REASON))
    return data
