import numpy as np
import pytest

from demur.errors import InputError
from demur.table.dataset import LabeledDataset
from demur.train import splits


def assert_folds_partition_rows(folds, row_count):
    assert len(folds) == splits.FOLD_COUNT
    assert sorted(np.concatenate([fold.held_out_indices for fold in folds])) == list(range(row_count))
    for fold in folds:
        assert sorted([*fold.train_indices, *fold.held_out_indices]) == list(range(row_count))


def test_folds_are_stratified_even_for_class_smaller_than_fold_count():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [83, 20, 2]))
    folds = splits.create_folds(labels, np.arange(len(labels)), seed=0)
    assert_folds_partition_rows(folds, len(labels))
    class_counts = np.array([np.bincount(labels[fold.held_out_indices], minlength=3) for fold in folds])
    assert np.ptp(class_counts, axis=0).tolist() == [1, 0, 1]


def test_grouped_folds_never_split_a_group():
    groups = np.arange(120) % 17
    folds = splits.create_folds(np.arange(120) % 2, groups, seed=0)
    assert_folds_partition_rows(folds, len(groups))
    assert all(set(groups[fold.train_indices]).isdisjoint(groups[fold.held_out_indices]) for fold in folds)


@pytest.mark.parametrize("groups", [np.arange(100), np.arange(100) // 2], ids=["stratified", "grouped"])
def test_seed_determines_folds(groups):
    first, repeated, reseeded = (
        splits.create_folds(np.arange(100) % 2, groups, seed)[0].held_out_indices.tolist() for seed in (1, 1, 2)
    )
    assert first == repeated != reseeded


def test_fewer_groups_than_folds_is_rejected():
    with pytest.raises(InputError) as raised:
        splits.create_folds(np.arange(40) % 2, np.arange(40) % 4, seed=0)
    assert raised.value.code == "insufficient_data"


def test_groups_join_equal_keys_and_copied_rows():
    values = np.random.default_rng(0).normal(size=(50, 4))
    values[3] = values[2]
    keys = np.array(["a", "", "a", "", "b", "b"] + [""] * 44, object)
    groups = splits.assign_groups(LabeledDataset(values, np.zeros(50), np.ones(50), keys))
    assert groups[0] == groups[2] == groups[3] != groups[4] == groups[5]
    assert len(set(groups)) == 47


def test_large_table_reserves_a_tenth_of_each_class():
    labels = np.repeat([0, 1], [45_000, 5000])
    assert np.bincount(labels[splits.select_reserved_rows(labels, np.arange(len(labels)), seed=0)]).tolist() == [
        4500,
        500,
    ]


@pytest.mark.parametrize("class_counts", [[25_000, 24_999], [60_000, 4999]], ids=["small table", "small class"])
def test_no_rows_are_reserved_below_size_limits(class_counts):
    assert splits.select_reserved_rows(np.repeat([0, 1], class_counts), np.arange(sum(class_counts)), seed=0) is None


@pytest.mark.parametrize(
    ("times", "expected_times"),
    [
        pytest.param([9, 0, 1, 2, 3, 8, 4, 5, 6, 7], [9, 8], id="distinct"),
        pytest.param([0, 1, 2, 3, 4, 5, 6, 6, 6, 7], [7], id="tie at cutoff"),
        pytest.param([0, 1, 2, 3, 4, 5, 6, 6, 6, 6], [6, 6, 6, 6], id="tie at maximum"),
    ],
)
def test_latest_rows_are_about_a_fifth_and_keep_ties_together(times, expected_times):
    times = np.array(times, float)
    assert times[splits.split_by_time(times, np.arange(10), "day", 0)[1]].tolist() == expected_times


@pytest.mark.parametrize("times", [[1, 2, np.nan, 4], [1, 2, 2, 2]], ids=["missing", "mostly constant"])
def test_time_column_that_cannot_order_rows_is_rejected(times):
    with pytest.raises(InputError, match="time='day'") as raised:
        splits.split_by_time(np.array(times, float), np.arange(4), "day", 0)
    assert raised.value.code == "invalid_option"


def test_time_split_keeps_each_group_on_one_side():
    times, groups = np.arange(1000.0), np.arange(1000) % 50
    is_earlier, is_latest = splits.split_by_time(times, groups, "day", seed=0)
    assert times[is_earlier].max() < times[is_latest].min()
    assert set(groups[is_earlier]).isdisjoint(groups[is_latest])
    assert (is_earlier.sum(), is_latest.sum()) == (560, 60)


def test_subsample_is_deterministic_and_without_replacement():
    indices = np.arange(100, 200)
    sample = splits.subsample_indices(indices, 60)
    assert len(set(sample) & set(indices)) == len(sample) == 60
    assert np.array_equal(sample, splits.subsample_indices(indices, 60))
    assert np.array_equal(splits.subsample_indices(indices, 100), indices)
