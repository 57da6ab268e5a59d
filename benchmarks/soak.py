"""Load the dense network at five times its capacity for a minute, then send it a million requests.

    python -m benchmarks.soak [--model DIRECTORY] [--seconds 60] [--rows 16] [--requests 1000000]

Exits with 1 if a target is missed. The server and the load generator each use one core, over loopback.
"""

import argparse
import asyncio
import os
import re
import resource
import sys
import tempfile
from collections import Counter, deque
from itertools import cycle
from pathlib import Path
from time import perf_counter

import httpx
import numpy as np
import orjson
import psutil
import uvloop

import demur
from benchmarks.datasets import get_split_path
from benchmarks.load_generator import CLIENT_CORE, PostRequest, encode_body, run_wrk
from benchmarks.markdown_table import print_table
from benchmarks.server_launcher import start_demur_server
from demur.table.parsing.row_parser import decode_value
from demur.table.profile import generate_synthetic_rows
from demur.train import fit

OVERLOAD_FACTOR = 5
MIN_GOODPUT_FRACTION = 0.7
MAX_P99_SECONDS = 1.0
MAX_MEMORY_GROWTH = 0.05
MIN_OFFERED_FRACTION = 0.95
"""A run is invalid if the generator sent less than this fraction of the planned requests."""
PROBABILITY_TOLERANCE = 1e-3
"""The documented tolerance for one row's probabilities."""
DISTINCT_REQUEST_COUNT = 64
CLOSED_LOOP_ROW_COUNT = 512
"""Rows in flight while capacity is measured: enough to fill every batch, and too few to cause load shedding."""
OPEN_LOOP_CONNECTION_COUNT = 3000
"""Bounds the open loop. With too few, requests become due while every connection is awaiting a response."""
DRAIN_TIMEOUT_SECONDS = 35
"""Longer than the server's request timeout, so a request without a response by then is lost."""
MEMORY_READING_COUNT = 10
BYTES_PER_MIB = 2**20


class RequestCase:
    """A serialized HTTP request and its expected probabilities."""

    def __init__(self, predictor, values):
        self.rows = [list(map(decode_value, predictor.schema.columns, row, strict=True)) for row in values]
        body = encode_body(self.rows)
        self.message = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        self._expected = predictor.predict(self.rows).probabilities

    def is_correct(self, response_body):
        actual = np.array([list(row["probabilities"].values()) for row in orjson.loads(response_body)["predictions"]])
        return actual.shape == self._expected.shape and np.abs(actual - self._expected).max() <= PROBABILITY_TOLERANCE


class ClientConnection(asyncio.Protocol):
    """Sends one request at a time. An HTTP library would cost more per request than the server's 503 response."""

    def __init__(self, load_run):
        self._load_run, self._buffer = load_run, b""

    def connection_made(self, transport):
        self.transport = transport
        self._load_run.idle_connections.append(self)

    def send_request(self, case, scheduled_time):
        self._case, self._scheduled_time = case, scheduled_time
        self.transport.write(case.message)

    def data_received(self, data):
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        if separator and len(body) >= int(re.search(rb"content-length: (\d+)", head)[1]):
            status = head[9:12]
            if status == b"200" and self._case.is_correct(body):
                self._load_run.outcomes["correct"] += 1
                self._load_run.latencies.append(perf_counter() - self._scheduled_time)
            else:
                self._load_run.outcomes["503" if status == b"503" and b"retry-after" in head else "incorrect"] += 1
            self._buffer = b""
            self._load_run.idle_connections.append(self)


