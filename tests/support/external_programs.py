"""Run third-party programs, such as nginx, Prometheus and uv, as subprocesses."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from support.prerequisites import require_program

MAX_OUTPUT_CHARACTERS = 4000


def run_program(name, *args, timeout=120, **options):
    """Run a program and return its `CompletedProcess`. `options` are passed to `subprocess.run`."""
    command = [require_program(name), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def check_output(name, *args, **options):
    """Run a program, assert that it exits with 0, and return its standard output."""
    result = run_program(name, *args, **options)
    assert result.returncode == 0, result.stdout[-MAX_OUTPUT_CHARACTERS:] + result.stderr[-MAX_OUTPUT_CHARACTERS:]
    return result.stdout


@contextmanager
def start_program(name, *args, log_path):
    """Run a program in the background. Yield a function that fails, showing the log, if it has exited."""
    command = [require_program(name), *map(str, args)]
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True)

    def assert_running():
        assert process.poll() is None, log_path.read_text()[-MAX_OUTPUT_CHARACTERS:]

    try:
        yield assert_running
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def find_free_ports(count):
    """Return `count` distinct unused loopback ports."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
