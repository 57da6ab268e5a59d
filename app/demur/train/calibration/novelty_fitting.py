"""Fitting of the novelty detector: cluster centers of the training rows, and the threshold on the distance to them."""

import math
import warnings
from collections.abc import Mapping
from itertools import chain, repeat

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor

from demur.decision.novelty import (
    CENTERS_KEY,
    CONTINUOUS_WHITENING_KEY,
    TAIL_POWER,
    WHITENING_KEY,
    ColumnLimit,
    NoveltyConfig,
    NoveltyDetector,
    NoveltyDistance,
)
from demur.features.tabular import TabularEncoder
from demur.table.schema import Schema
from demur.train.calibration.column_limits import fit_column_limit, override_limits
from demur.train.calibration.conformal import compute_conformal_quantile
from demur.train.splits import Fold, subsample_indices

MIN_CLUSTER_SIZE = 10
"""A center is the mean of at least this many distinct rows, so that no row can be recovered from it."""
ROWS_PER_CLUSTER, MAX_CLUSTER_COUNT, MAX_ROW_COUNT = 18, 256, 12_000
RIDGE, SAMPLE_SIZE_RIDGE = 0.002, 0.1
"""Each variance gains `RIDGE + SAMPLE_SIZE_RIDGE * feature_count / row_count`, so collinear features are invertible."""
NOVEL_FRACTION = 0.008
"""The fraction of in-distribution rows whose distance exceeds the threshold."""
MAX_MODE_FRACTION = 0.5
"""A numeric column is continuous if its most frequent value occurs in less than this fraction of the rows."""
DISTANCE_TOLERANCE = 1e-3
"""Relative and absolute. Equal rows have distances that differ by rounding, which must not change their decisions."""
QUANTILE_COUNT = 1000
MIN_CALIBRATION_ROW_COUNT = 500
CHUNK_ROW_COUNT = 4096


