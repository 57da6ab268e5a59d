"""Regression from a table to predictions, through the Python interface."""

import numpy as np
import polars as pl
import pytest

import demur
from demur.errors import InputError
from demur.predictor import Predictor
from demur.train import fit, list_operating_points, refit
from support.synthetic_data import FAST_FIT_OPTIONS, generate_claims

pytestmark = pytest.mark.integration

TEST_TABLE = generate_claims(4000, seed=1)
AMOUNTS = TEST_TABLE["amount"].to_numpy()


@pytest.fixture(name="model", scope="module")
def train_claims_model():
    return fit(generate_claims(1500), "amount", **FAST_FIT_OPTIONS)


def test_saved_model_gives_documented_fields(model, tmp_path):
    model.save(tmp_path / "model")
    predictor = demur.load(tmp_path / "model")
    (row,) = predictor.predict(TEST_TABLE[:1], include=["draws", "interval"])
    assert predictor.describe_model()["task"] == "regression"
    assert list(row) == [
        *("mean", "std", "predictive_std", "prediction_interval", "entropy", "mutual_information", "mc_error"),
        *("novelty", "decision", "reasons", "interval", "draws"),
    ]
    assert (np.mean(row["draws"]), np.std(row["draws"])) == pytest.approx((row["mean"], row["std"]), rel=1e-3)
    assert (
        row["prediction_interval"][0]
        < row["interval"][0]
        < row["mean"]
        < row["interval"][1]
        < row["prediction_interval"][1]
    )
    assert 0 < row["std"] < row["predictive_std"]


def test_interval_covers_each_segment_and_adapts_its_width(model):
    predictions, is_fleet = Predictor(model).predict(TEST_TABLE), (TEST_TABLE["segment"] == "fleet").to_numpy()
    low, high = predictions.prediction_interval.T
    is_covered = (low <= AMOUNTS) & (high >= AMOUNTS)
    assert min(is_covered[is_fleet].mean(), is_covered[~is_fleet].mean()) > 0.83
    assert is_covered.mean() == pytest.approx(0.9, abs=0.035)
    assert (high - low)[is_fleet].mean() > 3 * (high - low)[~is_fleet].mean()
    assert np.array_equal(predictions.referred, predictions.input_flagged_mask)


def test_extreme_input_is_referred_and_never_gives_a_negative_amount(model):
    predictions = Predictor(model).predict([{"severity": value, "segment": "fleet"} for value in (-1e6, -3, 6, 1e30)])
    assert all({"code": "out_of_range", "column": "severity"} in row["reasons"] for row in predictions)
    assert (predictions.prediction_interval >= 0).all()
    assert np.isfinite(predictions.scores).all()


def test_refit_with_tolerance_bounds_accepted_error_without_a_table(model):
    tolerant = refit(model, tolerance="25%")
    predictions = Predictor(tolerant).predict(TEST_TABLE)
    is_error = np.abs(AMOUNTS - predictions.mean) > 0.25 * AMOUNTS
    assert is_error[~predictions.referred].mean() < 0.05 < 0.2 < is_error.mean()
    assert predictions.referred.mean() < 0.65
    assert any("max_error" in point.options for point in list_operating_points(tolerant))


def test_target_with_large_offset_keeps_its_precision():
    table = generate_claims(600).with_columns(amount=1e9 + pl.col("amount").log())
    predictions = Predictor(fit(table, "amount", **FAST_FIT_OPTIONS)).predict(TEST_TABLE)
    assert np.abs([row["mean"] - 1e9 for row in predictions] - np.log(AMOUNTS)).mean() < 0.3


def test_ambiguous_integer_target_requires_task_option():
    table = generate_claims(600).with_columns(amount=(10 * pl.col("amount").log()).round().cast(int))
    with pytest.raises(InputError, match="task"):
        fit(table, "amount")
    assert fit(table, "amount", task="regression", **FAST_FIT_OPTIONS).manifest.table.task == "regression"
