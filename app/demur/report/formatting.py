"""Text that the terminal and the report both show. Each of them escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur.report.confidence_intervals import CONFIDENCE_LEVEL, Proportion

NO_VALUE = "-"
MAX_LISTED_ITEM_COUNT = 5
MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class TextMetric:
    name: str
    value: str
    note: str


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def format_percent(fraction: float | None) -> str:
    """Only exactly 0 and exactly 1 give 0.0% and 100.0%."""
    if fraction is None:
        return NO_VALUE
    text = f"{fraction:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text) if 1e-9 < fraction < 1 - 1e-9 else text


def format_amount(amount: float | None) -> str:
    """Format a cost, or a value in the target's units, with at least 4 significant digits."""
    if amount is None:
        return NO_VALUE
    return f"{amount:,.0f}" if 1000 <= abs(amount) < 1e15 else f"{amount:.4g}"


def format_interval(proportion: Proportion) -> str:
    return f"{CONFIDENCE_LEVEL:.0%} interval {format_percent(proportion.low)} to {format_percent(proportion.high)}"


def format_proportion(proportion: Proportion | None) -> str:
    """Format a table cell such as `4.0% (2.5% to 6.0%)`."""
    if proportion is None:
        return NO_VALUE
    estimate, low, high = map(format_percent, (proportion.estimate, proportion.low, proportion.high))
    return f"{estimate} ({low} to {high})"


def quote_name(name: str) -> str:
    """Unlike `format_cell`, keep both ends of a long name, where similar names differ."""
    half_length = MAX_NAME_LENGTH // 2
    return f'"{name}"' if len(name) <= MAX_NAME_LENGTH else f'"{name[:half_length]}...{name[-half_length:]}"'


def format_list(items: Sequence[str], separator: str = ", ") -> str:
    omitted_count = len(items) - MAX_LISTED_ITEM_COUNT
    return separator.join(items[:MAX_LISTED_ITEM_COUNT]) + f"{separator}and {omitted_count:,} more" * (
        omitted_count > 0
    )
