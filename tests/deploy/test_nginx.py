"""The nginx configuration in deploy/, in front of two real replicas."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from support.external_programs import find_free_ports, start_program
from support.prerequisites import require_program
from support.server_process import ServerProcess, wait_until
from support.shared_data import ROOT

pytestmark = pytest.mark.integration

CLIENT_COUNT = 4
MAX_REQUESTS_PER_CLIENT = 50_000
MAX_LOAD_SECONDS = 300
# Runs nginx as one foreground process, with all of its files in the prefix directory.
MAIN_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    log_format attempts '$upstream_addr $upstream_status';
    access_log access.log attempts;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include demur.conf;
}
"""


@dataclass(frozen=True)
class LoadBalancer:
    client: httpx.Client
    replicas_by_port: dict[int, ServerProcess]
    start_replica: Callable[[int], ServerProcess]
    access_log: Path

    def count_responses(self, port):
        """Return the number of requests that the replica on `port` served on the first attempt."""
        return self.access_log.read_text().splitlines().count(f"127.0.0.1:{port} 200")


@pytest.fixture(name="balancer", scope="module")
def start_load_balancer(example, tmp_path_factory):
    require_program("nginx")
    directory = tmp_path_factory.mktemp("nginx")
    nginx_port, *replica_ports = find_free_ports(3)
    config = (ROOT / "deploy/nginx/demur.conf").read_text()
    for default_port, port in zip((8080, 8001, 8002), (nginx_port, *replica_ports), strict=True):
        config = config.replace(f"127.0.0.1:{default_port}", f"127.0.0.1:{port}")
    (directory / "demur.conf").write_text(config)
    (directory / "nginx.conf").write_text(MAIN_CONFIG)
    with ExitStack() as stack:

        def start_replica(port):
            # The first replica has no shutdown delay, and the second has one second.
            env = {"DEMUR_SHUTDOWN_DELAY": replica_ports.index(port)}
            return stack.enter_context(ServerProcess(example, "--device", "cpu", port=port, env=env))

        def is_ready():
            assert_running()
            with suppress(httpx.TransportError):
                return client.get("/health/ready").is_success

        options = ["-p", directory, "-c", directory / "nginx.conf", "-e", "stderr"]
        assert_running = stack.enter_context(start_program("nginx", *options, log_path=directory / "log"))
        replicas_by_port = {port: start_replica(port) for port in replica_ports}
        url = f"http://127.0.0.1:{nginx_port}"
        client = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        wait_until(is_ready)
        yield LoadBalancer(client, replicas_by_port, start_replica, directory / "access.log")


@pytest.fixture(name="request_body", scope="module")
def create_request_body(balancer):
    return {"instances": [balancer.client.get("/model").json()["example"]]}


def test_rolling_restart_loses_no_request(balancer, request_body):
    (expected,) = balancer.client.post("/predict", json=request_body).json()["predictions"]
    stop_event, deadline = threading.Event(), time.monotonic() + MAX_LOAD_SECONDS

    def send_requests():
        with httpx.Client(base_url=balancer.client.base_url, timeout=60, trust_env=False) as client:
            for _ in range(MAX_REQUESTS_PER_CLIENT):
                response = client.post("/predict", json=request_body)
                assert response.status_code == 200, response.text
                (prediction,) = response.json()["predictions"]
                assert prediction["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
                if stop_event.wait(0.01) or time.monotonic() > deadline:
                    return

    def has_client_stopped():
        return any(future.done() for future in futures)

    def wait_for_traffic(port):
        target_count = balancer.count_responses(port) + 20
        wait_until(lambda: balancer.count_responses(port) >= target_count or has_client_stopped())

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        futures = [pool.submit(send_requests) for _ in range(CLIENT_COUNT)]
        try:
            for port, replica in list(balancer.replicas_by_port.items()):
                wait_for_traffic(port)
                replica.process.send_signal(signal.SIGTERM)
                assert replica.process.wait(60) == 0
                balancer.replicas_by_port[port] = balancer.start_replica(port)
                wait_for_traffic(port)
            stopped_early = has_client_stopped()
        finally:
            stop_event.set()
    for future in futures:
        future.result()
    assert not stopped_early
    # Requests were retried after reaching both a draining replica (503) and a stopped one (502).
    attempts = balancer.access_log.read_text()
    assert " 503, 200" in attempts
    assert " 502, 200" in attempts


def test_body_over_nginx_default_limit_is_forwarded(balancer, request_body):
    padded_body = {"instances": [request_body["instances"][0] | {"ignored": "x" * 2**21}]}
    assert balancer.client.post("/predict", json=padded_body).status_code == 200


def test_metrics_route_is_not_proxied(balancer):
    assert balancer.client.get("/metrics").status_code == 404
