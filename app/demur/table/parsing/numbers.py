"""Parsing of formatted numbers: `$1,234.50`, `1.234,5 €`, `(12)`, `7 %`, `70 kg`, `Rs. 12`, `$12 USD`."""

import re
from typing import NamedTuple

from demur.table.parsing.normalization import normalize_key
from demur.table.parsing.units import CURRENCY_SIGN, SYMBOL_ALIASES, is_currency
from demur.table.schema import DecimalSeparator

# The network computes in float32, where any larger magnitude is infinite.
FLOAT32_MAX = 3.4028234663852886e38
# Enough for float32's whole range in positional notation. It also bounds the cost of the regular expressions.
MAX_NUMBER_LENGTH = 100
# Longer words before a number are not currency abbreviations.
MAX_UNKNOWN_PREFIX_LENGTH = 4

PADDED_DASH_PATTERN = re.compile(r"\s+-\s+|-\s\s+")
"""Excel's Accounting format without a currency pads its zero to align with the digits of other cells."""

# Prices with these prefixes are not written with a decimal comma and three decimal places.
_DECIMAL_POINT_PREFIXES = frozenset({"$", "£"})

_WORD = r"(?:[^\W\d_]|[\u0900-\u0963]){1,12}+"
_PREFIX = rf"(?:[a-z]{{1,3}} ?)?{CURRENCY_SIGN}|%|s/\.?|{_WORD}(?:\.(?= |[0-9]))?"
_SUFFIX_TERM = rf"(?:[a-z]{{0,3}}{CURRENCY_SIGN}|[%‰]|°|°?{_WORD}[23]?\.?)"
_NUMBER_PATTERN = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<prefix>{_PREFIX})? ?(?P<inner_sign>-?) ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>e[-+]?[0-9]+)?"
    # Whole amounts end in ,- or .- in much of Europe, and in /- in South Asia.
    rf"(?:[,/]-|(?<=\.)-|(?P<trailing_sign>-?)) ?(?P<suffix>/?{_SUFFIX_TERM}(?:[ /]{_SUFFIX_TERM}){{0,2}})?"
)
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"([^()0-9]*)\((.+)\)([^()0-9]*)")
_ACCOUNTING_ZERO_PATTERN = re.compile(rf"(?:(?P<prefix>{_PREFIX}) ?-|- (?P<suffix>{_SUFFIX_TERM}))")
_AMOUNT_PATTERN = re.compile(r"[0-9][.,][0-9]{2,3}$")
_TO_ASCII_PUNCTUATION = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})

# Each pattern captures the integer part and the fractional part.
_DIGIT_PATTERNS: dict[DecimalSeparator, re.Pattern[str]] = {
    # The second alternative is Indian grouping, as in 1,23,456.
    "point": re.compile(
        r"([1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|[0-9]*)(?:\.([0-9]*))?"
    ),
    "comma": re.compile(r"([1-9][0-9]{0,2}(?:[.' ][0-9]{3})+|[0-9]*)(?:,([0-9]*))?"),
}
_NON_DIGIT_PATTERN = re.compile("[^0-9]")


class FormattedNumber(NamedTuple):
    """The result of parsing a number whose decimal separator is not known."""

    candidates: dict[DecimalSeparator, float]
    """The value under each decimal separator for which the text is valid. Never empty."""
    unit: str | None
    has_symbol: bool = False
    """Whether `unit` is a currency or a percent sign, which other cells of the column may omit."""


def parse_formatted_number(text: str, expected_unit: str | None = None) -> FormattedNumber | None:
    """Return the candidate values and the unit of `text`, or None if it is not a number.

    Letters before the digits usually make a code, such as M12. They are a unit if they are a currency or
    `expected_unit`, or if the digits are formatted as an amount.
    """
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    key = normalize_key(text)
    key = key if key.isascii() else key.translate(_TO_ASCII_PUNCTUATION)
    if "(" in key and (negative_match := _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(key)):
        key = "-" + "".join(negative_match.groups())
    if not (match := _NUMBER_PATTERN.fullmatch(key)):
        return _parse_accounting_zero(key, text, expected_unit) if "-" in key else None
    sign = match["sign"] + match["inner_sign"] + (match["trailing_sign"] or "")
    if len(sign) > 1:
        return None
    candidates = {
        separator: float(f"{sign}{_NON_DIGIT_PATTERN.sub('', parts[1])}.{parts[2] or 0}{match['exponent'] or ''}")
        for separator, pattern in _DIGIT_PATTERNS.items()
        if (parts := pattern.fullmatch(match["digits"]))
    }
    if not candidates or not (match["prefix"] or match["suffix"]):
        return FormattedNumber(candidates, None) if candidates else None
    prefix, suffix = _normalize_unit(match["prefix"]), _normalize_unit(match["suffix"])
    if prefix and not _is_unit_prefix(prefix, match, text, expected_unit):
        return None
    if prefix in _DECIMAL_POINT_PREFIXES and len(set(candidates.values())) > 1 and "," in key:
        del candidates["comma"]
    # In $12 CAD, the code is the more specific. In $12k or $12/hr, both parts are the unit.
    unit = suffix if not prefix or (suffix and is_currency(suffix, text)) else f"{prefix} {suffix}".strip()
    has_symbol = unit == "%" or (unit in (prefix, suffix) and "/" not in unit[:-1] and is_currency(unit, text))
    return FormattedNumber(candidates, unit, has_symbol or (unit == prefix and unit in ("r", expected_unit)))


def _normalize_unit(affix: str | None) -> str:
    unit = (affix or "").replace(".", "").replace(" $", "$")
    return SYMBOL_ALIASES.get(unit, unit)


def _is_unit_prefix(prefix: str, match: re.Match[str], text: str, expected_unit: str | None) -> bool:
    if not prefix.isalpha():
        return True
    is_amount = bool(_AMOUNT_PATTERN.search(match["digits"]))
    # Zero padding and a hyphen, as in RM007 and SOS-12, make a code.
    if not is_amount and match["digits"][0] == "0" and match["digits"][1:2].isdigit():
        return False
    if prefix == expected_unit:
        return True
    if match["inner_sign"] and not is_amount and " " not in match.string:
        return False
    # R is the rand. Any other single letter before 11.65 is more likely a diagnosis code or a version.
    if prefix == "r":
        return is_amount or " " in match.string
    return is_currency(prefix, text) or (is_amount and 2 <= len(prefix) <= MAX_UNKNOWN_PREFIX_LENGTH)


def _parse_accounting_zero(key: str, text: str, expected_unit: str | None) -> FormattedNumber | None:
    """Parse `$ -` or `- €`, as Excel's Accounting format displays zero."""
    if match := _ACCOUNTING_ZERO_PATTERN.fullmatch(key):
        unit = _normalize_unit(match["prefix"] or match["suffix"])
        if unit == expected_unit or is_currency(unit, text):
            return FormattedNumber({"point": 0.0, "comma": 0.0}, unit, has_symbol=True)
    return None
