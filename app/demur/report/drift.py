"""Each column's distribution shift since training, compared with a bound on the sampling error."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from demur.artifact.manifest import Manifest
from demur.frozen_model import FrozenModel
from demur.table.parsing.row_parser import decode_value
from demur.table.profile import ColumnProfile
from demur.table.schema import Column

FALSE_POSITIVE_RATE = 0.01
"""An upper bound on the probability that a table from the training distribution has any drifted column."""
MIN_SHIFT_LIMIT = 0.1
"""Enough rows make any shift significant. This one is that of a normal moved by 0.25 standard deviations."""


class HistogramBin(FrozenModel):
    label: str
    training_fraction: float
    table_fraction: float


class ColumnDrift(FrozenModel):
    column: str
    shift: float
    """The total variation distance: the fraction of rows that would have to change bins to match training."""
    limit: float
    drifted: bool
    bins: tuple[HistogramBin, ...]
    """The bins that have rows in the training data or in the table."""


def measure_drift(
    manifest: Manifest, histograms: Sequence[NDArray[np.intp]], design_effect: float = 1
) -> tuple[ColumnDrift, ...]:
    """Return each column's drift, in descending order of `shift / limit`.

    `histograms` has one (bin_count,) array of row counts per model column, in the bins of the column's profile.
    `design_effect` is the number of the table's rows that count as one independent row.
    """
    # The model does not record the sizes of its training groups, so they are assumed to be like this table's.
    training_row_count = manifest.record.row_count / (design_effect if manifest.record.group_column else 1)
    drifts = []
    for column, profile, counts in zip(manifest.table.columns, manifest.profiles, histograms, strict=True):
        fractions = counts / (row_count := int(counts.sum()))
        bins = tuple(
            HistogramBin(label=label, training_fraction=training_fraction, table_fraction=table_fraction)
            for label, training_fraction, table_fraction in zip(
                _format_bin_labels(column, profile), profile.bin_fractions, fractions, strict=True
            )
            if training_fraction or table_fraction
        )
        shift = float(np.abs(fractions - profile.bin_fractions).sum() / 2)
        limit = _compute_shift_limit(row_count / design_effect, training_row_count, len(bins), len(histograms))
        drifts.append(ColumnDrift(column=column.name, shift=shift, limit=limit, drifted=shift > limit, bins=bins))
    return tuple(sorted(drifts, key=lambda drift: -drift.shift / drift.limit))


def _compute_shift_limit(row_count: float, training_row_count: float, bin_count: int, column_count: int) -> float:
    """Return a shift that two samples of one distribution exceed, in any column, at most at FALSE_POSITIVE_RATE."""
    # The shift is the largest difference over all 2**bin_count subsets of bins. Hoeffding's inequality bounds each.
    comparison_count = 2**bin_count * column_count
    bound = math.sqrt((1 / row_count + 1 / training_row_count) / 2 * math.log(comparison_count / FALSE_POSITIVE_RATE))
    return max(MIN_SHIFT_LIMIT, min(1.0, bound))


def _format_bin_labels(column: Column, profile: ColumnProfile) -> list[str]:
    if profile.bin_edges is None:
        return [*(column.categories[index] for index in profile.top_categories), "(other)", "(missing)"]
    if not profile.bin_edges:
        return ["(any date)", "(missing)"]
    edges = [decode_value(column, edge) for edge in profile.bin_edges]
    formatted_edges = [f"{edge:.6g}" if isinstance(edge, float) else edge for edge in edges]
    return [*(f"≤ {edge}" for edge in formatted_edges), f"> {formatted_edges[-1]}", "(missing)"]
