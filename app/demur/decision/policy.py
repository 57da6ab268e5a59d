"""The fitted parameters of the accept-or-refer decision. `demur.tasks` applies them."""

from typing import Literal

from demur.frozen_model import FrozenModel

Guarantee = Literal["exact", "approximate", "none"]
ERROR_BOUND_CONFIDENCE = 0.9


class Policy(FrozenModel):
    """At most one of `max_error` and `refer_rate` is set."""

    coverage: float
    max_error: float | None = None
    min_confidence: float | None = None
    """The lower limit of `confidence_threshold`, if `max_error` is set."""
    refer_rate: float | None = None
    guarantee: Guarantee = "none"
    """Whether the guarantees' assumptions hold by construction, hold approximately, or were never checked."""
    approximation_reasons: tuple[str, ...] = ()
    confidence_threshold: float | None = 0.0
    """A row with a lower confidence is `uncertain`. None refers every row."""
    all_referred_reason: str | None = None

    @property
    def calibrated(self) -> bool:
        return self.guarantee != "none"


class ClassificationPolicy(Policy):
    """With `max_error`, a row is accepted only if its prediction set is its label alone.

    With `miss_costs`, a row is accepted unless its label's expected cost exceeds `review_cost`.
    Every tuple has one entry per class.
    """

    miss_costs: tuple[float, ...] | None = None
    """The cost of giving a row of the class another label."""
    review_cost: float | None = None
    set_thresholds: tuple[float, ...] | None
    """The probability from which the class is in the set. If None, classes are added until they sum to `coverage`."""
    class_coverage: tuple[float, ...] | None = None
    """The coverage that the class's calibration rows establish: `coverage`, or less if they are too few."""
    class_calibration_rows: tuple[int, ...] | None = None
    """The effective number of independent rows that the class's set threshold was fitted on."""


class RegressionPolicy(Policy):
    """A row's confidence is the probability that its target is within the tolerance, or 1 without a tolerance."""

    tolerance: float | None = None
    is_tolerance_relative: bool = False
    """Whether `tolerance` is a fraction of the true value."""
    interval_factor: float
    """The interval extends this multiple of the row's lower and upper scales from its mean."""
    interval_coverage: float | None = None
    """The coverage that the calibration rows establish: `coverage`, or less if they are too few."""
    calibration_rows: int | None = None
    """The effective number of independent rows that `interval_factor` was fitted on."""
    is_non_negative: bool
    """Whether no target was negative, in which case the mean and the interval are clipped at zero."""
    max_interval_width: float | None = None
    """For `refer_rate` without a tolerance: a row whose unclipped interval is wider is `uncertain`."""
