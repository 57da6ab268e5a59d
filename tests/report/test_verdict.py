import numpy as np
import pytest

from support.evaluation_data import create_rows, create_sample, generate_calibrated_rows, get_finding

CALIBRATED_POLICY_FIELDS = {"max_error": 0.08, "set_thresholds": (0.27, 0.27, 0.27)}
"""On `generate_calibrated_rows`, this covers 90% of each class, and 7% of the accepted rows are errors."""


def get_statuses(evaluation):
    return {finding.status for finding in evaluation.verdict.findings}


@pytest.mark.parametrize(
    ("options", "expected_findings", "expected_headline"),
    [
        ({}, [], "Use the model: it meets its targets"),
        ({"drifted": True}, [("drift", "warn")], "read the warnings"),
        ({"guarantee": "none"}, [("policy", "warn")], "read the warnings"),
        ({"confidence_threshold": None}, [("policy", "fail")], "Nothing is decided"),
        ({"confidence_threshold": 1.0}, [("policy", "fail")], "Nothing is decided"),
        ({"label_stride": 2}, [("table", "warn")], "read the warnings"),
        ({"label_stride": 2, "error_count": 90}, [("error", "fail"), ("table", "warn")], "Do not use the model"),
        (
            {"confidence_threshold": 1.0, "refer_rate": 0.1, "max_error": None},
            [("policy", "fail"), ("budget", "fail")],
            "Nothing is decided",
        ),
        ({"label_stride": None}, [("table", "warn"), ("error", "warn")], "no labels"),
        (
            {"label_stride": None, "drifted": True},
            [("table", "warn"), ("error", "warn"), ("drift", "warn")],
            "no labels",
        ),
        ({"is_training_table": True, "error_count": 90}, [("error", "fail"), ("table", "warn")], "training table"),
    ],
)
def test_verdict_has_status_of_most_severe_finding(evaluate_rows, options, expected_findings, expected_headline):
    options = dict(options)
    probabilities, labels = create_rows(*[(options.pop("error_count", 0), 1000)] * 3)
    stride = options.pop("label_stride", 1)
    labels = np.where(stride is not None and np.arange(3000) % stride == 0, labels, -1)
    verdict = evaluate_rows(probabilities, labels, **options).verdict
    findings = [(finding.topic, finding.status) for finding in verdict.findings]
    assert findings[: len(expected_findings)] == expected_findings
    assert {status for _, status in findings[len(expected_findings) :]} == {"pass"}
    assert verdict.status == findings[0][1]
    assert expected_headline in verdict.headline


def test_summary_states_share_referred_and_error_with_their_targets(evaluate_rows):
    probabilities, labels = create_rows((30, 500), (0, 250), (0, 250))
    probabilities[-250:] = (0.25, 0.25, 0.5)
    referred, error, worst_class = evaluate_rows(probabilities, labels).verdict.summary
    assert all(value in referred for value in ("25.0%", "250 of 1,000"))
    assert all(value in error for value in ("4.0%", "5.0%"))
    assert all(value in worst_class for value in ('"Adelie"', "6.0%", "10.0%"))
    assert "30.0%" in evaluate_rows(probabilities, labels, max_error=None, refer_rate=0.3).verdict.summary[0]


def test_rate_without_target_is_in_summary_and_has_no_finding(evaluate_rows):
    evaluation = evaluate_rows(*create_rows(*[(400, 1000)] * 3), max_error=None, refer_rate=0.1)
    assert get_finding(evaluation, "error") is get_finding(evaluation, "class_error") is None
    assert all(value in evaluation.verdict.summary[1] for value in ("40.0%", "no target"))


def test_summary_without_labels_calls_error_an_estimate(evaluate_rows):
    probabilities, labels = create_rows((0, 1000))
    summary = evaluate_rows(probabilities, np.full_like(labels, -1)).verdict.summary
    assert all(value in summary[1] for value in ("unknown", "estimate", "1.0%"))


@pytest.mark.parametrize("copy_count", [1, 100])
def test_three_distinct_rows_are_too_few_for_any_finding_to_pass(evaluate_rows, copy_count):
    probabilities, labels = create_rows(*[(0, copy_count)] * 3)
    evaluation = evaluate_rows(probabilities, labels, create_sample(len(labels), groups=labels, copies=labels))
    assert "too few rows to tell" in evaluation.verdict.headline
    assert get_statuses(evaluation) == {"warn"}


@pytest.mark.parametrize(("row_count", "expected_status"), [(1, "warn"), (4, "warn"), (5, "fail")])
def test_referring_every_row_fails_unless_chance_explains_it(evaluate_rows, row_count, expected_status):
    assert evaluate_rows([(0.5, 0.3, 0.2)] * row_count, [0] * row_count).verdict.status == expected_status


def test_labels_selected_by_decision_are_named_and_reweighted(evaluate_rows):
    probabilities, labels = generate_calibrated_rows(20_000, seed=0)
    complete = evaluate_rows(probabilities, labels, **CALIBRATED_POLICY_FIELDS)
    has_label = (probabilities.max(1) < 0.8) | (np.arange(20_000) % 10 == 0)
    selective = evaluate_rows(probabilities, np.where(has_label, labels, -1), **CALIBRATED_POLICY_FIELDS)
    assert (complete.verdict.status, selective.verdict.status) == ("pass", "warn")
    assert "selective" in get_finding(selective, "table")["text"]
    assert selective.scores.referred == complete.scores.referred
    assert selective.scores.coverage == pytest.approx(complete.scores.coverage, abs=0.015)
    assert selective.scores.accuracy == pytest.approx(complete.scores.accuracy, abs=0.015)


def test_labels_selected_by_decision_rarely_fail_sound_model(evaluate_rows):
    statuses = []
    for seed in range(20):
        probabilities, labels = generate_calibrated_rows(1500, seed)
        has_label = (probabilities.max(1) < 0.8) | (np.arange(1500) % 10 == 0)
        evaluation = evaluate_rows(probabilities, np.where(has_label, labels, -1), **CALIBRATED_POLICY_FIELDS)
        statuses.append(evaluation.verdict.status)
    assert statuses.count("fail") <= 1


def test_labels_selected_by_decision_fail_unsound_model(evaluate_rows):
    probabilities, labels = generate_calibrated_rows(5000, seed=0)
    has_label = (probabilities.max(1) < 0.8) | (np.arange(5000) % 10 == 0)
    evaluation = evaluate_rows(probabilities, np.where(has_label, labels[::-1], -1), **CALIBRATED_POLICY_FIELDS)
    assert get_finding(evaluation, "error")["status"] == "fail"


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda probabilities: probabilities.max(1) < 0.8,
        lambda probabilities: probabilities.max(1) >= 0.8,
        lambda probabilities: probabilities.max(1) < 0.9,
        lambda probabilities: probabilities.argmax(1) == 1,
    ],
    ids=["only_referred", "only_accepted", "least_confident", "one_predicted_class"],
)
def test_labels_that_cannot_be_reweighted_neither_pass_nor_fail(evaluate_rows, select_rows):
    probabilities, labels = generate_calibrated_rows(5000, seed=0)
    labels = np.where(select_rows(probabilities), labels, -1)
    evaluation = evaluate_rows(probabilities, labels, **CALIBRATED_POLICY_FIELDS)
    assert evaluation.verdict.status == "warn"
    assert "selective" in evaluation.verdict.headline
    assert {get_finding(evaluation, topic)["status"] for topic in ("error", "coverage", "class_coverage")} == {"warn"}
