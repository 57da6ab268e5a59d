"""Start-up, supervision and shutdown, with one worker and with several."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from support.server_process import ServerProcess, read_response, wait_until

pytestmark = pytest.mark.integration


def wait_for_workers(server, start_count):
    wait_until(lambda: server.read_log().count("Serving penguins") == start_count, 120)


def list_workers(server):
    return [process for process in server.list_processes() if "spawn_main" in " ".join(process.cmdline())]


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def is_port_closed(server):
    with socket.socket() as probe:
        return probe.connect_ex((server.client.base_url.host, server.client.base_url.port)) != 0


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_completes_accepted_requests_and_leaves_no_process(
    faults, example, rows, assert_predictions, assert_error, workers
):
    with faults.create_server(example, workers=workers) as server:
        wait_for_workers(server, workers)
        processes = server.list_processes()
        with faults.block_executor(server, rows[0]) as blocked:
            queued = server.send_request(rows[:5])
            wait_until(lambda: server.get_metric("demur_queue_rows") == 6)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.client.get("/health/ready").status_code == 503)
            assert server.client.get("/health/live").status_code == 200
            assert_error(read_response(server.send_request(rows[:1])), 503, "shutting_down")
            wait_until(lambda: is_port_closed(server))
        assert_predictions(read_response(blocked).json()["predictions"], rows[:1])
        assert_predictions(read_response(queued).json()["predictions"], rows[:5])
        assert server.process.wait(30) == 0
        wait_until(lambda: all(map(has_exited, processes)))
        assert [record.get("status") for record in server.read_log_records()].count(200) == 2


def test_shutdown_delay_fails_readiness_first_and_loses_no_request(example, generate_traffic, assert_predictions):
    with ServerProcess(example, env={"DEMUR_SHUTDOWN_DELAY": 2}) as server, generate_traffic(server) as exchanges:
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.client.get("/health/ready").status_code == 503)
        first_unready_index = len(exchanges)
        assert server.process.wait(30) == 0
    assert {response.status_code for _, response in exchanges[first_unready_index:]} == {200, 503}
    successes = [(row, response.json()["predictions"][0]) for row, response in exchanges if response.status_code != 503]
    assert_predictions([prediction for _, prediction in successes], [row for row, _ in successes])


def test_workers_share_metrics_are_restarted_and_exit_with_supervisor(example, rows, assert_predictions, tmp_path):
    with ServerProcess(example, "--workers", 2, env={"TMPDIR": tmp_path}) as server:
        wait_for_workers(server, 2)
        shutil.rmtree(tmp_path)  # As a cleaner of temporary files would.
        server.client.headers["Connection"] = "close"
        server.client.get("/health/ready")  # Closes the keep-alive connection, which is bound to one worker.
        workers = list_workers(server)
        for worker in workers:
            worker.suspend()
            assert_predictions(server.predict(rows), rows)
            wait_until(lambda: server.get_metric("demur_queue_rows") == 0)
            worker.resume()
        assert {server.get_metric("demur_predictions_total") for _ in range(3)} == {2 * len(rows)}
        workers[0].kill()
        wait_for_workers(server, 3)
        assert_predictions(server.predict(rows), rows)
        assert server.get_metric("demur_requests_total", status="200") == 3
        assert server.get_metric("demur_predictions_total") == 3 * len(rows)
        assert server.get_metric("demur_model_info") == 1
        processes = server.list_processes()
        server.process.kill()
        wait_until(lambda: all(map(has_exited, processes)))


def test_worker_crash_loop_exits_1(example, tmp_path):
    # A spawned worker imports the main module under this name.
    script = "import os\nif __name__ == '__mp_main__': os._exit(9)\nfrom demur.cli import main\nmain()"
    (tmp_path / "crash.py").write_text(script)
    command = [sys.executable, tmp_path / "crash.py", "serve", example, "--port", "0", "--workers", "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "exited with status 9" in result.stderr


def test_uploads_during_shutdown_read_their_responses(example, rows, assert_error):
    body = json.dumps({"instances": rows[:1] * 500}).encode()
    with ServerProcess(example) as server:

        def start_upload():
            connection = server.open_connection()
            connection.request("POST", "/predict", body[:100], {"Content-Length": len(body)})
            return connection

        early_upload = start_upload()
        server.predict(rows[:1])
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.client.get("/health/ready").status_code == 503)
        late_upload = start_upload()
        wait_until(lambda: is_port_closed(server))
        for upload in (early_upload, late_upload):
            upload.send(body[100:])
        assert read_response(early_upload).status_code == 200
        assert_error(read_response(late_upload), 503, "shutting_down")
        assert server.process.wait(30) == 0


def test_restarted_server_reuses_port_and_returns_same_predictions(example, rows, assert_predictions):
    with ServerProcess(example) as first_server:
        first_predictions, port = first_server.predict(rows), first_server.client.base_url.port
    with ServerProcess(example, port=port) as second_server:
        second_predictions = second_server.predict(rows)
    assert_predictions(first_predictions, rows)
    assert_predictions(second_predictions, rows)


def test_serving_imports_no_training_or_table_library(rows):
    with ServerProcess("--example", launcher=(sys.executable, "-X", "importtime", "-m", "demur")) as server:
        server.predict(rows, include=["interval"])
        for path in ("/metrics", "/model", "/openapi.json", "/v2/models/penguins"):
            server.client.get(path).raise_for_status()
        lines = [line for line in server.read_log().splitlines() if line.startswith("import time:")]
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "torch" in imported
    assert not imported & {"pyro", "sklearn", "scipy", "polars", "pandas", "matplotlib"}


def test_thread_count_follows_cgroup_quota(example, tmp_path):
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    script = (
        "import pathlib, torch; from demur.cli import main; from demur.serve.cpu_quota import count_usable_cpus; "
        f"count_usable_cpus.__defaults__ = (pathlib.Path({str(tmp_path)!r}),) * 2; torch.set_num_threads(8); main()"
    )
    with ServerProcess(example, launcher=(sys.executable, "-c", script)) as server:
        assert "with 1 thread(s)" in server.read_log()


def run_failing_server(*args, **env):
    """Assert that the server exits with status 1 and no traceback, and return its standard error."""
    command = [sys.executable, "-m", "demur", "serve", *map(str, args)]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_invalid_option_exits_1_and_is_named(example):
    assert "--example" in run_failing_server()
    assert "DEMUR_WORKERS" in run_failing_server(example, DEMUR_WORKERS="many")
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "--port" in run_failing_server(example, "--port", occupied_socket.getsockname()[1])


@pytest.mark.parametrize("workers", [1, 2])
def test_truncated_model_fails_start_up(example, tmp_path, workers):
    for file in example.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes()[: -100 if file.suffix == ".safetensors" else None])
    assert "truncated" in run_failing_server(tmp_path, "--port", 0, "--workers", workers)
