"""A real server process, for tests and benchmarks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families


def wait_until(condition, timeout=30):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} seconds"
        time.sleep(0.02)
    return result


def read_response(connection):
    """Read the response from `connection`, and close the connection."""
    with closing(connection):
        response = connection.getresponse()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


class ServerProcess:
    """`demur serve ARGS` on a free loopback port. `launcher` replaces `python -m demur`."""

    def __init__(self, *args, env=None, launcher=(sys.executable, "-m", "demur"), port=0):
        self._command = [*launcher, "serve", *map(str, args), "--port", str(port)]
        self._env = os.environ | {name: str(value) for name, value in (env or {}).items()}

    def __enter__(self):
        self._log_directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._log_directory.name) / "log"
        with self._log_path.open("wb") as log_file:
            self.process = subprocess.Popen(self._command, env=self._env, stderr=log_file, start_new_session=True)
        self.client = httpx.Client(timeout=60, trust_env=False)
        try:
            self.url = self.client.base_url = wait_until(self._find_url, 120)
            wait_until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log_directory.cleanup()

    def _find_url(self):
        assert self.process.poll() is None, self.read_log()
        match = re.search(r"Listening on (http://[^\"]+)", self.read_log())
        return match and match[1]

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self.client.get("/health/ready").is_success

    def read_log(self):
        return self._log_path.read_text()

    def read_log_records(self):
        """Return the parsed log lines, except an incomplete last line."""
        return [json.loads(line) for line in self.read_log().split("\n")[:-1]]

    def list_processes(self):
        root_process = psutil.Process(self.process.pid)
        return [root_process, *root_process.children(recursive=True)]

    def get_resident_bytes(self):
        """Return the resident set size, summed over the process and its descendants."""
        return sum(process.memory_info().rss for process in self.list_processes())

    def open_connection(self):
        """Return a new connection, for a test that controls each step of a request."""
        return HTTPConnection(self.client.base_url.host, self.client.base_url.port, timeout=60)

    def open_socket(self, data=b""):
        """Return a new socket on which `data` has been sent, for a test that writes HTTP itself."""
        client_socket = socket.create_connection((self.client.base_url.host, self.client.base_url.port), timeout=60)
        client_socket.sendall(data)
        return client_socket

    def send_request(self, rows, path="/predict", headers=None, **options):
        """Send a request without waiting, and return its connection for `read_response`."""
        connection = self.open_connection()
        connection.request("POST", path, json.dumps({"instances": rows, **options}), headers or {})
        return connection

    def predict(self, rows, **options):
        response = self.client.post("/predict", json={"instances": rows, **options})
        assert response.status_code == 200, response.text
        return response.json()["predictions"]

    def get_metric(self, name, **labels):
        """Return the sum of the samples that have this `name` and these `labels`."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        assert samples, f"no metric {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
