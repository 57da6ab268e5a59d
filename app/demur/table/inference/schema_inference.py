"""Conversion of a training table to a schema, parsed values and labels, with a record of what was excluded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.config import NaLabel, ReadOptions, TaskName
from demur.errors import ErrorDetail, InputError, OptionError, TooLargeError, format_option
from demur.table.dataset import LabeledDataset, parse_group_keys, validate_weights
from demur.table.inference.feature_screening import get_exclusion_reason
from demur.table.inference.target import infer_target, may_be_numeric_target, resolve_na_label
from demur.table.inference.type_inference import (
    MAX_INVALID_FRACTION,
    InferredColumn,
    TypeInferrer,
    has_oversized_cells,
    is_mostly_numeric_text,
    is_nested_column,
)
from demur.table.io.base import Chunk, Table
from demur.table.io.sources import open_table
from demur.table.io.summary_rows import TOTALS_MESSAGE
from demur.table.parsing.column_parser import has_categorical_dtype, parse_column
from demur.table.parsing.locale_detection import DecimalSeparatorDetector
from demur.table.parsing.normalization import format_cell, format_row_count
from demur.table.schema import Column, Labels, Schema

# More than the number of ZIP codes in the United States. The model stores every category name.
MAX_CATEGORIES = 100_000
# Rows times the estimated float32 values that training holds for each: 6 GB.
MAX_JOB_SIZE = 1_500_000_000
# The encoder's limits, and an allowance for the arrays of held-out predictions.
_MAX_BINS_PER_COLUMN, _MAX_BINS, _MAX_INDICATORS, _VALUES_PER_CLASS = 32, 1024, 2048, 16
# Training holds the whole table in memory, so it is read as one chunk.
_UNLIMITED_CHUNK_SIZE = 2**31 - 1
# This many malformed rows are tolerated even in a short table, where they are usually footnotes.
_MAX_FOOTNOTE_ROWS = 3
_MAX_LISTED_EXCLUSIONS = 3


@dataclass(frozen=True)
class TrainingDataset:
    """A parsed training table and its inferred schema."""

    schema: Schema
    rows: LabeledDataset
    times: NDArray[np.float64] | None
    """(row_count,) the numbers or epoch days of the `time` column, with NaN for a missing value."""
    notes: tuple[str, ...]
    """Messages about dropped rows, dropped classes and invalid cells."""
    excluded_columns: dict[str, str]
    """By column name, the reason that it is not a feature. The weight, group and time are not listed."""


def infer_dataset(
    source: object,
    target: object,
    *,
    task: TaskName = "auto",
    na_label: NaLabel | None = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    use: Sequence[str] = (),
    passthrough: bool = False,
    **read_options: Unpack[ReadOptions],
) -> TrainingDataset:
    """Read a training table, infer each column's type, and select the feature columns.

    Args:
        source: A path, pandas or polars frame, or list of dicts.
        target: The name of the label column. A name that is not a string, as a pandas frame allows, matches its text.
        task: Whether the target holds classes or numbers. `auto` infers it from the values.
        na_label: Whether the label NA is a class or a missing label. By default it is inferred.
        weight: The name of a column of sample weights. Rows of weight 0 are dropped.
        group: The name of a column whose equal values mark dependent rows.
        time: The name of a column of dates or numbers that orders the rows.
        ignore: Columns to exclude.
        categorical: Columns to parse as categories, and never to exclude as identifiers.
        use: Columns to use as features even if screening would exclude them.
        passthrough: Parse every feature as a required number and skip screening, for an imported network.
    """
    sheet, encoding = read_options.get("sheet"), read_options.get("encoding")
    with open_table(source, [str(target)], _UNLIMITED_CHUNK_SIZE, sheet=sheet, encoding=encoding) as table:
        metadata_names = {"weight": weight, "group": group, "time": time}
        roles = _ColumnRoles(table, str(target), ignore, categorical, use, metadata_names)
        names = table.column_names
        chunk = next(table.read_chunks(list(range(len(names)))), None)
    if chunk is None or not chunk.row_count:
        raise InputError("the table has a header but no rows", code="empty_table")
    row_notes = _check_malformed_rows(chunk)
    row_indices = np.setdiff1d(np.arange(chunk.row_count), list(chunk.row_errors))
    cells_by_index = {index: cells for index, cells in enumerate(chunk.columns) if index not in roles.ignored}
    if chunk.row_errors:
        cells_by_index = {index: cells.gather(row_indices) for index, cells in cells_by_index.items()}

    def select_rows(row_mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Filter `cells_by_index`, and return the source indices of the remaining rows."""
        if not row_mask.all():
            cells_by_index.update({index: cells.filter(row_mask) for index, cells in cells_by_index.items()})
        return row_indices[row_mask]

    textual_indices = roles.categorical | {roles.metadata.get("group")} - {roles.metadata.get("time")}
    if not may_be_numeric_target(cells_by_index[roles.target], task):
        textual_indices.add(roles.target)
    decimal_detector = DecimalSeparatorDetector(read_options.get("decimal"), table.point_ambiguities)
    decimal_detector.observe_columns(
        (names[index], cells)
        for index, cells in cells_by_index.items()
        if index not in textual_indices and not has_categorical_dtype(cells) and is_mostly_numeric_text(cells)
    )
    decimal, date_order = decimal_detector.choice, read_options.get("date_order")

    weights = np.ones(len(row_indices))
    if weight is not None:
        weights, _ = parse_column(
            cells_by_index[roles.metadata["weight"]], Column(name=str(weight), kind="number"), decimal
        )
        if not (weights > 0).any():
            validate_weights(weights, weight)
        if zero_count := int(np.count_nonzero(weights == 0)):
            row_notes.append(f"Dropped {format_row_count(zero_count)} of weight 0.")
        row_indices, weights = select_rows(weights != 0), weights[weights != 0]
    if not passthrough:
        other_columns = [cells for index, cells in enumerate(chunk.columns) if index != roles.target]
        na_label = resolve_na_label(names[roles.target], cells_by_index[roles.target], other_columns, na_label)
    inferred_target = infer_target(
        names[roles.target],
        cells_by_index[roles.target],
        task,
        TypeInferrer(row_indices, decimal, date_order),
        na_label=na_label,
        keep_singletons=passthrough,
    )
    has_label = inferred_target.has_label
    row_indices, weights, labels = select_rows(has_label), weights[has_label], inferred_target.labels[has_label]
    validate_weights(weights, weight)

    inferrer = TypeInferrer(row_indices, decimal, date_order, labels)
    times = None if time is None else _parse_times(inferrer, str(time), cells_by_index[roles.metadata["time"]])
    group_keys = (
        np.full(len(labels), "", object) if group is None else parse_group_keys(cells_by_index[roles.metadata["group"]])
    )
    features, excluded_columns = _select_features(table, cells_by_index, roles, inferrer, labels, passthrough)
    _check_job_size([feature.column for feature in features], len(labels), len(inferred_target.classes))
    return TrainingDataset(
        schema=Schema(
            columns=tuple(feature.column for feature in features),
            target=names[roles.target],
            classes=inferred_target.classes,
            numeric_target=inferred_target.numeric_target,
        ),
        rows=LabeledDataset(
            np.column_stack([feature.values for feature in features]),
            labels,
            weights,
            group_keys,
            int((~has_label).sum()),
        ),
        times=None if times is None else times.values,
        notes=(
            *row_notes,
            *inferred_target.notes,
            *(note for inferred in (*features, times) if inferred for note in inferred.notes),
        ),
        excluded_columns=excluded_columns,
    )


