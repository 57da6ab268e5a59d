"""One pass over a table that collects its predictions, labels, weights, groups, column histograms and row counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import computed_field

from demur.artifact.manifest import TrainingRecord
from demur.config import ReadOptions
from demur.errors import ErrorDetail, InputError, format_option
from demur.frozen_model import FrozenModel
from demur.predictions import Predictions
from demur.predictor import Predictor
from demur.progress import ProgressCallback, ignore_progress
from demur.report.confidence_intervals import RowSample
from demur.table.batch_reader import read_batches
from demur.table.dataset import parse_group_keys, validate_weights
from demur.table.duplicates import encode_group_keys, find_copies, merge_groups
from demur.table.io.sources import open_table
from demur.table.parsing.column_parser import factorize_cells, to_safe_text
from demur.table.schema import Column, Labels

MAX_HASH_COUNT = 16
"""Copies are detected from this many hashes per row, each over a subset of the columns."""
FLOAT64_INTEGER_BITS = 53
MAX_COINCIDENCE_FRACTION = 0.05
"""If at most this fraction of independent rows would equal another, all equal labeled rows are taken as copies."""


class RowCounts(FrozenModel):
    """`total = scored + unreadable`, and `scored = labeled + unlabeled + unknown_class`."""

    total: int
    scored: int
    labeled: int
    unlabeled: int
    unknown_class: int
    """The rows whose label is not a class of the model or, for a regression, not a number."""
    unreadable: int
    copies: int
    """The rows that repeat an earlier row."""
    first_error: str | None
    """The location and cause of the first row that is unreadable or has an invalid label."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exclusion_message(self) -> str | None:
        """Describes the invalid rows, which a reader would otherwise assume to be in the metrics."""
        causes = ((self.unreadable, "unreadable, and so referred"), (self.unknown_class, "with an invalid label"))
        if not (breakdown := "; ".join(f"{count:,} {cause}" for count, cause in causes if count)):
            return None
        return (
            f"The scores exclude {self.unreadable + self.unknown_class:,} of {self.total:,} rows ({breakdown}), "
            f"so they may be optimistic: fix those rows. The first is {self.first_error}."
        )


@dataclass(frozen=True)
class TableColumns:
    """The roles of a table's columns other than the model's inputs."""

    has_target: bool
    weight: str | None
    group: str | None
    unused: tuple[str, ...]
    """The columns that have no role, and that training did not see."""


@dataclass(frozen=True)
class TablePredictions:
    """The predictions for a table, and the statistics of its input.

    `predictions`, `labels` and `has_label` have one entry per readable row; the other arrays have one per row.
    """

    predictions: Predictions
    """The lists in `input_reasons` are empty; `flagged_row_counts` summarizes them."""
    labels: Labels
    has_label: NDArray[np.bool_]
    is_readable: NDArray[np.bool_]
    sample: RowSample
    subgroup_cells: dict[str, pl.Series]
    """The text of each `by` column."""
    columns: TableColumns
    row_counts: RowCounts
    histograms: list[NDArray[np.intp]]
    """Each column's row counts in the bins of its profile."""
    flagged_row_counts: Counter[str]
    """For each column, the number of rows with a referral reason that names it."""
    is_training_table: bool

    @cached_property
    def readable_sample(self) -> RowSample:
        return self.sample.select_rows(self.is_readable)

    @cached_property
    def referred(self) -> NDArray[np.bool_]:
        """The rows that `demur predict` refers, which include the unreadable ones."""
        referred = ~self.is_readable
        referred[self.is_readable] = self.predictions.referred
        return referred