class LoadRun:
    """One period of load, and its measurements."""

    def __init__(self):
        self.idle_connections, self.outcomes = deque(), Counter()
        self.latencies, self.memory_readings = [], []
        self.sent_count, self.goodput = 0, 0.0

    async def send_requests(self, url, process, cases, seconds, rate=None):
        """Send `cases` repeatedly for `seconds`, and return self.

        With `rate` (requests per second) the loop is open, and latency is measured from each request's scheduled
        time. Without it the loop is closed: a connection sends its next request when it receives a response.
        """
        connection_count = OPEN_LOOP_CONNECTION_COUNT if rate else max(4, CLOSED_LOOP_ROW_COUNT // len(cases[0].rows))
        loop, address, case_cycle = asyncio.get_running_loop(), httpx.URL(url), cycle(cases)
        for _ in range(connection_count):
            await loop.create_connection(lambda: ClientConnection(self), address.host, address.port)
        connections, start_time = list(self.idle_connections), perf_counter()
        while (elapsed := perf_counter() - start_time) < seconds:
            while self.idle_connections and (rate is None or self.sent_count < elapsed * rate):
                scheduled_time = start_time + (self.sent_count / rate if rate else elapsed)
                self.idle_connections.popleft().send_request(next(case_cycle), scheduled_time)
                self.sent_count += 1
            if len(self.memory_readings) < MEMORY_READING_COUNT * elapsed / seconds:
                self.memory_readings.append(read_resident_mib(process))
            await asyncio.sleep(0.001)
        self.goodput = self.outcomes["correct"] / elapsed
        self.memory_readings.append(read_resident_mib(process))
        drain_deadline = start_time + seconds + DRAIN_TIMEOUT_SECONDS
        while len(self.idle_connections) < connection_count and perf_counter() < drain_deadline:
            await asyncio.sleep(0.01)
        for connection in connections:
            connection.transport.close()
        return self


def read_resident_mib(process):
    return psutil.Process(process.pid).memory_info().rss / BYTES_PER_MIB


def fetch_status_counts(url):
    """Return the server's request count for each HTTP status."""
    status_counts = Counter()
    metrics = httpx.get(f"{url}/metrics", trust_env=False, verify=False).text
    for status, count in re.findall(r'^demur_requests_total.*status="(\d+)"} (\S+)', metrics, re.MULTILINE):
        status_counts[status] += int(float(count))
    return status_counts


def create_target_row(measured, target, is_met):
    return {"measured": measured, "target": target, "met": "yes" if is_met else "NO"}


def create_memory_rows(baseline_name, baseline_mib, final_mib):
    growth = final_mib / baseline_mib - 1
    return {
        f"memory after {baseline_name}, MiB": {"measured": baseline_mib},
        "memory at the end, MiB": {"measured": final_mib},
        "memory growth": create_target_row(growth, MAX_MEMORY_GROWTH, growth <= MAX_MEMORY_GROWTH),
    }


def measure_overload(model_directory, cases, seconds):
    # The default queue holds half a timeout of work, which is far above MAX_P99_SECONDS.
    with start_demur_server(model_directory, encode_body(cases[0].rows), {"DEMUR_QUEUE_SECONDS": "0.2"}) as (
        url,
        process,
    ):
        capacity = uvloop.run(LoadRun().send_requests(url, process, cases, min(seconds, 10))).goodput
        run = uvloop.run(LoadRun().send_requests(url, process, cases, seconds, OVERLOAD_FACTOR * capacity))
    offered_factor, goodput_fraction = run.sent_count / seconds / capacity, run.goodput / capacity
    failed_count = run.sent_count - run.outcomes["correct"] - run.outcomes["503"]
    p99_seconds = float(np.quantile(run.latencies or [np.nan], 0.99))
    return {
        "capacity, requests/s": {"measured": capacity},
        "offered load / capacity": create_target_row(
            offered_factor, OVERLOAD_FACTOR, offered_factor >= MIN_OFFERED_FRACTION * OVERLOAD_FACTOR
        ),
        "correct responses": {"measured": run.outcomes["correct"]},
        "503s": {"measured": run.outcomes["503"]},
        "incorrect or lost": create_target_row(failed_count, 0, failed_count == 0),
        "goodput / capacity": create_target_row(
            goodput_fraction, MIN_GOODPUT_FRACTION, goodput_fraction >= MIN_GOODPUT_FRACTION
        ),
        "p99 of correct responses, s": create_target_row(p99_seconds, MAX_P99_SECONDS, p99_seconds < MAX_P99_SECONDS),
    } | create_memory_rows("10% of the run", run.memory_readings[1], run.memory_readings[-1])


def measure_endurance(model_directory, row, request_count):
    body, checkpoints = encode_body([row]), []
    with start_demur_server(model_directory, body) as (url, process):
        for target_count in (request_count // 10, request_count):
            while (status_counts := fetch_status_counts(url))["200"] < target_count:
                run_wrk(PostRequest(f"{url}/predict", body), connection_count=64, seconds=1)
                if fetch_status_counts(url)["200"] == status_counts["200"]:
                    sys.exit("No request succeeded during a one-second wrk run.")
            checkpoints.append((status_counts["200"], read_resident_mib(process)))
    (baseline_count, baseline_mib), (_, final_mib) = checkpoints
    # 499 is expected: wrk disconnects with requests in flight at the end of each run.
    failed_count = status_counts.total() - status_counts["200"] - status_counts["503"] - status_counts["499"]
    return {
        "succeeded": {"measured": status_counts["200"]},
        "503s": {"measured": status_counts["503"]},
        "failed": create_target_row(failed_count, 0, failed_count == 0),
    } | create_memory_rows(f"{baseline_count:,} requests", baseline_mib, final_mib)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="by default, a dense network is trained on adult")
    parser.add_argument("--seconds", type=float, default=60, help="duration of the overload")
    parser.add_argument("--rows", type=int, default=16, help="rows per request during the overload")
    parser.add_argument("--requests", type=int, default=1_000_000, help="number of one-row requests that wrk sends")
    args = parser.parse_args()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, OPEN_LOOP_CONNECTION_COUNT + 1000), hard_limit))
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = args.model or Path(temporary_directory, "dense")
        if args.model is None:
            fit(get_split_path("adult", "train"), "target", network="dense").save(model_directory)
        predictor = demur.load(model_directory, device="cpu")
        values = generate_synthetic_rows(predictor.manifest.profiles, DISTINCT_REQUEST_COUNT * args.rows)
        cases = [RequestCase(predictor, batch) for batch in np.split(values, DISTINCT_REQUEST_COUNT)]
        os.sched_setaffinity(0, [CLIENT_CORE])
        overload_table = measure_overload(model_directory, cases, args.seconds)
        title = f"{OVERLOAD_FACTOR} times capacity for {args.seconds:g} s, {args.rows} row(s) per request"
        print_table(title, overload_table)
        endurance_table = measure_endurance(model_directory, cases[0].rows[0], args.requests)
        print_table(f"{args.requests:,} requests of one row", endurance_table)
    sys.exit(any(row.get("met") == "NO" for row in (*overload_table.values(), *endurance_table.values())))


if __name__ == "__main__":
    run_benchmark()