def fit_novelty_detector(
    schema: Schema,
    encoder: TabularEncoder,
    values: NDArray[np.float64],
    folds: list[Fold],
    ranges: Mapping[str, tuple[object, object]],
    calibration_values: NDArray[np.float64] | None = None,
) -> tuple[NoveltyConfig, dict[str, Tensor], NDArray[np.bool_]]:
    """Return the novelty detector's configuration and tensors, and the mask of the rows that it flags when held out.

    Args:
        schema: The table's columns.
        encoder: The encoder fitted to `values`.
        values: (row_count, column_count) parsed training rows.
        folds: Cross-validation folds of `values`, which give the reference distances by default.
        ranges: The user's column limits; see `override_limits`.
        calibration_values: Parsed held-out rows, which give the reference distances if there are enough.
    """

    def encode_subsample(rows: NDArray[np.float64]) -> NDArray[np.float32]:
        return np.ascontiguousarray(encoder(rows[subsample_indices(np.arange(len(rows)), MAX_ROW_COUNT)])[1])

    def fit_limits(rows: NDArray[np.float64]) -> tuple[ColumnLimit, ...]:
        return override_limits(schema, tuple(map(fit_column_limit, schema.columns, rows.T, strict=True)), ranges)

    continuous_indices = [
        index
        for index, feature in enumerate(encoder.scaled_features[: encoder.novelty_feature_count])
        if _is_continuous(values[:, feature.source_index])
    ]
    tensors = _fit_distance(encode_subsample(values), continuous_indices)
    if calibration_values is not None and len(calibration_values) >= MIN_CALIBRATION_ROW_COUNT:
        evaluations = [(tensors, calibration_values)]
    else:
        evaluations = [
            (
                _fit_distance(encode_subsample(values[fold.train_indices]), continuous_indices),
                values[fold.held_out_indices],
            )
            for fold in folds[: math.ceil(MAX_ROW_COUNT / len(folds[0].held_out_indices))]
        ]
    cluster_distances, continuous_distances = np.hstack(
        [NoveltyDistance(fitted).compute_distances(encode_subsample(held_out)) for fitted, held_out in evaluations]
    )
    # Rescale the continuous distance so that each distance flags about half of the novel rows.
    tails = np.quantile([cluster_distances, continuous_distances], 1 - NOVEL_FRACTION / 2, axis=1)
    continuous_scale = float(tails[0] / tails[1]) if tails[1] > 0 else 0.0
    tensors, *fold_tensors = (
        fitted | {CONTINUOUS_WHITENING_KEY: fitted[CONTINUOUS_WHITENING_KEY] * continuous_scale ** (0.5 / TAIL_POWER)}
        for fitted in (tensors, *(fitted for fitted, _ in evaluations))
    )
    distances = np.sort(np.maximum(cluster_distances, continuous_distances * continuous_scale))
    threshold, level, _ = compute_conformal_quantile(distances, 1 - NOVEL_FRACTION)
    # With too few rows for that level, extrapolate beyond the largest distance.
    threshold *= 1.5 if level < 1 - NOVEL_FRACTION else 1
    quantile_indices = np.linspace(0, len(distances) - 1, min(QUANTILE_COUNT, len(distances))).round().astype(np.intp)
    config = NoveltyConfig(
        limits=fit_limits(values),
        feature_columns=tuple(
            feature.source_index
            for feature in (*encoder.scaled_features, *encoder.indicator_features)[: encoder.novelty_feature_count]
        ),
        distance_quantiles=tuple(
            float(f"{(1 + DISTANCE_TOLERANCE) * distance + DISTANCE_TOLERANCE:.4g}")
            for distance in distances[quantile_indices]
        ),
        distance_threshold=(1 + DISTANCE_TOLERANCE) * threshold + DISTANCE_TOLERANCE,
    )
    is_flagged = np.zeros(len(values), bool)
    # A table too large to fit the distance on every fold has nearly the same distances in and out of sample.
    for fold, fitted in zip(
        folds if calibration_values is None else [], chain(fold_tensors, repeat(tensors)), strict=False
    ):
        detector = NoveltyDetector(config.model_copy(update={"limits": fit_limits(values[fold.train_indices])}), fitted)
        for indices in np.array_split(fold.held_out_indices, len(fold.held_out_indices) // CHUNK_ROW_COUNT + 1):
            is_flagged[indices[list(detector.check_inputs(values[indices], encoder(values[indices])[1])[1])]] = True
    return config, tensors, is_flagged


def _is_continuous(column_values: NDArray[np.float64]) -> bool:
    """Return whether a numeric column varies between rows, unlike one that is mostly zero or missing."""
    return bool(np.unique(column_values, return_counts=True)[1].max() < MAX_MODE_FRACTION * len(column_values))


def _fit_distance(features: NDArray[np.float32], continuous_indices: list[int]) -> dict[str, Tensor]:
    """Return the tensors of a `NoveltyDistance`: cluster the rows, and whiten by the within-cluster covariance."""
    rows, feature_count = torch.from_numpy(features), features.shape[1]
    if not feature_count:
        return {
            WHITENING_KEY: torch.zeros(0, 0),
            CENTERS_KEY: torch.zeros(1, 0),
            CONTINUOUS_WHITENING_KEY: torch.zeros(0, 0),
        }
    distinct_rows, inverse_indices = np.unique(features, axis=0, return_inverse=True)
    cluster_indices = _assign_clusters(distinct_rows)
    cluster_sums = torch.zeros(int(cluster_indices.max()) + 1, feature_count).index_add_(
        0, torch.from_numpy(cluster_indices), torch.from_numpy(distinct_rows)
    )
    centers = cluster_sums / torch.from_numpy(np.bincount(cluster_indices))[:, None]
    whitening = _fit_whitening(rows - centers[cluster_indices[inverse_indices]])
    return {
        WHITENING_KEY: whitening,
        CENTERS_KEY: centers @ whitening,
        # The encoder has already subtracted the mean, so these features are their own residuals.
        CONTINUOUS_WHITENING_KEY: torch.eye(feature_count)[:, continuous_indices]
        @ _fit_whitening(rows[:, continuous_indices]),
    }


def _fit_whitening(residuals: Tensor) -> Tensor:
    """Return the whitening matrix: (row_count, feature_count) -> (feature_count, feature_count)."""
    row_count, feature_count = residuals.shape
    covariance = residuals.double().T @ residuals.double() / row_count
    variances, eigenvectors = torch.linalg.eigh(
        covariance + (RIDGE + SAMPLE_SIZE_RIDGE * feature_count / row_count) * torch.eye(feature_count)
    )
    return torch.div(eigenvectors, variances.sqrt()).float().contiguous()


def _assign_clusters(features: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return each row's cluster index. Each cluster has `MIN_CLUSTER_SIZE` rows or more, unless there is only one."""
    cluster_count = int(np.clip(len(features) // ROWS_PER_CLUSTER, 1, MAX_CLUSTER_COUNT))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(cluster_count, init="random", n_init=1, max_iter=15, random_state=0).fit(features)
    cluster_sizes = np.bincount(kmeans.labels_, minlength=cluster_count)
    large_mask = cluster_sizes >= min(MIN_CLUSTER_SIZE, int(cluster_sizes.max()))
    # Only the rows of small clusters are reassigned, so no large cluster shrinks.
    nearest_indices: NDArray[np.intp] = pairwise_distances_argmin(features, kmeans.cluster_centers_[large_mask])
    return np.where(large_mask[kmeans.labels_], np.cumsum(large_mask)[kmeans.labels_] - 1, nearest_indices)
