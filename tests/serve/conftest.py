import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest

from demur.train import fit, refit
from support.server_process import ServerProcess, wait_until
from support.synthetic_data import FAST_FIT_OPTIONS

PROBABILITY_TOLERANCE = 1e-3
"""The documented tolerance for one row's probabilities across batches, workers and interfaces."""


class FaultInjector:
    """Controls the servers that run fault_injection.py, through flag files in `directory`."""

    def __init__(self, directory):
        self._directory = directory

    def create_server(self, *args, **settings):
        """Return a server that, by default, runs inference on the executor thread, as it does with a GPU."""
        env = {f"DEMUR_{name.upper()}": value for name, value in ({"inline_seconds": 0} | settings).items()}
        launcher = sys.executable, str(Path(__file__).with_name("fault_injection.py"))
        return ServerProcess(*args, env=env | {"FAULT_DIRECTORY": self._directory}, launcher=launcher)

    @contextmanager
    def inject_fault(self, name, argument=""):
        (self._directory / "batch_sizes").write_text("")
        (self._directory / "temporary").write_text(str(argument))
        (self._directory / "temporary").rename(self._directory / name)
        try:
            yield
        finally:
            (self._directory / name).unlink()

    def read_batch_sizes(self):
        """Return the row count of each batch that has started since the last `inject_fault`."""
        return [int(line) for line in (self._directory / "batch_sizes").read_text().split()]

    @contextmanager
    def block_executor(self, server, row):
        """Block the executor in the batch of a request for `row`, and yield that request's connection."""
        with self.inject_fault("block"):
            connection = server.send_request([row])
            wait_until(self.read_batch_sizes)
            yield connection


@pytest.fixture(name="faults", scope="module")
def create_fault_injector(tmp_path_factory):
    return FaultInjector(tmp_path_factory.mktemp("faults"))


@pytest.fixture(name="rows", scope="session")
def load_example_rows(penguins):
    """The example model's table as JSON rows, including its missing values."""
    return json.loads(penguins.drop(columns="species").to_json(orient="records"))


@pytest.fixture(name="assert_predictions", scope="session")
def create_prediction_assertion(predictor):
    def assert_predictions(predictions, rows, reference=predictor, **options):
        """Assert that `predictions` equal those of the `reference` predictor through the Python API."""
        for actual, expected in zip(predictions, reference.predict(rows, **options), strict=True):
            assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=PROBABILITY_TOLERANCE)

    return assert_predictions


@pytest.fixture(name="assert_error", scope="session")
def create_error_assertion():
    def assert_error(response, status, code):
        """Assert that `response` is a documented error with this `status` and `code`, and return its body."""
        assert response.status_code == status, response.text
        assert response.headers["content-type"] == "application/json"
        assert ("retry-after" in response.headers) == (status == 503)
        body = response.json()
        assert body.keys() == {"error", "code", "details"}
        assert body["code"] == code
        return body

    return assert_error


@pytest.fixture(name="generate_traffic", scope="session")
def create_traffic_generator(rows):
    @contextmanager
    def generate_traffic(server, client_count=3):
        """Send single-row requests until the block ends or the port closes. Yield a growing list of (row, response).

        A request that is accepted and gets no response fails the test.
        """
        exchanges, stop_event = [], threading.Event()

        def run_client():
            with httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client:
                while not stop_event.wait(0.002):
                    row = rows[len(exchanges) % len(rows)]
                    try:
                        exchanges.append((row, response := client.post("/predict", json={"instances": [row]})))
                    except httpx.ConnectError:
                        return
                    if response.status_code == 503:
                        stop_event.wait(int(response.headers["retry-after"]) * 2)

        with ThreadPoolExecutor(client_count) as pool:
            futures = [pool.submit(run_client) for _ in range(client_count)]
            try:
                wait_until(lambda: len(exchanges) > 10)
                yield exchanges
            finally:
                stop_event.set()
            for future in futures:
                future.result()

    return generate_traffic


@pytest.fixture(name="escaped_model", scope="session")
def train_escaped_model(tmp_path_factory):
    """The directory of a model whose names need escaping, and whose only column has fractional category codes."""
    column = 'do"se\\\n%d'
    table = [{column: (0.1, 0.2, 0.3)[index % 3], "y": ('a"%s', "b\\é")[index % 3 == 0]} for index in range(90)]
    directory = tmp_path_factory.mktemp("models") / 'esc"aped %s'
    fit(table, "y", network="dense", hidden=[8], categorical=[column], use=[column], samples=16).save(directory)
    return directory


@pytest.fixture(name="regression_models", scope="session")
def train_regression_models(tmp_path_factory):
    """The directories of `price`, which has a tolerance, and `plain`, which has none. Both have a date column."""
    generator, row_count = np.random.default_rng(0), 600
    area, days = generator.uniform(20, 200, row_count).round(1), generator.integers(0, 365, row_count)
    table = pl.DataFrame(
        {
            "area": area,
            "region": generator.choice(["north", "south"], row_count),
            "sold": np.datetime64("2025-01-01") + days,
            "price": 1000 * area + generator.normal(0, 5000, row_count),
        }
    )
    model, directory = fit(table, "price", **FAST_FIT_OPTIONS), tmp_path_factory.mktemp("models")
    model.save(directory / "plain")
    refit(model, tolerance=20_000).save(directory / "price")
    return directory / "price", directory / "plain"
