from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

import demur
from support.server_process import ServerProcess

ROW_HISTOGRAMS = ("predictive_entropy", "mutual_information", "sample_spread", "novelty")
REQUEST_HISTOGRAMS = ("request_duration_seconds", "queue_wait_seconds", "inference_duration_seconds", "batch_rows")


@pytest.fixture(name="server", scope="module")
def start_server(example, escaped_model):
    with ServerProcess(example, escaped_model) as server:
        yield server


def scrape_families(server):
    return {family.name: family for family in text_string_to_metric_families(server.client.get("/metrics").text)}


def test_documented_metrics_exist_at_start_up_with_model_label(server, escaped_model):
    metric_types = dict.fromkeys(
        ("requests", "predictions", "referrals", "expected_errors", "column_values"), "counter"
    )
    metric_types |= dict.fromkeys(ROW_HISTOGRAMS + REQUEST_HISTOGRAMS, "histogram")
    metric_types |= dict.fromkeys(("column_reference_share", "queue_rows", "model_info"), "gauge")
    families = scrape_families(server)
    for name, metric_type in metric_types.items():
        assert families[f"demur_{name}"].type == metric_type
        assert {sample.labels["model"] for sample in families[f"demur_{name}"].samples} == {
            "penguins",
            escaped_model.name,
            *[""] * (name == "requests"),
        }
    assert families["demur_request_duration_seconds"].samples[0].labels["le"] == "0.0001"


def test_totals_match_responses_and_exclude_unmonitored_rows(server, rows):
    request_rows = [*rows, rows[0] | {"island": "Atlantis", "body_mass_g": 1e6, "bill_depth_mm": 1e3}]
    predictions = server.predict(request_rows)
    server.predict(rows[:7], monitor=False)
    server.client.post("/predict", json={"instances": [[]]})

    def get_total(name, **labels):
        return server.get_metric(f"demur_{name}", model="penguins", **labels)

    for route, status in (("predict", "200"), ("what_if", "200"), ("predict", "422")):
        assert get_total("requests_total", route=route, status=status) == 1
    assert get_total("requests_total") == get_total("request_duration_seconds_count") == 3
    assert get_total("batch_rows_sum") == len(request_rows) + 7
    for (label, decision), count in Counter((row["label"], row["decision"]) for row in predictions).items():
        assert get_total("predictions_total", label=label, decision=decision) == count
    for code, count in Counter(
        code for row in predictions for code in {reason["code"] for reason in row["reasons"]}
    ).items():
        assert get_total("referrals_total", reason=code) == count
    expected_errors = sum(1 - row["probabilities"][row["label"]] for row in predictions)
    assert get_total("expected_errors_total") == pytest.approx(expected_errors, abs=1e-3)
    assert get_total("predictive_entropy_sum") == pytest.approx(sum(row["entropy"] for row in predictions), abs=1e-3)
    assert {get_total(f"{name}_count") for name in ROW_HISTOGRAMS} == {len(request_rows)}
    assert get_total("column_values_total", column="island") == len(request_rows)
    assert get_total("column_reference_share", column="island") == pytest.approx(1)
    assert all(sample.labels["bin"].isdigit() for sample in scrape_families(server)["demur_column_values"].samples)


def test_label_values_preserve_quotes_backslashes_and_newlines(server, escaped_model):
    schema = demur.load(escaped_model, device="cpu").schema
    server.client.post(f"/models/{escaped_model.name}/predict", json={"instances": [[0.1], [0.2]]}).raise_for_status()
    assert server.get_metric("demur_column_values_total", model=escaped_model.name, column=schema.columns[0].name) == 2
    assert [server.get_metric("demur_predictions_total", label=label) for label in schema.classes] == [1, 1]