def collect_predictions(
    predictor: Predictor,
    source: object,
    progress: ProgressCallback = ignore_progress,
    *,
    by: Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    **read_options: Unpack[ReadOptions],
) -> TablePredictions:
    """Predict every readable row of a table, or raise InputError if there is none.

    The arguments are those of `demur.check`. Memory does not grow with the number of columns.
    """
    manifest, schema = predictor.manifest, predictor.schema
    columns, column_count = _resolve_columns(predictor, source, by, weight, group, read_options), len(schema.columns)
    if columns.weight is not None:
        schema = schema.model_copy(update={"columns": (*schema.columns, Column(name=columns.weight, kind="number"))})
    input_names = {None, *(column.name for column in predictor.schema.columns)}
    histograms = [np.zeros(profile.bin_count, np.intp) for profile in manifest.profiles]
    prediction_batches, array_batches, cell_batches, flagged_row_counts = [], [], [], Counter[str]()
    first_error: ErrorDetail | None = None
    invalid_label_count, is_training_table = 0, False
    keep = [*by, *([] if columns.group is None else [columns.group])]
    for batch in read_batches(source, schema, keep=keep, with_labels=columns.has_target, **read_options):
        # An invalid weight is NaN, and does not make the row unreadable.
        errors = [error for error in batch.errors if error.column in input_names]
        first_error = first_error or min(errors[:1] + batch.label_errors[:1], key=lambda e: e.row or 0, default=None)
        is_readable = np.ones(row_count := len(batch.values), bool)
        is_readable[[(error.row or 0) - batch.start_row for error in errors]] = False
        invalid_label_count += int(is_readable[[(e.row or 0) - batch.start_row for e in batch.label_errors]].sum())
        values = batch.values[is_readable, :column_count]
        labels, has_label = batch.labels[is_readable], batch.has_label[is_readable]
        prediction_batches.append(predictions := predictor.predict_parsed(values))
        for reasons in predictions.input_reasons.values():
            flagged_row_counts.update({reason.column for reason in reasons if reason.column is not None})
            # A row can have a reason for every column, so retaining them would make memory grow with the columns.
            reasons.clear()
        for counts, profile, column_values in zip(histograms, manifest.profiles, values.T, strict=True):
            counts += profile.compute_histogram(column_values)
        if not is_training_table and has_label.any():
            is_training_table = manifest.record.fingerprint.matches_table(values[has_label], labels[has_label])
        weights = np.ones(row_count) if columns.weight is None else batch.values[:, -1].copy()
        group_keys = (
            np.full(row_count, "", object)
            if columns.group is None
            else parse_group_keys(batch.kept_columns[columns.group])
        )
        array_batches.append((labels, has_label, is_readable, weights, group_keys, _hash_rows(values)))
        cell_batches.append({name: _convert_to_text(batch.kept_columns[name]) for name in by})
        progress("Scoring", batch.progress)
    source_name = source if isinstance(source, str | PathLike) else "the table"
    if not array_batches:
        raise InputError(f"There is a header but no rows in {source_name}.", code="empty_table")
    labels, has_label, is_readable, weights, group_keys, hashes = map(np.concatenate, zip(*array_batches, strict=True))
    if not len(labels) and first_error:
        raise InputError(
            f"No row of {source_name} could be read. The first is {first_error}", [first_error], code="invalid_row"
        )
    copies = np.arange(len(is_readable))
    copies[is_readable] = copies[is_readable][_find_copies(hashes, labels, has_label, manifest.record)]
    weights = _fill_weights(weights, np.flatnonzero(is_readable), has_label, columns.weight)
    return TablePredictions(
        predictions=Predictions.concatenate_batches(prediction_batches),
        labels=labels,
        has_label=has_label,
        is_readable=is_readable,
        sample=RowSample(weights, merge_groups(encode_group_keys(group_keys), copies), copies),
        subgroup_cells={name: pl.concat([cells[name] for cells in cell_batches]) for name in by},
        columns=columns,
        row_counts=RowCounts(
            total=len(is_readable),
            scored=len(labels),
            labeled=int(has_label.sum()),
            unlabeled=int((~has_label).sum()) - invalid_label_count,
            unknown_class=invalid_label_count,
            unreadable=len(is_readable) - len(labels),
            copies=len(copies) - len(np.unique(copies)),
            first_error=None if first_error is None else str(first_error),
        ),
        histograms=histograms,
        flagged_row_counts=flagged_row_counts,
        is_training_table=is_training_table,
    )


