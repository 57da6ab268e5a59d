"""The evaluation of a trained model, through `demur check`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

import demur
from demur.batch_prediction import predict_file
from demur.train import refit
from support.evaluation_data import get_finding
from support.html_injection_data import (
    CATEGORIES,
    CATEGORY,
    CLASSES,
    DATE,
    NUMBER,
    TARGET,
    fit_model,
    generate_table,
    generate_training_table,
)

pytestmark = pytest.mark.integration


def get_drifted_columns(evaluation):
    return [drift["column"] for drift in evaluation["drift"] if drift["drifted"]]


def replace_cells(frame, column, row_indices, value):
    return frame.with_columns(frame[column].cast(pl.String).scatter(row_indices, value))


def flip_labels(frame, stride):
    flipped = pl.col(TARGET).replace(CLASSES, CLASSES[::-1])
    return frame.with_columns(pl.when(pl.int_range(pl.len()) % stride == 0).then(flipped).otherwise(TARGET))


def test_scores_match_metrics_of_predictions(evaluate_frame, model_directory):
    frame = generate_table(3000, seed=1)
    evaluation, predictions = evaluate_frame(frame), demur.load(model_directory, device="cpu").predict(frame)
    labels = np.array([predictions.classes.index(name) for name in frame[TARGET]])
    accepted_mask, scores = ~predictions.referred, evaluation["scores"]
    assert scores["log_loss"] == pytest.approx(log_loss(labels, predictions.probabilities), abs=1e-4)
    assert scores["brier"] == pytest.approx(2 * brier_score_loss(labels, predictions.probabilities[:, 1]), abs=1e-4)
    assert scores["accuracy"] == pytest.approx(accuracy_score(labels, predictions.label_indices))
    assert scores["accepted_error"] == pytest.approx((predictions.label_indices != labels)[accepted_mask].mean())
    assert scores["coverage"] == pytest.approx(predictions.prediction_set_mask[np.arange(3000), labels].mean())
    assert evaluation["expected"] == pytest.approx(
        {
            "error": 1 - predictions.confidence.mean(),
            "accepted_error": 1 - predictions.confidence[accepted_mask].mean(),
            "referred": predictions.referred.mean(),
            "referred_for_input": predictions.input_flagged_mask.mean(),
        },
        abs=1e-5,
    )


def test_conservatively_calibrated_model_passes(evaluate_frame, model_directory, tmp_path):
    calibration = flip_labels(generate_table(4000, seed=7), stride=25)
    refit(model_directory, calibration, max_error=0.1).save(tmp_path / "model")
    evaluation = evaluate_frame(generate_table(3000, seed=1), model=tmp_path / "model")
    assert {finding["status"] for finding in evaluation["verdict"]["findings"]} == {"pass"}
    assert evaluation["verdict"]["status"] == "pass"
    assert not evaluation["is_training_table"]


def test_curves_are_consistent_with_scores(evaluate_frame):
    evaluation = evaluate_frame(generate_table(3000, seed=1))
    scores = evaluation["scores"]
    gaps = [entry["row_count"] * abs(entry["confidence"] - entry["accuracy"]) for entry in evaluation["reliability"]]
    assert sum(gaps) / 3000 == pytest.approx(scores["calibration_error"], abs=1e-6)
    operating_point = min(evaluation["risk"], key=lambda point: abs(point["referral_rate"] - scores["referred"]))
    assert operating_point["error"] == pytest.approx(scores["accepted_error"], abs=0.003)
    for key in ("correct_fraction", "incorrect_fraction"):
        assert sum(entry[key] for entry in evaluation["entropy"]) == pytest.approx(1)


def test_terminal_output_starts_with_verdict(run_check, evaluate_frame):
    frame = generate_table(3000, seed=1)
    output, evaluation = run_check(frame).stdout, evaluate_frame(frame)
    assert evaluation["verdict"]["headline"] in output.splitlines()[0]
    assert f"{evaluation['scores']['log_loss']:.4f}" in output
    assert f"{evaluation['expected']['accepted_error']:.1%}" in output
    assert all(name in output for name in (*CLASSES, NUMBER))


def test_flipped_labels_fail_error_and_coverage(evaluate_frame):
    evaluation = evaluate_frame(flip_labels(generate_table(3000, seed=2), stride=5))
    assert evaluation["verdict"]["status"] == "fail"
    assert {get_finding(evaluation, topic)["status"] for topic in ("error", "coverage", "class_coverage")} == {"fail"}


def test_small_table_neither_passes_nor_fails_error_target(evaluate_frame):
    confident_rows = generate_table(400, seed=3).filter(pl.col(NUMBER).abs().is_between(1.5, 2)).head(10)
    with_error, without_error = evaluate_frame(flip_labels(confident_rows, stride=10)), evaluate_frame(confident_rows)
    assert with_error["scores"]["accepted_error"] > with_error["thresholds"]["max_error"]
    assert get_finding(with_error, "error")["status"] == get_finding(without_error, "error")["status"] == "warn"
    assert "too few rows" in get_finding(without_error, "error")["text"]


@pytest.mark.parametrize("row_count", [1, 15, 100, 1000])
def test_rows_from_training_distribution_rarely_drift_or_fail(evaluate_frame, row_count):
    evaluations = [evaluate_frame(generate_table(row_count, seed)) for seed in range(10, 20)]
    assert [column for evaluation in evaluations for column in get_drifted_columns(evaluation)] == []
    # A model that meets its targets fails 1% to 2% of tables.
    assert sum(evaluation["verdict"]["status"] == "fail" for evaluation in evaluations) <= 1


@pytest.mark.parametrize(
    ("column", "expression"),
    [
        (NUMBER, pl.col(NUMBER) + 0.6),
        (NUMBER, pl.when(pl.int_range(pl.len()) % 4 > 0).then(NUMBER)),
        (CATEGORY, pl.col(CATEGORY).replace(CATEGORIES[0], "renamed")),
    ],
    ids=["shifted", "missing", "renamed"],
)
def test_only_modified_column_drifts(evaluate_frame, column, expression):
    evaluation = evaluate_frame(generate_table(1000, seed=4).with_columns(expression))
    assert get_drifted_columns(evaluation) == [column] == [evaluation["drift"][0]["column"]]
    assert get_finding(evaluation, "drift")["status"] == "warn"


def test_sentinel_values_below_drift_limit_are_attributed_to_column(evaluate_frame):
    evaluation = evaluate_frame(replace_cells(generate_table(1000, seed=4), NUMBER, range(50), "-999"))
    assert get_drifted_columns(evaluation) == []
    assert get_finding(evaluation, "input")["status"] == "warn"
    assert NUMBER in get_finding(evaluation, "input")["text"]


@pytest.mark.parametrize(
    "remove_labels",
    [lambda frame: frame.drop(TARGET), lambda frame: frame.with_columns(pl.lit(None).alias(TARGET))],
    ids=["absent_column", "empty_column"],
)
def test_unlabeled_table_has_drift_and_expected_error_but_no_scores(evaluate_frame, remove_labels):
    frame = generate_table(3000, seed=5)
    labeled, unlabeled = evaluate_frame(frame), evaluate_frame(remove_labels(frame))
    assert [unlabeled[key] for key in ("scores", "coverage_floors", "reliability", "entropy")] == [None, {}, [], []]
    assert unlabeled["risk"] == [point | {"error": None} for point in labeled["risk"]]
    assert (unlabeled["drift"], unlabeled["expected"]) == (labeled["drift"], labeled["expected"])
    assert unlabeled["expected"]["error"] == pytest.approx(1 - labeled["scores"]["accuracy"], abs=0.02)
    assert "labels" in unlabeled["verdict"]["headline"]


def test_shuffled_subset_of_training_table_is_detected(evaluate_frame):
    evaluation = evaluate_frame(generate_training_table().sample(fraction=0.8, shuffle=True, seed=0))
    assert evaluation["is_training_table"]
    assert "training table" in evaluation["verdict"]["headline"]


def test_invalid_rows_are_counted_and_command_fails(run_check):
    frame = replace_cells(generate_table(500, seed=6), NUMBER, [7, 8], "forty")
    frame = replace_cells(replace_cells(frame, TARGET, [3], "maybe"), TARGET, [20, 21, 22], None)
    result = run_check(frame, "--json")
    evaluation = json.loads(result.stdout)
    expected_counts = {"total": 500, "labeled": 494, "unlabeled": 3, "unknown_class": 1, "unreadable": 2}
    assert expected_counts.items() <= evaluation["rows"].items()
    assert evaluation["scores"]["rows"] == 494
    assert evaluation["verdict"]["status"] != "pass"
    assert result.exception.code == "invalid_row"
    assert "3 of 500 rows" in str(result.exception)
    assert "row 3" in str(result.exception)


@pytest.mark.parametrize(
    ("frame", "expected_code", "expected_value"),
    [
        (generate_table(0, seed=0), "empty_table", "table.csv"),
        (replace_cells(generate_table(2, seed=0), NUMBER, [0, 1], "forty"), "invalid_row", "forty"),
        (generate_table(5, seed=0).drop(CATEGORY), "missing_column", CATEGORY),
    ],
    ids=["no_rows", "unreadable_rows", "missing_column"],
)
def test_table_without_readable_row_raises(run_check, frame, expected_code, expected_value):
    error = run_check(frame).exception
    assert error.code == expected_code
    assert expected_value in str(error)


def test_budget_finding_follows_referral_rate(evaluate_frame, model_directory, tmp_path):
    refit(model_directory, generate_table(2000, seed=7), refer_rate=0.2).save(tmp_path / "model")
    frame = generate_table(2000, seed=8)
    assert get_finding(evaluate_frame(frame, model=tmp_path / "model"), "budget")["status"] == "pass"
    boundary_rows = frame.filter(pl.col(NUMBER).abs() < 0.7)
    assert get_finding(evaluate_frame(boundary_rows, model=tmp_path / "model"), "budget")["status"] == "fail"


def test_model_that_refers_every_row_fails(run_check, evaluate_frame, model_directory, tmp_path):
    refit(model_directory, generate_table(100, seed=7), max_error=0.001).save(tmp_path / "model")
    evaluation = evaluate_frame(generate_table(1000, seed=8), model=tmp_path / "model")
    assert evaluation["scores"]["accepted_error"] is evaluation["expected"]["accepted_error"] is None
    assert "refers every row" in get_finding(evaluation, "policy")["text"]
    assert evaluation["verdict"]["headline"].startswith("Nothing is decided")
    result = run_check(generate_table(1000, seed=8), "--fail-on", "fail", model=tmp_path / "model")
    assert result.exit_code == 3
    assert "expected -" not in result.stdout


def test_table_whose_every_row_is_referred_fails(evaluate_frame):
    verdict = evaluate_frame(generate_table(200, seed=8).with_columns(pl.col(NUMBER) + 1000))["verdict"]
    assert (verdict["status"], verdict["findings"][0]["topic"]) == ("fail", "policy")
    assert verdict["headline"].startswith("Nothing is decided")


@pytest.mark.parametrize(
    ("frame", "expected_exit_codes"),
    [(generate_table(3, seed=1), [0, 0, 3]), (flip_labels(generate_table(500, seed=1), stride=2), [0, 3, 3])],
    ids=["warn", "fail"],
)
def test_fail_on_sets_exit_status(run_check, frame, expected_exit_codes):
    results = [run_check(frame, "--json", *options) for options in ((), ("--fail-on", "fail"), ("--fail-on", "warn"))]
    assert [result.exit_code for result in results] == expected_exit_codes
    assert len({result.stdout for result in results}) == 1


def test_referred_share_equals_that_of_predict_with_selective_labels_and_unreadable_rows(model_directory, tmp_path):
    frame, predictor = generate_table(3000, seed=9), demur.load(model_directory, device="cpu")
    has_label = predictor.predict(frame).referred | (np.arange(3000) % 10 == 0)
    frame = replace_cells(frame, TARGET, np.flatnonzero(~has_label), None)
    replace_cells(frame, NUMBER, range(600), "forty").write_csv(tmp_path / "table.csv")
    summary = predict_file(predictor, tmp_path / "table.csv", tmp_path / "scores.csv")
    evaluation, expected = demur.check(predictor, tmp_path / "table.csv"), summary.referred_count / 3000
    assert evaluation["scores"]["referred"] == evaluation["expected"]["referred"] == pytest.approx(expected)
    assert evaluation["verdict"]["summary"][0].startswith(f"{expected:.1%}")
    assert evaluation["risk"][0]["referral_rate"] >= 0.2 - 1e-9
    assert (evaluation["label_selection"]["kind"], evaluation["verdict"]["status"]) == ("by_decision", "warn")


def test_absent_label_column_is_named_with_candidates(evaluate_frame):
    evaluation = evaluate_frame(generate_table(500, seed=1).rename({TARGET: "outcome"}))
    assert evaluation["verdict"]["status"] == "warn"
    assert all(word in evaluation["verdict"]["headline"] for word in (TARGET, "absent"))
    assert '("outcome")' in get_finding(evaluation, "table")["text"]


@pytest.mark.parametrize("day_count", [400, 3650])
def test_later_dates_neither_drift_nor_are_referred(evaluate_frame, day_count):
    frame = generate_table(2000, seed=4).with_columns(pl.col(DATE) + pl.duration(days=day_count))
    evaluation = evaluate_frame(frame)
    assert [drift["shift"] for drift in evaluation["drift"] if drift["column"] == DATE] == [0]
    assert get_finding(evaluation, "drift")["status"] == get_finding(evaluation, "input")["status"] == "pass"
    assert get_drifted_columns(evaluate_frame(replace_cells(frame, DATE, range(1000), None))) == [DATE]


def test_python_check_returns_json_output_for_every_kind_of_argument(evaluate_frame, model_directory, tmp_path):
    frame = generate_table(300, seed=1)
    expected = evaluate_frame(frame, "--by", CATEGORY)
    assert demur.check(model_directory, tmp_path / "table.csv", by=[CATEGORY], device="cpu") == expected
    for model, table in (
        (demur.load(model_directory, device="cpu"), frame),
        (fit_model(), pd.DataFrame(frame.to_dicts())),
    ):
        evaluation = demur.check(model, table, by=CATEGORY, device="cpu", report=tmp_path / "report.html")
        assert evaluation | {"table": "table.csv", "model": "injection"} == expected
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("options", "expected_code", "expected_value"),
    [
        ({"by": "site"}, "missing_column", "by option"),
        ({"weight": "site"}, "missing_column", "weight option"),
        ({"group": "site"}, "missing_column", "group option"),
        ({"weight": NUMBER}, "invalid_row", "non-negative"),
        ({"wieght": "site"}, "invalid_option", "wieght"),
    ],
)
def test_invalid_option_raises(model_directory, options, expected_code, expected_value):
    with pytest.raises(demur.DemurError) as caught:
        demur.check(model_directory, generate_table(50, seed=1), device="cpu", **options)
    assert caught.value.code == expected_code
    assert expected_value in str(caught.value)


def test_copied_rows_do_not_narrow_intervals_or_cause_drift(evaluate_frame):
    frame = generate_table(40, seed=1)
    original, copied = evaluate_frame(frame), evaluate_frame(pl.concat([frame] * 50))
    assert copied["rows"]["copies"] == 49 * 40
    for name, interval in original["intervals"].items():
        assert copied["intervals"][name] == pytest.approx(interval | {"rows": 50 * interval["rows"]})
    assert [drift["limit"] for drift in copied["drift"]] == pytest.approx(
        [drift["limit"] for drift in original["drift"]]
    )


def test_frequent_values_are_not_copies(evaluate_frame, tmp_path):
    model = fit_model()
    fingerprint = model.manifest.record.fingerprint.model_copy(update={"duplicate_fraction": 0.9})
    record = model.manifest.record.model_copy(update={"fingerprint": fingerprint})
    replace(model, manifest=model.manifest.model_copy(update={"record": record})).save(tmp_path / "model")
    frame = generate_table(1000, seed=1).with_columns(pl.col(NUMBER).sign(), pl.col(DATE).first())
    assert evaluate_frame(frame, model=tmp_path / "model")["rows"]["copies"] == 0


def test_weight_and_group_default_to_recorded_columns(evaluate_frame, tmp_path):
    model, weights = fit_model(), np.arange(1000) % 5
    record = model.manifest.record.model_copy(update={"weight_column": "exposure", "group_column": "customer"})
    replace(model, manifest=model.manifest.model_copy(update={"record": record})).save(tmp_path / "model")
    frame = generate_table(1000, seed=1).sort(NUMBER).with_columns(exposure=weights, customer=np.arange(1000) // 20)
    evaluation, plain = evaluate_frame(frame, model=tmp_path / "model"), evaluate_frame(frame)
    assert evaluation["intervals"] == evaluate_frame(frame, "--weight", "exposure", "--group", "customer")["intervals"]
    predictions = demur.load(tmp_path / "model", device="cpu").predict(frame)
    is_correct = np.array(predictions.labels) == frame[TARGET].to_numpy()
    assert evaluation["scores"]["accuracy"] == pytest.approx(np.average(is_correct, weights=weights))
    assert evaluation["expected"]["referred"] == pytest.approx(np.average(predictions.referred, weights=weights))
    assert evaluation["intervals"]["referred"]["effective_rows"] < 150
    assert plain["intervals"]["referred"]["effective_rows"] == 1000
    without_group = evaluate_frame(frame.drop("customer"), model=tmp_path / "model")
    assert '"customer"' in get_finding(without_group, "table")["text"]


def test_terminal_shows_subgroups_cost_and_guarantees_as_plain_text(run_check, model_directory, tmp_path):
    refit(model_directory, miss_cost={CLASSES[0]: 5}, review_cost=0.5).save(tmp_path / "model")
    frame = generate_table(600, seed=1).with_columns(pl.Series("site\x1b[2J", ["[red]a", "b\x1b[31m"] * 300))
    output = run_check(frame, "--by", "site\x1b[2J", model=tmp_path / "model").stdout
    assert "\x1b" not in output
    guarantees = demur.load(tmp_path / "model", device="cpu").task.describe_guarantees()
    for text in ("[red]a", "b\\x1b[31m", "always refer", "never refer", "most probable label", *guarantees):
        assert text in output
