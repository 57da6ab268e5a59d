"""Parsed values to network features. Training and serving use the same encoder."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from demur.frozen_model import FrozenModel

MISSING_SENTINEL = np.inf
"""Replaces NaN, which equals nothing, in equality comparisons."""
EPOCH_WEEKDAY = 3
DAYS_PER_YEAR = 365.2425
CHUNK_ROW_COUNT = 1024


class _Feature(FrozenModel):
    source_index: int
    """A column index. Indices past the last column refer to the output of `compute_calendar_features`."""


class ScaledFeature(_Feature):
    """asinh((value - center) / scale): linear near the center, and logarithmic in the tails."""

    center: float
    scale: float


class PiecewiseLinearFeature(_Feature):
    """Rises from 0 at `start` to `height` at `end` (Gorishniy et al. 2022, piecewise-linear encoding)."""

    start: float
    end: float
    height: float


class IndicatorFeature(_Feature):
    """1 where the source equals `value`. None indicates a missing value."""

    value: float | None


def compute_calendar_features(days: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the season's sine and cosine, the weekday and the time of day: (row_count, n) -> (row_count, 4 * n)."""
    angle = days * (2 * np.pi / DAYS_PER_YEAR)
    return np.hstack([np.sin(angle), np.cos(angle), (np.floor(days) + EPOCH_WEEKDAY) % 7, days % 1])


class TabularEncoder(FrozenModel):
    """Features are ordered scaled, indicator, piecewise linear, and are centered on their training means."""

    scaled_features: tuple[ScaledFeature, ...]
    indicator_features: tuple[IndicatorFeature, ...]
    piecewise_features: tuple[PiecewiseLinearFeature, ...]
    feature_means: tuple[float, ...]
    fill_values: tuple[float, ...]
    """For each source, the value that replaces a missing one in scaled and piecewise-linear features."""
    date_column_indices: tuple[int, ...] = ()
    novelty_feature_count: int
    """The number of leading features that the novelty detector reads."""
    base_feature_count: int
    """The number of leading features that represent every column once, without binning."""
    passthrough: bool = False
    """Whether the network takes the parsed values unchanged, as an imported network does."""

    @property
    def feature_count(self) -> int:
        return len(self.fill_values) if self.passthrough else len(self.feature_means)

    def __call__(self, values: NDArray[np.float64]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Encode (row_count, column_count) as the network's features and the novelty detector's features."""
        features = self._vectorized(values)
        return (values.astype(np.float32) if self.passthrough else features), features[:, : self.novelty_feature_count]

    def encode_in_chunks(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the network's features for a large table, with bounded float64 intermediates."""
        features = np.empty((len(values), self.feature_count), np.float32)
        for start in range(0, len(values), CHUNK_ROW_COUNT):
            features[start : start + CHUNK_ROW_COUNT] = self(values[start : start + CHUNK_ROW_COUNT])[0]
        return features

    @cached_property
    def _vectorized(self) -> _VectorizedEncoder:
        return _VectorizedEncoder(self)


class _VectorizedEncoder:
    """The encoder's parameters as arrays, so that a batch takes a constant number of NumPy calls."""

    def __init__(self, encoder: TabularEncoder) -> None:
        scaled, indicators, pieces = encoder.scaled_features, encoder.indicator_features, encoder.piecewise_features
        self.date_columns, self.fill_values = list(encoder.date_column_indices), np.array(encoder.fill_values)
        self.means = np.array(encoder.feature_means, np.float32)
        self.scaled_sources, self.indicator_sources, self.piece_sources = (
            np.array([feature.source_index for feature in group], np.intp) for group in (scaled, indicators, pieces)
        )
        self.centers, self.scales = np.array([f.center for f in scaled]), np.array([f.scale for f in scaled])
        self.indicator_values = np.array([MISSING_SENTINEL if f.value is None else f.value for f in indicators])
        self.starts, self.heights = np.array([f.start for f in pieces]), np.array([f.height for f in pieces])
        self.slopes = np.array([f.height / (f.end - f.start) for f in pieces])
        self.indicator_offset, self.piece_offset = len(scaled), len(scaled) + len(indicators)

    def __call__(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        if self.date_columns:
            values = np.hstack([values, compute_calendar_features(values[:, self.date_columns])])
        features = np.empty((len(values), len(self.means)), np.float32)
        is_missing = np.isnan(values)
        filled = np.where(is_missing, self.fill_values, values)
        standardized = (filled.take(self.scaled_sources, axis=1) - self.centers) / self.scales
        np.arcsinh(standardized, out=features[:, : self.indicator_offset])
        if len(self.indicator_values):
            comparable = np.where(is_missing, MISSING_SENTINEL, values).take(self.indicator_sources, axis=1)
            features[:, self.indicator_offset : self.piece_offset] = comparable == self.indicator_values
        if len(self.starts):
            pieces = filled.take(self.piece_sources, axis=1)
            pieces -= self.starts
            pieces *= self.slopes
            np.minimum(np.maximum(pieces, 0, out=pieces), self.heights, out=features[:, self.piece_offset :])
        features -= self.means
        return features
