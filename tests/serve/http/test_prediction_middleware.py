"""Prediction requests under load: batching, load shedding, deadlines, disconnects and fairness."""

import json
import select

import pytest

from support.server_process import read_response, wait_until

MAX_QUEUE_ROW_COUNT = 20


@pytest.fixture(name="server", scope="module")
def start_server(faults, example, predictor):
    with faults.create_server(example, max_queue=MAX_QUEUE_ROW_COUNT * predictor.resolve_sample_count(None)) as server:
        yield server


def wait_for_queued_rows(server, row_count):
    wait_until(lambda: server.get_metric("demur_queue_rows") == row_count)


def test_invalid_request_does_not_fail_batch(server, faults, rows, assert_predictions, assert_error):
    with faults.block_executor(server, rows[0]) as blocked:
        valid_connections = []
        for row in rows[:10]:
            valid_connections.append(server.send_request([row]))
            assert_error(read_response(server.send_request([row, row | {"body_mass_g": "heavy"}])), 422, "invalid_row")
        wait_for_queued_rows(server, 11)
    assert_predictions(
        [read_response(connection).json()["predictions"][0] for connection in [blocked, *valid_connections]],
        rows[:1] + rows[:10],
    )
    assert sum(faults.read_batch_sizes()) == 11
    assert max(faults.read_batch_sizes()) > 1


def test_full_queue_returns_503_and_completes_admitted_requests(server, faults, rows, assert_predictions, assert_error):
    with faults.block_executor(server, rows[0]) as blocked:
        admitted = [blocked]
        for row in rows[1:MAX_QUEUE_ROW_COUNT]:
            admitted.append(server.send_request([row]))
            wait_for_queued_rows(server, len(admitted))
        assert_error(read_response(server.send_request(rows[:1])), 503, "queue_full")
        assert server.client.get("/health/ready").status_code == 200
    assert_predictions(
        [read_response(connection).json()["predictions"][0] for connection in admitted], rows[:MAX_QUEUE_ROW_COUNT]
    )
    assert server.predict(rows[:1])


def test_expired_request_returns_503_without_inference(server, faults, rows, assert_error):
    with faults.block_executor(server, rows[0]) as blocked:
        response = read_response(server.send_request(rows[:5], headers={"X-Timeout-Ms": "300"}))
        assert_error(response, 503, "deadline_exceeded")
    assert read_response(blocked).status_code == 200
    wait_for_queued_rows(server, 0)
    assert faults.read_batch_sizes() == [1]


def test_disconnected_request_is_dropped_without_inference(server, faults, rows):
    with faults.block_executor(server, rows[0]) as blocked:
        connection = server.send_request(rows * 5, samples=1024)
        wait_for_queued_rows(server, 1 + 5 * len(rows))
        connection.close()
        wait_until(lambda: server.get_metric("demur_requests_total", status="499"))
    assert read_response(blocked).status_code == 200
    wait_for_queued_rows(server, 0)
    assert faults.read_batch_sizes() == [1]


def test_out_of_memory_splits_batch(server, faults, rows, assert_predictions, assert_error):
    with faults.inject_fault("out_of_memory", 3):
        assert_predictions(server.predict(rows[:16]), rows[:16])
    with faults.inject_fault("out_of_memory", 0):
        assert_error(read_response(server.send_request(rows[:2])), 503, "out_of_memory")
        assert server.client.get("/health/live").status_code == 200
    assert_predictions(server.predict(rows[:16]), rows[:16])


@pytest.mark.integration
@pytest.mark.parametrize("inline_seconds", [0, 0.025], ids=["executor thread", "event loop"])
def test_large_request_does_not_starve_small_requests_or_health_checks(
    faults, example, rows, assert_predictions, inline_seconds
):
    large_request_rows = (rows * 30)[:10_000]
    with faults.create_server(example, inline_seconds=inline_seconds) as server:
        with faults.inject_fault("slow"):
            large_connection = server.send_request(large_request_rows)
            wait_until(faults.read_batch_sizes)
            small_predictions = server.predict(rows[:1])
            assert server.client.get("/health/ready").status_code == 200
            assert not select.select([large_connection.sock], [], [], 0)[0]
        assert_predictions(small_predictions, rows[:1])
        assert_predictions(read_response(large_connection).json()["predictions"], large_request_rows)


@pytest.mark.integration
def test_backlog_far_below_deadline_is_served(faults, example, rows):
    with faults.create_server(example) as server, faults.inject_fault("slow"):
        server.predict(rows * 6)  # The batcher measures the slow batches.
        with faults.block_executor(server, rows[0]) as blocked:
            connections = [server.send_request(rows[:256]) for _ in range(16)]
            wait_for_queued_rows(server, 1 + 16 * 256)
            urgent_response = read_response(server.send_request(rows[:256], headers={"X-Timeout-Ms": "100"}))
        assert urgent_response.json()["code"] == "queue_full"
        assert {read_response(connection).status_code for connection in [blocked, *connections]} == {200}


def test_disconnect_after_pipelined_requests_is_499(server, faults, rows):
    body = json.dumps({"instances": rows[:1]}).encode()
    initial_count = server.get_metric("demur_requests_total", status="499")
    with faults.block_executor(server, rows[0]) as blocked:
        with server.open_socket(b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body) * 2):
            wait_for_queued_rows(server, 2)
        wait_until(lambda: server.get_metric("demur_requests_total", status="499") == initial_count + 1)
    assert read_response(blocked).status_code == 200
    wait_for_queued_rows(server, 0)
    assert "error" not in {record["level"] for record in server.read_log_records()}
