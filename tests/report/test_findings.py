from collections import Counter

import pytest

from demur.report import findings
from demur.report.drift import ColumnDrift
from support.evaluation_data import create_proportion


def create_drift(column, drifted):
    return ColumnDrift(column=column, shift=0.2 * drifted, limit=0.1, drifted=drifted, bins=())


@pytest.mark.parametrize(
    ("error_count", "row_count", "max_error", "expected_status"),
    [
        pytest.param(50, 1000, 0.05, "pass", id="at_target"),
        pytest.param(51, 1000, 0.05, "warn", id="above_target_within_interval"),
        pytest.param(69, 1000, 0.05, "warn", id="interval_contains_target"),
        pytest.param(70, 1000, 0.05, "fail", id="interval_above_target"),
        # Without errors, the upper bound is 1 - 0.005 ** (1 / row_count), which is below 0.1 from 51 rows.
        pytest.param(0, 50, 0.05, "warn", id="too_few_rows"),
        pytest.param(0, 51, 0.05, "pass", id="enough_rows"),
        pytest.param(0, 0, 0.05, "warn", id="no_accepted_rows"),
    ],
)
def test_error_status_follows_confidence_interval(error_count, row_count, max_error, expected_status):
    finding = findings.assess_error_rate(
        create_proportion(error_count, row_count) if row_count else None, max_error, "are wrong"
    )
    assert (finding.topic, finding.status) == ("error", expected_status)


def test_error_finding_states_row_count_rate_interval_and_target():
    text = findings.assess_error_rate(create_proportion(0, 100), 0.08, "are wrong").text
    assert all(value in text for value in ("100 rows", "99%", "0.0% to 5.2%", "8.0%"))


@pytest.mark.parametrize("expected_error", [0.001, 0.05, 0.9])
def test_expected_error_is_called_estimate_and_neither_passes_nor_fails(expected_error):
    finding = findings.assess_expected_error(expected_error, 0.05)
    assert finding.status == "warn"
    assert "estimate" in finding.text
    assert ("is over" in finding.text) == (expected_error > 0.05)


@pytest.mark.parametrize(
    ("referred_count", "calibration_row_count", "expected_status"),
    [(0, 0, "pass"), (220, 0, "pass"), (250, 0, "fail"), (250, 100, "pass"), (350, 100, "fail")],
)
def test_referral_rate_fails_only_beyond_sampling_error(referred_count, calibration_row_count, expected_status):
    finding = findings.assess_referral_rate(create_proportion(referred_count, 1000), 0.2, calibration_row_count)
    assert (finding.topic, finding.status) == ("budget", expected_status)


@pytest.mark.parametrize(
    ("counts", "calibration_row_count", "expected_status"),
    [((890, 1000), 0, "pass"), ((860, 1000), 0, "fail"), ((860, 1000), 100, "pass"), ((10, 10), 0, "warn")],
)
def test_coverage_fails_only_beyond_sampling_error(counts, calibration_row_count, expected_status):
    finding = findings.assess_coverage(create_proportion(*counts), 0.9, calibration_row_count, "The set is right")
    assert (finding.topic, finding.status) == ("coverage", expected_status)


@pytest.mark.parametrize(("flagged_count", "expected_status"), [(30, "pass"), (40, "warn")])
def test_input_warns_clearly_above_two_percent_and_names_most_flagged_column(flagged_count, expected_status):
    finding = findings.assess_input(create_proportion(flagged_count, 1000), Counter(tenure=5, income=25))
    assert finding.status == expected_status
    assert ("income" in finding.text) == (expected_status == "warn")
    assert "tenure" not in finding.text


def test_drift_warns_and_names_only_drifted_columns():
    finding = findings.assess_drift([create_drift("income", True), create_drift("tenure", False)])
    assert finding.status == "warn"
    assert [name for name in ("income", "tenure") if name in finding.text] == ["income"]


def test_long_names_stay_distinct_in_findings():
    names = [f"{'monthly charges ' * 4}in {month}" for month in ("March", "April")]
    text = findings.assess_drift([create_drift(name, True) for name in names]).text
    assert all(name in text for name in names)
