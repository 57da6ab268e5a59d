"""A labeled table, parsed in full with a model's schema, for training or calibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.config import ReadOptions
from demur.errors import InputError, format_option
from demur.table.batch_reader import read_batches
from demur.table.duplicates import find_copies
from demur.table.parsing.categories import compute_category_key
from demur.table.parsing.column_parser import factorize_cells, to_safe_text
from demur.table.parsing.normalization import MISSING_SPELLINGS
from demur.table.parsing.row_parser import raise_for_row_errors
from demur.table.schema import Column, Labels, Schema


@dataclass(frozen=True)
class LabeledDataset:
    """Every array has one entry per row."""

    values: NDArray[np.float64]
    """(row_count, column_count), encoded as `schema.py` describes."""
    labels: Labels
    weights: NDArray[np.float64]
    """Sample weights."""
    group_keys: NDArray[np.object_]
    """The normalized text of each row's group, or an empty string for a row that is in no group."""
    unlabeled_row_count: int = 0
    """The number of rows of the source that were skipped for having no label."""

    @cached_property
    def copy_codes(self) -> NDArray[np.intp]:
        """Copies of one row share a code: see `find_copies`."""
        return find_copies(self.values)

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """Return the `rows`, given as a mask or as indices."""
        return type(self)(
            self.values[rows], self.labels[rows], self.weights[rows], self.group_keys[rows], self.unlabeled_row_count
        )


def parse_group_keys(cells: pl.Series) -> NDArray[np.object_]:
    """Return keys that are equal for the same group in any table, whatever the cells' type."""
    distinct_cells, codes = factorize_cells(cells)
    keys = ["" if cell is None else compute_category_key(to_safe_text(cell)) for cell in distinct_cells]
    row_keys: NDArray[np.object_] = np.array(["" if key in MISSING_SPELLINGS else key for key in keys], object)[codes]
    return row_keys


def validate_weights(weights: NDArray[np.float64], column_name: str | None) -> None:
    """Raise InputError unless `weights` are non-negative numbers, and at least one is positive."""
    if invalid_count := np.count_nonzero(~(weights >= 0)) or len(weights) * (not weights.any()):
        raise InputError(
            f"{format_option('weight', column_name)}: {invalid_count:,} of {len(weights):,} labeled rows have no valid "
            "weight. Weights must be non-negative numbers, and not all zero.",
            code="invalid_row",
        )


def read_labeled_dataset(
    source: object,
    schema: Schema,
    weight: str | None = None,
    group: str | None = None,
    **read_options: Unpack[ReadOptions],
) -> LabeledDataset:
    """Parse the rows of `source` that have a label and a positive weight.

    Args:
        source: A path, pandas or polars frame, or list of dicts.
        schema: The columns to parse, and the target.
        weight: The name of a column of sample weights.
        group: The name of a column whose equal values mark dependent rows.

    Raises:
        InputError: A row is invalid, a label is invalid, or no row has a label.
    """
    column_count, parts = len(schema.columns), []
    if weight is not None:
        schema = schema.model_copy(update={"columns": (*schema.columns, Column(name=str(weight), kind="number"))})
    kept_names = [] if group is None else [group]
    for batch in read_batches(source, schema, keep=kept_names, with_labels=True, **read_options):
        raise_for_row_errors(batch.errors)
        raise_for_row_errors(batch.label_errors, code="unknown_class" if schema.classes else "invalid_row")
        keys = (
            parse_group_keys(batch.kept_columns.to_series()) if kept_names else np.full(len(batch.values), "", object)
        )
        parts.append((batch.values, batch.labels, batch.has_label, keys))
    if not any(has_label.any() for _, _, has_label, _ in parts):
        raise InputError(f'the table has no row with a label in column "{schema.target}"', code="insufficient_data")
    values, labels, has_label, keys = map(np.concatenate, zip(*parts, strict=True))
    weights = np.ones(len(labels)) if weight is None else values[:, -1]
    validate_weights(weights[has_label], weight)
    dataset = LabeledDataset(values[:, :column_count], labels, weights, keys, int((~has_label).sum()))
    return dataset.select_rows(has_label & (weights > 0))
