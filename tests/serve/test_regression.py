"""Regression models behind /predict, the OpenAPI document and the metrics, beside a classifier."""

import numpy as np
import pytest

import demur
from support.server_process import ServerProcess
from support.shared_data import ROOT

ROWS = [{"area": area, "region": "north", "sold": "2025-06-01"} for area in (30, 80, 130, 180, 9000)]
DEFAULT_FIELDS = ["mean", "std", "predictive_std", "prediction_interval", "entropy", "mutual_information", "mc_error"]
DEFAULT_FIELDS += ["novelty", "decision", "reasons"]


@pytest.fixture(name="server", scope="module")
def start_server(regression_models):
    with ServerProcess(*regression_models, ROOT / "tests/artifact/formats/1-rank1") as server:
        yield server


def test_response_matches_python_and_openapi(server, regression_models):
    predictions, expected = server.predict(ROWS, monitor=False), demur.load(regression_models[0]).predict(ROWS)
    schema = server.client.get("/openapi.json").json()["components"]["schemas"]["RegressionPrediction"]
    assert list(predictions[0]) == schema["required"] == DEFAULT_FIELDS
    for name in ("mean", "prediction_interval", "predictive_std"):
        np.testing.assert_allclose([row[name] for row in predictions], getattr(expected, name), rtol=1e-4)
    assert [row["decision"] for row in predictions] == expected.decisions
    assert {"code": "out_of_range", "column": "area"} in predictions[-1]["reasons"]


def test_model_description_has_task_guarantees_and_provenance(server):
    model = server.client.get("/model").json()
    assert (model["task"], model["classes"], model["thresholds"]["tolerance"]) == ("regression", [], 20_000)
    assert model["guarantees"]
    assert model["provenance"]["parent_version"] == server.client.get("/models/plain").json()["version"]
    assert server.predict([model["example"]], monitor=False)


def test_histograms_match_responses_and_resolve_target_scale(server):
    predictions = server.predict(ROWS[:2]) + server.predict(ROWS[2:4], include=["draws"])
    observations = {
        "predicted_mean": [row["mean"] for row in predictions],
        "prediction_interval_width": [np.ptp(row["prediction_interval"]) for row in predictions],
        "sample_spread": [row["std"] for row in predictions],
        "predictive_entropy": [row["entropy"] for row in predictions],
    }
    for name, values in observations.items():
        assert server.get_metric(f"demur_{name}_count", model="price") == len(values)
        assert server.get_metric(f"demur_{name}_sum", model="price") == pytest.approx(sum(values), rel=1e-4)
        low, high = ("5.0", "15.0") if name == "predictive_entropy" else ("1.0", "1000000.0")
        assert [server.get_metric(f"demur_{name}_bucket", model="price", le=le) for le in (low, high)] == [0, 4]
    assert 0 <= server.get_metric("demur_expected_errors_total", model="price") < 4


@pytest.mark.parametrize(
    ("name", "expected_models"),
    [
        ("demur_expected_errors_total", {"price", "1-rank1"}),
        ("demur_max_error", {"price", "1-rank1"}),
        ("demur_predicted_mean_count", {"price", "plain"}),
        ("demur_reference_interval_width", {"price", "plain"}),
        # The held-out referral rate of a format 1 model predates two of its acceptance rules.
        ("demur_reference_referral_share", {"price", "plain"}),
    ],
)
def test_metric_is_exposed_only_where_it_is_defined(server, name, expected_models):
    lines = [line for line in server.client.get("/metrics").text.splitlines() if line.startswith(name + "{")]
    assert {line.partition('model="')[2].partition('"')[0] for line in lines} == expected_models
