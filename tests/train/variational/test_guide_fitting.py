"""What the fitted guides learn from tables whose generating process is known."""

import numpy as np
import polars as pl
import pytest

from demur.predictor import Predictor
from demur.train import fit
from support.synthetic_data import FAST_FIT_OPTIONS

pytestmark = pytest.mark.integration

ROW_COUNT = 1000
SIGNAL, NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
GRID = np.linspace(-1.5, 1.5, 31)


def fit_and_predict(targets, options=FAST_FIT_OPTIONS, **columns):
    """Return the predictions on `GRID` of a model of `targets` given `SIGNAL`."""
    model = fit(pl.DataFrame({"signal": SIGNAL, "target": targets, **columns}), "target", **options)
    return Predictor(model).predict(pl.DataFrame({"signal": GRID}))


@pytest.mark.parametrize("options", [FAST_FIT_OPTIONS, {"hidden": [16], "samples": 8}], ids=["dense", "rank1"])
def test_regression_learns_mean_and_noise_of_skewed_prices(options):
    predictions = fit_and_predict(1e4 * np.exp(SIGNAL + 0.3 * NOISE - 0.3**2 / 2), options)
    assert np.abs(np.log(predictions.mean / (1e4 * np.exp(GRID)))).mean() < 0.1
    assert predictions.predictive_std[-1] > 4 * predictions.predictive_std[0]
    assert (predictions.std < 0.7 * predictions.predictive_std).all()


def test_regression_ignores_gross_outliers_and_large_offset():
    predictions = fit_and_predict(1e9 + np.where(np.arange(ROW_COUNT) % 50, SIGNAL + 0.2 * NOISE, 1e4))
    assert np.abs(predictions.mean - 1e9 - GRID).mean() < 0.08
    assert np.median(predictions.predictive_std) < 0.5


@pytest.mark.parametrize("heavy_sign", [1, -1])
def test_regression_follows_heavily_weighted_rows(heavy_sign):
    signs = np.resize([1, -1], ROW_COUNT)
    predictions = fit_and_predict(
        2 * SIGNAL + signs + 0.1 * NOISE,
        FAST_FIT_OPTIONS | {"weight": "weight"},
        weight=np.where(signs == heavy_sign, 4.0, 1.0),
    )
    assert (predictions.mean - 2 * GRID).mean() == pytest.approx(0.6 * heavy_sign, abs=0.15)


@pytest.mark.parametrize("heavy_class", ["a", "b"])
def test_classification_follows_heavily_weighted_rows(heavy_class):
    labels = np.where(2 * SIGNAL + NOISE > 0, "a", "b")
    predictions = fit_and_predict(
        labels, FAST_FIT_OPTIONS | {"weight": "weight"}, weight=np.where(labels == heavy_class, 4.0, 1.0)
    )
    assert predictions[len(GRID) // 2]["probabilities"][heavy_class] == pytest.approx(0.8, abs=0.08)
