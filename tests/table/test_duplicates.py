import numpy as np
import pytest

from demur.table.duplicates import find_copies, merge_groups, select_one_copy


@pytest.mark.parametrize("copy_count", [2, 8, 100])
def test_copies_of_continuous_rows_share_a_code(copy_count):
    rows = np.random.default_rng(0).normal(size=(200, 5)).round(2)
    rows[::3, 0] = np.nan
    source_indices = np.r_[np.arange(200), np.repeat(np.arange(25), copy_count - 1)]
    codes = find_copies(rows[source_indices])
    assert np.array_equal(codes, source_indices)
    assert sorted(source_indices[select_one_copy(codes)]) == list(range(200))


@pytest.mark.parametrize("column_count", [1, 4, 12])
def test_equal_rows_of_correlated_categories_are_not_copies(column_count):
    generator = np.random.default_rng(0)
    rows = (generator.normal(size=(3000, 1)) + generator.normal(size=(3000, column_count)) > 0.5).astype(float)
    assert len(np.unique(find_copies(rows))) > 0.99 * len(rows)


def test_groups_merge_transitively():
    merged = merge_groups(np.array([0, 0, 1, 1, 7]), np.array([0, 1, 1, 2, 3]))
    assert merged.tolist() == [0, 0, 0, 0, 1]
