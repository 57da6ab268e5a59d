"""Collection of held-out predictions, with the reasons why they may not be an independent sample."""

from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from demur.artifact.model import Model
from demur.config import ReadOptions
from demur.decision.bounds import compute_proportion_interval
from demur.errors import InputError
from demur.predictions import Scores
from demur.predictor import Predictor
from demur.table.dataset import LabeledDataset, read_labeled_dataset
from demur.table.duplicates import select_one_copy
from demur.table.fingerprint import Fingerprint
from demur.table.schema import Schema
from demur.train.calibration.data import CalibrationData
from demur.train.splits import assign_groups

OUT_OF_FOLD_REASON = "the held-out predictions come from single folds, which also tuned the model"
TIME_ORDER_REASON = "the rows are ordered in time, and future rows may differ"
MAX_UNLABELED_FRACTION = 0.01
MAX_REFERRAL_EXCESS, REFERRAL_EXCESS_TAIL_PROBABILITY = 0.05, 0.001
"""Labeled rows are taken as selected if the model refers significantly more of them than its reference plus this."""


def read_calibration_set(
    source: object,
    schema: Schema,
    training_fingerprint: Fingerprint,
    weight: str | None,
    group: str | None,
    **read_options: Unpack[ReadOptions],
) -> LabeledDataset:
    """Read a labeled table as `read_labeled_dataset` does, and reject it if it matches `training_fingerprint`."""
    dataset = read_labeled_dataset(source, schema, weight, group, **read_options)
    if training_fingerprint.matches_table(dataset.values, dataset.labels):
        raise InputError(
            f"The calibration table ({len(dataset.labels):,} rows) overlaps the training data, which biases the "
            "thresholds. Pass held-out labeled rows.",
            code="training_data_reused",
        )
    return dataset


def predict_calibration_set(model: Model, dataset: LabeledDataset, device: str, *reasons: str) -> CalibrationData:
    """Predict `dataset` on `device` exactly as the served `model` would. `reasons` are known approximations."""
    record, row_count = model.manifest.record, len(dataset.labels)
    predictions = Predictor(model, device=device).predict_parsed(dataset.values)
    if record.time_column is not None:
        reasons += (TIME_ORDER_REASON,)
    referred_bound, _ = compute_proportion_interval(
        int(predictions.referred.sum()), row_count, REFERRAL_EXCESS_TAIL_PROBABILITY
    )
    if dataset.unlabeled_row_count > MAX_UNLABELED_FRACTION * row_count:
        reasons += (f"{dataset.unlabeled_row_count:,} rows have no label, so the others may not be a random sample",)
    elif record.held_out and referred_bound > record.held_out.referred + MAX_REFERRAL_EXCESS:
        reasons += (
            f"the parent model refers {predictions.referred.mean():.0%} of these rows against "
            f"{record.held_out.referred:.0%} of its held-out rows, so they may have been selected for review",
        )
    return create_calibration_data(dataset, predictions.scores, predictions.input_flagged_mask, *reasons)


def create_calibration_data(
    dataset: LabeledDataset, scores: Scores, input_flagged_mask: NDArray[np.bool_], *reasons: str
) -> CalibrationData:
    """Pair `dataset` with its held-out predictions. Copies of a row count once."""
    data = CalibrationData(scores, dataset.labels, input_flagged_mask, dataset.weights, assign_groups(dataset), reasons)
    data = data.select_rows(select_one_copy(dataset.copy_codes))
    if len(np.unique(data.groups)) < len(data.groups):
        reasons += ("grouped rows count for an estimated number of independent rows",)
    if np.ptp(data.weights):
        reasons += ("weighted rows count for an estimated number of unweighted rows",)
    return replace(data, approximation_reasons=reasons).shuffle_rows()
