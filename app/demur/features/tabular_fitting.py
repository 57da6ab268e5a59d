"""Selection of an encoder's features from the training values. It reads no labels, so all folds share the result."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError
from demur.features.tabular import (
    IndicatorFeature,
    PiecewiseLinearFeature,
    ScaledFeature,
    TabularEncoder,
    compute_calendar_features,
)
from demur.table.schema import Schema

type EncodingMode = Literal["verbatim", "plain", "fine"]
type _CountedIndicator = tuple[int, IndicatorFeature]

MIN_BIN_COUNT = 4
FULL_HEIGHT_BIN_COUNT = 8
"""With more bins than this, each is scaled by sqrt(8 / bin_count) to bound the column's feature norm."""
TREND_HEIGHT = 3

MAX_DISCRETE_VALUES, MIN_DISCRETE_REPEATS = 256, 30
"""A numeric column is discrete with at most this many distinct values, each repeated this often on average."""
MIN_DISCRETE_VALUE_ROWS = 8
"""A discrete column's value gets an indicator if it occurs in this many rows."""
DISCRETE_INDICATOR_LIMIT = 512

CATEGORY_INDICATOR_LIMIT = 2048
"""Beyond this many indicators, the rarest categories get none, and so share one encoding."""
MIN_CATEGORY_ROWS = 2
MIN_NOVELTY_FREQUENCY = 0.01
"""The novelty detector excludes rarer indicators, because every row that has one would be novel."""
MAX_NOVELTY_FEATURE_COUNT = 1024
"""The novelty detector's memory and time are quadratic in this."""


@dataclass(frozen=True)
class BinningConfig:
    """The limits on the number of bins of a numeric column."""

    total_bin_limit: int = 1024
    """Divided among the numeric columns. A table with more numeric columns than this is not binned."""
    max_bin_count: int = 32
    rows_per_bin: int = 40


DEFAULT_BINNING = BinningConfig()


def fit_encoder(
    schema: Schema, values: NDArray[np.float64], mode: EncodingMode, binning: BinningConfig = DEFAULT_BINNING
) -> TabularEncoder:
    """Fit an encoder to parsed `values` (row_count, column_count).

    `mode` selects the network's input: the values unchanged, the base features, or those plus binned features.
    """
    kinds = [column.kind for column in schema.columns]
    date_indices = [index for index, kind in enumerate(kinds) if kind == "date"]
    sources = np.hstack([values, compute_calendar_features(values[:, date_indices])]) if date_indices else values
    row_count, numeric_count = len(values), kinds.count("number") + sources.shape[1] - len(kinds)
    bin_count = min(binning.total_bin_limit // max(numeric_count, 1), row_count // binning.rows_per_bin)
    bin_count = min(max(bin_count, MIN_BIN_COUNT), binning.max_bin_count)
    scaled: list[ScaledFeature] = []
    bins: list[PiecewiseLinearFeature] = []
    trends: list[PiecewiseLinearFeature] = []
    categories: list[_CountedIndicator] = []
    discrete_values: list[_CountedIndicator] = []
    fill_values = []
    for index, source in enumerate(sources.T):
        kind = kinds[index] if index < len(kinds) else "calendar"
        present = source[~np.isnan(source)]
        distinct, counts = np.unique(present, return_counts=True)
        repeated = [
            (int(count), IndicatorFeature(source_index=index, value=value))
            for value, count in zip(distinct[counts > 1], counts[counts > 1], strict=True)
        ]
        fill_values.append(float(np.median(present)) if len(present) else 0.0)
        if len(present) < row_count and kind != "calendar":
            categories.append((row_count - len(present), IndicatorFeature(source_index=index, value=None)))
        if kind in ("category", "boolean"):
            categories += repeated
        elif len(distinct) > 1:
            if kind == "number":
                scaled.append(ScaledFeature(source_index=index, center=fill_values[-1], scale=_estimate_scale(present)))
            else:
                # Served dates are later than the training dates, so a date has no unbounded feature to extrapolate.
                start, end = distinct[0], distinct[-1]
                trends.append(PiecewiseLinearFeature(source_index=index, start=start, end=end, height=TREND_HEIGHT))
            if mode == "fine" and len(distinct) > 2 and numeric_count <= binning.total_bin_limit:
                bins += _create_bins(index, distinct, counts, bin_count)
                if len(distinct) <= min(MAX_DISCRETE_VALUES, row_count / MIN_DISCRETE_REPEATS):
                    discrete_values += repeated
    categories = _select_most_frequent(categories, MIN_CATEGORY_ROWS, CATEGORY_INDICATOR_LIMIT)
    discrete_values = _select_most_frequent(discrete_values, MIN_DISCRETE_VALUE_ROWS, DISCRETE_INDICATOR_LIMIT)
    frequent_count = sum(count >= MIN_NOVELTY_FREQUENCY * row_count for count, _ in categories)
    # Base features are a prefix and include the trends, so with trends they also include the discrete values.
    base_count = len(scaled) + len(categories) + (len(discrete_values) + len(trends) if trends else 0)
    if not base_count and mode != "verbatim":
        raise InputError(
            "No column has a repeated category or a varying number, so there is no feature to train on.",
            code="insufficient_data",
        )
    encoder = TabularEncoder(
        scaled_features=tuple(scaled),
        indicator_features=tuple(indicator for _, indicator in categories + discrete_values),
        piecewise_features=(*trends, *bins),
        feature_means=(0.0,) * len([*scaled, *categories, *discrete_values, *trends, *bins]),
        fill_values=tuple(fill_values),
        date_column_indices=tuple(date_indices),
        novelty_feature_count=min(len(scaled) + frequent_count, MAX_NOVELTY_FEATURE_COUNT),
        base_feature_count=base_count,
    )
    means = encoder.encode_in_chunks(values).mean(0, dtype=np.float64).round(4).tolist()
    return TabularEncoder(**encoder.model_dump() | {"feature_means": means, "passthrough": mode == "verbatim"})


def _estimate_scale(values: NDArray[np.float64]) -> float:
    """Return the standard deviation, winsorized at 1% and 99% so that one outlier cannot determine it."""
    winsorized = values.clip(*np.quantile(values, [0.01, 0.99], method="nearest"))
    return float((winsorized if np.ptp(winsorized) else values).std())


def _create_bins(
    source_index: int, distinct: NDArray[np.float64], counts: NDArray[np.intp], bin_count: int
) -> list[PiecewiseLinearFeature]:
    # Square roots prevent one very frequent value, such as zero, from taking all the quantiles.
    weights = np.sqrt(counts)
    levels = (weights.cumsum() - weights / 2) / weights.sum()
    inner_edges = np.searchsorted(levels, np.linspace(0, 1, bin_count + 1)[1:-1]).clip(max=len(distinct) - 1)
    edges = distinct[np.unique([0, *inner_edges, len(distinct) - 1])]
    height = round(min(1, FULL_HEIGHT_BIN_COUNT / (len(edges) - 1)) ** 0.5, 3)
    return [
        PiecewiseLinearFeature(source_index=source_index, start=start, end=end, height=height)
        for start, end in pairwise(edges)
    ]


def _select_most_frequent(indicators: list[_CountedIndicator], min_count: int, limit: int) -> list[_CountedIndicator]:
    return sorted((pair for pair in indicators if pair[0] >= min_count), key=lambda pair: -pair[0])[:limit]
