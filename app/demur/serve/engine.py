"""The state of one worker process, from start-up to shutdown: its models, executor and background tasks."""

import asyncio
import faulthandler
import gc
import logging
import math
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from demur.errors import NotFoundError, OptionError, UnavailableError
from demur.posterior.device import resolve_device
from demur.serve.background_tasks import run_periodically
from demur.serve.cpu_quota import count_usable_cpus
from demur.serve.executor import InferenceExecutor
from demur.serve.model_runner import WATCH_INTERVAL_SECONDS, ModelRunner
from demur.serve.observability.logs import AccessLog, LogWriter
from demur.serve.observability.metric_store import ServerMetricStore
from demur.serve.observability.shared_memory import SharedMemory
from demur.serve.settings import Settings

MAINTENANCE_INTERVAL_SECONDS = 0.2
SELF_CHECK_INTERVAL_SECONDS = 5
STACK_DUMP_TIMEOUT_SECONDS = 5
"""The watchdog's stack dump blocks if standard error does. SIGALRM terminates the process this much later."""
GC_THRESHOLD = 20_000
"""Python's default would run the garbage collector many times during one large request."""

logger = logging.getLogger(__name__)


class Engine:
    """Loads and warms up every model in `settings.models`.

    Args:
        shared_memory: Where the workers share their metrics, or None if there is only one worker.
    """

    def __init__(self, settings: Settings, log_writer: LogWriter, shared_memory: SharedMemory | None) -> None:
        is_cuda = resolve_device(settings.device).type == "cuda"
        if is_cuda and settings.workers > 1:
            raise OptionError(f"--workers {settings.workers} needs a CPU. Omit it, and run one server per GPU.")
        # torch's default accounts for OMP_NUM_THREADS and hyper-threading, but not for the cgroup quota.
        default_thread_count = max(1, min(torch.get_num_threads(), count_usable_cpus() // settings.workers))
        torch.set_num_threads(settings.threads or default_thread_count)
        self.settings, self.access_log = settings, AccessLog(log_writer, settings.access_log)
        self.server_metrics = ServerMetricStore(shared_memory.get_region(0) if shared_memory else None)
        # A CUDA call can hang, so it never runs on the event loop, which must report the failure.
        inline_seconds = 0 if is_cuda else settings.inline_seconds
        self.executor = InferenceExecutor(inline_seconds, settings.worker_timeout, self._verify_probes)
        runners = [
            ModelRunner(directory, settings, self.executor, shared_memory.get_region(index) if shared_memory else None)
            for index, directory in enumerate(settings.models, start=1)
        ]
        self.default_runner, self.runners = runners[0], {runner.predictor.name: runner for runner in runners}
        if len(self.runners) < len(runners):
            raise OptionError("Two model directories have the same name, which routes use as the key. Rename one.")
        self.rejection_start_time = math.inf
        """The `perf_counter` time from which new requests are rejected. It is finite once shutdown has begun."""

    def require_ready(self) -> None:
        """Raise UnavailableError if the executor has failed or shutdown has begun."""
        self.executor.require_healthy()
        if self.rejection_start_time != math.inf:
            raise UnavailableError("The server is shutting down. Retry after 1 s.", code="shutting_down")

    def get_runner(self, name: str, version: str | None = None) -> ModelRunner:
        """Return the runner of model `name`. Raise NotFoundError if there is none, or it has another `version`."""
        runner = self.runners.get(name)
        if runner is None or version not in (None, runner.predictor.version):
            raise NotFoundError("Unknown model name or version. GET /models lists the loaded models.")
        return runner

    def flush_telemetry(self) -> None:
        """Aggregate the pending metrics and write the buffered access log."""
        self.access_log.flush_buffer()
        for runner in self.runners.values():
            runner.metrics.flush_pending(runner.batcher.queued_row_count)

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """Run the periodic tasks on the running event loop, for the duration of the block."""
        coroutines = [
            run_periodically(self._run_maintenance, MAINTENANCE_INTERVAL_SECONDS),
            # Without it, an idle server would report a failed device as healthy.
            run_periodically(self.executor.run_self_check, SELF_CHECK_INTERVAL_SECONDS),
        ]
        if self.settings.watch:
            coroutines += [
                run_periodically(runner.reload_if_changed, WATCH_INTERVAL_SECONDS) for runner in self.runners.values()
            ]
        background_tasks = list(map(asyncio.create_task, coroutines))
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        self._reset_watchdog()
        yield
        # The watchdog stays armed: at exit, Python would wait indefinitely for a hung executor thread.
        for task in background_tasks:
            task.cancel()
        self.flush_telemetry()

    def log_models(self) -> None:
        for name, runner in self.runners.items():
            arguments = name, runner.predictor.version, runner.predictor.device, torch.get_num_threads()
            logger.info("Serving %s version %s on %s with %d thread(s).", *arguments)

    async def _run_maintenance(self) -> None:
        self._reset_watchdog()
        supervisor = multiprocessing.parent_process()
        if supervisor is not None and self.rejection_start_time == math.inf and not supervisor.is_alive():
            signal.raise_signal(signal.SIGTERM)
        for runner in self.runners.values():
            runner.batcher.expire_requests()
        self.flush_telemetry()

    def _reset_watchdog(self) -> None:
        # A hung event loop runs no Python code. This watchdog is a C thread, so it can still exit the process.
        timeout = self.settings.worker_timeout + MAINTENANCE_INTERVAL_SECONDS
        signal.setitimer(signal.ITIMER_REAL, timeout + STACK_DUMP_TIMEOUT_SECONDS)
        faulthandler.dump_traceback_later(timeout, exit=True)

    def _verify_probes(self) -> None:
        for runner in self.runners.values():
            runner.predictor.verify_probes()
