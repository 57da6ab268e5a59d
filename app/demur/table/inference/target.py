"""Inference of the task, the classes and the labels from the target column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.config import NaLabel, TaskName
from demur.errors import InputError, OptionError, TooLargeError, format_option
from demur.table.inference.category_inference import infer_categories
from demur.table.inference.type_inference import MAX_INVALID_FRACTION, TypeInferrer, may_be_numeric
from demur.table.parsing.categories import parse_numeric_code
from demur.table.parsing.cell_parsers import create_label_parser
from demur.table.parsing.column_parser import factorize_cells, parse_labels, select_text_cells
from demur.table.parsing.normalization import format_cell, format_names, format_row_count
from demur.table.schema import Column, Labels

# With fewer held-out rows than about this, no threshold for 90% or 95% coverage exists.
MIN_LABELED_ROWS = 20
# Each prediction lists every class twice.
MAX_CLASSES = 1_000
# Up to this many distinct numbers are classes.
MAX_NUMERIC_CLASSES = 20
# Integers often encode classes, so up to this many do not determine the task.
MAX_AMBIGUOUS_INTEGER_COUNT = 100
# If a larger fraction of the rows are the only row of their class, the column is not a class label.
MAX_SINGLETON_FRACTION = 0.25


@dataclass(frozen=True)
class InferredTarget:
    """The target's fields of a `Schema`, and the labels."""

    labels: Labels
    """Meaningful only where `has_label` is True."""
    has_label: NDArray[np.bool_]
    """(row_count,) False for a row to drop."""
    notes: list[str]
    classes: tuple[str, ...] = ()
    numeric_target: Column | None = None


def may_be_numeric_target(cells: pl.Series, task: TaskName) -> bool:
    """Return whether `infer_target` parses `cells` as numbers, so that they depend on the decimal separator."""
    if task not in get_args(TaskName):
        raise OptionError(f"{format_option('task')} must be one of {', '.join(get_args(TaskName))}; got {task!r}")
    if task != "auto":
        return task == "regression"
    return (
        may_be_numeric(cells)
        and len(factorize_cells(cells)[0]) > MAX_NUMERIC_CLASSES
        # A sample bounds the cost for a continuous target, and rarely needs the second pass.
        and any(len(infer_categories(part)) > MAX_NUMERIC_CLASSES for part in (cells.head(1000), cells))
    )


def resolve_na_label(
    column_name: str, cells: pl.Series, other_columns: Sequence[pl.Series], na_label: NaLabel | None
) -> NaLabel | None:
    """Return whether the label NA is a class, or None if the target's other values determine it.

    Raises:
        InputError: NA is frequent in a text file, and nothing shows its meaning. R writes NA for a missing value.
    """
    if na_label not in (None, *get_args(NaLabel)):
        raise OptionError(f"{format_option('na_label')} must be {' or '.join(get_args(NaLabel))}; got {na_label!r}")
    if na_label is not None or (na_count := _count_na_cells(cells)) <= MAX_INVALID_FRACTION * len(cells):
        return na_label
    classes = infer_categories(cells)
    if "NA" in classes or may_be_numeric(cells) or all(parse_numeric_code(name) is not None for name in classes):
        return None
    if any(_count_na_cells(column) and may_be_numeric(column) for column in other_columns):
        return "missing"
    if any(column.dtype != pl.String for column in other_columns):
        # A source with types has a null for a missing value.
        return "class"
    raise InputError(
        f'target {format_cell(column_name)} is "NA" in {format_row_count(na_count)}, which may be a class or a missing '
        f"label; pass {format_option('na_label', 'class')} or {format_option('na_label', 'missing')}",
        code="ambiguous_input",
    )


def _count_na_cells(cells: pl.Series) -> int:
    return int((select_text_cells(cells).str.strip_chars() == "NA").sum())


