"""The verdict: whether to use the model, the figures that matter most, and the findings behind them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from demur.artifact.manifest import Manifest
from demur.report import findings
from demur.report.confidence_intervals import TAIL_PROBABILITY
from demur.report.drift import ColumnDrift
from demur.report.formatting import format_list, format_percent, quote_name
from demur.report.labeled_rows import LabelSelection
from demur.report.prediction_collector import TablePredictions
from demur.report.results import STATUSES_BY_SEVERITY, ExpectedMetrics, Finding, Status, Subgroup, Verdict
from demur.report.sections.base import TaskSection
from demur.report.subgroups import assess_subgroups
from demur.table.parsing.normalization import format_row_count

MIN_ROW_COUNT = 25
"""With fewer independent rows, even a perfect result cannot confirm a target of 90%."""
MIN_USUAL_REFERRAL_RATE = 0.3
"""However rarely a model refers, it takes 5 referred rows to conclude that it decides nothing."""
HEADLINES_BY_STATUS = {
    "pass": "Use the model: it meets its targets on this table.",
    "warn": "Use the model with caution: read the warnings.",
    "fail": "Do not use the model on rows like these: it misses a target.",
}

type Section = TaskSection[Any, Any]


def build_verdict(
    manifest: Manifest,
    section: Section,
    expected: ExpectedMetrics,
    drifts: Sequence[ColumnDrift],
    subgroups: Mapping[str, Sequence[Subgroup]],
) -> Verdict:
    """Return the findings that apply to the model's policy. A figure without a target is only in the summary."""
    table, policy, referred = section.table, section.policy, section.intervals.referred
    flagged = table.readable_sample.estimate_proportion(table.predictions.input_flagged_mask)
    input_findings = [findings.assess_input(flagged, table.flagged_row_counts), findings.assess_drift(drifts)]
    if policy.refer_rate is not None:
        input_findings.insert(
            0, findings.assess_referral_rate(referred, policy.refer_rate, section.calibration_row_count)
        )
    if table.readable_sample.count_effective_rows(table.predictions.referred) < MIN_ROW_COUNT:
        input_findings = _downgrade_findings(input_findings, ("pass",), "There are too few rows to tell.")
    label_findings = list(_assess_labeled_rows(section, expected, subgroups))
    if section.label_selection.kind == "biased":
        label_findings = _downgrade_findings(label_findings, ("pass", "fail"), "The labels are not representative.")
    if _has_too_few_rows(section):
        label_findings = _downgrade_findings(label_findings, ("pass",), "There are too few rows to tell.")
    all_findings = sorted(
        [*_assess_policy(manifest, section), *_assess_table(manifest, section), *label_findings, *input_findings],
        key=lambda finding: STATUSES_BY_SEVERITY.index(finding.status),
    )
    status = all_findings[0].status
    return Verdict(
        status=status,
        headline=_select_headline(status, manifest, section),
        summary=(*_summarize_decisions(manifest, section, expected), *section.summarize_details()),
        findings=tuple(all_findings),
    )


def _assess_labeled_rows(
    section: Section, expected: ExpectedMetrics, subgroups: Mapping[str, Sequence[Subgroup]]
) -> Iterator[Finding]:
    max_error, coverage = section.policy.max_error, section.intervals.coverage
    if max_error is not None and expected.accepted_error is not None:
        yield (
            findings.assess_error_rate(section.intervals.accepted_error, max_error, section.error_phrase)
            if section.has_labels
            else findings.assess_expected_error(expected.accepted_error, max_error)
        )
    if coverage:
        target = section.get_coverage_target(section.labeled_mask[section.labeled_mask])
        yield findings.assess_coverage(coverage, *target, section.coverage_statement)
        yield from section.assess_details()
        yield from (assess_subgroups(column, groups, section) for column, groups in subgroups.items())


def _downgrade_findings(original: Sequence[Finding], statuses: tuple[Status, ...], reason: str) -> list[Finding]:
    """Make the findings with one of `statuses` warnings, because the table cannot support them."""
    return [
        Finding(topic=finding.topic, status="warn", text=f"{finding.text} {reason}")
        if finding.status in statuses
        else finding
        for finding in original
    ]


def _has_too_few_rows(section: Section) -> bool:
    """Count the labeled rows, or all rows if there are none."""
    return (section.intervals.coverage or section.intervals.referred).effective_rows < MIN_ROW_COUNT


def _decides_nothing(manifest: Manifest, section: Section) -> bool:
    """Return whether every row is referred, in a table too large for that to be chance."""
    referred, held_out = section.intervals.referred, manifest.record.held_out
    usual_rate = max(MIN_USUAL_REFERRAL_RATE, held_out.referred if held_out else 0)
    return referred.estimate == 1 and (
        section.policy.confidence_threshold is None
        or referred.effective_rows >= MIN_ROW_COUNT
        or usual_rate**referred.effective_rows < TAIL_PROBABILITY
    )


