"""The range of values that each column may hold without a referral."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from demur.decision.novelty import ColumnLimit
from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.normalization import format_cell, format_names, format_row_count, normalize_key
from demur.table.parsing.row_parser import RowParser, decode_value
from demur.table.schema import UNKNOWN_CATEGORY, Column, Schema

LIGHT_TAIL_MARGIN, HEAVY_TAIL_MARGIN = 0.45, 1.0
"""The distance that a number may lie beyond the end of a tail, as a fraction of the range between both ends."""
SMALL_TABLE_ROW_COUNT, MAX_MARGIN_FACTOR = 100, 2
"""In a smaller table the margins grow in inverse proportion to the row count, up to this factor."""
MAX_LIGHT_TAIL_Z_SCORE = 6
"""In 5,000 rows, the largest value's z-score is about 3.7 for a normal distribution and 8 for an exponential one."""
LIGHT_TAIL_GAP, HEAVY_TAIL_GAP = 1.0, 3.0
"""A few extreme values are outliers if a gap of this multiple of the other values' range separates them."""
MIN_TRIMMED_COUNT, TRIMMED_FRACTION = 3, 0.002
UNSIGNED_ROW_COUNT = 100
DATE_MARGIN_DAYS = 30 * 365
"""Later dates are normal. Only one as distant as a placeholder such as 9999-12-31 is referred."""
OPEN_CATEGORY_FRACTION, OPEN_CATEGORY_COUNT = 0.005, 5
"""Unknown categories are accepted if this fraction of the rows, and this many, had a value that occurred once."""


def fit_column_limit(column: Column, values: NDArray[np.float64]) -> ColumnLimit:
    """Fit the limits of one column to its parsed training `values` (row_count,)."""
    present = np.sort(values[~np.isnan(values)])
    if column.categories:
        singleton_count = (np.bincount(present.astype(np.intp)) == 1).sum()
        is_open = singleton_count >= max(OPEN_CATEGORY_COUNT, OPEN_CATEGORY_FRACTION * len(values))
        low, high = UNKNOWN_CATEGORY if is_open else 0.0, float(len(column.categories))
    else:
        low, high = _fit_range(present if len(present) else np.zeros(1), column.kind == "date")
    code = "unknown_category" if column.categories else "out_of_range"
    return ColumnLimit(column=column.name, low=low, high=high, code=code, nullable=len(present) < len(values))


def describe_outliers(limit: ColumnLimit, values: NDArray[np.float64], column: Column) -> str | None:
    """Return a note on the training `values` that lie outside `limit`, if any do."""
    if not len(outliers := values[(values < limit.low) | (values > limit.high)]):
        return None
    extreme = decode_value(column, outliers[np.abs(outliers - np.nanmedian(values)).argmax()])
    return (
        f"Column {format_cell(limit.column)} has an outlier in {format_row_count(len(outliers))}, such as {extreme}. "
        "Such values are referred as out_of_range; --range sets other limits."
    )


def override_limits(
    schema: Schema, limits: tuple[ColumnLimit, ...], ranges: Mapping[str, tuple[object, object]]
) -> tuple[ColumnLimit, ...]:
    """Replace fitted limits by the user's (low, high) cells. None keeps the fitted limit on that side."""
    updated = list(limits)
    for index, (low, high) in parse_ranges(schema, ranges).items():
        low, high = np.where(np.isnan([low, high]), [limits[index].low, limits[index].high], [low, high]).tolist()
        updated[index] = limits[index].model_copy(update={"low": low, "high": high})
    return tuple(updated)


def parse_ranges(schema: Schema, ranges: Mapping[str, tuple[object, object]]) -> dict[int, tuple[float, float]]:
    """Return the parsed bounds by column index, with NaN for an absent bound. Raises OptionError."""
    indices = {column.name: index for index, column in enumerate(schema.columns) if not column.categories}
    parsed, option = {}, format_option("range")
    for name, bounds in ranges.items():
        matches = [name] if name in indices else [key for key in indices if normalize_key(key) == normalize_key(name)]
        if len(matches) != 1:
            raise OptionError(
                f"{option} names {format_cell(name)}, which is not one of the model's number or date columns: "
                f"{format_names(list(indices))}.",
                code="missing_column",
            )
        parser = RowParser(
            schema.model_copy(
                update={"columns": (schema.columns[indices[matches[0]]].model_copy(update={"required": False}),)}
            )
        )
        try:
            low, high = parser.parse_rows([[bound] for bound in bounds]).ravel().tolist()
        except InputError as error:
            raise OptionError(f"{option} for {format_cell(name)}: {error.details[0].problem}.") from None
        if low > high:
            raise OptionError(f"{option} for {format_cell(name)}: the lower bound {low:g} exceeds the upper, {high:g}.")
        parsed[indices[matches[0]]] = low, high
    return parsed


def _fit_range(ascending: NDArray[np.float64], is_date: bool) -> tuple[float, float]:
    trim_count = min(max(MIN_TRIMMED_COUNT, int(TRIMMED_FRACTION * len(ascending))), len(ascending) // 4)
    (negated_low, low_margin), (high, high_margin) = (
        _fit_tail(side, trim_count) for side in (-ascending[::-1], ascending)
    )
    if is_date:
        return -negated_low - DATE_MARGIN_DAYS, high + DATE_MARGIN_DAYS
    width = (high + negated_low) * min(MAX_MARGIN_FACTOR, max(1, SMALL_TABLE_ROW_COUNT / len(ascending)))
    # Amounts and counts are never negative, so -1 or -999 there is a placeholder however wide the range.
    is_unsigned = negated_low <= 0 and len(ascending) >= UNSIGNED_ROW_COUNT
    return max(-negated_low - low_margin * width, 0 if is_unsigned else -math.inf), high + high_margin * width


def _fit_tail(ascending: NDArray[np.float64], trim_count: int) -> tuple[float, float]:
    """Return the largest value that is not an outlier, and the margin for this tail's shape."""
    tail = ascending[len(ascending) - trim_count - 1 :]

    def find_tail_end(gap: float) -> float:
        widths = tail[:-1] - ascending[trim_count]
        return float(tail[np.append((np.diff(tail) > gap * widths) & (widths > 0), True).argmax()])

    # A light tail ends at its second value at most, so that no single cell can extend it.
    end = min(find_tail_end(LIGHT_TAIL_GAP), float(tail[-2:][0]))
    inliers = ascending[trim_count : np.searchsorted(ascending, end, side="right")]
    is_bounded = end <= np.quantile(ascending, 0.99, method="lower")
    if inliers[0] < end and (is_bounded or end - inliers.mean() <= MAX_LIGHT_TAIL_Z_SCORE * inliers.std()):
        return end, LIGHT_TAIL_MARGIN
    return find_tail_end(HEAVY_TAIL_GAP), HEAVY_TAIL_MARGIN
