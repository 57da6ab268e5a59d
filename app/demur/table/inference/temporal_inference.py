"""Inference of whether a training column holds dates or durations, and of how to parse them."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.table.column_matching import split_words
from demur.table.parsing.column_parser import sample_texts
from demur.table.parsing.dates import SPREADSHEET_EPOCH_SERIAL, parse_date_candidates, parse_numeric_date, to_epoch_days
from demur.table.schema import ClockFormat

# With this fraction of formatted dates, the numbers in a column are dates that lost their format.
MIN_FORMATTED_DATE_FRACTION = 0.1
# A shorter run of unused two-digit years occurs by chance within a century of dates.
MIN_YEAR_GAP = 10
# Two-digit years are in the future only if they start within this many years, and end by the POSIX limit.
MAX_FUTURE_START_YEARS, MAX_FUTURE_YEAR = 5, 2068

_MIN_NUMERIC_DATE = 10_000
_BIRTH_WORDS = frozenset({"born", "birth", "birthday", "birthdate", "dob"})
_DATE_WORDS = _BIRTH_WORDS | {"date", "datetime", "datum", "fecha", "timestamp"}
_TIME_WORDS = _DATE_WORDS | {"time", "ts", "at", "on", "epoch", "unix", "created", "updated", "modified"}
_CLOCK_FIELDS_PATTERN = re.compile(r"\s*(\d+):\d\d(:\d\d)?\s*")


def is_date_column(name: str, cells: pl.Series, *, may_be_identifier: bool) -> bool:
    """Return whether `cells` are typed dates, formatted dates, spreadsheet serial numbers or Unix times."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return True
    if cells.dtype.is_numeric() and not (cells.cast(pl.Float64) >= _MIN_NUMERIC_DATE).any():
        return False
    if not (texts := sample_texts(cells)):
        return False
    formatted_texts = {text for text in texts if parse_date_candidates(text)}
    other_texts = [text for text in texts if text not in formatted_texts]
    numeric_days = [days for text in other_texts if (days := parse_numeric_date(text)) is not None]
    if len(numeric_days) == len(texts):
        return not may_be_identifier and _are_numeric_dates(name, texts, numeric_days)
    # A short format requires every cell to be a date: 2010-11 is not a month in a column with 2015-16.
    if not any(
        len(text.strip()) > len("20240131") or "/" in text for text in texts if parse_numeric_date(text) is None
    ):
        return not other_texts
    date_count = len(texts) - len(other_texts)
    if date_count >= MIN_FORMATTED_DATE_FRACTION * len(texts) or _DATE_WORDS.intersection(split_words(name)):
        date_count += len(numeric_days)
    return date_count > len(texts) / 2


def _are_numeric_dates(name: str, texts: list[str], epoch_days: list[float]) -> bool:
    """Return whether numbers that can all be parsed as dates are dates, rather than amounts or identifiers."""
    words, today = split_words(name), to_epoch_days(datetime.now(UTC))
    first, last = min(epoch_days), max(epoch_days)
    if any(len(re.split("[.,]", text.strip())[0]) == len(str(SPREADSHEET_EPOCH_SERIAL)) for text in texts):
        # Amounts often have five digits, so serial numbers require a name. Year-to-date amounts have no such name.
        return bool(_DATE_WORDS.intersection(words)) and "to" not in words and last < today + 50 * 365
    if _TIME_WORDS.intersection(words):
        return last < today + 30 * 365
    # Consecutive account numbers would be seconds apart, and those from 1,000,000,000 would start in 2001.
    return to_epoch_days(date(2005, 1, 1)) < first < last - 1 and last < today + 365


def infer_century_start(name: str, epoch_days: NDArray[np.float64], *, has_two_digit_years: bool) -> int:
    """Return the first of the 100 years that the column's two-digit years belong to.

    `epoch_days` are the non-missing values. If `has_two_digit_years`, their centuries are ignored.
    """
    this_year = datetime.now(UTC).year
    years = np.unique(np.floor(epoch_days).astype("M8[D]").astype("M8[Y]").astype(np.int64) + 1970)
    first, last = int(years[0]), int(years[-1])
    if has_two_digit_years:
        # The years form an arc modulo 100, which starts after the longest gap.
        remainders = np.unique(years % 100)
        gaps = np.diff(remainders, prepend=remainders[-1] - 100)
        if gaps.max() < MIN_YEAR_GAP:
            return this_year - 99
        first, span = 2000 + int(remainders[gaps.argmax()]), 100 - int(gaps.max())
        max_year = this_year if _BIRTH_WORDS.intersection(split_words(name)) else MAX_FUTURE_YEAR
        if first > this_year + MAX_FUTURE_START_YEARS or first + span > max_year:
            first -= 100
        last = first + span
    # The 100 years are centered on the data, and include next year if they can. They start by `first` if they fit.
    century_start = max((first + last) // 2 - 49, this_year - 98)
    return century_start if last - first > 99 else min(century_start, first)


def infer_clock_format(spelling_counts: Mapping[str, int]) -> ClockFormat:
    """Return `m:ss` if the cells gain a third field from one hour, as race times do: 59:30, then 1:02:10."""
    matches = list(filter(None, map(_CLOCK_FIELDS_PATTERN.fullmatch, spelling_counts)))
    hours = [int(match[1]) for match in matches if match[2]]
    leading_fields = [int(match[1]) for match in matches if not match[2]]
    return "m:ss" if hours and min(hours) >= 1 and max(hours) < max(leading_fields, default=0) < 60 else "h:mm"
