"""The training distribution of each column: the reference for drift, and the source of synthetic rows."""

import numpy as np
from numpy.typing import NDArray

from demur.frozen_model import FrozenModel
from demur.table.schema import Column

BIN_COUNT = 10


class ColumnProfile(FrozenModel):
    """The range and histogram of one column's parsed values.

    The last bin counts missing values. For a category column, the bin before it counts all categories
    that are not in `top_categories`.
    """

    low: float
    high: float
    typical_value: float
    """The median, or the most frequent category."""
    bin_edges: tuple[float, ...] | None
    """The inclusive upper edges of a number column's bins. Empty for a date column, and None for a category column."""
    top_categories: tuple[int, ...] = ()
    """The indices of the categories that have their own bin."""
    bin_fractions: tuple[float, ...] = ()

    @property
    def bin_count(self) -> int:
        return len(self.top_categories if self.bin_edges is None else self.bin_edges) + 2

    def compute_histogram(self, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """Count one column's parsed values per bin: (row_count,) -> (bin_count,)."""
        if self.bin_edges is None:
            matches = values[:, None] == np.array(self.top_categories)
            bin_indices = np.where(matches.any(1), matches.argmax(1), len(self.top_categories))
        else:
            bin_indices = np.searchsorted(self.bin_edges, values)
        return np.bincount(np.where(np.isnan(values), self.bin_count - 1, bin_indices), minlength=self.bin_count)


def fit_profile(column: Column, values: NDArray[np.float64]) -> ColumnProfile:
    """Compute the profile of `column` from its parsed training values, of shape (row_count,)."""
    non_missing = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
    low, high = non_missing.min(), non_missing.max()
    if column.categories:
        ranking = np.argsort(-np.bincount(non_missing.astype(np.intp)), kind="stable")[: BIN_COUNT - 1].tolist()
        profile = ColumnProfile(low=low, high=high, typical_value=ranking[0], bin_edges=None, top_categories=ranking)
    else:
        quantiles = np.quantile(non_missing, np.linspace(0, 1, BIN_COUNT + 1)[1:-1], method="lower")
        # Dates advance with the calendar, which is not drift, so a date column has one bin for all its values.
        edges = [] if column.kind == "date" else np.unique(quantiles).tolist()
        profile = ColumnProfile(low=low, high=high, typical_value=quantiles[len(quantiles) // 2], bin_edges=edges)
    return profile.model_copy(
        update={"bin_fractions": tuple((profile.compute_histogram(values) / len(values)).tolist())}
    )


def generate_synthetic_rows(profiles: tuple[ColumnProfile, ...], row_count: int) -> NDArray[np.float64]:
    """Return deterministic parsed values of shape (row_count, column_count), each column sampled independently.

    Row 0 holds every column's `typical_value`.
    """
    rng = np.random.RandomState(0)
    columns = [
        rng.choice(profile.bin_edges or profile.top_categories or [profile.typical_value], row_count)
        for profile in profiles
    ]
    values = np.stack(columns, axis=1).astype(np.float64)
    values[0] = [profile.typical_value for profile in profiles]
    return values