def _resolve_columns(
    predictor: Predictor,
    source: object,
    by: Sequence[str],
    weight: str | None,
    group: str | None,
    read_options: ReadOptions,
) -> TableColumns:
    """Check that the named columns exist. `weight` and `group` default to those of training, if the table has them."""
    schema, record = predictor.schema, predictor.manifest.record
    input_names = [column.name for column in schema.columns]
    sheet, encoding = read_options.get("sheet"), read_options.get("encoding")
    with open_table(source, input_names, 1, input_names, sheet=sheet, encoding=encoding) as table:
        for keyword, name in (*(("by", name) for name in by), ("weight", weight), ("group", group)):
            if name is not None:
                table.get_column_index(name, f"for the {format_option(keyword)} option")
        weight, group = (
            default if name is None and default and table.find_column_indices(default) else name
            for name, default in ((weight, record.weight_column), (group, record.group_column))
        )
        known_names = (*input_names, *record.excluded_columns, *by, weight, group, record.time_column)
        known_indices = {index for name in known_names if name for index in table.find_column_indices(name)}
        unused = tuple(name for index, name in enumerate(table.column_names) if index not in known_indices)
        return TableColumns(bool(table.find_column_indices(schema.target)), weight, group, unused)


def _hash_rows(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Reduce (row_count, column_count) to at most `MAX_HASH_COUNT` columns, keeping equal rows equal."""
    if values.shape[1] <= MAX_HASH_COUNT:
        return values
    parts = np.array_split(values, MAX_HASH_COUNT, axis=1)
    hashes = np.column_stack([pl.DataFrame(part, orient="row").hash_rows().to_numpy() for part in parts])
    return np.asarray(hashes % 2**FLOAT64_INTEGER_BITS, np.float64)


def _find_copies(
    hashes: NDArray[np.float64], labels: Labels, has_label: NDArray[np.bool_], record: TrainingRecord
) -> NDArray[np.intp]:
    """Return consecutive codes that are equal for the copies of one row.

    A table alone cannot show whether a few often repeated rows are copies or frequent values. The training data
    can, for labeled rows: its fingerprint records how often rows were equal, label included.
    """
    copies = np.unique(find_copies(hashes), return_inverse=True)[1]
    # One pair is added because training data without equal rows only bounds their frequency.
    training_fraction = record.fingerprint.duplicate_fraction + 2 / record.row_count
    if training_fraction * max(1, len(hashes) / record.row_count) > MAX_COINCIDENCE_FRACTION:
        return copies
    unlabeled_indices = np.where(has_label, -1, np.arange(len(labels)))
    row_hashes = pl.DataFrame(np.column_stack([hashes, labels, unlabeled_indices]), orient="row").hash_rows()
    return merge_groups(copies, np.unique(row_hashes.to_numpy(), return_inverse=True)[1])


def _convert_to_text(cells: pl.Series) -> pl.Series:
    distinct_cells, codes = factorize_cells(cells)
    return pl.Series([to_safe_text(cell) for cell in distinct_cells], dtype=pl.String).gather(codes)


def _fill_weights(
    weights: NDArray[np.float64], readable_indices: NDArray[np.intp], has_label: NDArray[np.bool_], name: str | None
) -> NDArray[np.float64]:
    """Require a valid weight in each labeled row, or in each readable row if none has a label.

    Any other row counts only toward the referral rate, and gets the mean weight if it has none.
    """
    required_weights = weights[readable_indices[has_label] if has_label.any() else readable_indices]
    validate_weights(required_weights, name)
    return np.where(weights >= 0, weights, required_weights.mean())