def _select_headline(status: Status, manifest: Manifest, section: Section) -> str:
    table = section.table
    if _decides_nothing(manifest, section):
        return "Nothing is decided: the model refers every row to a person."
    if table.is_training_table:
        return "This is the training table, so it cannot judge the model."
    if status == "fail":
        return HEADLINES_BY_STATUS[status]
    if not table.columns.has_target:
        return f"The model is not confirmed: the column of labels, {quote_name(manifest.table.target)}, is absent."
    if not section.has_labels:
        return "The model is not confirmed: the table has no labels."
    if _has_too_few_rows(section):
        return "The model is not confirmed: there are too few rows to tell."
    if section.label_selection.kind == "biased":
        return "The model is not confirmed: the labels are selective."
    return HEADLINES_BY_STATUS[status]


def _summarize_decisions(manifest: Manifest, section: Section, expected: ExpectedMetrics) -> Iterator[str]:
    policy, table, held_out = section.policy, section.table, manifest.record.held_out
    weighting = f", weighted by {quote_name(table.columns.weight)}," if table.columns.weight else ""
    text = (
        f"{format_percent(expected.referred)} of rows{weighting} are referred to a person "
        f"({table.referred.sum():,} of {len(table.referred):,})"
    )
    if policy.refer_rate is not None:
        yield f"{text}; the budget is {policy.refer_rate:.1%}."
    else:
        yield f"{text}; in calibration it was {format_percent(held_out.referred)}." if held_out else f"{text}."
    target = (
        "there is no target for this" if policy.max_error is None else f"the target is at most {policy.max_error:.1%}"
    )
    if error := section.intervals.accepted_error:
        yield f"Of the rest, {format_percent(error.estimate)} {section.error_phrase}; {target}."
    elif expected.accepted_error is not None:
        yield (
            f"How many of the rest {section.error_phrase} is unknown. The model's own estimate, unverified, is "
            f"{format_percent(expected.accepted_error)}; {target}."
        )


def _assess_policy(manifest: Manifest, section: Section) -> Iterator[Finding]:
    policy = section.policy
    if policy.confidence_threshold is None:
        yield Finding(topic="policy", status="fail", text=f"The model refers every row. {policy.all_referred_reason}")
    elif section.intervals.referred.estimate == 1:
        text = (
            "The model refers every row of this table: "
            f"{section.predictions.input_flagged_mask.sum():,} of {len(section.predictions):,} readable rows for their "
            "input, and any others as uncertain."
        )
        yield Finding(topic="policy", status="fail" if _decides_nothing(manifest, section) else "warn", text=text)
    if not policy.calibrated:
        text = "The thresholds were never fitted on held-out rows: demur refit does that."
        yield Finding(topic="policy", status="warn", text=text)


def _assess_table(manifest: Manifest, section: Section) -> Iterator[Finding]:
    table, record = section.table, manifest.record
    texts = [table.row_counts.exclusion_message]
    if table.is_training_table:
        texts.append("The model was trained on these rows, so the scores are optimistic: check rows it has not seen.")
    if _has_too_few_rows(section):
        rate = section.intervals.coverage or section.intervals.referred
        dependence = f", which count as {rate.effective_rows:.0f} independent ones" * (rate.effective_rows < rate.rows)
        texts.append(
            f"There are too few rows to tell: {format_row_count(rate.rows)}{' with a label' * section.has_labels}"
            f"{dependence}. Check several hundred."
        )
    for default, resolved, consequence in (
        (record.weight_column, table.columns.weight, "so the rates here are not weighted as the targets are"),
        (record.group_column, table.columns.group, "so the intervals here may be too narrow"),
    ):
        if default and not resolved:
            texts.append(f"The table lacks the column {quote_name(default)} that training used, {consequence}.")
    yield from (Finding(topic="table", status="warn", text=text) for text in texts if text)
    if text := _describe_missing_labels(table, section.label_selection, quote_name(manifest.table.target)):
        yield Finding(topic="table", status="warn", text=text)


def _describe_missing_labels(table: TablePredictions, selection: LabelSelection, target: str) -> str | None:
    row_counts = table.row_counts
    if not table.columns.has_target:
        candidates = format_list([quote_name(name) for name in table.columns.unused])
        hint = f" If the labels are in another column ({candidates}), rename it." if candidates else ""
        return f"The table has no column {target}, so no prediction is compared with a true label.{hint}"
    if not row_counts.labeled:
        return f"No row has a valid label in {target}, so no prediction is compared with one."
    if selection.kind == "random":
        text = f"{target} is empty in {format_row_count(row_counts.unlabeled)} of {row_counts.total:,}."
        return f"{text} The share referred and drift include them; the scores do not." if row_counts.unlabeled else None
    fractions = {"referred": selection.referred, "accepted": selection.accepted}
    text = " and ".join(f"{format_percent(part)} of {name}" for name, part in fractions.items() if part is not None)
    if selection.kind == "by_decision":
        return (
            f"The labels are selective: {text} rows have one. The scores are reweighted to the whole table, "
            "which assumes that the labeled rows of each decision are a random sample."
        )
    return (
        f"The labels are selective: {text} rows have one, and they are unlike the rows without one. "
        "No target can pass or fail: label a random sample of both the accepted and the referred rows."
    )
