"""Tests of the targets that all tasks have. A target fails only if sampling error cannot explain the shortfall."""

from collections import Counter
from collections.abc import Sequence

from demur.report.confidence_intervals import Proportion
from demur.report.drift import ColumnDrift
from demur.report.formatting import format_interval, format_list, format_percent, quote_name
from demur.report.results import Finding, Status
from demur.table.parsing.normalization import format_row_count

MAX_INPUT_FLAGGED_FRACTION = 0.02
"""The novelty detector is fitted to flag at most this fraction of rows from the training distribution."""
CONFIRMATION_FACTOR = 2
"""A table confirms a target only if its confidence interval excludes this multiple of the allowed error rate."""


def assess_error_rate(error: Proportion | None, max_error: float, error_phrase: str) -> Finding:
    """Test the error target. `error` is None if no accepted row has a label."""
    if error is None:
        text = f"No accepted row has a label, so the error target of {max_error:.1%} is untested."
        return Finding(topic="error", status="warn", text=text)
    status: Status
    if error.clearly_exceeds(max_error):
        status, conclusion = "fail", "The error is clearly over"
    elif error.estimate > max_error:
        status, conclusion = "warn", "Chance could explain it, but the error is over"
    elif error.high > CONFIRMATION_FACTOR * max_error:
        status, conclusion = "warn", "There are too few rows to confirm"
    else:
        status, conclusion = "pass", "The error is within"
    text = (
        f"{conclusion} the target of {max_error:.1%}: of {format_row_count(error.rows)} accepted, "
        f"{format_percent(error.estimate)} {error_phrase} ({format_interval(error)})."
    )
    return Finding(topic="error", status=status, text=text)


def assess_expected_error(expected_error: float, max_error: float) -> Finding:
    """The model's own estimate cannot confirm the error target, so this finding never passes."""
    comparison = "is over" if expected_error > max_error else "cannot confirm"
    text = (
        f"The model's own estimate of its error, {format_percent(expected_error)}, {comparison} the target of "
        f"{max_error:.1%}. The true error can be far higher: label a random sample of the accepted rows."
    )
    return Finding(topic="error", status="warn", text=text)


def assess_referral_rate(referred: Proportion, refer_rate: float, calibration_row_count: int) -> Finding:
    """Test the review budget `refer_rate`."""
    text = f"{format_percent(referred.estimate)} of rows are referred, against a budget of {refer_rate:.1%}"
    if round(1 - referred.estimate - referred.compute_floor(1 - refer_rate, calibration_row_count), 9) < 0:
        return Finding(topic="budget", status="fail", text=f"{text}.")
    text += "; chance explains the gap." if referred.estimate > refer_rate else "."
    return Finding(topic="budget", status="pass", text=text)


def assess_coverage(coverage: Proportion, target: float, calibration_row_count: float, statement: str) -> Finding:
    """Test the coverage of all labeled rows. `statement` says that a row is covered."""
    text = f"{statement} in {format_percent(coverage.estimate)} of rows, for a target of {target:.1%}"
    if coverage.estimate < coverage.compute_floor(target, calibration_row_count):
        return Finding(topic="coverage", status="fail", text=f"{text}.")
    if not is_coverage_confirmed(coverage, target):
        return Finding(topic="coverage", status="warn", text=f"{text}; these are too few rows to confirm it.")
    text += "; chance explains the gap." if coverage.estimate < target else "."
    return Finding(topic="coverage", status="pass", text=text)


def is_coverage_confirmed(coverage: Proportion, target: float) -> bool:
    return 1 - coverage.low <= CONFIRMATION_FACTOR * (1 - target)


def assess_input(flagged: Proportion, flagged_row_counts: Counter[str]) -> Finding:
    """Test the fraction of input-flagged rows. `flagged_row_counts` counts them by the column responsible."""
    usual = f"up to {MAX_INPUT_FLAGGED_FRACTION:.0%} is usual"
    text = f"{format_percent(flagged.estimate)} of rows have input unlike the training rows; {usual}."
    if not flagged.clearly_exceeds(MAX_INPUT_FLAGGED_FRACTION):
        return Finding(topic="input", status="pass", text=text)
    for column, row_count in flagged_row_counts.most_common(1):
        text += f" The column most often responsible is {quote_name(column)}, in {format_row_count(row_count)}."
    return Finding(topic="input", status="warn", text=text)


def assess_drift(drifts: Sequence[ColumnDrift]) -> Finding:
    if names := [quote_name(drift.column) for drift in drifts if drift.drifted]:
        text = f"{len(names):,} of {len(drifts):,} columns have drifted since training: {format_list(names)}."
        return Finding(topic="drift", status="warn", text=text)
    return Finding(topic="drift", status="pass", text="No column has clearly drifted since training.")
