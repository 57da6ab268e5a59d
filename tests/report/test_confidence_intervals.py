import numpy as np
import pytest
from scipy.stats import binom, binomtest

from demur.report.confidence_intervals import compute_lower_bound
from support.evaluation_data import create_sample


@pytest.mark.parametrize("comparison_count", [1, 10])
@pytest.mark.parametrize("row_count", [1, 30, 5000])
def test_bound_of_unfitted_threshold_is_binomial_quantile(row_count, comparison_count):
    expected = binom.ppf(0.005 / comparison_count, row_count, 0.9) / row_count
    assert compute_lower_bound(0.9, row_count, 0, comparison_count) == expected


def test_bound_of_fitted_threshold_matches_simulated_conformal_coverage():
    # With uniform scores, a threshold's true coverage is its value: here the 90th of 99 calibration scores.
    generator = np.random.default_rng(0)
    true_coverages = np.sort(generator.random((20_000, 99)))[:, 89]
    observed_coverages = generator.binomial(1000, true_coverages) / 1000
    assert compute_lower_bound(0.9, 1000, 99) == pytest.approx(np.quantile(observed_coverages, 0.005), abs=0.006)


def test_bound_increases_to_binomial_bound_with_calibration_row_count():
    bounds = [compute_lower_bound(0.9, 1000, calibration_row_count) for calibration_row_count in (20, 500, 10**7)]
    assert bounds[0] < bounds[1] < bounds[2] == compute_lower_bound(0.9, 1000, 0)


def test_target_of_one_allows_no_shortfall():
    assert compute_lower_bound(1.0, 50, 100) == 1.0


def test_target_of_zero_allows_any_shortfall():
    assert compute_lower_bound(0.0, 50, 100) == 0.0


def test_interval_of_independent_rows_is_clopper_pearson():
    proportion = create_sample(200).estimate_proportion(np.arange(200) < 9)
    assert (proportion.estimate, proportion.effective_rows) == (0.045, 200)
    assert (proportion.low, proportion.high) == pytest.approx(tuple(binomtest(9, 200).proportion_ci(0.99)))


def test_copies_count_once_even_if_no_copy_is_an_event():
    copies = np.array([0, *np.repeat(np.arange(1, 11), 100)])
    proportion = create_sample(1001, groups=copies, copies=copies).estimate_proportion(copies == 0)
    assert proportion.effective_rows == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(("group_count", "low", "high"), [(4, 150, 250), (250, 950, 1000)])
def test_few_groups_widen_interval_even_if_they_agree(group_count, low, high):
    sample = create_sample(1000, groups=np.arange(1000) % group_count)
    assert low < sample.estimate_proportion(np.arange(1000) < 500).effective_rows < high


@pytest.mark.parametrize("dependence", ["groups", "weights"])
def test_interval_of_dependent_rows_contains_true_proportion(dependence):
    generator, groups, miss_count = np.random.default_rng(0), np.arange(1000) // 20, 0
    for _ in range(300):
        if dependence == "groups":
            sample, rates = create_sample(1000, groups=groups), generator.beta(0.2, 1.8, 50)[groups]
        else:
            sample, rates = create_sample(1000, weights=generator.lognormal(0, 1.5, 1000)), 0.1
        proportion = sample.estimate_proportion(generator.random(1000) < rates)
        miss_count += not proportion.low <= 0.1 <= proportion.high
    # 3 are expected. Treating the rows as independent misses more than 100 times.
    assert miss_count <= 8
