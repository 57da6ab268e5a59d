import math

import numpy as np
import pytest

from demur.report.drift import measure_drift
from demur.table.profile import ColumnProfile

# The profiles of the example model's first two columns. Each ends with the bin for missing values.
ISLAND_PROFILE = ColumnProfile(
    low=0, high=2, typical_value=1, bin_edges=None, top_categories=(1, 0), bin_fractions=(0.5, 0.5, 0, 0)
)
BILL_LENGTH_PROFILE = ColumnProfile(
    low=30, high=60, typical_value=40, bin_edges=(40, 50.5), bin_fractions=(0.5, 0.25, 0.25, 0)
)


@pytest.fixture(name="measure_counts")
def create_drift_measurer(predictor):
    """A function from the two columns' bin counts to their drift, by column name."""

    def measure_counts(island_counts, bill_length_counts, training_row_count=100_000):
        manifest = predictor.manifest
        fields = {
            "table": manifest.table.model_copy(update={"columns": manifest.table.columns[:2]}),
            "profiles": (ISLAND_PROFILE, BILL_LENGTH_PROFILE),
            "record": manifest.record.model_copy(update={"row_count": training_row_count}),
        }
        drifts = measure_drift(manifest.model_copy(update=fields), list(np.array([island_counts, bill_length_counts])))
        return {drift.column: drift for drift in drifts}

    return measure_counts


def test_shift_is_total_variation_distance_and_largest_is_first(measure_counts):
    drifts = measure_counts([5000, 5000, 0, 0], [2000, 2500, 3500, 2000])
    assert [(name, drift.drifted) for name, drift in drifts.items()] == [("bill_length_mm", True), ("island", False)]
    assert [drift.shift for drift in drifts.values()] == pytest.approx([0.3, 0])


def test_bins_are_labeled_and_omitted_if_empty_in_both_tables(measure_counts, predictor):
    drifts, islands = measure_counts([6, 0, 4, 0], [5, 0, 3, 2]), predictor.schema.columns[0].categories
    assert [tuple(histogram_bin.model_dump().values()) for histogram_bin in drifts["island"].bins] == [
        (islands[1], 0.5, 0.6),
        (islands[0], 0.5, 0),
        ("(other)", 0, 0.4),
    ]
    labels = [histogram_bin.label for histogram_bin in drifts["bill_length_mm"].bins]
    assert labels == ["≤ 40", "≤ 50.5", "> 50.5", "(missing)"]


@pytest.mark.parametrize(("shifted_row_count", "expected"), [(9000, False), (11_000, True)])
def test_large_table_drifts_only_above_ten_percent(measure_counts, shifted_row_count, expected):
    island_counts = [50_000 + shifted_row_count, 50_000 - shifted_row_count, 0, 0]
    drift = measure_counts(island_counts, [50_000, 25_000, 25_000, 0])["island"]
    assert (drift.limit, drift.drifted) == (0.1, expected)


def test_limit_of_small_tables_is_hoeffding_bound(measure_counts):
    drift = measure_counts([28, 12, 0, 0], [20, 10, 10, 0], training_row_count=60)["island"]
    # 2 columns, each with 2**2 subsets of its non-empty bins.
    assert drift.limit == pytest.approx(math.sqrt((1 / 40 + 1 / 60) / 2 * math.log(8 / 0.01)))
    assert drift.shift == pytest.approx(0.2)
    assert not drift.drifted


def test_single_row_never_drifts(measure_counts):
    drift = measure_counts([0, 0, 0, 1], [1, 0, 0, 0])["island"]
    assert (drift.shift, drift.limit, drift.drifted) == (1, 1, False)


def test_samples_from_training_distribution_rarely_drift(measure_counts):
    generator, false_positive_count = np.random.default_rng(0), 0
    for _ in range(300):
        counts = [generator.multinomial(50, profile.bin_fractions) for profile in (ISLAND_PROFILE, BILL_LENGTH_PROFILE)]
        false_positive_count += any(drift.drifted for drift in measure_counts(*counts).values())
    assert false_positive_count <= 3
