"""The printed summaries of a model, its policy and its metrics."""

import shlex
from pathlib import Path

from demur.artifact.manifest import Manifest, PosteriorCheck, PriorCheck
from demur.artifact.model import Model
from demur.cli.terminal import format_percent, print_line, print_table
from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.errors import format_option
from demur.table.parsing.row_parser import decode_value
from demur.tasks import create_task

MAX_LISTED_COLUMN_COUNT = 80


def print_model(model: Model, model_directory: Path) -> None:
    """Print the columns, notes, predictive checks and policy of `model`, which is saved in `model_directory`."""
    record = model.manifest.record
    _print_columns(model.manifest)
    for note in record.notes:
        print_line(f"Note: {note}", end="\n\n")
    if isinstance(record.prior_check, PriorCheck):
        print(
            f"Prior check: before training, {format_percent(record.prior_check.saturated_fraction)} "
            "of predictions have a confidence above 99%."
        )
    if isinstance(check := record.posterior_check, PosteriorCheck):
        inside_count = sum(interval.low <= interval.observed <= interval.high for interval in check.classes.values())
        print(
            f"Posterior check: {inside_count} of {len(check.classes)} class frequencies are within their simulated 90% "
            f"interval; the class-frequency baseline has log loss {check.baseline_log_loss:.4f}.\n"
        )
    elif check:
        print(
            f"Posterior check: the model expects an RMSE of {check.rms_predictive_std:.4g} and has {check.rmse:.4g}; "
            f"predicting the mean has {check.baseline_rmse:.4g}.\n"
        )
    print_policy(model, model_directory)


def print_policy(model: Model, model_directory: Path) -> None:
    """Print the held-out metrics, guarantees, operating points and version of `model`."""
    manifest, posterior, record = model.manifest, model.manifest.posterior, model.manifest.record
    if record.held_out:
        print_line(f"On {record.held_out_source} ({record.held_out.rows:,}):", end="\n\n")
        print_metrics(record.held_out)
    for sentence in create_task(manifest.table, manifest.policy).describe_guarantees():
        print_line(sentence)
    print("" if manifest.policy.calibrated else "Pass --calibration TABLE, or run demur refit, to calibrate it.\n")
    _print_operating_points(model, model_directory)
    print(
        f"Saved {model_directory}: version {model.version}, {posterior.network.family}, "
        f"{posterior.sample_count} posterior samples."
    )


def print_metrics(metrics: ClassificationMetrics | RegressionMetrics) -> None:
    """Print the overall metrics, and for a classifier a table with a row for each true class."""
    if isinstance(metrics, RegressionMetrics):
        cells = {
            "RMSE": f"{metrics.rmse:.5g}",
            "MAE": f"{metrics.mae:.5g}",
            "NLL": f"{metrics.nll:.3f}",
            "coverage": format_percent(metrics.coverage),
            "interval width": f"{metrics.interval_width:.5g}",
            "interval score": f"{metrics.interval_score:.5g}",
        }
    else:
        cells = {
            "log loss": f"{metrics.log_loss:.4f}",
            "accuracy": format_percent(metrics.accuracy),
            "Brier": f"{metrics.brier:.4f}",
            "calibration error": format_percent(metrics.calibration_error),
            "coverage": format_percent(metrics.coverage),
            "set size": f"{metrics.set_size:.2f}",
        }
    cells |= {"referred": format_percent(metrics.referred), "error if accepted": format_percent(metrics.accepted_error)}
    print_table(list(cells), [list(cells.values())])
    if isinstance(metrics, ClassificationMetrics):
        print_table(
            ("true class", "rows", "coverage", "set size", "referred", "wrongly accepted"),
            [
                (
                    class_name,
                    f"{class_metrics.rows:,}",
                    format_percent(class_metrics.coverage),
                    "-" if class_metrics.set_size is None else f"{class_metrics.set_size:.2f}",
                    format_percent(class_metrics.referred),
                    format_percent(class_metrics.wrongly_accepted),
                )
                for class_name, class_metrics in metrics.classes.items()
            ],
        )


def _print_operating_points(model: Model, model_directory: Path) -> None:
    # Imported here because `demur check` uses this module without the training libraries.
    from demur.train import list_operating_points

    rows = []
    for point in list_operating_points(model):
        if isinstance(metrics := point.metrics, ClassificationMetrics):
            rate, name = max((per_class.wrongly_accepted or 0, name) for name, per_class in metrics.classes.items())
            heading, cost = "worst class, wrongly accepted", f"{name}, {format_percent(rate)}"
        else:
            heading, cost = "RMSE if accepted", f"{metrics.accepted_rmse:.5g}"
        flags = " ".join(format_option(keyword, value) for keyword, value in point.options.items())
        command = f"demur refit {shlex.quote(str(model_directory))} {flags} --out NEW"
        rows.append((format_percent(point.error_bound), format_percent(1 - metrics.referred), cost, command))
    if rows:
        print("Operating points, on the same rows. Selecting one needs no table and no training:\n")
        print_table(("error at most", "accepted", heading, "command"), rows)


def _print_columns(manifest: Manifest) -> None:
    rows: list[tuple[str, ...]] = [
        (
            column.name,
            column.kind,
            f"{len(column.categories)} values"
            if column.categories
            else f"{decode_value(column, profile.low)} to {decode_value(column, profile.high)}",
            format_percent(profile.bin_fractions[-1] or None),
        )
        for column, profile in zip(manifest.table.columns, manifest.profiles, strict=True)
    ]
    if len(rows) > MAX_LISTED_COLUMN_COUNT:
        # Numeric columns are collapsed to one line, so that the types that need review stay visible.
        non_numeric_rows = [row for row in rows if row[1] != "number"]
        rows = [*non_numeric_rows, (f"({len(rows) - len(non_numeric_rows)} columns)", "number", "", "")]
    rows += [(name, "excluded", reason, "") for name, reason in manifest.record.excluded_columns.items()]
    target = f"{len(manifest.table.classes)} classes" if manifest.table.classes else "a numeric target"
    print(f"{manifest.record.row_count:,} rows, {target}.\n")
    print_table(("column", "type", "", "missing"), rows)
