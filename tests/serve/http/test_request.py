"""Request size limits, and the inputs whose memory use they bound."""

import json
import re
import select
from itertools import repeat
from pathlib import Path

import pytest

from demur.serve.http.request import MAX_BUFFERED_BODIES
from support.server_process import ServerProcess, read_response, wait_until

MIB = 2**20
MAX_BODY_BYTES = 32 * MIB


@pytest.fixture(name="server", scope="module")
def start_server(example):
    """A dedicated server, so that only these tests affect its peak memory."""
    with ServerProcess(example) as server:
        yield server


@pytest.fixture(name="get_memory_growth")
def track_peak_memory(server):
    """A function that returns the bytes by which a new memory peak exceeds the resident size at the test's start."""
    proc_directory = Path(f"/proc/{server.process.pid}")
    if not proc_directory.exists():
        pytest.skip("requires VmHWM in /proc")

    def read_peak_bytes():
        return int(re.search(r"VmHWM:\s+(\d+)", (proc_directory / "status").read_text())[1]) * 1024

    initial_bytes = server.get_resident_bytes()
    initial_peak = read_peak_bytes()
    return lambda: 0 if read_peak_bytes() == initial_peak else read_peak_bytes() - initial_bytes


def send_headers(server, content_length, headers=None):
    connection = server.open_connection()
    connection.request("POST", "/predict", headers={"Content-Length": content_length} | (headers or {}))
    return connection


def test_oversized_content_length_is_rejected_before_body(server, assert_error):
    error = assert_error(read_response(send_headers(server, 2**30)), 413, "limit_exceeded")
    assert f"{MAX_BODY_BYTES:,}" in error["error"]


def test_oversized_chunked_body_is_rejected_in_bounded_memory(server, get_memory_growth, rows, assert_error):
    connection, response_available = server.open_connection(), []

    def generate_chunks():
        for chunk in repeat(b" " * MIB, 1024):
            response_available.append(bool(select.select([connection.sock], [], [], 0)[0]))
            yield chunk

    connection.request("POST", "/predict", generate_chunks())
    assert_error(read_response(connection), 413, "limit_exceeded")
    assert response_available.index(True) * MIB < 3 * MAX_BODY_BYTES  # The socket buffers hold part of it.
    assert get_memory_growth() < 2 * MAX_BODY_BYTES
    assert server.predict(rows[:1])


@pytest.mark.parametrize(
    ("prefix", "repeated", "count", "suffix", "status", "code"),
    [
        (b"", b"[", 100_000, b"", 422, "invalid_json"),
        (b"", b'{"a":', 100_000, b"", 422, "invalid_json"),
        (b"", b"[", 30 * MIB, b"", 413, "limit_exceeded"),
        (b'{"instances": [', b"[],", 10 * MIB, b"[]]}", 413, "limit_exceeded"),
        (b'{"instances": [["Dream", ', b"9", 30 * MIB, b', 1, 1, 1, "male"]]}', 422, "invalid_json"),
        (b'{"instances": [["Dream", 1e', b"9", 100_000, b', 1, 1, 1, "male"]]}', 422, "invalid_row"),
        (b'{"instances": [["Dream", "', b"9", 500_000, b'", 1, 1, 1, "male"]]}', 422, "invalid_row"),
    ],
    ids=["lists", "objects", "deepest", "empty rows", "digits", "exponent", "digits as text"],
)
def test_deep_nesting_and_huge_numbers_are_rejected_in_bounded_memory(
    server, get_memory_growth, assert_error, prefix, repeated, count, suffix, status, code
):
    response = server.client.post("/predict", content=prefix + repeated * count + suffix)
    assert_error(response, status, code)
    assert len(response.content) < 1000
    assert get_memory_growth() < 6 * MAX_BODY_BYTES


@pytest.mark.parametrize(
    ("row_count", "options", "compute_row_size"),
    [
        (10_001, {}, lambda sample_count: 1),
        (2000, {"samples": 1024}, lambda sample_count: sample_count),
        # Each of 3 classes has a probability, a standard deviation and its draws. There are 4 scalar fields.
        (1000, {"samples": 1024, "include": ["draws"]}, lambda sample_count: 3 * (2 + sample_count) + 4),
    ],
    ids=["rows", "rows x samples", "response numbers"],
)
def test_request_over_limit_returns_413_before_row_parsing(
    server, predictor, assert_error, row_count, options, compute_row_size
):
    response = server.client.post("/predict", json={"instances": ["not a row"] * row_count, **options})
    expected_size = row_count * compute_row_size(predictor.resolve_sample_count(options.get("samples")))
    assert f"{expected_size:,}" in assert_error(response, 413, "limit_exceeded")["error"]


@pytest.mark.parametrize("path", ["/predict", "/v2/models/penguins/infer"])
@pytest.mark.parametrize("location", ["cell", "column name"])
def test_text_that_normalization_expands_returns_422_in_bounded_memory(
    server, get_memory_growth, rows, assert_error, path, location
):
    text, row = "\ufdfa" * 11_000_000, dict(rows[0])
    row |= {"island": text} if location == "cell" else {text: row.pop("island")}
    tensors = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]} for name, cell in row.items()]
    body = json.dumps({"instances": [row]} if path == "/predict" else {"inputs": tensors}, ensure_ascii=False)
    error = assert_error(server.client.post(path, content=body), 422, "invalid_row")
    assert [detail["column"] for detail in error["details"]] == ["island"]
    assert get_memory_growth() < 6 * MAX_BODY_BYTES
    assert server.predict(rows[:1])


@pytest.mark.parametrize("text", ["[" * 600, '"[{' * 600, '\\"[' * 600 + "\\"], ids=["plain", "quotes", "backslashes"])
def test_brackets_in_strings_are_not_counted_as_containers(server, rows, assert_error, text):
    request_rows = [rows[0] | {"notes": text, "padding": " " * 500}] * 1000
    assert len(server.predict(request_rows)) == 1000
    response = server.client.post("/predict", json={"instances": [*request_rows, [[]] * 500_000]})
    assert_error(response, 413, "limit_exceeded")


def test_row_with_too_many_keys_returns_413(server, assert_error):
    assert_error(read_response(server.send_request([dict.fromkeys(range(100_001), 0)])), 413, "limit_exceeded")


def test_stalled_body_returns_408(server, assert_error):
    connection = send_headers(server, 100, {"X-Timeout-Ms": 50})
    connection.send(b"{")
    assert_error(read_response(connection), 408, "request_timeout")


@pytest.mark.integration
def test_limits_are_configurable_and_bound_concurrent_bodies(example, rows, assert_error):
    with ServerProcess(example, env={"DEMUR_MAX_BODY_BYTES": MIB, "DEMUR_MAX_ROWS": 2}) as server:
        assert_error(read_response(server.send_request(rows[:3])), 413, "limit_exceeded")
        assert_error(read_response(send_headers(server, MIB + 1)), 413, "limit_exceeded")
        body = json.dumps({"instances": rows[:1]}).encode().ljust(MIB)
        uploads = [send_headers(server, MIB) for _ in range(MAX_BUFFERED_BODIES + 1)]
        for upload in uploads:
            upload.send(body[:-1])
        wait_until(lambda: server.get_metric("demur_requests_total", status="503"))
        assert server.predict(rows[:2])
        for upload in uploads:
            upload.send(body[-1:])
        assert sorted(read_response(upload).status_code for upload in uploads) == [200] * MAX_BUFFERED_BODIES + [503]
