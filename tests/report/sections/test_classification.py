import numpy as np
import pytest

from demur.report.confidence_intervals import compute_lower_bound
from support.evaluation_data import create_rows, get_finding

CLASSES = ("Adelie", "Chinstrap", "Gentoo")
CLASS_TOPICS = ("class_coverage", "class_error")
COST_POLICY_FIELDS = {"max_error": None, "confidence_threshold": 0.0, "miss_costs": (1, 10, 1)}


def list_named_classes(finding):
    return [name for name in CLASSES if name in finding["text"]]


def test_coverage_floors_use_each_class_level_and_number_of_classes_with_rows(evaluate_rows):
    levels = {"class_coverage": (0.9, 0.875, 0.9), "class_calibration_rows": (300, 7, 300)}
    evaluation = evaluate_rows(*create_rows((100, 1000), (100, 500)), **levels)
    assert evaluation.coverage_floors == {
        "Adelie": compute_lower_bound(0.9, 1000, 300, 2),
        "Chinstrap": compute_lower_bound(0.875, 500, 7, 2),
    }
    assert evaluation.classes["Chinstrap"].wrongly_accepted_target == 0.125
    assert '87.5% for "Chinstrap"' in " ".join(evaluation.guarantees)
    assert "12.5%" in evaluation.verdict.summary[-1]
    assert "89.2%" in get_finding(evaluation, "coverage")["text"]


@pytest.mark.parametrize("topic", CLASS_TOPICS)
def test_class_finding_fails_and_names_only_class_beyond_floor(evaluate_rows, topic):
    allowed_count = round(1000 * (1 - compute_lower_bound(0.9, 1000, 5000, 3)))
    evaluation = evaluate_rows(*create_rows((allowed_count, 1000), (allowed_count + 1, 1000), (0, 1000)))
    finding = get_finding(evaluation, topic)
    assert (finding["status"], list_named_classes(finding)) == ("fail", ["Chinstrap"])


def test_referred_error_is_not_wrongly_accepted(evaluate_rows):
    probabilities, labels = create_rows((0, 1000), (300, 1000), (0, 1000))
    probabilities[1000:1300] = (0.7, 0.15, 0.15)
    evaluation = evaluate_rows(probabilities, labels)
    assert [get_finding(evaluation, topic)["status"] for topic in CLASS_TOPICS] == ["fail", "pass"]


@pytest.mark.parametrize("rare_counts", [(2, 2), (0, 2), (0, 0)], ids=["both_missed", "none_missed", "absent"])
def test_class_with_few_rows_is_not_confirmed(evaluate_rows, rare_counts):
    evaluation = evaluate_rows(*create_rows((0, 1000), (0, 1000), rare_counts))
    assert evaluation.verdict.status == "warn"
    for topic in CLASS_TOPICS:
        assert get_finding(evaluation, topic)["text"].startswith('Too few rows of "Gentoo" to confirm')


def test_class_without_established_level_is_not_confirmed(evaluate_rows):
    evaluation = evaluate_rows(*create_rows((0, 1000), (0, 1000), (900, 1000)), class_coverage=(0.9, 0.9, 0.0))
    finding = get_finding(evaluation, "class_coverage")
    assert (finding["status"], list_named_classes(finding)) == ("warn", ["Gentoo"])


@pytest.mark.parametrize(("review_cost", "expected_realized"), [(0.4, 0.1), (None, 0.125), (0.001, 0.001)])
def test_realized_cost_is_compared_with_baselines(evaluate_rows, review_cost, expected_realized):
    # The label of the first two rows is the costly class, which is not the most probable.
    probabilities = np.tile([(0.7, 0.3, 0), (0.7, 0.3, 0), *[(0.99, 0.005, 0.005)] * 6], (50, 1))
    labels = np.tile([0, 1, 0, 0, 0, 0, 0, 0], 50)
    evaluation = evaluate_rows(probabilities, labels, review_cost=review_cost, **COST_POLICY_FIELDS)
    assert evaluation.cost.model_dump() == pytest.approx(
        {"realized": expected_realized, "always_refer": review_cost, "never_refer": 0.125, "most_probable_label": 1.25}
    )
    assert get_finding(evaluation, "cost")["status"] == "pass"


def test_cost_above_baseline_warns(evaluate_rows):
    evaluation = evaluate_rows(*create_rows((0, 500), (100, 500)), review_cost=0.5, **COST_POLICY_FIELDS)
    assert (evaluation.cost.realized, get_finding(evaluation, "cost")["status"]) == (1, "warn")
