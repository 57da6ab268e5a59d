"""The rules and dashboard in deploy/, in a real Prometheus that scrapes a real two-worker server."""

import json
import math
import re
import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile

import httpx
import numpy as np
import polars as pl
import pytest
import yaml

from demur.train import fit
from support.external_programs import check_output, find_free_ports, start_program
from support.prerequisites import require_program
from support.server_process import ServerProcess, wait_until
from support.shared_data import ROOT, get_shared_path
from support.synthetic_data import FAST_FIT_OPTIONS, generate_loans

pytestmark = pytest.mark.integration

CONFIG_DIRECTORY = ROOT / "deploy/prometheus"
GROUP_BY_ALERT = {
    rule["alert"]: group["name"]
    for group in yaml.safe_load((CONFIG_DIRECTORY / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
MONITORING_DOC = ROOT / "docs/monitoring.md"
TRAINING_ROW_COUNT = 6000
ROWS_PER_REQUEST = 100
TIMEOUT_SECONDS = 120
API_KEY = "open-sesame"


class PrometheusClient:
    def __init__(self, client, assert_running):
        self._client, self._assert_running = client, assert_running

    def fetch_data(self, path, **params):
        response = self._client.get(f"/api/v1/{path}", params=params)
        assert response.is_success, response.text
        return response.json()["data"]

    def is_ready(self):
        self._assert_running()
        with suppress(httpx.TransportError):
            return self._client.get("/-/ready").is_success

    def query_series(self, expression, *label_names):
        """Return the value of each series, keyed by the tuple of its values for `label_names`."""
        result = self.fetch_data("query", query=expression)["result"]
        return {tuple(map(series["metric"].get, label_names)): float(series["value"][1]) for series in result}

    def query_sum(self, expression):
        """Return the sum over all series, or 0 if there are none."""
        return self.query_series(f"sum({expression})").get((), 0)

    def query_alert_history(self, start_time):
        """Return each (name, state, column) that an alert has had since the Unix time `start_time`."""
        seconds = int(time.time() - start_time)
        return set(self.query_series(f"last_over_time(ALERTS[{seconds}s])", "alertname", "alertstate", "column"))

    def wait_for_rules(self, row_count, model="adult"):
        """Wait until the recording rules include `row_count` rows of `model`, and the alerts are evaluated."""
        for record in ("model:demur_predictions:increase1h", "column:demur_column_values:increase1h"):
            query = f'min({record}{{model="{model}"}})'
            wait_until(lambda query=query: self.query_sum(query) >= row_count, TIMEOUT_SECONDS)
        for _ in range(2):
            previous = self._fetch_evaluation_times()
            wait_until(lambda previous=previous: not previous & self._fetch_evaluation_times(), TIMEOUT_SECONDS)

    def _fetch_evaluation_times(self):
        return {(group["name"], group["lastEvaluation"]) for group in self.fetch_data("rules")["groups"]}


@dataclass(frozen=True)
class Replay:
    """The requests and responses for the test rows, and the state of Prometheus before any other request."""

    start_time: float
    request_counts: Counter
    predictions: list
    totals: dict
    alert_history: set
    drift_distances: dict


def generate_dated_loans(row_count, seed, first_day, day_count):
    """Return loans whose regression target is `debt`, with a date column."""
    dates = np.datetime64(first_day) + np.random.default_rng(seed + 100).integers(0, day_count, row_count)
    return generate_loans(row_count, seed).drop("outcome").with_columns(issued=pl.Series(dates).cast(pl.String))


def request_predictions(client, frame, path="/predict"):
    response = client.post(path, json={"instances": frame.to_dicts()})
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


@pytest.fixture(name="rows", scope="module")
def read_test_rows():
    return pl.read_csv(get_shared_path("data/adult/test.csv.gz")).drop("target")


@pytest.fixture(name="adult_server", scope="module")
def start_adult_server(tmp_path_factory):
    require_program("prometheus")
    directory = tmp_path_factory.mktemp("models") / "adult"
    table = pl.read_csv(get_shared_path("data/adult/train.csv.gz")).head(TRAINING_ROW_COUNT)
    fit(table, "target", network="dense", hidden=[32], samples=16, max_error=0.05, device="cpu").save(directory)
    loans = generate_dated_loans(2000, 0, "2025-01-01", 365)
    fit(loans, "debt", tolerance="60%", device="cpu", **FAST_FIT_OPTIONS).save(directory.with_name("debt"))
    arguments = directory, directory.with_name("debt"), "--workers", 2, "--device", "cpu"
    with ServerProcess(*arguments, env={"DEMUR_API_KEY": API_KEY}) as server:
        server.client.headers["Authorization"] = f"Bearer {API_KEY}"
        yield server


@pytest.fixture(name="prometheus", scope="module")
def start_prometheus(adult_server, tmp_path_factory):
    """Prometheus with unchanged windows and thresholds, a 1 s interval, and each `for` in seconds, not minutes."""
    directory = tmp_path_factory.mktemp("prometheus")
    for name in ("records.yml", "start.sh"):
        shutil.copy(CONFIG_DIRECTORY / name, directory)
    alert_rules = (CONFIG_DIRECTORY / "alerts.yml").read_text()
    (directory / "alerts.yml").write_text(re.sub(r"for: (\d+)m", r"for: \1s", alert_rules))
    config = (CONFIG_DIRECTORY / "prometheus.yml").read_text().replace("15s", "1s")
    (directory / "prometheus.yml").write_text(config.replace("demur:8000", adult_server.url.removeprefix("http://")))
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    options = [
        f"DEMUR_API_KEY={API_KEY}",
        f"TMPDIR={directory}",
        directory / "start.sh",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address={address}",
    ]
    with (
        start_program("env", *options, log_path=directory / "log") as assert_running,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):
        prometheus = PrometheusClient(client, assert_running)
        wait_until(prometheus.is_ready, TIMEOUT_SECONDS)
        # Target discovery takes several seconds, during which DemurDown is correctly active.
        wait_until(lambda: prometheus.query_sum("up") == 1 and not prometheus.query_series("ALERTS"), TIMEOUT_SECONDS)
        yield prometheus


@pytest.fixture(name="replay", scope="module")
def replay_test_rows(adult_server, prometheus, rows):
    start_time, request_counts, predictions, client_by_worker = time.time(), Counter(), [], {}
    with ExitStack() as stack:

        def connect_to_both_workers():
            client = httpx.Client(
                base_url=adult_server.url, headers=adult_server.client.headers, timeout=60, trust_env=False
            )
            response = client.post("/predict", json={"instances": rows.head(1).to_dicts(), "monitor": False})
            request_counts["what_if", str(response.status_code)] += 1
            # A request ID starts with a prefix that identifies the worker, and a connection stays with its worker.
            if client_by_worker.setdefault(response.headers["x-request-id"].split("-")[0], client) is not client:
                client.close()
            else:
                stack.callback(client.close)
            return len(client_by_worker) == 2

        wait_until(connect_to_both_workers, TIMEOUT_SECONDS)
        clients = list(client_by_worker.values())
        for index, batch in enumerate(rows.iter_slices(ROWS_PER_REQUEST)):
            predictions += request_predictions(clients[index % 2], batch)
            request_counts["predict", "200"] += 1
        for client in clients:
            assert client.post("/predict", json={"instances": [{}]}).status_code == 422
            request_counts["predict", "422"] += 1
    wait_until(lambda: prometheus.query_sum("demur_requests_total") >= request_counts.total(), TIMEOUT_SECONDS)
    prometheus.wait_for_rules(len(rows))
    queries = {
        "requests": ("demur_requests_total > 0", "route", "status"),
        "predictions": ("demur_predictions_total > 0", "label", "decision"),
        "referrals": ("demur_referrals_total > 0", "reason"),
        "columns": ("sum by (column) (demur_column_values_total) > 0", "column"),
        "duration_count": ("sum(demur_request_duration_seconds_count)",),
        "entropy": ("sum(demur_predictive_entropy_sum)",),
        "expected_errors": ("sum(demur_expected_errors_total)",),
    }
    # A scrape timeout makes the series stale, so each query is retried until it returns data.
    totals = {name: wait_until(lambda query=query: prometheus.query_series(*query)) for name, query in queries.items()}
    drift_distances = prometheus.query_series("column:demur_drift:distance1h", "column")
    alert_history = prometheus.query_alert_history(start_time)
    return Replay(start_time, request_counts, predictions, totals, alert_history, drift_distances)


@pytest.fixture(name="drift_alerts", scope="module")
def replay_shifted_rows(adult_server, prometheus, rows, replay):
    """The drift alerts that fire after the test rows are sent again with `age` increased by 15."""

    def fetch_firing_drift_alerts():
        return [
            alert
            for alert in prometheus.fetch_data("alerts")["alerts"]
            if alert["labels"]["alertname"] == "DemurColumnDrift" and alert["state"] == "firing"
        ]

    for batch in rows.with_columns(pl.col("age") + 15).iter_slices(ROWS_PER_REQUEST):
        request_predictions(adult_server.client, batch)
    prometheus.wait_for_rules(2 * len(rows))
    return wait_until(fetch_firing_drift_alerts, TIMEOUT_SECONDS)


@pytest.fixture(name="regression_alerts", scope="module")
def replay_regression_rows(adult_server, prometheus, replay):
    """The alerts of the regression model after rows like its training rows, dated a month after the last one."""
    loans = generate_dated_loans(3000, 1, "2026-02-01", 1)
    predictions = request_predictions(adult_server.client, loans, "/models/debt/predict")
    assert Counter(prediction["decision"] for prediction in predictions)["accept"] > len(loans) / 2
    prometheus.wait_for_rules(len(loans), "debt")
    return prometheus.query_series('last_over_time(ALERTS{model="debt"}[1h])', "alertname")


@pytest.mark.parametrize("config_name", ["prometheus.yml", "kubernetes.yml"])
def test_configuration_and_rules_are_valid(config_name):
    output = check_output("promtool", "check", "config", CONFIG_DIRECTORY / config_name)
    assert f"{len(GROUP_BY_ALERT)} rules found" in output


def test_rule_unit_tests_pass():
    assert "SUCCESS" in check_output("promtool", "test", "rules", CONFIG_DIRECTORY / "tests.yml")


def test_every_alert_is_unit_tested_and_documented():
    assert set(re.findall(r"alertname: (\w+)", (CONFIG_DIRECTORY / "tests.yml").read_text())) == set(GROUP_BY_ALERT)
    assert set(re.findall(r"^\| `(Demur\w+)`", MONITORING_DOC.read_text(), re.M)) == set(GROUP_BY_ALERT)


def test_every_metric_is_documented(adult_server):
    exported_names = re.findall(r"^# TYPE (\w+)", adult_server.client.get("/metrics").text, re.M)
    assert set(re.findall(r"^\| `(demur_\w+)", MONITORING_DOC.read_text(), re.M)) == set(exported_names)


def test_totals_over_two_workers_match_responses(replay, rows):
    totals, predictions = replay.totals, replay.predictions
    assert len(predictions) == len(rows)
    assert totals["requests"] == dict(replay.request_counts)
    assert totals["duration_count"] == {(): replay.request_counts.total()}
    assert totals["predictions"] == Counter((prediction["label"], prediction["decision"]) for prediction in predictions)
    codes_by_row = [{reason["code"] for reason in prediction["reasons"]} for prediction in predictions]
    assert totals["referrals"] == Counter((code,) for codes in codes_by_row for code in codes)
    assert set(totals["columns"].values()) == {len(rows)}
    assert totals["entropy"][()] == pytest.approx(sum(prediction["entropy"] for prediction in predictions), rel=1e-3)
    expected_errors = sum(1 - prediction["probabilities"][prediction["label"]] for prediction in predictions)
    assert totals["expected_errors"][()] == pytest.approx(expected_errors, rel=1e-3)


def test_unshifted_rows_fire_no_alert(replay):
    # On a loaded machine a missed scrape can make a service alert pending. A model alert must not even be pending.
    assert not [
        (name, state) for name, state, _ in replay.alert_history if state == "firing" or "model" in GROUP_BY_ALERT[name]
    ]
    assert replay.drift_distances.keys() == replay.totals["columns"].keys()


def test_shifted_column_is_only_column_with_drift_alert(prometheus, replay, drift_alerts):
    (alert,) = drift_alerts
    assert "adult: column age has drifted" in alert["annotations"]["summary"]
    alert_history = prometheus.query_alert_history(replay.start_time)
    assert {column for name, _, column in alert_history if name == "DemurColumnDrift"} == {"age"}


def test_regression_rows_a_month_after_training_fire_no_model_alert(prometheus, regression_alerts):
    assert not [name for (name,) in regression_alerts if "model" in GROUP_BY_ALERT[name]]
    distances = prometheus.query_series('column:demur_drift:distance1h{model="debt"}', "column")
    assert distances["issued",] == pytest.approx(0, abs=1e-9)


@pytest.mark.usefixtures("drift_alerts", "regression_alerts")
@pytest.mark.parametrize("model", ["adult", "debt"])
def test_every_dashboard_query_returns_data(prometheus, model):
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/demur.json").read_text())
    variable_values = {"model": model, "column": "age", "__rate_interval": "10m"}

    def substitute_variables(expression):
        return re.sub(r"\$(\w+)", lambda match: variable_values[match[1]], expression)

    def has_data(expression):
        result = prometheus.fetch_data("query", query=substitute_variables(expression))["result"]
        print(expression, result)  # pytest shows this if the query never returns data.
        return result and all(math.isfinite(float(series["value"][1])) for series in result)

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label_name = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            params = {"match[]": substitute_variables(selector)}
            assert variable_values[variable["name"]] in prometheus.fetch_data(f"label/{label_name}/values", **params)
    sections = takewhile(lambda panel: model == "debt" or panel["title"] != "Regression", dashboard["panels"])
    panels = [panel for panel in sections if panel["type"] != "row"]
    assert panels
    for panel in panels:
        assert panel["targets"], panel["title"]
        for target in panel["targets"]:
            # Only `adult` has a firing alert.
            if model == "adult" or "ALERTS" not in target["expr"]:
                wait_until(lambda expression=target["expr"]: has_data(expression))


@pytest.mark.usefixtures("drift_alerts", "regression_alerts")
def test_every_rule_evaluates_on_exported_metrics(prometheus):
    rules = [rule for group in prometheus.fetch_data("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    # A rule that refers to a renamed metric is reported as healthy, and never fires.
    referenced_names = {name for rule in rules for name in re.findall(r"[\w:]*demur_[\w:]+", rule["query"])}
    assert referenced_names <= set(prometheus.fetch_data("label/__name__/values"))
