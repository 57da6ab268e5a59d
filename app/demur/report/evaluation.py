"""The evaluation of a model on a table. The terminal output, `--json` and the report all render this one result."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np

from demur.artifact.model import Model
from demur.config import ReadOptions
from demur.errors import OptionError
from demur.predictor import Predictor
from demur.progress import ProgressCallback, ignore_progress
from demur.report.drift import measure_drift
from demur.report.html import validate_report_path, write_report
from demur.report.prediction_collector import TablePredictions, collect_predictions
from demur.report.results import Evaluation, TrainingSummary
from demur.report.sections import SECTION_TYPES
from demur.report.subgroups import evaluate_subgroups
from demur.report.verdict import build_verdict
from demur.table.parsing.normalization import format_names, replace_surrogates


def check_model(
    model: str | PathLike[str] | Model | Predictor,
    table: object,
    progress: ProgressCallback = ignore_progress,
    *,
    by: str | Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    report: str | PathLike[str] | None = None,
    device: str = "auto",
    **read_options: Unpack[ReadOptions],
) -> Evaluation:
    """Evaluate `model` on `table`, and write the report if it is requested. `demur.check` documents the arguments."""
    if unknown_keywords := sorted(read_options.keys() - ReadOptions.__optional_keys__):
        raise OptionError(f"check has no option {format_names(unknown_keywords)}. See help(demur.check).")
    table_path, model_directory = (Path(path) if isinstance(path, str | PathLike) else None for path in (table, model))
    if report is not None:
        validate_report_path(Path(report), table_path, model_directory)
    if isinstance(model, Model):
        model = Predictor(model, device=device)
    predictor = model if isinstance(model, Predictor) else Predictor.load(model, device)
    by_columns = [by] if isinstance(by, str) else list(map(str, by))
    predictions = collect_predictions(
        predictor, table, progress, by=by_columns, weight=weight, group=group, **read_options
    )
    # The file name only: reports are shared, and the directory may be private.
    evaluation = evaluate_predictions(predictor, predictions, table_path.name if table_path else "table", read_options)
    if report is not None:
        write_report(Path(report), evaluation)
    return evaluation


def evaluate_predictions(
    predictor: Predictor, table: TablePredictions, table_name: str, read_options: ReadOptions
) -> Evaluation:
    manifest, provenance = predictor.manifest, predictor.model.provenance
    section = SECTION_TYPES[manifest.table.task](predictor.task, table)
    # The rows of a group may all have one value in a column, so for drift each group counts as one row.
    group_sizes = np.bincount(table.readable_sample.groups)
    drifts = measure_drift(manifest, table.histograms, float(group_sizes @ group_sizes / group_sizes.sum()))
    expected = section.compute_expected_metrics()
    subgroups = evaluate_subgroups(section, manifest.table.columns, read_options)
    return Evaluation(
        model=replace_surrogates(predictor.name),
        version=predictor.version,
        trained_at=provenance and provenance.trained_at,
        task=manifest.table.task,
        table=replace_surrogates(table_name),
        target=manifest.table.target,
        weight_column=table.columns.weight,
        group_column=table.columns.group,
        is_training_table=table.is_training_table,
        verdict=build_verdict(manifest, section, expected, drifts, subgroups),
        guarantees=predictor.task.describe_guarantees(),
        rows=table.row_counts,
        label_selection=section.label_selection if section.has_labels else None,
        scores=section.compute_scores(),
        intervals=section.intervals,
        expected=expected,
        thresholds=predictor.task.describe_policy(),
        subgroups=subgroups,
        drift=drifts,
        risk=section.compute_risk_curve(),
        training=TrainingSummary.model_validate(manifest.record, from_attributes=True),
        **section.compute_details() if section.has_labels else {},
    )
