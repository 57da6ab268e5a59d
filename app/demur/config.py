"""Training options with their defaults and validation. The command line imports this module without torch."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self, TypedDict, Unpack, get_args

from demur.errors import OptionError, format_option

# Plain aliases, because `get_args` and Typer read the choices from them.
NetworkName = Literal["rank1", "dense"]
TaskName = Literal["auto", "classification", "regression"]
NaLabel = Literal["class", "missing"]
Prior = Literal["fan-in", "unit", "empirical"]

DEFAULT_MAX_ERROR, DEFAULT_MIN_CONFIDENCE = 0.05, 0.8
MAX_HIDDEN_LAYER_COUNT, MAX_LAYER_WIDTH = 8, 4096
MAX_SAMPLES = 1024
MAX_SEED = 2**32 - 1

_DECISION_RULES = (("max_error", "min_confidence"), ("refer_rate",), ("miss_cost", "review_cost"))
"""The keywords of each rule that can decide which rows are accepted. The rules exclude each other."""


class ReadOptions(TypedDict, total=False):
    """Keywords of every function that reads a table. Each is detected if it is absent or None."""

    decimal: str | None
    """`point` or `comma`."""
    date_order: str | None
    """`dmy` or `mdy`."""
    sheet: str | None
    """The name of a workbook's sheet."""
    encoding: str | None
    """The name of a text file's encoding."""


class PolicyOptions(TypedDict, total=False):
    """Keywords of `fit`, `refit` and `from_pyro`, described in `PolicyConfig`. None is the same as absent."""

    max_error: float | None
    min_confidence: float | None
    refer_rate: float | None
    miss_cost: Mapping[str, float] | None
    review_cost: float | None
    tolerance: float | str | None
    coverage: float | None
    range: Mapping[str, tuple[object, object]] | None


@dataclass(frozen=True)
class PolicyConfig:
    """The targets that the decision policy is fitted to."""

    max_error: float | None = None
    """The error rate allowed among accepted rows. None derives it from `DEFAULT_MAX_ERROR` and the class balance."""
    min_confidence: float | None = None
    """The lowest confidence of an accepted row. None is `DEFAULT_MIN_CONFIDENCE`, or 1 - `max_error` if lower."""
    refer_rate: float | None = None
    """The fraction of rows to refer, including those referred for their input."""
    miss_cost: Mapping[str, float] | None = None
    """By class, the cost of giving a row of that class another label. The default is 1."""
    review_cost: float | None = None
    """The cost of a referral, in the unit of `miss_cost`."""
    tolerance: float | str | None = None
    """For regression, the largest miss that is not an error: an amount, or a percentage of the true value (`"10%"`)."""
    coverage: float = 0.9
    """The probability that a prediction set or interval contains the true label."""
    range: Mapping[str, tuple[object, object]] | None = None
    """By column, the lowest and highest value that is not referred. None keeps the fitted limit on that side."""

    def __post_init__(self) -> None:
        rules = [given[0] for rule in _DECISION_RULES if (given := [k for k in rule if getattr(self, k) is not None])]
        if len(rules) > 1:
            raise OptionError(
                f"Pass {format_option(rules[0])} or {format_option(rules[1])}, not both: "
                "they select different rules for accepting a row."
            )
        for keyword in ("max_error", "min_confidence", "refer_rate", "coverage"):
            value = getattr(self, keyword)
            if value is not None and not (
                0 < value < 1 or (value == 0 and keyword in ("refer_rate", "min_confidence"))
            ):
                raise OptionError(
                    f"{format_option(keyword)} must be a fraction between 0 and 1, such as 0.1 for 10%; got {value}."
                )
        for keyword, cost in [
            *(("miss_cost", c) for c in (self.miss_cost or {}).values()),
            ("review_cost", self.review_cost),
        ]:
            if cost is not None and not 0 < cost < math.inf:
                raise OptionError(f"{format_option(keyword)} must be a positive, finite cost; got {cost}.")

    def override_options(self, **options: Unpack[PolicyOptions]) -> Self:
        """Return a copy with the `options` that are not None. Selecting a rule clears the other rules' options."""
        given = {keyword: value for keyword, value in options.items() if value is not None}
        unselected = [keyword for rule in _DECISION_RULES if given.keys().isdisjoint(rule) for keyword in rule]
        cleared = dict.fromkeys(unselected) if len(unselected) < sum(map(len, _DECISION_RULES)) else {}
        return replace(self, **cleared | given)  # type: ignore[arg-type]


def parse_tolerance(tolerance: float | str) -> tuple[float, bool]:
    """Return the amount or the fraction, and whether it is a fraction. Raises OptionError."""
    text = str(tolerance).strip()
    with suppress(ValueError):
        is_relative = text.endswith("%")
        if 0 < (value := float(text.removesuffix("%"))) < (100 if is_relative else math.inf):
            return value / 100 if is_relative else value, is_relative
    raise OptionError(
        f'{format_option("tolerance")} must be a positive amount or a percentage under 100%; got "{text}".'
    )


def get_default_min_confidence(max_error: float) -> float:
    return min(DEFAULT_MIN_CONFIDENCE, round(1 - max_error, 9))


@dataclass(frozen=True)
class TrainingConfig:
    """The options that do not depend on the table. An import uses only `samples`, `seed` and `policy`."""

    network: NetworkName = "rank1"
    hidden: Sequence[int] | None = None
    """The widths of the hidden layers. None uses the network family's defaults."""
    prior: Prior = "fan-in"
    samples: int | None = None
    """The model's default sample count. None selects the smallest that meets the Monte Carlo tolerances."""
    seed: int = 0
    device: str = "auto"
    policy: PolicyConfig = PolicyConfig()

    def __post_init__(self) -> None:
        for keyword, choices in (("network", get_args(NetworkName)), ("prior", get_args(Prior))):
            if (value := getattr(self, keyword)) not in choices:
                raise OptionError(f'{format_option(keyword)} must be one of {", ".join(choices)}; got "{value}".')
        if self.hidden is not None and not (
            1 <= len(self.hidden) <= MAX_HIDDEN_LAYER_COUNT
            and all(1 <= width <= MAX_LAYER_WIDTH for width in self.hidden)
        ):
            raise OptionError(
                f"{format_option('hidden')} must have 1 to {MAX_HIDDEN_LAYER_COUNT} layer widths, "
                f"each from 1 to {MAX_LAYER_WIDTH}; got {list(self.hidden)}."
            )
        if self.samples is not None and not 1 <= self.samples <= MAX_SAMPLES:
            raise OptionError(f"{format_option('samples')} must be from 1 to {MAX_SAMPLES}; got {self.samples}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise OptionError(f"{format_option('seed')} must be from 0 to {MAX_SEED}; got {self.seed}.")
