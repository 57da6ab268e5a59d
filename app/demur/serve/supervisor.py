"""Supervision of the worker processes that share one listening socket."""

import logging
import multiprocessing
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.context import SpawnProcess

from demur.errors import DemurError
from demur.serve.observability.logs import configure_logging

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
STARTUP_FAILURE_EXIT_CODE = 3
POLL_INTERVAL_SECONDS = 0.2
MAX_EARLY_EXIT_COUNT, EARLY_EXIT_SECONDS = 5, 60
"""A worker is in a crash loop if this many of its consecutive processes each exit within this time."""

logger = logging.getLogger(__name__)


class _Worker:
    """A process that runs `run_worker`, and its replacements."""

    def __init__(self, run_worker: Callable[[], None]) -> None:
        self._run_worker, self._started_at, self._early_exit_count = run_worker, 0.0, 0
        self.process: SpawnProcess | None = None

    def start_if_stopped(self) -> None:
        if self.process is not None:
            if (exit_code := self.process.exitcode) is None:
                return
            if exit_code == STARTUP_FAILURE_EXIT_CODE:
                raise DemurError("A worker failed to start. The log above has the cause.", code="startup_failed")
            logger.error("Worker process %s exited with status %d.", self.process.pid, exit_code)
            is_early = time.monotonic() - self._started_at < EARLY_EXIT_SECONDS
            self._early_exit_count = self._early_exit_count + 1 if is_early else 0
            if self._early_exit_count == MAX_EARLY_EXIT_COUNT:
                raise DemurError(
                    f"A worker exited {MAX_EARLY_EXIT_COUNT} times in a row, each within {EARLY_EXIT_SECONDS} s of "
                    f"its start. The last status was {exit_code}.",
                    code="startup_failed",
                )
        process = multiprocessing.get_context("spawn").Process(target=_run_worker_process, args=[self._run_worker])
        process.start()
        self.process, self._started_at = process, time.monotonic()


def supervise_workers(entry_points: Sequence[Callable[[], None]], listener: socket.socket) -> None:
    """Keep one process per entry point running until SIGTERM or SIGINT, then terminate them and wait for their exit.

    A worker that exits is replaced. A hung worker exits through its own watchdog, so there is no health check here.

    Args:
        entry_points: They must be picklable.
        listener: The socket that the workers inherit.

    Raises:
        DemurError: If an entry point raises one, or its process is in a crash loop.
    """
    received_signals: list[int] = []
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    workers = list(map(_Worker, entry_points))
    try:
        while not received_signals:
            for worker in workers:
                worker.start_if_stopped()
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        # While this process holds the socket, the port accepts connections even after the last worker has closed it.
        listener.close()
        processes = [worker.process for worker in workers if worker.process is not None]
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()


def _run_worker_process(run_worker: Callable[[], None]) -> None:
    try:
        run_worker()
    except DemurError as error:
        with configure_logging(is_shared=True):
            logger.error("%s", error)
        sys.exit(STARTUP_FAILURE_EXIT_CODE)
    except KeyboardInterrupt:
        pass  # Ctrl+C during start-up also reaches the supervisor, and needs no traceback.
