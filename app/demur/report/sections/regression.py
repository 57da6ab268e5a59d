"""A regression's section: errors in the target's units, and coverage by the width of the interval."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import RegressionMetrics
from demur.decision.policy import RegressionPolicy
from demur.predictions import RegressionPredictions
from demur.report.curves import RiskPoint, compute_density_cells, compute_risk_points
from demur.report.findings import is_coverage_confirmed
from demur.report.formatting import TextMetric, TextTable, format_amount, format_percent, format_proportion
from demur.report.results import Evaluation, ExpectedRegressionMetrics, Finding, WidthBin
from demur.report.sections.base import TaskSection
from demur.tasks.base import format_fraction

WIDTH_BIN_COUNT = 3


class RegressionSection(TaskSection[RegressionPolicy, RegressionPredictions]):
    coverage_statement = "The prediction interval contains the true value"

    @property
    def error_phrase(self) -> str:
        tolerance = self.policy.tolerance or 0
        amount = format_fraction(tolerance) if self.policy.is_tolerance_relative else format_amount(tolerance)
        return f"miss by more than {amount}"

    @property
    def calibration_row_count(self) -> int:
        return self.policy.calibration_rows or 0

    def get_coverage_target(self, mask: NDArray[np.bool_]) -> tuple[float, float]:
        return self.policy.interval_coverage or self.policy.coverage, self.calibration_row_count

    def compute_expected_metrics(self) -> ExpectedRegressionMetrics:
        variance, accepted_variance = self._compute_means(_compute_variances(self.predictions))
        return ExpectedRegressionMetrics(
            **dict(super().compute_expected_metrics()),
            rmse=math.sqrt(variance),
            accepted_rmse=accepted_variance and math.sqrt(accepted_variance),
            interval_width=self.table.readable_sample.compute_mean(_compute_widths(self.predictions)),
        )

    def compute_risk_curve(self) -> tuple[RiskPoint, ...]:
        if self.task.defines_errors:
            return super().compute_risk_curve()
        predictions, row_fractions = self._select_risk_rows()
        squared_errors = self.outcomes.loss if self.has_labels else None
        return compute_risk_points(
            predictions.interval_scales.sum(1), squared_errors, _compute_variances(predictions), row_fractions, 0.5
        )

    def compute_details(self) -> dict[str, Any]:
        density = compute_density_cells(self.labeled_predictions.mean, self.labels, self.sample.weights)
        return {"width_coverage": self._width_bins, "prediction_density": density}

    def assess_details(self) -> Iterator[Finding]:
        yield assess_width_coverage(self._width_bins)

    def summarize_details(self) -> Iterator[str]:
        if self.task.defines_errors or self.predictions.referred.all():
            return
        accepted = ~self.outcomes.referred
        if accepted.any():
            errors, weights = np.sqrt(self.outcomes.loss[accepted]), self.sample.weights[accepted]
            yield (
                f"The accepted predictions miss the true value by {format_amount(np.average(errors, weights=weights))} "
                "on average. There is no target for this, because the model has no tolerance."
            )
        else:
            rmse = format_amount(self.compute_expected_metrics().accepted_rmse)
            yield f"The error of the rest is unknown. The model's own estimate, unverified, is an RMSE of {rmse}."

    @staticmethod
    def format_metrics(evaluation: Evaluation) -> Iterator[TextMetric]:
        expected, scores = evaluation.expected, evaluation.scores
        assert isinstance(expected, ExpectedRegressionMetrics)
        if not isinstance(scores, RegressionMetrics):
            yield TextMetric("Estimated RMSE", format_amount(expected.rmse), "the model's own estimate")
            yield TextMetric("Interval width", format_amount(expected.interval_width), "on average")
            return
        if scores.error_rate is None and scores.accepted_rmse is not None:
            note = f"the model expected {format_amount(expected.accepted_rmse)}"
            yield TextMetric("RMSE if accepted", format_amount(scores.accepted_rmse), note)
        yield TextMetric("RMSE", format_amount(scores.rmse), "root mean squared error")
        yield TextMetric("MAE", format_amount(scores.mae), "mean absolute error")
        yield TextMetric("Coverage", format_percent(scores.coverage), "intervals with the true value")
        yield TextMetric("Interval width", format_amount(scores.interval_width), "on average")
        yield TextMetric("Interval score", format_amount(scores.interval_score), "lower is better")
        yield TextMetric("NLL", f"{scores.nll:.3f}", "in nats; lower is better")

    @staticmethod
    def format_tables(evaluation: Evaluation) -> Iterator[tuple[str, TextTable]]:
        rows = [
            (
                _format_width_range(width_bin),
                f"{width_bin.coverage.rows:,}",
                format_proportion(width_bin.coverage),
                format_percent(width_bin.coverage_target),
                format_percent(width_bin.coverage_floor),
            )
            for width_bin in evaluation.width_coverage
        ]
        if rows:
            header = ("Interval width", "Rows", "Coverage", "Target", "Lowest by chance")
            yield "widths", TextTable("Coverage in each third of the rows", header, rows)

    def _get_predicted_values(self) -> NDArray[np.float64]:
        return self.predictions.mean

    @cached_property
    def _width_bins(self) -> tuple[WidthBin, ...]:
        """Equal widths share a bin, so there may be fewer than `WIDTH_BIN_COUNT`."""
        widths, bins = _compute_widths(self.labeled_predictions), []
        levels = np.arange(1, WIDTH_BIN_COUNT) / WIDTH_BIN_COUNT
        edges = np.quantile(widths, levels, method="inverted_cdf", weights=self.sample.weights)
        bin_indices = np.searchsorted(edges, widths)
        for mask in (masks := [bin_indices == index for index in np.unique(bin_indices)]):
            coverage = self.sample.select_rows(mask).estimate_proportion(self.outcomes.is_covered[mask])
            target, calibration_row_count = self.get_coverage_target(mask)
            bins.append(
                WidthBin(
                    min_width=widths[mask].min(),
                    max_width=widths[mask].max(),
                    coverage=coverage,
                    coverage_target=target,
                    coverage_floor=coverage.compute_floor(target, calibration_row_count, len(masks)),
                )
            )
        return tuple(bins)


def assess_width_coverage(bins: Sequence[WidthBin]) -> Finding:
    """The guarantee is an average over all rows, so a bin below its floor is a warning."""
    below_floor = [width_bin for width_bin in bins if width_bin.coverage.estimate < width_bin.coverage_floor]
    worst = min(below_floor or bins, key=lambda width_bin: width_bin.coverage.estimate)
    text = (
        f"those {_format_width_range(worst)} wide contain the true value in "
        f"{format_percent(worst.coverage.estimate)} of rows, for a target of {worst.coverage_target:.1%}."
    )
    if below_floor:
        return Finding(topic="width_coverage", status="warn", text=f"Some intervals are too narrow: {text}")
    if not all(is_coverage_confirmed(width_bin.coverage, width_bin.coverage_target) for width_bin in bins):
        text = f"Too few rows to confirm that narrow and wide intervals are equally reliable. At worst, {text}"
        return Finding(topic="width_coverage", status="warn", text=text)
    text = f"Narrow and wide intervals are both reliable, within chance. At worst, {text}"
    return Finding(topic="width_coverage", status="pass", text=text)


def _format_width_range(width_bin: WidthBin) -> str:
    return f"{format_amount(width_bin.min_width)} to {format_amount(width_bin.max_width)}"


def _compute_widths(predictions: RegressionPredictions) -> NDArray[np.float64]:
    return predictions.prediction_interval[:, 1] - predictions.prediction_interval[:, 0]


def _compute_variances(predictions: RegressionPredictions) -> NDArray[np.float64]:
    return np.square(predictions.predictive_std, dtype=np.float64)
