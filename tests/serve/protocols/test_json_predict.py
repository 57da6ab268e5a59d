"""The documented request and response bodies of `POST /predict`."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

DEFAULT_FIELDS = {"label", "probabilities", "std", "entropy", "mutual_information", "mc_error"}
DEFAULT_FIELDS |= {"prediction_set", "novelty", "decision", "reasons"}


def post_body(server, body, **options):
    return server.client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body), **options)


def test_response_has_documented_fields(server, predictor, rows):
    body = post_body(server, {"instances": rows}).json()
    predictions = body.pop("predictions")
    calibrated = predictor.manifest.policy.calibrated
    samples = predictor.resolve_sample_count(None)
    assert body == {"model": "penguins", "version": predictor.version, "samples": samples, "calibrated": calibrated}
    assert len(predictions) == len(rows)
    for row in predictions:
        probabilities = row["probabilities"]
        assert row.keys() == DEFAULT_FIELDS
        assert probabilities[row["label"]] == max(probabilities.values())
        assert sum(probabilities.values()) == pytest.approx(1, abs=1e-4)
        assert row["entropy"] == pytest.approx(
            -sum(value * math.log(value) for value in probabilities.values() if value), abs=1e-4
        )
        assert row["label"] in row["prediction_set"]
        assert row["decision"] == ("refer" if row["reasons"] else "accept")


def test_prediction_is_independent_of_batch_and_load(server, rows, assert_predictions):
    assert_predictions(server.predict(rows), rows)
    assert_predictions([server.predict([row])[0] for row in rows[::20]], rows[::20])
    with ThreadPoolExecutor(16) as pool:
        assert_predictions([prediction for (prediction,) in pool.map(lambda row: server.predict([row]), rows)], rows)


def test_largest_request_returns_all_rows_in_order(server, rows, assert_predictions):
    request_rows = (rows * 30)[:10_000]
    assert_predictions(server.predict(request_rows), request_rows)


def test_list_row_uses_model_column_order(server, rows):
    names = [column["name"] for column in server.client.get("/model").json()["columns"]]
    assert server.predict([[rows[0][name] for name in names]]) == server.predict(rows[:1])


def test_samples_is_rounded_up_and_reported(server, predictor, rows, assert_predictions):
    for samples in (1, 101, 1024):
        body = post_body(server, {"instances": rows[:3], "samples": samples}).json()
        assert (
            body["samples"]
            == predictor.resolve_sample_count(samples)
            >= max(samples, predictor.resolve_sample_count(None))
        )
        assert_predictions(body["predictions"], rows[:3], samples=samples)


def test_include_adds_interval_and_draws(server, predictor, rows):
    (row,) = server.predict(rows[:1], include=["interval", "draws"])
    for name, draws in row["draws"].items():
        assert len(draws) == predictor.resolve_sample_count(None)
        assert min(draws) <= row["interval"][name][0] <= row["interval"][name][1] <= max(draws)
        assert sum(draws) / len(draws) == pytest.approx(row["probabilities"][name], abs=1e-4)


def test_extra_keys_case_and_whitespace_do_not_change_prediction(server, rows):
    variant_row = rows[0] | {"island": rows[0]["island"].upper() + " ", "notes": {"any": ["thing"]}}
    assert server.predict([variant_row]) == server.predict(rows[:1])


@pytest.mark.parametrize(
    ("column", "cell", "code"),
    [
        ("island", None, "missing_value"),
        ("island", "Atlantis", "unknown_category"),
        ("body_mass_g", 3e38, "out_of_range"),
    ],
)
def test_unusual_value_is_predicted_and_referred(server, rows, column, cell, code):
    (row,) = server.predict([rows[0] | {column: cell}])
    assert {"code": code, "column": column} in row["reasons"]
    assert row["decision"] == "refer"
    assert sum(row["probabilities"].values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("cell", ["heavy", math.nan, math.inf, -1e39, 10**400, True, [1], {}, "x\ud800"], ids=ascii)
def test_invalid_cell_returns_422_with_row_and_column(server, rows, assert_error, cell):
    error = assert_error(
        post_body(server, {"instances": [rows[0], rows[1] | {"body_mass_g": cell}]}), 422, "invalid_row"
    )
    assert [(detail["row"], detail["column"]) for detail in error["details"]] == [(1, "body_mass_g")]


def test_missing_column_and_wrong_row_length_are_reported(server, rows, assert_error):
    incomplete_row = {name: cell for name, cell in rows[0].items() if name != "sex"}
    error = assert_error(post_body(server, {"instances": [incomplete_row, [1, 2]]}), 422, "invalid_row")
    assert [(detail["row"], detail["column"]) for detail in error["details"]] == [(0, "sex"), (1, None)]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        *((body, "invalid_json") for body in (b"", b"{", b"\xff\xfe\x00")),
        *((body, "invalid_input") for body in (b"[]", b"null", b"{}", b'{"instances": []}')),
    ],
)
def test_body_without_rows_returns_422(server, assert_error, body, code):
    assert_error(post_body(server, body), 422, code)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("samples", value) for value in (0, 1025, 1.5, "8", True, math.nan, math.inf, 10**400)),
        *(("include", value) for value in ("draws", ["all"], [["draws"]])),
        ("monitor", 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_option_returns_422_with_its_name(server, rows, assert_error, name, value):
    assert name in assert_error(post_body(server, {"instances": rows[:1], name: value}), 422, "invalid_option")["error"]


def test_unknown_or_misplaced_option_returns_422_with_its_name(server, rows, assert_error):
    response = post_body(server, {"instances": rows[:1], "monitr": False})
    assert "monitr" in assert_error(response, 422, "invalid_option")["error"]
    response = post_body(server, {"instances": rows[:1]}, params={"monitor": "false"})
    assert "monitor" in assert_error(response, 422, "invalid_option")["error"]
