"""Detection of the values that a training column uses for missing, such as -999 or 9999-12-31."""

from datetime import date

import numpy as np
from numpy.typing import NDArray

from demur.table.parsing.dates import to_epoch_days
from demur.table.parsing.sentinels import DATE_TOLERANCE_DAYS, NUMBER_TOLERANCE
from demur.table.schema import Column

# Fewer other values do not show the column's range.
MIN_OTHER_VALUE_COUNT = 10
MIN_REPEAT_COUNT = 3
# A sentinel's distance from the other values, in multiples of their range: for a repeated one in a column with
# short tails, and for any other.
MIN_GAP_RATIO, STRICT_MIN_GAP_RATIO = 2, 5
# A tail is long if it extends this many times as far from the median as the opposite quartile does.
LONG_TAIL_RATIO = 10
# If this fraction of the other values end in 9, as prices do, so may a genuine value. Chance gives 0.1.
PRICE_POINT_MIN_FRACTION = 0.5
MAX_PRICE_RATIO = 50
# Birth dates can start two decades after 1900 and span a century, so a date's distance is absolute.
MIN_DATE_GAP_DAYS = 15 * 365

# Repeated digits, the survey codes beside them, and the limits of integer types.
_MAGNITUDES = [99.0, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 999.25, 777, 888, 7777, 8888, 88888]
_MAGNITUDES += [10**digits - offset for digits in range(3, 11) for offset in (1, 2, 3)]
_MAGNITUDES += [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
_NUMBER_CANDIDATES = np.array([sign * magnitude for magnitude in sorted(_MAGNITUDES) for sign in (1, -1)])
# The limits and defaults of databases and spreadsheets.
_DATE_CANDIDATES = np.array(
    [
        to_epoch_days(date.fromisoformat(text))
        for text in ("1900-01-01", "2099-12-31", "1753-01-01", "2999-12-31", "4712-12-31", "0001-01-01", "9999-12-31")
    ]
)


def detect_sentinels(column: Column, values: NDArray[np.float64]) -> tuple[float, ...]:
    """Return the conventional codes among the non-missing `values` that cannot be genuine values of `column`."""
    is_date = column.kind == "date"
    candidates = _DATE_CANDIDATES if is_date else _NUMBER_CANDIDATES
    tolerance = DATE_TOLERANCE_DAYS if is_date else NUMBER_TOLERANCE
    values = np.sort(values)
    starts = np.searchsorted(values, candidates - tolerance)
    stops = np.searchsorted(values, candidates + tolerance, side="right")
    row_slices = {
        float(candidates[index]): slice(starts[index], stops[index]) for index in np.flatnonzero(stops > starts)
    }
    is_genuine = np.ones(len(values), bool)
    for row_slice in row_slices.values():
        is_genuine[row_slice] = False
    sentinels = []
    # The least extreme come first, so that a genuine 999 extends the range that 9999 is compared with.
    for candidate, row_slice in row_slices.items():
        others, repeat_count = values[is_genuine], int(row_slice.stop - row_slice.start)
        if len(others) >= MIN_OTHER_VALUE_COUNT and (
            _is_distant_date(candidate, others) if is_date else _is_implausible(column, candidate, repeat_count, others)
        ):
            sentinels.append(candidate)
        else:
            is_genuine[row_slice] = True
    return tuple(sentinels)


def _is_distant_date(candidate: float, others: NDArray[np.float64]) -> bool:
    return bool(max(others[0] - candidate, candidate - others[-1]) > MIN_DATE_GAP_DAYS)


def _is_implausible(column: Column, candidate: float, repeat_count: int, others: NDArray[np.float64]) -> bool:
    """Return whether `candidate`, which occurs `repeat_count` times, is too far from the sorted `others`."""
    if candidate < 0:
        # Mirroring leaves one case: a candidate above the other values.
        candidate, others = -candidate, -others[::-1]
    low, lower_quartile, median, high = others[[0, len(others) // 4, len(others) // 2, -1]]
    if candidate <= 2 * high:
        return False
    magnitudes = np.abs(np.unique(others[others != 0]))
    if not len(magnitudes):
        return False
    ends_in_nine = (magnitudes % 10 == 9) | np.isclose(magnitudes % 1, 0.99)
    # Beside prices, -999 may be a refund, and 999 the highest tier.
    max_price = magnitudes.max() * (1 if high <= 0 else MAX_PRICE_RATIO)
    if ends_in_nine.mean() > PRICE_POINT_MIN_FRACTION and candidate <= max_price:
        return False
    is_repeated, is_short = repeat_count >= MIN_REPEAT_COUNT, candidate < 100
    if high <= 0 and (is_repeated or not is_short):
        # No other value has the candidate's sign.
        return True
    has_long_tail = high - median > LONG_TAIL_RATIO * (median - lower_quartile)
    is_strict = not is_repeated or is_short or has_long_tail or column.unit is not None
    return bool(high > low and candidate - high > (STRICT_MIN_GAP_RATIO if is_strict else MIN_GAP_RATIO) * (high - low))
