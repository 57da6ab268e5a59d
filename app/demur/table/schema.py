"""The column types that training inferred. They are stored with the model and never inferred again.

A parsed table is a float64 array of shape (row_count, column_count), in the schema's column order:

| kind     | value                                               |
|----------|-----------------------------------------------------|
| number   | the number; seconds for a duration or a time of day |
| date     | days since 1970-01-01, with the time as a fraction  |
| category | an index into `categories`, or `UNKNOWN_CATEGORY`   |
| boolean  | a category whose `categories` are false, then true  |

A missing value of any kind is NaN.
"""

from typing import Any, Literal

from numpy.typing import NDArray

from demur.frozen_model import FrozenModel

UNKNOWN_CATEGORY = -1.0
POSIX_CENTURY_START = 1969
"""By the POSIX rule for two-digit years, 69 is 1969 and 68 is 2068."""

# Not `type` statements, because `get_args` reads these at run time.
DecimalSeparator = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]

type ClockFormat = Literal["h:mm", "m:ss"]
type ZeroDashes = Literal["none", "padded", "all"]
type Labels = NDArray[Any]
"""(row_count,) int64 indices into `Schema.classes`, or float64 values of `Schema.numeric_target`."""


class Column(FrozenModel):
    """The name, type and parsing rules of one input column."""

    name: str
    kind: Literal["number", "category", "boolean", "date"]
    categories: tuple[str, ...] = ()
    required: bool = False
    """Whether a missing value is an error, as it is for an imported network."""
    unit: str | None = None
    """The unit of the training cells, such as `%`, `$` or `kg`. A cell with another unit is an error."""
    is_fraction: bool = False
    """Whether the training values lie within ±1. If so, and `unit` is None, `7%` parses to 0.07."""
    date_order: DateOrder | None = None
    """The field order of dates such as 03/04/2024, if the training column determined it."""
    century_start: int = POSIX_CENTURY_START
    """The first of the 100 years that a two-digit year belongs to."""
    clock_format: ClockFormat | None = None
    """For a column of durations or times of day, the meaning of `10:30`. None for any other column."""
    zero_dashes: ZeroDashes = "none"
    """Which dashes are the Accounting format's zero, and not a missing value. With a currency, every dash is."""
    sentinels: tuple[float, ...] = ()
    """The parsed values that mean missing, such as -999."""

    @property
    def is_ordered(self) -> bool:
        """Whether the parsed values are quantities, rather than category indices."""
        return self.kind in ("number", "date")


class Schema(FrozenModel):
    """A model's input columns and its target."""

    columns: tuple[Column, ...]
    target: str
    classes: tuple[str, ...]
    """Empty if there is a `numeric_target`."""
    numeric_target: Column | None = None
    """The parsing rules of a regression's target."""

    @property
    def task(self) -> Literal["classification", "regression"]:
        return "classification" if self.numeric_target is None else "regression"

    @property
    def target_column(self) -> Column:
        """The parsing rules of the target, for either task."""
        return self.numeric_target or Column(name=self.target, kind="category", categories=self.classes)
