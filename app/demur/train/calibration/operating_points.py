"""Alternative policies for one model, evaluated on its stored held-out predictions."""

from dataclasses import dataclass

from demur.artifact.model import Model
from demur.config import PolicyOptions
from demur.decision.metrics import ClassificationMetrics, RegressionMetrics
from demur.tasks import create_task
from demur.train.calibration.data import CalibrationData
from demur.train.tasks import create_trainer

ERROR_TARGETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
REFER_RATES = (0.5, 0.25, 0.1)
MIN_ACCEPTED_GAIN = 0.02
"""A higher error target is listed only if it accepts this much more of the rows."""


@dataclass(frozen=True)
class OperatingPoint:
    options: PolicyOptions
    """The keywords of `refit` that select it."""
    error_bound: float | None
    """The upper bound, at 90% confidence, on the error among accepted rows. None without a definition of error."""
    metrics: ClassificationMetrics | RegressionMetrics
    """On the held-out rows."""


def list_operating_points(model: Model) -> list[OperatingPoint]:
    """Return the attainable error targets, then referral budgets. Without stored predictions the list is empty."""
    manifest, points = model.manifest, list[OperatingPoint]()
    if (data := CalibrationData.from_tensors(model.tensors, manifest.record.held_out_limitations)) is None:
        return points
    trainer, defines_errors = (
        create_trainer(manifest.table),
        create_task(manifest.table, manifest.policy).defines_errors,
    )
    config = trainer.recover_config(manifest.policy)
    targets = sorted({*ERROR_TARGETS, config.max_error or ERROR_TARGETS[0]}) if defines_errors else []
    for options in [
        *(PolicyOptions(max_error=t) for t in targets),
        *(PolicyOptions(refer_rate=r) for r in REFER_RATES),
    ]:
        policy = trainer.fit_policy(config.override_options(**options), data, manifest.policy)
        metrics = trainer.evaluate_policy(policy, data)
        if metrics.referred <= (points[-1].metrics.referred if points and policy.max_error else 1) - MIN_ACCEPTED_GAIN:
            error_bound = policy.max_error or trainer.select_accepted_rows(policy, data).compute_error_bound()
            points.append(OperatingPoint(options, error_bound if defines_errors else None, metrics))
    return points
