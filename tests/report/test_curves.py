import numpy as np
import pytest
from scipy.stats import binomtest

from demur.report.curves import (
    compute_density_cells,
    compute_entropy_bins,
    compute_reliability_bins,
    compute_risk_points,
)
from support.evaluation_data import create_sample


def compute_error_points(confidence, is_error, flagged_row_count=0):
    error_probabilities, row_count = 1 - np.array(confidence), len(confidence)
    row_fractions = (np.arange(row_count) >= flagged_row_count) / row_count
    return compute_risk_points(error_probabilities, is_error, error_probabilities, row_fractions)


def test_reliability_bins_have_mean_confidence_accuracy_and_exact_interval():
    confidence = np.array([1.0, 0.55, 0.96, 0.57, 0.98])
    low_bin, high_bin = compute_reliability_bins(confidence, np.arange(5) != 1, create_sample(5))
    assert (low_bin.row_count, low_bin.confidence, low_bin.accuracy) == pytest.approx((2, 0.56, 0.5))
    assert (high_bin.row_count, high_bin.confidence, high_bin.accuracy) == pytest.approx((3, 0.98, 1.0))
    assert (low_bin.low, low_bin.high) == pytest.approx(tuple(binomtest(1, 2).proportion_ci(0.99)))
    assert (high_bin.low, high_bin.high) == pytest.approx(tuple(binomtest(3, 3).proportion_ci(0.99)))


def test_risk_curve_refers_least_confident_rows_first():
    points = compute_error_points([0.6, *[0.9] * 10, 0.7], np.arange(12) < 2)
    assert [point.referral_rate for point in points] == pytest.approx([0, 1 / 12, 2 / 12])
    assert [point.error for point in points] == pytest.approx([2 / 12, 1 / 11, 1 / 10])
    assert [point.expected_error for point in points] == pytest.approx([1.7 / 12, 1.3 / 11, 0.1])


def test_risk_curve_refers_input_flagged_rows_at_every_threshold():
    [point] = compute_error_points([0.99, 0.99, *[0.9] * 10], np.arange(12) < 2, flagged_row_count=2)
    assert (point.referral_rate, point.error, point.expected_error) == pytest.approx((2 / 12, 0, 0.1))


def test_risk_curve_without_labels_has_only_expected_error():
    [point] = compute_error_points([0.8] * 10, None)
    assert point.error is None
    assert point.expected_error == pytest.approx(0.2)


def test_risk_curve_of_squared_errors_is_weighted_rmse():
    squared_errors, row_fractions = np.array([16.0, *[0] * 9]), np.array([0.25, *[0.75 / 9] * 9])
    [point] = compute_risk_points(np.arange(10), squared_errors, np.full(10, 9.0), row_fractions, exponent=0.5)
    assert (point.error, point.expected_error) == pytest.approx((2, 3))


@pytest.mark.parametrize(("row_count", "expected_point_count"), [(9, 0), (10, 1), (50, 41), (20_000, 200)])
def test_risk_point_count_is_bounded(row_count, expected_point_count):
    assert len(compute_error_points([0.9] * row_count, None)) == expected_point_count


def test_entropy_histograms_are_normalized_separately():
    # Rounding can make an entropy slightly negative.
    bins = compute_entropy_bins(np.array([-1e-8, 0.01, 0.02, 0.52, 1.0]), np.arange(5) == 4, np.ones(5))
    assert (len(bins), bins[0].low, bins[-1].high) == (20, 0, 1)
    assert [entropy_bin.correct_fraction for entropy_bin in bins] == [0.75, *[0] * 9, 0.25, *[0] * 9]
    assert [entropy_bin.incorrect_fraction for entropy_bin in bins] == [*[0] * 19, 1]


def test_entropy_bins_are_valid_with_zero_entropy_and_no_errors():
    bins = compute_entropy_bins(np.zeros(3), np.zeros(3, bool), np.ones(3))
    assert bins[-1].high == 0.01
    assert bins[0].correct_fraction == 1
    assert {entropy_bin.incorrect_fraction for entropy_bin in bins} == {0}


def test_density_grid_separates_axes_and_omits_outlier():
    true = np.array([*[100.0] * 999, 1e9])
    [cell] = compute_density_cells(np.zeros(1000), true, np.ones(1000))
    assert (cell.predicted, cell.true, cell.fraction) == pytest.approx((1, 99, 0.999))
