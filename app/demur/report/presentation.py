"""An evaluation's metrics and tables as text, so that the terminal and the report show the same values."""

from demur.report.confidence_intervals import CONFIDENCE_LEVEL
from demur.report.formatting import TextMetric, TextTable, format_percent, format_proportion, quote_name
from demur.report.results import Evaluation
from demur.report.sections import SECTION_TYPES


def format_metrics(evaluation: Evaluation) -> list[TextMetric]:
    """A metric that has no value is omitted."""
    expected, error = evaluation.expected, evaluation.intervals.accepted_error
    metrics = [TextMetric("Referred", format_percent(expected.referred), "sent to a person")]
    if error:
        note = f"the model expected {format_percent(expected.accepted_error)}"
        metrics.append(TextMetric("Error if accepted", format_percent(error.estimate), note))
    elif expected.accepted_error is not None:
        estimate = format_percent(expected.accepted_error)
        metrics.append(TextMetric("Estimated error if accepted", estimate, "the model's own estimate"))
    if evaluation.scores is None:
        if expected.error is not None:
            metrics.append(TextMetric("Estimated error", format_percent(expected.error), "with nothing referred"))
        flagged = format_percent(expected.referred_for_input)
        metrics.append(TextMetric("Referred for the input", flagged, "unlike the training rows"))
    return [*metrics, *SECTION_TYPES[evaluation.task].format_metrics(evaluation)]


def format_task_tables(evaluation: Evaluation) -> dict[str, TextTable]:
    return dict(SECTION_TYPES[evaluation.task].format_tables(evaluation))


def format_subgroup_tables(evaluation: Evaluation) -> list[TextTable]:
    """A rate that no group has is omitted."""
    tables = []
    for column, groups in evaluation.subgroups.items():
        cells = {"Group": [group.name for group in groups], "Rows": [f"{group.rows:,}" for group in groups]}
        for heading, rates in (
            ("Referred", [group.referred for group in groups]),
            ("Error if accepted", [group.accepted_error for group in groups]),
            ("Coverage", [group.coverage for group in groups]),
        ):
            if any(rates):
                cells[heading] = list(map(format_proportion, rates))
        if any(group.missed_targets for group in groups):
            cells["Misses target"] = [", ".join(group.missed_targets) for group in groups]
        tables.append(TextTable(f"By {quote_name(column)}", list(cells), list(zip(*cells.values(), strict=True))))
    return tables


def format_drift_table(evaluation: Evaluation) -> TextTable:
    rows = [
        (drift.column, format_percent(drift.shift), format_percent(drift.limit), "yes" if drift.drifted else "no")
        for drift in evaluation.drift
    ]
    return TextTable("Drift per column", ("Column", "Shift", "Limit", "Drifted"), rows)


def describe_sampling(evaluation: Evaluation) -> list[str]:
    """Return sentences on how the rates and their intervals treat the rows."""
    sentences = [f"Ranges in parentheses are {CONFIDENCE_LEVEL:.0%} confidence intervals."]
    if evaluation.weight_column is not None:
        sentences.append(f"Rates and scores are weighted by {quote_name(evaluation.weight_column)}.")
    if evaluation.group_column is not None:
        sentences.append(f"The intervals allow for dependence within {quote_name(evaluation.group_column)}.")
    if evaluation.rows.copies:
        sentences.append(f"Copies of other rows ({evaluation.rows.copies:,}) do not narrow the intervals.")
    return sentences
