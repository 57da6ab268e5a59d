import numpy as np

from demur.table.profile import fit_profile, generate_synthetic_rows
from demur.table.schema import UNKNOWN_CATEGORY, Column

NUMBER_PROFILE = fit_profile(Column(name="x", kind="number"), np.arange(1.0, 101))
CATEGORY_PROFILE = fit_profile(Column(name="x", kind="category", categories=("a", "b")), np.array([0, 1, 1, np.nan]))


def test_number_profile_has_decile_bins_with_inclusive_upper_edges():
    assert (NUMBER_PROFILE.low, NUMBER_PROFILE.typical_value, NUMBER_PROFILE.high) == (1, 50, 100)
    assert NUMBER_PROFILE.bin_fractions == (0.1,) * 10 + (0,)
    assert NUMBER_PROFILE.compute_histogram(np.array([10, 10.5, 1e9, np.nan])).tolist() == [1, 1, *[0] * 7, 1, 1]


def test_category_profile_has_bins_for_other_and_missing_values():
    assert CATEGORY_PROFILE.top_categories == (1, 0)
    assert CATEGORY_PROFILE.bin_fractions == (0.5, 0.25, 0, 0.25)
    assert CATEGORY_PROFILE.compute_histogram(np.array([UNKNOWN_CATEGORY, 0])).tolist() == [0, 1, 1, 0]


def test_synthetic_rows_start_with_typical_values_and_stay_in_range():
    values = generate_synthetic_rows((NUMBER_PROFILE, CATEGORY_PROFILE), 200)
    assert values[0].tolist() == [50, 1]
    assert (set(values[:, 0]), set(values[:, 1])) == (set(NUMBER_PROFILE.bin_edges), {0, 1})
