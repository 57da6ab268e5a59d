"""Assembly of a model from a guide: the novelty detector, the policy and the training record."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from demur.artifact.manifest import Manifest, TrainingRecord
from demur.artifact.model import Model
from demur.config import PolicyConfig
from demur.features.tabular import TabularEncoder
from demur.posterior.sampler import PosteriorConfig
from demur.table.dataset import LabeledDataset
from demur.table.fingerprint import fit_fingerprint
from demur.table.profile import fit_profile
from demur.table.schema import Schema
from demur.train.calibration.column_limits import describe_outliers, override_limits
from demur.train.calibration.data import CalibrationData
from demur.train.calibration.novelty_fitting import fit_novelty_detector
from demur.train.splits import Fold
from demur.train.tasks import create_trainer

MAX_OUTLIER_NOTE_COUNT = 10


def build_model(
    schema: Schema,
    training_set: LabeledDataset,
    encoder: TabularEncoder,
    posterior: PosteriorConfig,
    parameters: dict[str, Tensor],
    folds: list[Fold],
    policy_config: PolicyConfig,
    calibration_set: LabeledDataset | None,
    notes: tuple[str, ...],
    **record_fields: object,
) -> tuple[Model, NDArray[np.bool_]]:
    """Fit the novelty detector and the column profiles, and assemble a usable model with an uncalibrated policy.

    Args:
        schema: The table's columns and classes.
        training_set: The rows that the guide was fitted to.
        encoder: The encoder fitted to `training_set`.
        posterior: How to sample `parameters`.
        parameters: The guide's parameters by site name.
        folds: Cross-validation folds of `training_set`.
        policy_config: The targets.
        calibration_set: Held-out rows for the novelty threshold, if there are any.
        notes: Messages for the user. Notes on outliers are added.
        record_fields: Further fields of the `TrainingRecord`, including `origin`.

    Returns:
        The model, and the mask of the training rows that are referred for their input when held out.
    """
    values, labels = training_set.values, training_set.labels
    novelty, novelty_tensors, input_flagged_mask = fit_novelty_detector(
        schema, encoder, values, folds, policy_config.range or {}, calibration_set.values if calibration_set else None
    )
    outlier_notes = filter(None, map(describe_outliers, novelty.limits, values.T, schema.columns, strict=True))
    record_fields |= {
        "row_count": len(labels),
        "class_row_counts": [int((labels == index).sum()) for index in range(len(schema.classes))],
        "fingerprint": fit_fingerprint(values, labels),
        "notes": (*notes, *list(outlier_notes)[:MAX_OUTLIER_NOTE_COUNT]),
    }
    manifest = Manifest(
        table=schema,
        posterior=posterior,
        policy=create_trainer(schema).create_uncalibrated_policy(policy_config, labels, training_set.weights),
        record=TrainingRecord.model_validate(record_fields),
        profiles=tuple(map(fit_profile, schema.columns, values.T, strict=True)),
        encoder=encoder,
        novelty=novelty,
    )
    return Model.create_with_probes(manifest, parameters | novelty_tensors), input_flagged_mask


def apply_ranges(model: Model, policy_config: PolicyConfig) -> Model:
    """Return a copy of `model` with the column limits that `policy_config` states."""
    manifest = model.manifest
    limits = override_limits(manifest.table, manifest.novelty.limits, policy_config.range or {})
    novelty = manifest.novelty.model_copy(update={"limits": limits})
    return Model(manifest.model_copy(update={"novelty": novelty}), model.tensors)


def calibrate_model(model: Model, policy_config: PolicyConfig, data: CalibrationData, source: str | None) -> Model:
    """Return a copy of `model` that stores `data`, a policy fitted to it, and that policy's metrics on it.

    `source` describes the rows of `data`.
    """
    manifest, trainer = model.manifest, create_trainer(model.manifest.table)
    policy = trainer.fit_policy(policy_config, data, manifest.policy)
    record = manifest.record.model_copy(
        update={
            "held_out": trainer.evaluate_policy(policy, data),
            "held_out_source": source,
            "held_out_limitations": data.approximation_reasons,
        }
    )
    return Model(manifest.model_copy(update={"policy": policy, "record": record}), model.tensors | data.to_tensors())