def infer_target(
    column_name: str,
    cells: pl.Series,
    task: TaskName,
    inferrer: TypeInferrer,
    *,
    na_label: NaLabel | None,
    keep_singletons: bool,
) -> InferredTarget:
    """Resolve `task`, and parse the labels.

    A class with one row is dropped unless `keep_singletons` is set, as it is for an imported network, which has
    an output for every class. `na_label` is the meaning of the label NA, from `resolve_na_label`.
    """
    if may_be_numeric_target(cells, task):
        inferred = inferrer.parse_number_column(column_name, cells)
        distinct_values = np.unique(inferred.non_missing_values)
        if task == "regression" or _is_continuous(column_name, distinct_values):
            has_label = ~np.isnan(inferred.values)
            _check_labeled_count(column_name, has_label)
            if len(distinct_values) < 2:
                raise InputError(
                    f"target {format_cell(column_name)} is {distinct_values[0]:g} in every row; add other values",
                    code="insufficient_data",
                )
            notes = [*inferred.notes, *_describe_unlabeled_rows(column_name, has_label)]
            return InferredTarget(inferred.values, has_label, notes, numeric_target=inferred.column)
    return _infer_classes(column_name, cells, na_label, keep_singletons)


def _is_continuous(column_name: str, distinct_values: NDArray[np.float64]) -> bool:
    if MAX_NUMERIC_CLASSES < len(distinct_values) <= MAX_AMBIGUOUS_INTEGER_COUNT and not (distinct_values % 1).any():
        raise OptionError(
            f"target {format_cell(column_name)} has {len(distinct_values)} distinct integers, which may be classes "
            f"or amounts; pass {format_option('task', 'classification')} or {format_option('task', 'regression')}"
        )
    return len(distinct_values) > MAX_NUMERIC_CLASSES


def _describe_unlabeled_rows(column_name: str, has_label: NDArray[np.bool_]) -> list[str]:
    row_count = int(np.count_nonzero(~has_label))
    return (
        [f"Dropped {format_row_count(row_count)} without a label in {format_cell(column_name)}."] if row_count else []
    )


def _infer_classes(
    column_name: str, cells: pl.Series, na_label: NaLabel | None, keep_singletons: bool
) -> InferredTarget:
    classes = infer_categories(cells, keep_na=None if na_label is None else na_label == "class")
    if na_label == "missing":
        classes = tuple(name for name in classes if name != "NA")
    _check_class_count(column_name, classes)
    labels = parse_labels(cells, create_label_parser(classes))
    notes = _describe_unlabeled_rows(column_name, labels >= 0)
    _check_sufficient_data(column_name, labels, classes)
    is_singleton = np.bincount(labels[labels >= 0], minlength=len(classes)) < 2
    if is_singleton.any() and not keep_singletons:
        if is_singleton.sum() > MAX_SINGLETON_FRACTION * np.count_nonzero(labels >= 0):
            raise InputError(
                f"{is_singleton.sum():,} values of target {format_cell(column_name)} occur only once, so they are "
                f"not classes; set {format_option('target')} to the column with the labels"
            )
        dropped_classes = list(compress(classes, is_singleton))
        notes.append(f"Dropped {format_names(dropped_classes)} from the classes: a class needs at least 2 rows.")
        new_indices = np.where(is_singleton, -1, np.cumsum(~is_singleton) - 1)
        labels = np.where(labels < 0, -1, new_indices[labels.clip(0)])
        classes = tuple(compress(classes, ~is_singleton))
        _check_sufficient_data(column_name, labels, classes)
    return InferredTarget(labels, labels >= 0, notes, classes)


def _check_class_count(column_name: str, classes: tuple[str, ...]) -> None:
    if len(classes) > MAX_CLASSES:
        raise TooLargeError(
            f"target {format_cell(column_name)} has {len(classes):,} classes and the limit is {MAX_CLASSES:,}; "
            f"merge the rare classes, or set {format_option('target')} to another column"
        )


def _check_labeled_count(column_name: str, has_label: NDArray[np.bool_]) -> None:
    if (labeled_count := int(np.count_nonzero(has_label))) < MIN_LABELED_ROWS:
        raise InputError(
            f"the table has {format_row_count(labeled_count)} with a usable label in {format_cell(column_name)}, "
            f"and training requires at least {MIN_LABELED_ROWS}; label more rows",
            code="insufficient_data",
        )


def _check_sufficient_data(column_name: str, labels: NDArray[np.int64], classes: tuple[str, ...]) -> None:
    _check_labeled_count(column_name, labels >= 0)
    if len(classes) < 2:
        raise InputError(
            f"target {format_cell(column_name)} has only one class, {format_cell(classes[0])}; "
            "add at least 2 rows of another class",
            code="insufficient_data",
        )