class _ColumnRoles:
    """The indices of the columns that the options of `infer_dataset` name."""

    def __init__(
        self,
        table: Table,
        target_name: str,
        ignored_names: Sequence[str],
        categorical_names: Sequence[str],
        forced_names: Sequence[str],
        metadata_names: dict[str, str | None],
    ) -> None:
        def get_index(name: str, option_name: str) -> int:
            return table.get_column_index(str(name), f"for the {format_option(option_name)} option")

        self.target = get_index(target_name, "target")
        self.metadata = {option: get_index(name, option) for option, name in metadata_names.items() if name is not None}
        """By option name, the columns that describe a row and are never features."""
        # Ignoring a duplicated name ignores all its columns.
        self.ignored = {
            index
            for name in ignored_names
            for index in table.find_column_indices(str(name)) or [get_index(name, "ignore")]
        }
        self.ignored -= set(self.metadata.values())
        self.categorical = {get_index(name, "categorical") for name in categorical_names}
        self.forced = {get_index(name, "use") for name in forced_names}
        if self.target in {*self.ignored, *self.forced, *self.metadata.values()}:
            raise OptionError(f"column {format_cell(target_name)} is the target, so no other option can name it")
        if conflicts := self.ignored & (self.forced | self.categorical):
            raise OptionError(
                f"column {format_cell(table.column_names[min(conflicts)])} is in both the {format_option('ignore')} "
                f"option and the {format_option('use' if min(conflicts) in self.forced else 'categorical')} option; "
                "remove it from one"
            )


