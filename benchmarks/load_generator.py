"""Generate HTTP load with wrk over loopback, on a different core than the server's."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

SERVER_CORE, CLIENT_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
WRK_REPORT_SCRIPT = """done = function(summary, latency)
    print("RESULT", summary.requests, summary.duration, latency:percentile(50), summary.errors.status)
end"""


@dataclass(frozen=True)
class PostRequest:
    url: str
    body: bytes
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})


@dataclass(frozen=True)
class LoadResult:
    requests_per_second: float
    """Successful responses only."""
    median_latency_ms: float


def encode_body(rows):
    """Return the JSON body of a `/predict` request for `rows`."""
    return json.dumps({"instances": rows}).encode()


def try_request(request):
    """Send `request` once. Return the response body, or None on a connection error or an error status."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        suppress(OSError),
        opener.open(urllib.request.Request(request.url, request.body, request.headers), timeout=60) as response,
    ):
        return response.read()


def run_wrk(request, connection_count, seconds):
    """Repeat `request` on `connection_count` connections for `seconds`, and return a `LoadResult`."""
    if not shutil.which("wrk"):
        sys.exit("The HTTP benchmarks require wrk: apt-get install wrk.")
    with tempfile.TemporaryDirectory() as directory:
        script_path, body_path = Path(directory, "post.lua"), Path(directory, "body")
        body_path.write_bytes(request.body)
        script_path.write_text(
            f'wrk.method = "POST"\nwrk.body = io.open("{body_path}", "rb"):read("*a")\n{WRK_REPORT_SCRIPT}'
        )
        command = ["taskset", "-c", str(CLIENT_CORE), "wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s"]
        command += ["--timeout=30s", *(f"-H{name}: {value}" for name, value in request.headers.items())]
        output = subprocess.check_output([*command, "-s", script_path, request.url], text=True)
    request_count, duration_us, latency_us, error_count = map(float, re.search(r"RESULT(.*)", output)[1].split())
    # This request returns once the server has drained its queue, which would otherwise slow the next measurement.
    try_request(request)
    return LoadResult((request_count - error_count) / duration_us * 1e6, latency_us / 1000)


def measure_interleaved_load(requests, connection_count, seconds=2, rounds=3):
    """Return the medians over interleaved wrk runs: {name: PostRequest} -> {name: LoadResult}."""
    runs = {name: [] for name in requests}
    for _ in range(rounds):
        for name, request in requests.items():
            runs[name].append(run_wrk(request, connection_count, seconds))
    return {
        name: LoadResult(
            median(result.requests_per_second for result in results),
            median(result.median_latency_ms for result in results),
        )
        for name, results in runs.items()
    }
