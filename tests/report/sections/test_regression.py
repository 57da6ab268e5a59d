import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import demur
from demur.predictor import Predictor
from demur.report.confidence_intervals import compute_lower_bound
from demur.train import refit
from support.evaluation_data import generate_prices, get_finding

pytestmark = pytest.mark.integration


@pytest.fixture(name="regressor", scope="module")
def create_regression_predictor(regression_model):
    return Predictor(regression_model, device="cpu")


def test_scores_match_metrics_of_predictions(regressor):
    frame = generate_prices(3000, seed=1)
    evaluation, predictions, prices = demur.check(regressor, frame), regressor.predict(frame), frame["price"].to_numpy()
    (low, high), errors = predictions.prediction_interval.T, np.abs(prices - predictions.mean)
    is_covered, miss_distances = (low <= prices) & (prices <= high), np.abs(prices - prices.clip(low, high))
    expected = {
        "rmse": np.sqrt(np.square(errors).mean()),
        "mae": errors.mean(),
        "nll": -norm.logpdf(prices, predictions.mean, predictions.predictive_std).mean(),
        "coverage": is_covered.mean(),
        "interval_score": (high - low + 20 * miss_distances).mean(),
    }
    assert {key: evaluation["scores"][key] for key in expected} == pytest.approx(expected, rel=1e-4)
    thirds = [is_covered[indices].mean() for indices in np.split(np.argsort(high - low), 3)]
    bins = evaluation["width_coverage"]
    assert [width_bin["coverage"]["estimate"] for width_bin in bins] == pytest.approx(thirds, abs=0.003)
    assert bins[0]["coverage_floor"] == compute_lower_bound(0.9, bins[0]["coverage"]["rows"], 3000, 3)
    assert evaluation["risk"][0]["error"] == pytest.approx(evaluation["scores"]["accepted_rmse"])
    assert evaluation["risk"][100]["error"] < 0.8 * evaluation["risk"][0]["error"]
    assert get_finding(evaluation, "coverage")["status"] == "pass"
    assert get_finding(evaluation, "error") is evaluation["scores"]["accepted_error"] is None


def test_constant_noise_undercovers_narrowest_third(regressor):
    frame = generate_prices(3000, seed=1)
    prices = regressor.predict(frame).mean + np.random.default_rng(0).normal(0, 14, 3000)
    evaluation = demur.check(regressor, frame.with_columns(price=prices), by="area")
    assert [entry["coverage"]["estimate"] < entry["coverage_floor"] for entry in evaluation["width_coverage"]] == [
        True,
        False,
        False,
    ]
    assert get_finding(evaluation, "width_coverage")["status"] == "warn"
    assert evaluation["subgroups"]["area"][0]["missed_targets"] == ["coverage"]


def test_single_row_has_one_width_bin(regressor):
    frame = generate_prices(1, seed=1)
    [width_bin] = demur.check(regressor, frame)["width_coverage"]
    assert width_bin["min_width"] == width_bin["max_width"]


def test_tolerance_defines_accepted_error(regression_model):
    model, frame = refit(regression_model, tolerance=30, max_error=0.1), generate_prices(3000, seed=1)
    predictions, evaluation = Predictor(model, device="cpu").predict(frame), demur.check(model, frame, device="cpu")
    is_error = np.abs(frame["price"].to_numpy() - predictions.mean) > 30
    assert evaluation["scores"]["accepted_error"] == pytest.approx(is_error[~predictions.referred].mean())
    assert "miss by more than 30" in evaluation["verdict"]["summary"][1]
    assert get_finding(evaluation, "error")["status"] != "fail"
    shifted = demur.check(model, frame.with_columns(pl.col("price") + 25), device="cpu")
    assert {get_finding(shifted, topic)["status"] for topic in ("error", "coverage")} == {"fail"}


def test_negative_label_counts_and_text_label_is_invalid(regressor):
    frame = generate_prices(4, seed=1).with_columns(price=pl.Series(["-1", "-2", "expensive", None]))
    rows = demur.check(regressor, frame)["rows"]
    assert [rows[key] for key in ("labeled", "unknown_class", "unlabeled")] == [2, 1, 1]


@pytest.mark.parametrize(("dropped_columns", "expected_text"), [((), "Interval score"), (("price",), "Estimated RMSE")])
def test_terminal_shows_regression_metrics(run_check, regression_model, tmp_path, dropped_columns, expected_text):
    regression_model.save(tmp_path / "model")
    result = run_check(generate_prices(300, seed=1).drop(dropped_columns), "--by", "district", model=tmp_path / "model")
    assert result.exit_code == 0
    assert all(text in result.stdout for text in (expected_text, "urban"))
