"""Detection of columns that should not be features: empty, constant, identifiers, and target leakage."""

import re

import numpy as np
from numpy.typing import NDArray

from demur.table.inference.type_inference import IDENTIFIER_WORDS, InferredColumn, get_last_word
from demur.table.schema import Column, Labels

# A singleton is a value that occurs once. With this fraction of singletons, a column identifies rows, not groups.
IDENTIFIER_SINGLETON_FRACTION = 0.9
FREE_TEXT_SINGLETON_FRACTION = 0.5
FREE_TEXT_MIN_MEAN_WORDS = 4
# Measured integers would repeat if they covered over half of their range. The values of a counter do not.
COUNTER_MIN_DENSITY = 0.5
# Account and telephone numbers have a fixed length of at least this many digits.
IDENTIFIER_MIN_DIGITS = 9
# The few values of a sparse column can all be distinct by chance.
IDENTIFIER_MIN_ROWS = 20

# A leaking column removes at least 98% of the errors of the majority-class baseline. The strongest
# legitimate columns come close: odor removes 97% in the mushroom data set.
LEAKAGE_MAX_ERROR_RATIO = 0.02
# A legitimate column can separate the classes of a small table, a continuous one more easily than a categorical one.
LEAKAGE_MIN_ROWS = 50
LEAKAGE_MIN_CONTINUOUS_ROWS = 200
LEAKAGE_MIN_MINORITY_ROWS = 10
# Leakage is detectable in any sample of this size.
LEAKAGE_SAMPLE_SIZE = 50_000
# A linear fit to a rescaled numeric target leaves only rounding errors. A measurement's errors are far larger.
RESCALING_MAX_ERROR_RATIO = 1e-3
RESCALING_MIN_ROWS = 20

_INDEX_NAME_PATTERN = re.compile(
    r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|index|idx|level_0|row_?(names?|number)?", re.IGNORECASE
)


def get_exclusion_reason(inferred: InferredColumn, labels: Labels, *, allow_identifier: bool) -> str | None:
    """Return why the column should not be a feature, or None. The model stores the text.

    Args:
        inferred: The column and its parsed values.
        labels: The class indices or the numeric target.
        allow_identifier: Whether to skip the checks for identifiers, row indices and free text.
    """
    values = inferred.non_missing_values
    if not len(values):
        return "empty"
    # One value with blanks, as a checkbox produces, still distinguishes rows.
    if len(values) == len(inferred.values) and values.min() == values.max():
        return "constant"
    if not allow_identifier and (reason := _detect_identifier(inferred.column, values)):
        return reason
    if labels.dtype.kind == "f":
        has_leakage = _is_rescaled_target(values, labels[~np.isnan(inferred.values)].astype(np.float64))
    else:
        has_leakage = _determines_class(inferred, labels.astype(np.int64))
    return "target leakage" if has_leakage else None


def _detect_identifier(column: Column, values: NDArray[np.float64]) -> str | None:
    """Return the exclusion reason if the non-missing `values` identify rows, and None otherwise."""
    if len(values) < IDENTIFIER_MIN_ROWS:
        return None
    unique_values, counts = np.unique(values, return_counts=True)
    singleton_fraction = np.count_nonzero(counts == 1) / len(values)
    is_mostly_unique = singleton_fraction >= IDENTIFIER_SINGLETON_FRACTION
    if column.kind == "category":
        mean_word_count = np.mean([name.count(" ") + 1 for name in column.categories])
        if singleton_fraction >= FREE_TEXT_SINGLETON_FRACTION and mean_word_count >= FREE_TEXT_MIN_MEAN_WORDS:
            return "free text"
        return "identifier" if is_mostly_unique else None
    if column.kind != "number" or column.unit or (values % 1).any():
        return None
    # Concatenated exports restart their index, so it has duplicates but still increments by 1.
    is_sequential = np.mean(np.diff(values) == 1) >= IDENTIFIER_SINGLETON_FRACTION
    if _INDEX_NAME_PATTERN.fullmatch(column.name) and (is_sequential or is_mostly_unique):
        return "row index"
    is_counter = len(unique_values) >= COUNTER_MIN_DENSITY * (unique_values[-1] - unique_values[0] + 1)
    is_long_code = len(f"{unique_values[0]:.0f}") == len(f"{unique_values[-1]:.0f}") >= IDENTIFIER_MIN_DIGITS
    has_identifier_form = is_counter or is_long_code or get_last_word(column.name) in IDENTIFIER_WORDS
    return "identifier" if is_mostly_unique and has_identifier_form else None


