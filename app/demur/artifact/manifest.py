"""All of a model except its tensors. These classes define the saved format: see docs/model-format.md."""

from datetime import datetime

from pydantic import Field

from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.decision.novelty import NoveltyConfig
from demur.decision.policy import ClassificationPolicy, RegressionPolicy
from demur.features.tabular import TabularEncoder
from demur.frozen_model import FrozenModel
from demur.posterior.sampler import PosteriorConfig
from demur.table.fingerprint import Fingerprint
from demur.table.profile import ColumnProfile
from demur.table.schema import Schema


class CurvePoint(FrozenModel):
    member: str
    step: int
    training_loss: float
    held_out_loss: float


class PriorCheck(FrozenModel):
    """Statistics of the prior predictive distribution on training rows."""

    logit_std: float
    saturated_fraction: float
    """The fraction of predictions with a confidence above 0.99."""
    confidence_histogram: tuple[float, ...]
    """The fraction of predictions in each equal-width confidence bin from 0 to 1."""


class ClassCheck(FrozenModel):
    """A class's held-out frequency, and its central 90% interval in labels simulated from the posterior."""

    observed: float
    low: float
    high: float


class PosteriorCheck(FrozenModel):
    classes: dict[str, ClassCheck]
    baseline_log_loss: float
    """The log loss of predicting the class frequencies for every row."""
    mean_mutual_information: float
    rms_spread: float


class RegressionPriorCheck(FrozenModel):
    """Statistics of the means that the prior predicts for training rows."""

    relative_mean_std: float
    """Their standard deviation, over the target's robust standard deviation."""
    outlier_fraction: float
    """The fraction that is far outside the targets' central range."""


class RegressionPosteriorCheck(FrozenModel):
    """Weighted root mean squares over the held-out rows, in the target's units."""

    baseline_rmse: float
    """The RMSE of predicting the mean target for every row."""
    rmse: float
    rms_predictive_std: float
    """The RMSE of targets simulated from the posterior, which is close to `rmse` for a calibrated model."""
    rms_spread: float


class TrainingRecord(FrozenModel):
    """The deterministic results of training or importing."""

    origin: str
    """`trained` or `imported`."""
    row_count: int
    class_row_counts: tuple[int, ...]
    fingerprint: Fingerprint
    prior: str | None = None
    kl_weight: float | None = None
    weight_column: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    notes: tuple[str, ...] = ()
    excluded_columns: dict[str, str] = Field(default_factory=dict)
    """The reason for each column that is not a feature."""
    learning_curve: tuple[CurvePoint, ...] = ()
    prior_check: PriorCheck | RegressionPriorCheck | None = None
    posterior_check: PosteriorCheck | RegressionPosteriorCheck | None = None
    held_out: ClassificationMetrics | RegressionMetrics | None = None
    held_out_source: str | None = None
    """A description of the rows that the thresholds and `held_out` were computed on."""
    held_out_limitations: tuple[str, ...] = ()
    """Why the stored held-out predictions are not an independent sample from the served model."""


class Manifest(FrozenModel):
    table: Schema
    posterior: PosteriorConfig
    policy: ClassificationPolicy | RegressionPolicy
    record: TrainingRecord
    profiles: tuple[ColumnProfile, ...]
    encoder: TabularEncoder
    novelty: NoveltyConfig


class Provenance(FrozenModel):
    """When and from what a model was produced. The checksum excludes it, so that versions are reproducible."""

    trained_at: datetime
    """When training, importing or refitting started, in UTC."""
    training_seconds: float
    demur_version: str
    parent_version: str | None
    """The version of the model that `refit` derived this one from."""