def _parse_times(inferrer: TypeInferrer, name: str, cells: pl.Series) -> InferredColumn:
    cells = cells.cast(pl.String) if has_categorical_dtype(cells) else cells
    if not (inferred := inferrer.infer_column(name, cells)).column.is_ordered:
        raise OptionError(
            f"{format_option('time', name)}: the column holds neither dates nor numbers, so it cannot order the rows"
        )
    return inferred


def _select_features(
    table: Table,
    cells_by_index: dict[int, pl.Series],
    roles: _ColumnRoles,
    inferrer: TypeInferrer,
    labels: Labels,
    passthrough: bool,
) -> tuple[list[InferredColumn], dict[str, str]]:
    """Return the parsed feature columns, and by name the reason for excluding each other column."""
    excluded_columns = {table.column_names[index]: "excluded by --ignore" for index in sorted(roles.ignored)}
    features = []
    for index in sorted(cells_by_index.keys() - {roles.target, *roles.metadata.values()}):
        name, cells = table.column_names[index], cells_by_index[index]
        parse_cells = inferrer.parse_category_column if index in roles.categorical else inferrer.infer_column
        if passthrough:
            feature = inferrer.parse_passthrough_column(name, cells)
        elif index not in roles.forced and is_nested_column(cells):
            excluded_columns[name] = "nested values"
            continue
        elif index not in roles.forced and has_oversized_cells(cells):
            excluded_columns[name] = "free text"
            continue
        elif reason := _screen_column(feature := parse_cells(name, cells), labels, index, roles):
            excluded_columns[name] = reason
            continue
        table.get_column_index(name)  # Raises if another column has the same name.
        features.append(feature)
    _check_features(features, excluded_columns)
    return features, excluded_columns


def _check_malformed_rows(chunk: Chunk) -> list[str]:
    """Raise InputError if `chunk` has too many malformed rows to drop. Otherwise return a note on them, if any."""
    if not chunk.row_errors:
        return []
    first_error = ErrorDetail(min(chunk.row_errors), None, chunk.row_errors[min(chunk.row_errors)])
    affected_rows = format_row_count(len(chunk.row_errors))
    # Subtotals were recognized, so any number of them may be dropped.
    if sum(message != TOTALS_MESSAGE for message in chunk.row_errors.values()) > max(
        _MAX_FOOTNOTE_ROWS, MAX_INVALID_FRACTION * chunk.row_count
    ):
        raise InputError(
            f"{affected_rows} of {chunk.row_count:,} cannot be parsed, first at {first_error}", code="invalid_row"
        )
    return [f"Dropped {affected_rows} that could not be parsed, first at {first_error}."]


def _screen_column(inferred: InferredColumn, labels: Labels, index: int, roles: _ColumnRoles) -> str | None:
    """Return the reason to exclude the column at `index`, or None to use it."""
    if index not in roles.forced:
        return get_exclusion_reason(inferred, labels, allow_identifier=index in roles.categorical)
    if not len(inferred.non_missing_values):
        raise OptionError(
            f"column {format_cell(inferred.column.name)} is empty; remove it from the {format_option('use')} option"
        )
    return None


def _check_job_size(columns: list[Column], row_count: int, class_count: int) -> None:
    ordered_count = sum(column.is_ordered for column in columns)
    indicator_count = min(sum(len(column.categories) for column in columns), _MAX_INDICATORS)
    feature_count = ordered_count + min(_MAX_BINS_PER_COLUMN * ordered_count, _MAX_BINS) + indicator_count
    row_size = feature_count + _VALUES_PER_CLASS * max(class_count, 1)
    if row_count * row_size > MAX_JOB_SIZE:
        raise TooLargeError(
            f"training on {row_count:,} rows with about {feature_count:,} features and {class_count:,} classes needs "
            f"{row_count * row_size:,} values, and the limit is {MAX_JOB_SIZE:,}; sample at most "
            f"{MAX_JOB_SIZE // row_size:,} rows, merge classes, or pass columns to the {format_option('ignore')} option"
        )


def _check_features(features: list[InferredColumn], excluded_columns: dict[str, str]) -> None:
    if not features:
        exclusions = list(excluded_columns.items())[:_MAX_LISTED_EXCLUSIONS]
        reasons = "".join(f"; {format_cell(name)}: {reason}" for name, reason in exclusions)
        raise InputError(
            f"the table has no usable feature column{reasons}; "
            f"add columns, or pass one to the {format_option('use')} option",
            code="insufficient_data",
        )
    for column in (feature.column for feature in features):
        if len(column.categories) > MAX_CATEGORIES:
            raise TooLargeError(
                f"column {format_cell(column.name)} has {len(column.categories):,} categories and the limit is "
                f"{MAX_CATEGORIES:,}; merge categories, or pass the column to the {format_option('ignore')} option"
            )
