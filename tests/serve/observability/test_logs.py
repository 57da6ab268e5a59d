"""Logging to a standard error that nobody reads."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from demur.serve.observability.logs import MAX_PENDING_BYTES, LogWriter


@contextmanager
def start_server_with_unread_log(example, fault_directory):
    """Yield a server process whose standard error is a full pipe, and a client that has sent 1,000 requests."""
    command = [sys.executable, Path(__file__).parents[1] / "fault_injection.py", "serve", example, "--port", "0"]
    env = {"FAULT_DIRECTORY": str(fault_directory), "DEMUR_WORKER_TIMEOUT": "5", "DEMUR_INLINE_SECONDS": "1"}
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE) as process:
        try:
            line = next(line for line in process.stderr if b"Listening on" in line)
            with httpx.Client(base_url=json.loads(line)["message"].split()[-1], timeout=60, trust_env=False) as client:
                assert {client.post("/predict").status_code for _ in range(1000)} == {422}
                yield process, client
        finally:
            process.kill()


@pytest.mark.integration
def test_unread_log_blocks_neither_requests_nor_shutdown(example, tmp_path, rows):
    with start_server_with_unread_log(example, tmp_path) as (process, client):
        assert client.post("/predict", json={"instances": rows[:1]}).status_code == 200
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.integration
def test_hung_event_loop_exits_although_stack_dump_blocks(example, tmp_path, rows):
    with start_server_with_unread_log(example, tmp_path) as (process, client):
        (tmp_path / "hang").touch()
        with suppress(httpx.TransportError):
            client.post("/predict", json={"instances": rows[:1]})
        # The dump completes if it fits in the unused part of the pipe's last page.
        assert process.wait(30) in (-signal.SIGALRM, 1)


def test_lines_past_limit_are_dropped_and_counted(caplog):
    read_descriptor, write_descriptor = os.pipe()
    writer, line, line_count = LogWriter(write_descriptor, is_shared=False), b"x" * (MAX_PENDING_BYTES // 4) + b"\n", 20
    for _ in range(line_count):
        writer.write_lines(line)
    with os.fdopen(read_descriptor, "rb") as stream:
        written_count = 0
        while written_count + sum(record.args[0] for record in caplog.records) < line_count:
            assert stream.readline() == line
            written_count += 1
    writer.close()
    os.close(write_descriptor)
    assert 4 <= written_count <= 8
