"""Partitions of a table's rows into training, held-out and calibration sets. No group is ever divided."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError, OptionError, format_option
from demur.table.dataset import LabeledDataset
from demur.table.duplicates import encode_group_keys, merge_groups

type Indices = NDArray[np.intp]

FOLD_COUNT = 5
LATEST_FRACTION = 0.2
SPANNING_GROUP_CALIBRATION_FRACTION = 0.3
"""Of the groups with rows on both sides of the time cutoff, this fraction is used for calibration."""
RESERVED_FRACTION = 0.1
MIN_ROW_COUNT_TO_RESERVE, MIN_RESERVED_ROWS_PER_CLASS = 50_000, 500
"""A calibration set is reserved only if it has enough rows of every class to fit the thresholds precisely."""


@dataclass(frozen=True)
class Fold:
    """The row indices of one cross-validation fold."""

    train_indices: Indices
    held_out_indices: Indices


def assign_groups(dataset: LabeledDataset) -> Indices:
    """Return consecutive codes such that rows with one group key, and copies of one row, share a code."""
    return merge_groups(encode_group_keys(dataset.group_keys), dataset.copy_codes)


def create_folds(strata: NDArray[np.int64], groups: Indices, seed: int) -> list[Fold]:
    """Return `FOLD_COUNT` folds, stratified by `strata` as far as `groups` allow. Both are (row_count,)."""
    if (group_count := len(np.unique(groups))) < FOLD_COUNT:
        raise InputError(
            f"The table has {group_count} independent rows or groups, and at least {FOLD_COUNT} are required. "
            f"Add distinct rows, or use a {format_option('group')} column with more values.",
            code="insufficient_data",
        )
    assignment = _assign_stratified_folds(strata, groups, FOLD_COUNT, seed)
    return [Fold(np.flatnonzero(assignment != i), np.flatnonzero(assignment == i)) for i in range(FOLD_COUNT)]


def select_reserved_rows(strata: NDArray[np.int64], groups: Indices, seed: int) -> NDArray[np.bool_] | None:
    """Return the mask of a stratified calibration set, or None if there are too few independent rows for one."""
    counts = np.bincount(strata[np.unique(groups, return_index=True)[1]], minlength=strata.max() + 1)
    if counts.sum() < MIN_ROW_COUNT_TO_RESERVE or counts.min() * RESERVED_FRACTION < MIN_RESERVED_ROWS_PER_CLASS:
        return None
    return np.equal(_assign_stratified_folds(strata, groups, round(1 / RESERVED_FRACTION), seed), 0)


def split_by_time(
    times: NDArray[np.float64], groups: Indices, column_name: str, seed: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks of the training rows and of about the latest `LATEST_FRACTION`, for calibration.

    Equal `times` are never separated. A group that spans the cutoff keeps only its rows on one side.
    """
    option = format_option("time", column_name)
    if missing_count := int(np.isnan(times).sum()):
        raise OptionError(f"{option}: the value is missing in {missing_count} row(s). Fill or remove those rows.")
    cutoff = np.quantile(times, 1 - LATEST_FRACTION, method="lower")
    is_latest = times > cutoff if cutoff < times.max() else times == cutoff
    if is_latest.mean() > 0.5:
        raise OptionError(f"{option}: most rows have the same value. Use a column that orders the rows.")
    latest_counts, sizes = np.bincount(groups, is_latest), np.bincount(groups)
    is_for_calibration = latest_counts == sizes
    spanning = np.random.default_rng(seed).permutation(np.flatnonzero((latest_counts > 0) & ~is_for_calibration))
    is_for_calibration[spanning[: int(np.ceil(SPANNING_GROUP_CALIBRATION_FRACTION * len(spanning)))]] = True
    return ~is_latest & ~is_for_calibration[groups], is_latest & is_for_calibration[groups]


def subsample_indices(indices: Indices, max_count: int) -> Indices:
    """Return `indices`, or a deterministic sample of `max_count` of them without replacement."""
    return indices if len(indices) <= max_count else np.random.default_rng(0).choice(indices, max_count, replace=False)


def _assign_stratified_folds(strata: NDArray[np.int64], groups: Indices, fold_count: int, seed: int) -> Indices:
    """Assign groups round-robin by stratum and size, which also supports a stratum with under `fold_count` rows."""
    _, first_rows, inverse, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), sizes, strata[first_rows]))
    return (np.argsort(order) % fold_count)[inverse]
