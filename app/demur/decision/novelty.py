"""Detection of inputs unlike the training rows.

It does not use the network, whose confidence typically increases with distance from the training data.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from demur.frozen_model import FrozenModel
from demur.predictions import Reason, ReasonCode

WHITENING_KEY, CENTERS_KEY, CONTINUOUS_WHITENING_KEY = "guard.whitening", "guard.centres", "guard.measured"

TAIL_POWER = 3
"""The global distance is the less precise. Raised to this power, it exceeds the other only in its far tail."""
MIN_ATTRIBUTION_FRACTION = 0.5
"""A column is named if changing it alone removes this fraction of the distance..."""
MIN_ATTRIBUTION_RATIO = 1.5
"""...and this many times more than changing any other column."""


class ColumnLimit(FrozenModel):
    """The parsed values that a column may hold without a referral."""

    column: str
    low: float
    high: float
    code: ReasonCode
    nullable: bool


class NoveltyConfig(FrozenModel):
    limits: tuple[ColumnLimit, ...]
    feature_columns: tuple[int, ...]
    """The column index of each feature that the distance uses."""
    distance_quantiles: tuple[float, ...]
    """Evenly spaced quantiles of the held-out rows' distances."""
    distance_threshold: float


class NoveltyDistance:
    """Two squared Mahalanobis distances from the training data; a row's distance is the larger.

    The cluster distance is to the nearest center. The global distance is to the mean, over the continuous
    columns only: among dozens of sparse columns, these have little effect on the cluster distance.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._whitening, self._centers = tensors[WHITENING_KEY], tensors[CENTERS_KEY]
        self._projection = torch.cat([self._whitening, tensors[CONTINUOUS_WHITENING_KEY]], dim=1)
        self._center_norms = self._centers.square().sum(1)
        # Zero rows for the global distance's coordinates avoid a slice of the projected features.
        self._center_weights = pad(-2 * self._centers, (0, tensors[CONTINUOUS_WHITENING_KEY].shape[1])).T.contiguous()

    def compute_distances(self, features: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the cluster and global distances: (row_count, feature_count) -> (row_count,) each."""
        projected, center_terms = self._project_features(features)
        whitened, continuous = (array := projected.numpy())[:, : features.shape[1]], array[:, features.shape[1] :]
        cluster_distance = center_terms.numpy().min(1) + np.vecdot(whitened, whitened)
        return cluster_distance, np.vecdot(continuous, continuous) ** TAIL_POWER

    def compute_feature_contributions(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return (row_count, feature_count): the decrease in cluster distance from optimizing each feature alone."""
        projected, center_terms = self._project_features(features)
        gradient = (projected[:, : features.shape[1]] - self._centers[center_terms.argmin(1)]) @ self._whitening.T
        return (gradient.square() / self._whitening.square().sum(1)).numpy()

    def _project_features(self, features: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
        """Return the whitened features x, and |c|^2 - 2 x.c for each whitened center c."""
        # In torch, so that NumPy's BLAS does not start a second thread pool.
        projected = torch.mm(torch.from_numpy(features), self._projection)
        return projected, torch.addmm(self._center_norms, projected, self._center_weights)


class NoveltyDetector:
    def __init__(self, config: NoveltyConfig, tensors: Mapping[str, Tensor]) -> None:
        self._limits, self._distance_threshold = config.limits, config.distance_threshold
        self._low, self._high = np.array([(limit.low, limit.high) for limit in config.limits]).T.copy()
        self._is_required = np.array([not limit.nullable for limit in config.limits])
        self._feature_columns = np.array(config.feature_columns, np.intp)
        self._quantiles = np.array(config.distance_quantiles, np.float32)
        self._quantile_levels = np.linspace(0, 1, len(self._quantiles) + 1, dtype=np.float32)
        self._distance = NoveltyDistance(tensors)

    def check_inputs(
        self, values: NDArray[np.float64], features: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], dict[int, list[Reason]]]:
        """Return each row's novelty, and the referral reasons by row index for the rows that have any.

        Args:
            values: Parsed values, (row_count, column_count).
            features: The encoder's novelty features of those values, (row_count, feature_count).
        """
        cluster_distance, global_distance = self._distance.compute_distances(features)
        distance, reasons = np.maximum(cluster_distance, global_distance), {}
        if len(novel_rows := (distance > self._distance_threshold).nonzero()[0]):
            names = self._attribute_to_columns(features[novel_rows], cluster_distance[novel_rows])
            reasons = {row: [Reason("novel", column)] for row, column in zip(novel_rows.tolist(), names, strict=True)}
        # NaN fails both comparisons, so a row that is complete and within its limits needs no further test.
        if not (is_within := (values >= self._low) & (values <= self._high)).all():
            is_missing = np.isnan(values)
            rows, columns = np.where(is_missing, self._is_required, ~is_within).nonzero()
            for row_index, column_index in zip(rows.tolist(), columns.tolist(), strict=True):
                limit = self._limits[column_index]
                code: ReasonCode = "missing_value" if is_missing[row_index, column_index] else limit.code
                reasons.setdefault(row_index, []).append(Reason(code, limit.column))
        return self._quantile_levels[self._quantiles.searchsorted(distance)], reasons

    def _attribute_to_columns(self, features: NDArray[np.float32], distance: NDArray[np.float32]) -> list[str | None]:
        contributions = self._distance.compute_feature_contributions(features)
        largest, columns = contributions.max(1), self._feature_columns[contributions.argmax(1)]
        runner_up = (contributions * (self._feature_columns != columns[:, None])).max(1)
        is_dominant = (largest >= MIN_ATTRIBUTION_FRACTION * distance) & (largest >= MIN_ATTRIBUTION_RATIO * runner_up)
        return [self._limits[i].column if dominant else None for i, dominant in zip(columns, is_dominant, strict=True)]
