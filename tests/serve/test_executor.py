"""Executor failures: requests get a 503, health checks fail, and the process recovers or exits."""

import signal

import pytest

from support.server_process import read_response, wait_until

pytestmark = pytest.mark.integration


def is_unhealthy(server):
    responses = map(server.client.get, ("/health/live", "/health/ready", "/v2/models/penguins/ready"))
    return all(response.status_code == 503 and response.json()["code"] == "unhealthy" for response in responses)


def test_transient_error_recovers_and_persistent_error_exits(faults, example, rows, assert_error):
    row = rows[0] | {"body_mass_g": 4321.125}
    with faults.create_server(example) as server:
        with faults.inject_fault("batch_error"):
            assert_error(read_response(server.send_request([row])), 503, "inference_failed")
        assert server.client.get("/health/ready").status_code == 200
        assert server.predict([row])
        with faults.inject_fault("device_error"):
            response = read_response(server.send_request([row]))
            # The periodic self-check may detect the fault before the request does.
            assert_error(response, 503, "unhealthy" if response.json()["code"] == "unhealthy" else "inference_failed")
            assert is_unhealthy(server)
            assert server.process.wait(30) == 1
        assert "RuntimeError" in {record.get("exception") for record in server.read_log_records()}
        assert "4321.125" not in server.read_log()


def test_idle_server_detects_device_failure_and_exits(faults, example):
    with faults.create_server(example) as server, faults.inject_fault("device_error"):
        wait_until(lambda: is_unhealthy(server))
        assert server.process.wait(30) == 1


def test_hung_executor_fails_requests_of_all_models_and_exits_1_after_sigterm(
    faults, example, dense, rows, assert_error
):
    with faults.create_server(example, dense, worker_timeout=3) as server, faults.inject_fault("hang"):
        paths = "/predict", "/predict", "/models/dense/predict"
        for connection in [server.send_request(rows[:1], path) for path in paths]:
            assert_error(read_response(connection), 503, "unhealthy")
        assert is_unhealthy(server)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 1


def test_hung_event_loop_exits_with_traceback(faults, example, rows):
    with faults.create_server(example, worker_timeout=2, inline_seconds=1) as server, faults.inject_fault("hang"):
        connection = server.send_request(rows[:1])
        assert server.process.wait(30) == 1
        assert "simulate_device_faults" in server.read_log()
        connection.close()