def _is_rescaled_target(values: NDArray[np.float64], targets: NDArray[np.float64]) -> bool:
    """Return whether `values` are `targets` on a linear scale, or on a monotonic one such as a logarithm."""
    if len(values) < RESCALING_MIN_ROWS or not np.ptp(values) or not np.ptp(targets):
        return False
    centered_values, centered_targets = values - values.mean(), targets - targets.mean()
    slope = (centered_values @ centered_targets) / (centered_values @ centered_values)
    residuals = centered_targets - slope * centered_values
    if np.abs(residuals).mean() <= RESCALING_MAX_ERROR_RATIO * np.abs(centered_targets).mean():
        return True
    # A column with few levels can order the target without being derived from it.
    if len(np.unique(values)) < max(LEAKAGE_MIN_ROWS, len(np.unique(targets)) / 2):
        return False
    if len(np.unique(targets)) < LEAKAGE_MIN_ROWS:
        return False
    oriented_values = values * np.sign(slope)
    return bool(slope and (np.diff(targets[np.lexsort((targets, oriented_values))]) >= 0).all())


def _determines_class(inferred: InferredColumn, labels: NDArray[np.int64]) -> bool:
    row_indices = np.arange(len(labels))
    if len(row_indices) > LEAKAGE_SAMPLE_SIZE:
        row_indices = np.random.default_rng(0).choice(row_indices, LEAKAGE_SAMPLE_SIZE, replace=False)
    row_indices = row_indices[np.argsort(inferred.values[row_indices], kind="stable")]
    values, labels = inferred.values[row_indices], labels[row_indices]
    class_counts = np.bincount(labels)
    baseline_error_count = len(labels) - int(class_counts.max())
    if len(labels) < LEAKAGE_MIN_ROWS or baseline_error_count < LEAKAGE_MIN_MINORITY_ROWS:
        return False
    is_continuous = inferred.column.is_ordered and len(np.unique(values)) > 2 * len(class_counts)
    if is_continuous and len(labels) < LEAKAGE_MIN_CONTINUOUS_ROWS:
        # Too few rows to test the values, so test only which of them are missing.
        values, is_continuous = np.isnan(values).astype(np.float64), False
    error_count = _count_leave_one_out_errors(values, labels, len(class_counts), is_continuous)
    return error_count <= LEAKAGE_MAX_ERROR_RATIO * baseline_error_count


def _count_leave_one_out_errors(
    values: NDArray[np.float64], labels: NDArray[np.int64], class_count: int, is_continuous: bool
) -> int:
    """Count the rows whose label is not that of most other rows with the same value.

    If `is_continuous`, `values` must be sorted, and a singleton is compared with its two neighbors instead.
    """
    # Missing values form one group, which detects a column that is filled in for only one class.
    _, group_indices, group_sizes = np.unique(values, return_inverse=True, return_counts=True)
    _, pair_indices, pair_counts = np.unique(
        group_indices * class_count + labels, return_inverse=True, return_counts=True
    )
    is_error = 2 * (pair_counts[pair_indices] - 1) <= group_sizes[group_indices] - 1
    if not is_continuous:
        return int(is_error.sum())
    is_singleton = group_sizes[group_indices] == 1
    differs_from_neighbor = (labels != np.roll(labels, 1)) | (labels != np.roll(labels, -1))
    # Even with perfect separation, the two boundary rows of each class differ from a neighbor.
    return int(is_error[~is_singleton].sum()) + max(0, int(differs_from_neighbor[is_singleton].sum()) - 2 * class_count)
