"""Parsing of formatted dates and times to epoch days: days since 1970-01-01 in UTC."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from demur.table.parsing.normalization import normalize_key
from demur.table.parsing.units import SECONDS_PER_DAY, load_month_numbers
from demur.table.schema import POSIX_CENTURY_START, DateOrder

EPOCH = datetime(1970, 1, 1)
ONE_DAY = timedelta(days=1)
MAX_DATE_LENGTH = 80
SPREADSHEET_EPOCH_SERIAL = 25_569
"""The spreadsheet serial number of 1970-01-01."""

# The North American abbreviations are those of RFC 5322. BST is British, and IST is Indian.
_UTC_OFFSET_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8},
    **{"pdt": -7, "akst": -9, "akdt": -8, "hst": -10, "ast": -4, "adt": -3, "brt": -3, "wet": 0, "west": 1, "bst": 1},
    **{"cet": 1, "cest": 2, "eet": 2, "eest": 3, "sast": 2, "msk": 3, "ist": 5.5, "sgt": 8, "hkt": 8, "awst": 8},
    **{"jst": 9, "kst": 9, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
_ZONE_ALIASES = {"et": "america/new_york", "ct": "america/chicago", "mt": "america/denver", "pt": "america/los_angeles"}

# The separators are those of ISO 8601, prose, SAS and Apache (a colon), and DB2 (a hyphen). Oracle writes 10.41.08.
_TIME_PATTERN = re.compile(
    r"(?:t|,? (?:at |- )?|[:-])(?P<hour>\d{1,2})"
    r"(?:(?::|\.(?=\d\d\.\d\d(?!\d)))(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<meridiem>[ap])\.?m\b\.?)? ?(?P<zone>[a-z][a-z_/]*)? ?"
    # A zone's name after its offset is redundant. Only ctime puts the year last.
    r"(?:(?P<sign>[-+])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?(?: ?(?:[a-z]+|[(\[].+[)\]]))?)?"
    r"(?P<year> \d{4})?$"
)
_COMPACT_DATETIME_PATTERN = re.compile(r"((?:19|20)\d{6})[t _]?(\d\d)(\d\d)(\d\d)(?!\d)(.*)")
_WEEKDAY_PATTERN = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_GROUP = r"(?P<year>\d{4}|\d\d)"
_MONTH_GROUP = r"(?P<month>[^\W\d_]{3,12})\.?"
_DAY_GROUP = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|\.)?"
_AMBIGUOUS_ORDER_PATTERN = re.compile(rf"(\d{{1,2}})([-/])(\d{{1,2}})\2{_YEAR_GROUP}")
_FIXED_ORDER_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})([-/.]|\. )(?P<month>\d{1,2})\2(?P<day>\d{1,2})\.?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        # Dotted dates are day first in every locale. A two-digit year requires zero padding, to exclude 1.2.10.
        r"(?P<day>\d{1,2})\. ?(?P<month>\d{1,2})\. ?(?P<year>\d{4})\.?",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY_GROUP}(?: de | of |[-/ ])?{_MONTH_GROUP},?(?: de |[-/ ])?{_YEAR_GROUP}",
        rf"{_MONTH_GROUP}[-/ ]{_DAY_GROUP},?[-/ ]{_YEAR_GROUP}",
        rf"{_MONTH_GROUP}[- ]?(?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH_GROUP}[-/ ]{_DAY_GROUP}",
        r"(?P<month>\d\d)/(?P<year>(?:19|20)\d\d)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d{1,2})[月월] ?(?P<day>\d{1,2})[日일]",
    )
]
# Serial numbers have five digits from 1927 to 2173. Unix seconds have nine or ten from 1973 to 2286.
_SERIAL_PATTERN = re.compile(r"[1-9][0-9]{4}(?:[.,][0-9]+)?")
_UNIX_TIME_PATTERN = re.compile(r"([1-9][0-9]{8,9})((?:[0-9]{3}){0,3})(?:\.([0-9]+))?")


def to_epoch_days(timestamp: date) -> float:
    """Convert a date or datetime to epoch days. A naive datetime is in UTC, never in the local time zone."""
    if not isinstance(timestamp, datetime):
        timestamp = datetime(timestamp.year, timestamp.month, timestamp.day)
    return (timestamp - (EPOCH.replace(tzinfo=UTC) if timestamp.tzinfo else EPOCH)) / ONE_DAY


def format_iso_date(epoch_days: float) -> str:
    """Format `epoch_days` in ISO 8601, rounded to the second, within years 1 to 9999. Midnight has no time."""
    offset = timedelta(seconds=round(min(max(epoch_days, -1e7), 1e7) * SECONDS_PER_DAY))
    offset = min(max(offset, datetime.min - EPOCH), datetime.max.replace(microsecond=0) - EPOCH)
    return (EPOCH + offset).isoformat().removesuffix("T00:00:00")


def parse_numeric_date(text: str) -> float | None:
    """Return the epoch days of a spreadsheet serial number or a Unix time in s, ms, µs or ns, or None."""
    text = text.strip()
    if _SERIAL_PATTERN.fullmatch(text):
        # Rounding to the millisecond gives the same float as the formatted date.
        days = float(text.replace(",", ".")) - SPREADSHEET_EPOCH_SERIAL
        return timedelta(milliseconds=round(days * SECONDS_PER_DAY * 1000)) / ONE_DAY
    if match := _UNIX_TIME_PATTERN.fullmatch(text):
        return timedelta(seconds=int(match[1]), microseconds=_to_microseconds(match[2] + (match[3] or ""))) / ONE_DAY
    return None


def parse_date_candidates(text: str, century_start: int = POSIX_CENTURY_START) -> dict[DateOrder, float]:
    """Return the epoch days of `text` under each date order for which it is valid. Empty if it is not a date.

    A two-digit year is in the 100 years from `century_start`.
    """
    if len(text) > MAX_DATE_LENGTH:
        return {}
    text = normalize_key(text)
    if weekday_match := _WEEKDAY_PATTERN.match(text):
        text = text[weekday_match.end() :]
    elif compact_match := _COMPACT_DATETIME_PATTERN.fullmatch(text):
        text = compact_match.expand(r"\1 \2:\3:\4\5")
    # A separator within the first five characters, as in `mar 5`, is part of the date.
    if time_match := _TIME_PATTERN.search(text, len("mar 5")):
        text = text[: time_match.start()] + (time_match["year"] or "")
    candidates = {}
    for order, (year, month, day) in _split_date_fields(text).items():
        try:
            midnight = datetime(
                int(year) if len(year) > 2 else century_start + (int(year) - century_start) % 100,
                int(month) if month.isdigit() else load_month_numbers()[month],
                int(day),
            )
            candidates[order] = (_add_time(midnight, time_match) if time_match else midnight - EPOCH) / ONE_DAY
        except ValueError, KeyError:
            continue
    return candidates


def _split_date_fields(text: str) -> dict[DateOrder, tuple[str, str, str]]:
    """Return (year, month, day) under each date order."""
    if match := _AMBIGUOUS_ORDER_PATTERN.fullmatch(text):
        first, _, second, year = match.groups()
        return {"dmy": (year, second, first), "mdy": (year, first, second)}
    for pattern in _FIXED_ORDER_PATTERNS:
        if match := pattern.fullmatch(text):
            fields = match["year"], match["month"], match.groupdict().get("day", "1")
            return {"dmy": fields, "mdy": fields}
    return {}


def _add_time(midnight: datetime, time_match: re.Match[str]) -> timedelta:
    """Return the time since `EPOCH` of a date and a match of `_TIME_PATTERN`. Raises KeyError for an unknown zone."""
    fields = time_match.groupdict("")
    hour, meridiem, zone = int(fields["hour"]), fields["meridiem"], fields["zone"] or "utc"
    local_time = midnight.replace(
        hour=hour % 12 + 12 * (meridiem == "p") if meridiem else hour,
        minute=int(fields["minute"] or 0),
        second=int(fields["second"] or 0),
        microsecond=_to_microseconds(fields["fraction"]),
    )
    if fields["sign"]:
        offset = timedelta(hours=int(fields["offset_hours"]), minutes=int(fields["offset_minutes"] or 0))
        offset = -offset if fields["sign"] == "-" else offset
    elif zone in _UTC_OFFSET_HOURS:
        offset = timedelta(hours=_UTC_OFFSET_HOURS[zone])
    else:
        offset = ZoneInfo(_load_zone_names()[_ZONE_ALIASES.get(zone, zone)]).utcoffset(local_time) or timedelta()
    return local_time - EPOCH - offset


def _to_microseconds(fraction_digits: str) -> int:
    return int(fraction_digits[:6].ljust(6, "0"))


@cache
def _load_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
