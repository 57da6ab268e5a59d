"""The `demur check` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from demur.cli import options
from demur.cli.terminal import print_line, print_table, show_progress
from demur.config import ReadOptions
from demur.errors import InputError

if TYPE_CHECKING:
    from demur.report.results import Evaluation

MAX_PRINTED_COLUMNS = 10
"""The terminal shows the columns with the most drift. The JSON and the report have every column."""
VERDICT_EXIT_STATUS = 3
"""Distinct from 1, an invalid input, and 2, a usage error."""


def run_check(
    model_directory: options.ModelDirectory,
    table_path: options.Table,
    as_json: Annotated[bool, Option("--json", help="Print the whole evaluation as one JSON object.")] = False,
    report_path: Annotated[
        Path | None, Option("--report", metavar="REPORT.html", help="Also write a self-contained page with plots.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also evaluate each group of this column. Repeatable.")
    ] = None,
    fail_on: Annotated[
        Literal["fail", "warn"] | None,
        Option(help=f"Exit with status {VERDICT_EXIT_STATUS} if the verdict is this or worse."),
    ] = None,
    weight: options.Weight = None,
    group: options.Group = None,
    device: options.Device = "auto",
    *,
    read_options: ReadOptions,
) -> None:
    """Evaluate a model on a table, and report whether it meets its targets.

    Without labels, report the share referred, the drift and the model's own estimate of its error.
    --weight and --group default to the columns that training used.
    """
    from demur.report.evaluation import check_model

    with show_progress() as progress:
        evaluation = check_model(
            model_directory,
            table_path,
            progress,
            by=by or (),
            weight=weight,
            group=group,
            report=report_path,
            device=device,
            **read_options,
        )
    if as_json:
        print(evaluation.model_dump_json(indent=2))
    else:
        _print_evaluation(evaluation)
        if report_path is not None:
            print(f"Wrote the report to {report_path}.")
    if evaluation.rows.exclusion_message:
        raise InputError(evaluation.rows.exclusion_message, code="invalid_row")
    if fail_on is not None and evaluation.verdict.status in ("fail", fail_on):
        raise Exit(VERDICT_EXIT_STATUS)


def _print_evaluation(evaluation: Evaluation) -> None:
    from demur.report import presentation

    verdict = evaluation.verdict
    print_table((verdict.status, verdict.headline), [("", sentence) for sentence in verdict.summary])
    first_finding, *other_findings = [(finding.status, finding.text) for finding in verdict.findings]
    print_table(first_finding, other_findings)
    metric_rows = [(metric.name, metric.value, metric.note) for metric in presentation.format_metrics(evaluation)]
    print_table(("Rows", f"{evaluation.rows.total:,}", f"{evaluation.rows.labeled:,} with a label"), metric_rows)
    for table in (
        *presentation.format_task_tables(evaluation).values(),
        *presentation.format_subgroup_tables(evaluation),
    ):
        print_line(f"{table.title}:")
        print_table(table.header, table.rows)
    drift = presentation.format_drift_table(evaluation)
    drift_rows = list(drift.rows[:MAX_PRINTED_COLUMNS])
    if omitted_count := len(drift.rows) - len(drift_rows):
        drift_rows.append((f"({omitted_count:,} more)", "", "", ""))
    print_line(f"{drift.title}:")
    print_table(drift.header, drift_rows)
    for sentence in (*presentation.describe_sampling(evaluation), *evaluation.guarantees):
        print_line(sentence)
