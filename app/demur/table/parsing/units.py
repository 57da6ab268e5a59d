"""Currencies, units of measure and month names. The names come from the Unicode CLDR, and load on first use."""

# ruff: noqa: RUF001 (the Cyrillic letters are intended)

import re
from functools import cache

from babel.dates import get_month_names
from babel.numbers import get_currency_symbol, list_currencies
from babel.units import format_unit

from demur.table.parsing.normalization import normalize_key

# If a word has a meaning in several of these languages, the earliest applies.
LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt", "pl", "ru", "sv", "da", "nb", "tr", "cs", "uk", "fi")

SECONDS_PER_DAY = 86_400
SECONDS_PER_UNIT = {
    "millisecond": 0.001,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": SECONDS_PER_DAY,
    "week": 7 * SECONDS_PER_DAY,
    "month": 365.25 / 12 * SECONDS_PER_DAY,
    "year": 365.25 * SECONDS_PER_DAY,
}
"""By unit key."""

SYMBOL_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹", "percent": "%", "pct": "%"}
"""Spellings that `Column.unit` stores as a symbol."""

CURRENCY_SIGN = r"[$\u00a2-\u00a5\u058f\u060b\u09f3\u0e3f\u17db\u20a0-\u20cf]"
"""A regular expression for the currency signs of Unicode."""
_CURRENCY_SIGN_PATTERN = re.compile(CURRENCY_SIGN)

# Currencies that are recognized in any letter case: local abbreviations, and codes that are not words.
_LOCAL_CURRENCIES = frozenset(
    "chf cad aud sek nok dkk usd eur gbp jpy inr rs rp rm rmb kr zł kč lei tl ksh tk sfr s/ đ "  # noqa: SIM905
    "руб грн лв 元 円 원".split()
)
_UNIT_KEY_ALIASES = {"rs": "₹", "руб": "₽", "rub": "₽", "zł": "pln", "kč": "czk", "rm": "myr", "rp": "idr"}
_UNIT_KEY_ALIASES |= {"c$": "ca$", "rmb": "cn¥", "s": "second", "h": "hour", "d": "day", "mo": "month"}
_NAMED_UNITS = [f"duration-{key}" for key in SECONDS_PER_UNIT]
_NAMED_UNITS += ["length-foot", "length-inch", "length-mile", "length-kilometer", "mass-pound", "mass-kilogram"]


def is_currency(unit: str, original_text: str) -> bool:
    """Return whether `unit`, a normalized part of `original_text`, is a currency. `TOP` is one, and `Top` is not."""
    return (
        unit in _LOCAL_CURRENCIES
        or _CURRENCY_SIGN_PATTERN.search(unit) is not None
        or (len(unit) == 3 and unit.upper() in original_text and unit in _load_currency_keys())
    )


def compute_unit_key(unit: str) -> str:
    """Return a key that is equal for the spellings of one normalized unit: `day` and `days`, or `hkd` and `hk$`."""
    keys = _load_unit_keys()
    if unit in keys or len(unit) < 3 or "/" in unit:
        return keys.get(unit, unit)
    # Other units have English plurals. Dropping a final e as well equates box with boxes, and case with cases.
    singular = f"{unit[:-3]}y" if unit.endswith("ies") else unit.removesuffix("s")
    return keys.get(singular) or (singular.removesuffix("e") if len(singular) > 3 else singular)


@cache
def load_month_numbers() -> dict[str, int]:
    """Return the month, from 1 to 12, of each normalized name and abbreviation."""
    numbers = {
        normalize_key(name).removesuffix("."): number
        for language in reversed(LANGUAGES)
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()
    }
    # Excel abbreviates März as Mrz, and many programs abbreviate September as Sept.
    english_names = get_month_names("wide", locale="en").items()
    return {"mrz": 3} | numbers | {name[:4].lower(): number for number, name in english_names}


@cache
def _load_currency_keys() -> dict[str, str]:
    return {code.lower(): normalize_key(get_currency_symbol(code, "en")) for code in list_currencies()}


@cache
def _load_unit_keys() -> dict[str, str]:
    names = {
        # Slavic languages have a third form from 5.
        normalize_key(format_unit(count, unit, length, locale=language)).strip("125 ."): unit.partition("-")[2]
        for language in reversed(LANGUAGES)
        for length in (("long", "short") if language == "en" else ("long",))
        for unit in _NAMED_UNITS
        for count in (1, 2, 5)
    }
    return _load_currency_keys() | names | _UNIT_KEY_ALIASES
