"""A classifier's section: each class against its own level, and the realized cost."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.decision.metrics import ClassificationMetrics
from demur.decision.policy import ClassificationPolicy
from demur.predictions import ClassificationPredictions
from demur.report.confidence_intervals import Proportion
from demur.report.curves import compute_entropy_bins, compute_reliability_bins
from demur.report.findings import CONFIRMATION_FACTOR
from demur.report.formatting import (
    NO_VALUE,
    TextMetric,
    TextTable,
    format_amount,
    format_list,
    format_percent,
    format_proportion,
    quote_name,
)
from demur.report.results import ClassResult, CostResult, Evaluation, Finding, Topic
from demur.report.sections.base import TaskSection
from demur.table.parsing.normalization import format_row_count

ROUNDING_TOLERANCE = 1e-9
"""A rate that equals its limit must not exceed it through rounding."""


class ClassificationSection(TaskSection[ClassificationPolicy, ClassificationPredictions]):
    coverage_statement = "The prediction set (the classes that the model cannot rule out) contains the true class"

    @property
    def error_phrase(self) -> str:
        return "are wrong"

    @property
    def calibration_row_count(self) -> int:
        return sum(self._calibration_row_counts)

    def get_coverage_target(self, mask: NDArray[np.bool_]) -> tuple[float, float]:
        weights = np.bincount(self.labels[mask], self.sample.weights[mask], len(self.task.classes))
        fractions = weights / weights.sum()
        # Each class has its own threshold, so the variances of their coverages add with these squared fractions.
        row_count = 1 / (np.square(fractions) / np.maximum(self._calibration_row_counts, 1)).sum()
        return float(fractions @ self._coverage_targets), float(row_count) if self.policy.calibrated else 0

    def compute_details(self) -> dict[str, Any]:
        labeled, classes = self.labeled_predictions, self._class_results
        # With miss costs the label may not be the most probable class, which calibration refers to.
        is_correct = labeled.probabilities.argmax(1) == self.labels
        return {
            "classes": classes,
            "coverage_floors": {name: result.coverage_floor for name, result in classes.items() if result.coverage},
            "cost": self._cost,
            "reliability": compute_reliability_bins(labeled.probabilities.max(1), is_correct, self.sample),
            "entropy": compute_entropy_bins(labeled.entropy, self.outcomes.is_error, self.sample.weights),
        }

    def assess_details(self) -> Iterator[Finding]:
        classes = self._class_results
        miss_rates = {
            name: result.coverage and _compute_complement(result.coverage) for name, result in classes.items()
        }
        yield assess_class_rates("class_coverage", "left out of their prediction set", miss_rates, classes)
        if self.policy.max_error is not None and not self.outcomes.referred.all():
            error_rates = {name: result.wrongly_accepted for name, result in classes.items()}
            yield assess_class_rates("class_error", "accepted as another class", error_rates, classes)
        if self._cost:
            yield assess_cost(self._cost)

    def summarize_details(self) -> Iterator[str]:
        rates = [
            (result.wrongly_accepted.estimate, name)
            for name, result in self._class_results.items()
            if result.wrongly_accepted
        ]
        if rates and (worst := max(rates))[0]:
            target = self._class_results[worst[1]].wrongly_accepted_target
            yield (
                f"The worst class is {quote_name(worst[1])}: {format_percent(worst[0])} of its rows are accepted as "
                "another class"
                + (", for which there is no target." if target is None else f"; the target is at most {target:.1%}.")
            )
        if self._cost:
            yield f"Mistakes and reviews cost {format_amount(self._cost.realized)} per row."

    @staticmethod
    def format_metrics(evaluation: Evaluation) -> Iterator[TextMetric]:
        if isinstance(scores := evaluation.scores, ClassificationMetrics):
            yield TextMetric("Accuracy", format_percent(scores.accuracy), "with nothing referred")
            yield TextMetric("Coverage", format_percent(scores.coverage), "sets with the true class")
            yield TextMetric("Set size", f"{scores.set_size:.2f}", "classes, on average")
            yield TextMetric(
                "Calibration error", format_percent(scores.calibration_error), "probability against accuracy"
            )
            yield TextMetric("Log loss", f"{scores.log_loss:.4f}", "lower is better")
            yield TextMetric("Brier score", f"{scores.brier:.4f}", "lower is better")

    @staticmethod
    def format_tables(evaluation: Evaluation) -> Iterator[tuple[str, TextTable]]:
        if not isinstance(scores := evaluation.scores, ClassificationMetrics):
            return
        if cost := evaluation.cost:
            costs = {"this model": cost.realized, **_list_baseline_costs(cost)}
            cost_rows = [(name, format_amount(amount)) for name, amount in costs.items()]
            yield "cost", TextTable("Cost", ("Decision rule", "Cost per row"), cost_rows)
        header = ("True class", "Rows", "Wrongly accepted", "Limit", "Coverage", "Target", "Referred", "Set size")
        rows = [
            (
                name,
                f"{metrics.rows:,}",
                format_proportion(result.wrongly_accepted),
                format_percent(result.wrongly_accepted_target),
                format_proportion(result.coverage),
                format_percent(result.coverage_target),
                format_percent(metrics.referred),
                NO_VALUE if metrics.set_size is None else f"{metrics.set_size:.2f}",
            )
            for (name, result), metrics in zip(evaluation.classes.items(), scores.classes.values(), strict=True)
        ]
        yield "classes", TextTable("Scores per class", header, rows)

    def _get_predicted_values(self) -> NDArray[np.intp]:
        return self.predictions.label_indices

    @property
    def _coverage_targets(self) -> tuple[float, ...]:
        return self.policy.class_coverage or (self.policy.coverage,) * len(self.task.classes)

    @property
    def _calibration_row_counts(self) -> tuple[int, ...]:
        return self.policy.class_calibration_rows or (0,) * len(self.task.classes)

    @cached_property
    def _class_results(self) -> dict[str, ClassResult]:
        outcomes, comparison_count, results = self.outcomes, len(np.unique(self.labels)), {}
        is_wrongly_accepted = outcomes.is_error & ~outcomes.referred
        levels = zip(self.task.classes, self._coverage_targets, self._calibration_row_counts, strict=True)
        for index, (name, target, calibration_row_count) in enumerate(levels):
            coverage = self.sample.estimate_subset_proportion(outcomes.is_covered, in_class := self.labels == index)
            results[name] = ClassResult(
                coverage_target=target,
                calibration_rows=calibration_row_count,
                coverage=coverage,
                coverage_floor=coverage.compute_floor(target, calibration_row_count, comparison_count)
                if coverage
                else None,
                wrongly_accepted=self.sample.estimate_subset_proportion(is_wrongly_accepted, in_class),
                wrongly_accepted_target=None if self.policy.max_error is None else round(1 - target, 12),
            )
        return results

    @cached_property
    def _cost(self) -> CostResult | None:
        if self.policy.miss_costs is None or not self.has_labels:
            return None
        miss_costs, review_cost = np.array(self.policy.miss_costs)[self.labels], self.policy.review_cost
        label_costs = miss_costs * self.outcomes.is_error
        is_most_probable_wrong = self.labeled_predictions.probabilities.argmax(1) != self.labels
        # Without a review cost a referral has no price, so a row that is referred for its input pays for its label.
        costs = label_costs if review_cost is None else np.where(self.outcomes.referred, review_cost, label_costs)
        return CostResult(
            realized=self.sample.compute_mean(costs),
            always_refer=review_cost,
            never_refer=self.sample.compute_mean(label_costs),
            most_probable_label=self.sample.compute_mean(miss_costs * is_most_probable_wrong),
        )


def assess_class_rates(
    topic: Topic, event: str, rates: dict[str, Proportion | None], classes: dict[str, ClassResult]
) -> Finding:
    """Test each class's rate of an event that its prediction set threshold bounds by 1 - `coverage_target`.

    Args:
        topic: The finding's topic.
        event: Completes "its rows are ...".
        rates: By class, the rate, or None for a class without labeled rows.
        classes: By class, the target and the floor.
    """
    failures, unconfirmed, passes = [], {}, []
    for name, rate in rates.items():
        result, quoted_name = classes[name], quote_name(name)
        if rate is None or result.coverage_floor is None:
            unconfirmed[name] = "none in the table"
            continue
        limit = 1 - result.coverage_target
        text = f"{format_percent(rate.estimate)} of {format_row_count(rate.rows)}, for a target of at most {limit:.1%}"
        if rate.estimate > 1 - result.coverage_floor + ROUNDING_TOLERANCE:
            failures.append(f"{quoted_name} ({text})")
        elif not result.coverage_target:
            unconfirmed[name] = "too few were held out in training to set a target"
        elif rate.high > CONFIRMATION_FACTOR * limit:
            unconfirmed[name] = text
        else:
            passes.append((rate.estimate - limit, f"{quoted_name} ({text})"))
    if failures:
        return Finding(topic=topic, status="fail", text=f"Too many rows are {event} in {format_list(failures)}.")
    if unconfirmed:
        names = format_list([quote_name(name) for name in unconfirmed])
        details = format_list(
            [f"{quote_name(name)}: {text}" if len(unconfirmed) > 1 else text for name, text in unconfirmed.items()],
            "; ",
        )
        text = f"Too few rows of {names} to confirm that they are rarely {event} ({details})."
        return Finding(topic=topic, status="warn", text=text)
    excess, worst = max(passes)
    text = f"No class has too many rows {event}. The worst is {worst}"
    return Finding(
        topic=topic, status="pass", text=text + ("; chance explains the gap." if excess > ROUNDING_TOLERANCE else ".")
    )


def assess_cost(cost: CostResult) -> Finding:
    """The policy promises no cost, so a cheaper baseline is a warning."""
    baselines = _list_baseline_costs(cost)
    comparison = ", ".join(f"{format_amount(amount)} to {name}" for name, amount in baselines.items())
    text = f"The cost per row is {format_amount(cost.realized)}, against {comparison}."
    if cost.realized <= min(baselines.values()) + ROUNDING_TOLERANCE:
        return Finding(topic="cost", status="pass", text=text)
    return Finding(topic="cost", status="warn", text=f"{text} A simpler rule was cheaper on this table.")


def _list_baseline_costs(cost: CostResult) -> dict[str, float]:
    costs = {
        "always refer": cost.always_refer,
        "never refer": cost.never_refer,
        "take the most probable label": cost.most_probable_label,
    }
    return {name: amount for name, amount in costs.items() if amount is not None}


def _compute_complement(proportion: Proportion) -> Proportion:
    return Proportion.from_estimate(1 - proportion.estimate, proportion.rows, proportion.effective_rows)
