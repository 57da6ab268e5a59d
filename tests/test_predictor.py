import numpy as np
import polars as pl
import pytest

import demur
from demur.errors import InputError, TooLargeError

FIELDS = [
    *("label", "probabilities", "std", "entropy", "mutual_information", "mc_error"),
    *("prediction_set", "novelty", "decision", "reasons"),
]


def test_frames_dicts_and_arrays_give_same_predictions(predictor, penguins):
    rows = penguins[[column.name for column in predictor.schema.columns]]
    expected = predictor.predict(rows)
    as_polars = pl.DataFrame(rows.astype(object).where(rows.notna(), None).to_dict("list"))
    for container in (as_polars, rows.to_dict("records"), as_polars.to_dicts(), as_polars.rows(), rows.to_numpy()):
        np.testing.assert_allclose(predictor.predict(container).probabilities, expected.probabilities, atol=1e-6)
    assert np.mean(expected.labels == penguins["species"]) > 0.98


def test_small_frame_matches_large_frame(predictor, penguins):
    expected = predictor.predict(penguins).probabilities
    for rows in (slice(0, 3), slice(3, 4), slice(0, 12)):
        np.testing.assert_allclose(predictor.predict(penguins[rows]).probabilities, expected[rows], atol=1e-3)


def test_prediction_fields_are_consistent(predictor, penguins):
    shuffled = penguins.apply(np.random.default_rng(0).permutation)
    predictions = predictor.predict(shuffled)
    assert {row["decision"] for row in predictions} == {"accept", "refer"}
    for row, frame_row in zip(predictions, predictions.to_frame().iter_rows(named=True), strict=True):
        probabilities = row["probabilities"]
        assert list(row) == FIELDS
        assert (
            row["label"] == row["prediction_set"][0] == max(probabilities, key=probabilities.get) == frame_row["label"]
        )
        assert row["prediction_set"] == sorted(row["prediction_set"], key=probabilities.get, reverse=True)
        assert (row["decision"] == "refer") == bool(row["reasons"]) == (frame_row["decision"] == "refer")
        assert 0 <= row["mutual_information"] <= row["entropy"]
        assert frame_row["prediction_set"] == "|".join(row["prediction_set"])
        assert frame_row["reasons"] == "|".join(":".join(filter(None, reason.values())) for reason in row["reasons"])
        assert frame_row["probability_Gentoo"] == pytest.approx(probabilities["Gentoo"])


def test_include_adds_draws_and_interval(predictor):
    predictions = predictor.predict([predictor.describe_model()["example"]], samples=200, include=["draws", "interval"])
    (row,) = predictions
    for name, draws in row["draws"].items():
        assert len(draws) == predictions.sample_count >= 200
        assert np.mean(draws) == pytest.approx(row["probabilities"][name], abs=1e-5)
        assert row["interval"][name] == pytest.approx(np.quantile(draws, [0.05, 0.95]), abs=1e-5)


def test_sample_count_is_at_least_default(predictor):
    assert (
        predictor.resolve_sample_count(1)
        == predictor.resolve_sample_count(None)
        == predictor.describe_model()["samples"]
    )


def test_samples_over_noise_limit_are_rejected(dense, monkeypatch):
    monkeypatch.setattr("demur.predictor.MAX_NOISE_SIZE", 195 * 1000)
    predictor = demur.load(dense)
    assert predictor.resolve_sample_count(1000) == 1000
    with pytest.raises(TooLargeError, match="1000"):
        predictor.resolve_sample_count(1001)


def test_reasons_keep_row_index_across_chunks(predictor):
    example = predictor.describe_model()["example"]
    rows = [example] * 5000 + [example | {"body_mass_g": 1e6}] + [example] * 10
    assert list(predictor.predict(rows).input_reasons) == [5000]


def test_empty_input_gives_no_predictions(predictor):
    assert list(predictor.predict([])) == []


@pytest.mark.parametrize("value", ["heavy", float("inf")])
def test_invalid_cell_error_names_row_and_column(predictor, value):
    with pytest.raises(InputError) as raised:
        predictor.predict([predictor.describe_model()["example"] | {"body_mass_g": value}])
    assert [(detail.row, detail.column) for detail in raised.value.details] == [(0, "body_mass_g")]


@pytest.mark.parametrize(("keyword", "value"), [("samples", 2000), ("include", ["weights"]), ("include", "draws")])
def test_invalid_option_error_names_keyword(predictor, keyword, value):
    with pytest.raises(InputError, match=keyword) as raised:
        predictor.predict([predictor.describe_model()["example"]], **{keyword: value})
    assert raised.value.code == "invalid_option"
