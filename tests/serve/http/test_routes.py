"""Routing, model descriptions, and request headers."""

import pytest

import demur
from support.server_process import read_response


@pytest.mark.parametrize(
    ("headers", "status", "code", "header_name"),
    [
        ({"Content-Encoding": "gzip"}, 400, "unsupported_header", "Content-Encoding"),
        ({"X-Timeout-Ms": "soon"}, 422, "invalid_option", "X-Timeout-Ms"),
    ],
)
def test_unsupported_header_error_names_header(server, rows, assert_error, headers, status, code, header_name):
    response = read_response(server.send_request(rows[:1], headers=headers))
    assert header_name in assert_error(response, status, code)["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/predict", 405, "method_not_allowed"),
        ("POST", "/model", 405, "method_not_allowed"),
        ("GET", "/unknown", 404, "not_found"),
        ("GET", "/assets/unknown.css", 404, "not_found"),
        ("GET", "/models/absent", 404, "not_found"),
        ("POST", "/models/absent/predict", 404, "not_found"),
    ],
)
def test_routing_error_returns_json_with_code(server, assert_error, method, path, status, code):
    assert_error(server.client.request(method, path), status, code)


def test_model_description_has_valid_example_row(server, predictor):
    model = server.client.get("/model").json()
    assert (model["name"], model["version"]) == ("penguins", predictor.version)
    assert model["classes"] == list(predictor.schema.classes)
    expected_columns = [(column.name, column.kind) for column in predictor.schema.columns]
    assert [(column["name"], column["kind"]) for column in model["columns"]] == expected_columns
    assert model.keys() >= {"device", "thresholds", "held_out", "task", "guarantees", "provenance"}
    assert server.predict([model["example"]])[0]["label"] in model["classes"]


def test_each_model_is_served_under_its_name(server, dense, rows, assert_predictions):
    assert [model["name"] for model in server.client.get("/models").json()["models"]] == ["penguins", "dense"]
    assert server.client.get("/models/penguins").json() == server.client.get("/model").json()
    connections = [server.send_request(rows, f"/models/{name}/predict") for name in ("dense", "penguins")]
    dense_body, example_body = (read_response(connection).json() for connection in connections)
    assert (example_body["model"], dense_body["model"]) == ("penguins", "dense")
    assert_predictions(example_body["predictions"], rows)
    assert_predictions(dense_body["predictions"], rows, demur.load(dense, device="cpu"))
