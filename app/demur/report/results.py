"""The object that `demur check --json` prints. docs/checking.md documents its keys."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from demur.artifact.manifest import (
    CurvePoint,
    PosteriorCheck,
    PriorCheck,
    RegressionPosteriorCheck,
    RegressionPriorCheck,
)
from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.frozen_model import FrozenModel
from demur.report.confidence_intervals import Proportion
from demur.report.curves import DensityCell, EntropyBin, ReliabilityBin, RiskPoint
from demur.report.drift import ColumnDrift
from demur.report.labeled_rows import LabelSelection
from demur.report.prediction_collector import RowCounts

type Status = Literal["pass", "warn", "fail"]
type Topic = Literal[
    "table",
    "policy",
    "error",
    "budget",
    "cost",
    "coverage",
    "class_coverage",
    "class_error",
    "width_coverage",
    "subgroups",
    "input",
    "drift",
]

STATUSES_BY_SEVERITY: tuple[Status, ...] = ("fail", "warn", "pass")


class Finding(FrozenModel):
    topic: Topic
    status: Status
    text: str


class Verdict(FrozenModel):
    status: Status
    headline: str
    summary: tuple[str, ...]
    """The share of rows referred and the error of the rest, each with its target if it has one."""
    findings: tuple[Finding, ...]
    """In descending order of severity."""


class ExpectedMetrics(FrozenModel):
    """The metrics that need no labels. The error rates are the model's own estimates."""

    error: float | None
    """The mean of 1 - confidence. None for a regression without a tolerance."""
    accepted_error: float | None
    referred: float
    """Of all rows, as `demur predict` refers them: an unreadable row is referred."""
    referred_for_input: float
    """Of the readable rows."""


class ExpectedRegressionMetrics(ExpectedMetrics):
    rmse: float
    """The root mean square of `predictive_std`."""
    accepted_rmse: float | None
    interval_width: float


class Intervals(FrozenModel):
    """The three main rates. One is None if it has no labeled rows, or if the model does not define an error."""

    referred: Proportion
    accepted_error: Proportion | None
    coverage: Proportion | None


class ClassResult(FrozenModel):
    """The rates among the labeled rows of one true class. They are None if it has none."""

    coverage_target: float
    """The coverage that the class's own calibration rows establish."""
    calibration_rows: int
    coverage: Proportion | None
    coverage_floor: float | None
    wrongly_accepted: Proportion | None
    wrongly_accepted_target: float | None
    """None unless the policy has an error target."""


class CostResult(FrozenModel):
    """Mean costs per labeled row."""

    realized: float
    always_refer: float | None
    """None without a review cost."""
    never_refer: float
    """The cost of the label with the least expected cost."""
    most_probable_label: float


class WidthBin(FrozenModel):
    """The coverage of a third of the labeled rows, by the width of their intervals."""

    min_width: float
    max_width: float
    coverage: Proportion
    coverage_target: float
    coverage_floor: float


class Subgroup(Intervals):
    name: str
    rows: int
    labeled_rows: int
    coverage_target: float | None
    """For a classifier, the mean of the classes' levels over the labeled rows. None without labeled rows."""
    missed_targets: tuple[Literal["error", "coverage"], ...]


class TrainingSummary(FrozenModel):
    """The fields of the training record that the report shows. An imported model has no checks or learning curve."""

    origin: str
    row_count: int
    prior_check: PriorCheck | RegressionPriorCheck | None
    posterior_check: PosteriorCheck | RegressionPosteriorCheck | None
    learning_curve: tuple[CurvePoint, ...]


class Evaluation(FrozenModel):
    """A field with a default belongs to one task, and keeps the default for the other task and without labels."""

    model: str
    version: str
    trained_at: datetime | None
    task: Literal["classification", "regression"]
    table: str
    target: str
    weight_column: str | None
    group_column: str | None
    is_training_table: bool
    verdict: Verdict
    guarantees: tuple[str, ...]
    rows: RowCounts
    label_selection: LabelSelection | None
    scores: ClassificationMetrics | RegressionMetrics | None
    intervals: Intervals
    expected: ExpectedRegressionMetrics | ExpectedMetrics
    thresholds: dict[str, Any]
    classes: dict[str, ClassResult] = Field(default_factory=dict)
    coverage_floors: dict[str, float] = Field(default_factory=dict)
    cost: CostResult | None = None
    width_coverage: tuple[WidthBin, ...] = ()
    subgroups: dict[str, tuple[Subgroup, ...]]
    """By `by` column."""
    drift: tuple[ColumnDrift, ...]
    risk: tuple[RiskPoint, ...]
    reliability: tuple[ReliabilityBin, ...] = ()
    entropy: tuple[EntropyBin, ...] = ()
    prediction_density: tuple[DensityCell, ...] = ()
    training: TrainingSummary
