"""Parsing of durations to seconds. A time of day is the duration since midnight."""

import re

from demur.table.parsing.normalization import normalize_key
from demur.table.parsing.numbers import MAX_NUMBER_LENGTH
from demur.table.parsing.units import SECONDS_PER_DAY, SECONDS_PER_UNIT, compute_unit_key
from demur.table.schema import ClockFormat

# The days are as Python, pandas and PostgreSQL write them (`1 day, 2:03:04`), or as .NET does (`1.02:03:04`).
_CLOCK_PATTERN = re.compile(
    r"(?:(?P<days>-?\d+) ?(?:days?|d),? \+?)?(?P<sign>-?)(?:(?P<dotted_days>\d+)\.(?=\d\d:\d\d:))?"
    r"(?P<fields>\d{1,6}(?::[0-5]\d){0,2})(?:[.,](?P<fraction>\d+))? ?(?:(?P<meridiem>[ap])\.?m\.?)?"
)
_TERM = r"(\d+(?:\.\d+)?) ?([^\W\d_]+)\.?"
_TERM_PATTERN = re.compile(_TERM)
_TERMS_PATTERN = re.compile(rf"-?(?:{_TERM}(?:,? (?:and )?)?)+")
# Before the T, an M would be months.
_ISO_8601_PATTERN = re.compile(r"p(\d+d)?(?:t(\d.*))?")


def parse_duration(text: str, clock_format: ClockFormat) -> float | None:
    """Return the seconds in `22:41`, `10:41 PM`, `0:10:30`, `1h 30m` or `PT1H30M`, or None for other text."""
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    text = normalize_key(text)
    if (clock := _CLOCK_PATTERN.fullmatch(text)) and (":" in text or (clock["meridiem"] and not clock["fraction"])):
        return _parse_clock(clock, clock_format)
    if iso_match := _ISO_8601_PATTERN.fullmatch(text):
        text = "".join(iso_match.groups(""))
    if not _TERMS_PATTERN.fullmatch(text):
        return None
    seconds = 0.0
    for count, unit in _TERM_PATTERN.findall(text):
        if (unit_seconds := SECONDS_PER_UNIT.get("minute" if unit == "m" else compute_unit_key(unit))) is None:
            return None
        seconds += float(count) * unit_seconds
    return -seconds if text.startswith("-") else seconds


def _parse_clock(clock: re.Match[str], clock_format: ClockFormat) -> float | None:
    fields = list(map(int, clock["fields"].split(":")))
    if clock["meridiem"]:
        if fields[0] > 12:
            return None
        fields[0] = fields[0] % 12 + 12 * (clock["meridiem"] == "p")
    elif len(fields) == 2 and (clock_format == "m:ss" or clock["fraction"]):
        fields.insert(0, 0)
    seconds = float(sum(field * scale for field, scale in zip(fields, (3600, 60, 1), strict=False)))
    seconds += float(f"0.{clock['fraction'] or 0}") + int(clock["dotted_days"] or 0) * SECONDS_PER_DAY
    return int(clock["days"] or 0) * SECONDS_PER_DAY + (-seconds if clock["sign"] else seconds)
