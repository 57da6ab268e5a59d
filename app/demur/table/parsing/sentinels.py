"""Replacement of the values that a column uses for missing, such as -999, with NaN."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from demur.table.schema import Column

# A sentinel date may have any time of day, in any time zone.
DATE_TOLERANCE_DAYS = 2
# A sentinel such as -999.9 may have been stored as float32.
NUMBER_TOLERANCE = 1e-3


class SentinelMasker:
    """Applies `Column.sentinels` to parsed values of shape (row_count, len(columns))."""

    def __init__(self, columns: Sequence[Column]) -> None:
        pairs = [(index, sentinel) for index, column in enumerate(columns) for sentinel in column.sentinels]
        self._column_indices = np.array([index for index, _ in pairs], np.intp)
        self._sentinels = np.array([sentinel for _, sentinel in pairs])
        is_date = [columns[index].kind == "date" for index, _ in pairs]
        self._tolerances = np.where(is_date, DATE_TOLERANCE_DAYS, NUMBER_TOLERANCE)

    def mask_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Replace the sentinels in `values` in place, and return it."""
        rows, matches = (np.abs(values[:, self._column_indices] - self._sentinels) <= self._tolerances).nonzero()
        values[rows, self._column_indices[matches]] = np.nan
        return values
