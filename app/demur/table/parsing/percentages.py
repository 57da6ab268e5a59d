"""Scale checks for percentages. A spreadsheet displays 7% and stores 0.07, so a column can have either scale."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.errors import InputError
from demur.table.parsing.column_parser import parse_plain_numbers
from demur.table.parsing.normalization import format_cell
from demur.table.schema import Column, DecimalSeparator

# A quantile rather than the maximum, because a column of ratios may occasionally exceed 1.
FRACTION_QUANTILE = 0.9
# With fewer nonzero values, all of them may be percentages under 1% by chance.
MIN_SCALE_CHECK_VALUES = 10


def are_fractions(values: NDArray[np.float64]) -> bool:
    """Return whether the `FRACTION_QUANTILE` quantile of the nonzero magnitudes is at most 1. NaN is ignored."""
    magnitudes = np.abs(values[np.abs(values) > 0])
    return len(magnitudes) > 0 and bool(np.quantile(magnitudes, FRACTION_QUANTILE) <= 1)


def check_percentage_scale(cells: pl.Series, column: Column, decimal: DecimalSeparator | None) -> None:
    """Raise InputError if `column` holds percentages, and all its cells without a percent sign lie within ±1."""
    if column.unit != "%" or column.is_fraction:
        return
    magnitudes = np.abs(parse_plain_numbers(cells, decimal))
    if np.count_nonzero(magnitudes > 0) >= MIN_SCALE_CHECK_VALUES and np.nanmax(magnitudes) <= 1:
        raise InputError(
            f"column {format_cell(column.name)} holds percentages, but all its values without a unit lie within ±1, "
            "so 0.07 may mean 7% or 0.07%; write them with a percent sign",
            code="ambiguous_input",
        )
