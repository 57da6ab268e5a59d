"""Over HTTP: compare demur, with all of its features enabled, with servers that only run presampled weights."""

from contextlib import ExitStack

from benchmarks.load_generator import PostRequest, encode_body, measure_interleaved_load
from benchmarks.server_launcher import start_demur_server, start_peer_server

PEERS = ("FastAPI", "mosec", "LitServe", "BentoML")
BF16_PEERS = ("FastAPI", "mosec")
# (connection count, rows per request). One connection is measured first, because BentoML's adaptive batching keeps
# the long batch timeout that it learns under load.
WORKLOADS = {
    "1 connection, median ms": (1, 1),
    "64 connections, requests/s": (64, 1),
    "256-row requests, rows/s": (4, 256),
}


def compare_servers(default_directory, matched_directory, values, peer_sample_count):
    """Return two tables: demur's speed ratios by workload, and the measurements by server."""
    probe_body, urls = encode_body(values[:1].tolist()), {}
    with ExitStack() as stack:
        for name, directory in (("demur", matched_directory), ("demur, default samples", default_directory)):
            urls[name], _ = stack.enter_context(start_demur_server(directory, probe_body))
        for suffix, engine, server_names in (("", "torch fp32", PEERS), (" bf16", "torch bf16", BF16_PEERS)):
            config = {"model_directory": default_directory, "sample_count": peer_sample_count, "engine": engine}
            for name in server_names:
                urls[name + suffix], _ = stack.enter_context(start_peer_server(probe_body, server=name, **config))
        ratios, measurements = {}, {name: {} for name in urls}
        for workload, (connection_count, row_count) in WORKLOADS.items():
            body, speeds = encode_body(values[:row_count].tolist()), {}
            requests = {name: PostRequest(f"{url}/predict", body) for name, url in urls.items()}
            for name, result in measure_interleaved_load(requests, connection_count).items():
                if connection_count == 1:
                    measurements[name][workload] = result.median_latency_ms
                    speeds[name] = 1 / result.median_latency_ms
                else:
                    measurements[name][workload] = result.requests_per_second * row_count
                    speeds[name] = max(result.requests_per_second, 1e-9)
            ratios[workload] = compute_speed_ratios(speeds)
    return ratios, measurements


def compute_speed_ratios(speeds):
    best_peer = max(PEERS, key=speeds.get)
    return {
        "best peer": best_peer,
        "ratio": speeds["demur"] / speeds[best_peer],
        "without mosec": speeds["demur"] / max(speeds[name] for name in PEERS if name != "mosec"),
        "to FastAPI": speeds["demur"] / speeds["FastAPI"],
        "to bf16 peers": speeds["demur"] / max(speeds[f"{name} bf16"] for name in BF16_PEERS),
        "at default samples": speeds["demur, default samples"] / speeds[best_peer],
    }
