"""Start demur's server or a peer's on a loopback port, pinned to one core."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

from benchmarks.load_generator import SERVER_CORE, PostRequest, try_request

STARTUP_TIMEOUT_SECONDS = 120


def start_demur_server(model_directory, probe_body, env=None):
    """See `start_server`."""
    return start_server(["-m", "demur", "serve", model_directory, "--device", "cpu"], probe_body, env)


def start_peer_server(probe_body, **config):
    """See `start_server`, and `benchmarks.peers.servers` for the keys of `config`."""
    env = {"PEER_CONFIG": json.dumps(config, default=str)}
    return start_server(["-m", "benchmarks.peers.servers"], probe_body, env)


@contextmanager
def start_server(arguments, probe_body, env=None):
    """Run `python ARGUMENTS --port N`. Yield its URL and process once `/predict` succeeds for `probe_body`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["taskset", "-c", str(SERVER_CORE), sys.executable, *map(str, arguments), "--port", str(port)]
    env = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with tempfile.TemporaryFile() as log_file:
        process = subprocess.Popen(command, env=env, stdout=log_file, stderr=log_file, start_new_session=True)
        try:
            while not try_request(PostRequest(f"{url}/predict", probe_body)):
                if process.poll() is not None or time.monotonic() > deadline:
                    log_file.seek(0)
                    sys.exit(f"{arguments} did not start:\n{log_file.read().decode()[-3000:]}")
                time.sleep(0.01)
            yield url, process
        finally:
            # BentoML's workers leave the process group, so only its own SIGTERM handler can stop them.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
