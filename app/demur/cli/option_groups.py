"""Groups of options that several commands accept, each declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

from demur.config import DEFAULT_MAX_ERROR, DEFAULT_MIN_CONFIDENCE, PolicyConfig, PolicyOptions, ReadOptions
from demur.errors import OptionError


def parse_read_options(
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal separator, if a file is ambiguous.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="How to parse 03/04/2024, if a file is ambiguous.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook sheet to read.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="A text file's encoding, such as cp1251.")] = None,
) -> ReadOptions:
    return ReadOptions(decimal=decimal, date_order=date_order, sheet=sheet, encoding=encoding)


def parse_policy_options(
    max_error: Annotated[
        float | None,
        Option(
            help=f"The error rate allowed among accepted rows. Default: {DEFAULT_MAX_ERROR}, "
            "or less if one class dominates."
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            help=f"The lowest confidence of an accepted row. Default: {DEFAULT_MIN_CONFIDENCE}, "
            "or 1 - --max-error if lower."
        ),
    ] = None,
    refer_rate: Annotated[float | None, Option(help="The fraction of rows to refer, instead of --max-error.")] = None,
    miss_cost: Annotated[
        list[str] | None,
        Option(metavar="CLASS=COST", help="The cost of giving a row of CLASS another label. Default: 1. Repeatable."),
    ] = None,
    review_cost: Annotated[
        float | None, Option(metavar="COST", help="Refer a row if its label's expected cost is higher than this.")
    ] = None,
    tolerance: Annotated[
        str | None, Option(metavar="T|T%", help="For a numeric target, the largest miss that is not an error.")
    ] = None,
    coverage: Annotated[
        float | None,
        Option(
            help=f"How often a prediction set or interval contains the true label. Default: {PolicyConfig.coverage}."
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="COLUMN=LOW:HIGH", help="Refer a row outside these limits. Repeatable."),
    ] = None,
) -> PolicyOptions:
    return PolicyOptions(
        max_error=max_error,
        min_confidence=min_confidence,
        refer_rate=refer_rate,
        miss_cost=_parse_assignments(miss_cost, float, "--miss-cost takes CLASS=COST, such as fraud=20"),
        review_cost=review_cost,
        tolerance=tolerance,
        coverage=coverage,
        range=_parse_assignments(ranges, _parse_bounds, "--range takes COLUMN=LOW:HIGH, such as age=18:100"),
    )


OPTION_GROUPS: dict[str, Callable[..., object]] = {
    "read_options": parse_read_options,
    "policy_options": parse_policy_options,
}


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter of `command` that `OPTION_GROUPS` names by the parameters of that group's parser."""
    parameters = dict(inspect.signature(command).parameters)
    groups = {
        name: inspect.signature(parse).parameters for name, parse in OPTION_GROUPS.items() if parameters.pop(name, None)
    }
    parameters |= {name: parameter for group in groups.values() for name, parameter in group.items()}

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        parsed = {
            name: OPTION_GROUPS[name](**{key: arguments.pop(key) for key in group}) for name, group in groups.items()
        }
        command(**arguments, **parsed)

    keyword_only = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    run_command.__signature__ = inspect.Signature(keyword_only)  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run_command


def _parse_assignments[T](texts: list[str] | None, parse_value: Callable[[str], T], usage: str) -> dict[str, T] | None:
    assignments: dict[str, T] = {}
    for text in texts or ():
        try:
            # From the right, because a name such as `<=50K` may contain the separator.
            name, value = text.rsplit("=", 1)
            if name in assignments:
                raise OptionError(f'{usage}; got "{name}" twice.')
            assignments[name] = parse_value(value)
        except ValueError:
            raise OptionError(f'{usage}; got "{text}".') from None
    return assignments or None


def _parse_bounds(text: str) -> tuple[object, object]:
    low, high = text.split(":")
    return low or None, high or None
