"""Detection of rows that are copies of each other, as from oversampling or a faulty join."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

MIN_COINCIDENCE_COUNT = 0.01
"""Far below 1, because correlated columns make a row more frequent than its values' frequencies predict."""


def find_copies(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return a code for each row of `values` (row_count, column_count). Copies of one row share a code.

    Equal rows are not always copies: with a few categorical columns, independent rows coincide. They are
    copies if the frequencies of their values predict fewer than `MIN_COINCIDENCE_COUNT` such rows in the table.
    """
    comparable = np.ascontiguousarray(np.where(np.isnan(values), np.inf, values) + 0)
    row_bytes = comparable.view(f"V{comparable.shape[1] * comparable.itemsize}").ravel()
    _, first_rows, patterns, counts = np.unique(row_bytes, return_index=True, return_inverse=True, return_counts=True)
    if len(counts) == len(values):
        return np.arange(len(values))
    log_frequency = np.zeros(len(counts))
    for column in comparable.T:
        _, inverse, value_counts = np.unique(column, return_inverse=True, return_counts=True)
        other_count = value_counts[inverse[first_rows]] - counts
        # A value that occurs only in these rows is as frequent as they are if they are a large part of the table.
        is_common = counts**2 > len(values)
        log_frequency += np.log((other_count + np.where(is_common, counts, 0.5)) / len(values))
    is_copied = log_frequency < np.log(MIN_COINCIDENCE_COUNT / len(values))
    return np.where(is_copied[patterns], first_rows[patterns], np.arange(len(values)))


def encode_group_keys(keys: NDArray[np.object_]) -> NDArray[np.intp]:
    """Return a code for each of `keys` (row_count,). Equal keys share one, and each empty key has its own."""
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(key or index, index) for index, key in enumerate(keys)])


def merge_groups(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return consecutive codes such that rows that share a code in `first` or in `second` share one."""
    offset = first.max() + 1
    graph = coo_array((np.ones(len(first), bool), (first, second + offset)), shape=(offset + second.max() + 1,) * 2)
    components: NDArray[np.intp] = connected_components(graph, directed=False)[1]
    return np.unique(components[first], return_inverse=True)[1]


def select_one_copy(copy_codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the ascending indices of one row per code. The choice is random, in case their labels differ."""
    order = np.random.default_rng(0).permutation(len(copy_codes))
    return np.sort(order[np.unique(copy_codes[order], return_index=True)[1]])
