"""Serialized access to the device, with detection of device failures and hangs."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from demur.errors import UnavailableError

EXIT_DELAY_SECONDS = 2.0
"""Time to send the failed requests' responses, and to fail a health check, before the process exits."""
UNHEALTHY_MESSAGE = "The inference executor has failed and the server is restarting. Retry after 1 s."

logger = logging.getLogger(__name__)


class InferenceExecutor:
    """Runs one function at a time, on the event loop or on a dedicated thread.

    Args:
        inline_seconds: A function with a shorter expected duration runs on the event loop if the thread is idle.
        timeout: The seconds after which a function on the thread is considered hung.
        self_check: A function that raises an exception if the device has failed.
    """

    def __init__(self, inline_seconds: float, timeout: float, self_check: Callable[[], object]) -> None:
        self._inline_seconds, self._timeout, self._self_check = inline_seconds, timeout, self_check
        self._thread_pool = ThreadPoolExecutor(1, "demur-executor")
        self._pending_timeouts: set[asyncio.Timeout] = set()
        self._is_healthy = True

    def require_healthy(self) -> None:
        """Raise UnavailableError if the executor has failed permanently."""
        if not self._is_healthy:
            raise UnavailableError(UNHEALTHY_MESSAGE, code="unhealthy")

    async def run_inference[Result](self, function: Callable[[], Result], expected_seconds: float) -> Result:
        """Return `function()`. Raise MemoryError if a smaller batch may fit, and UnavailableError for other errors."""
        try:
            return await self._call_function(function, expected_seconds)
        except UnavailableError:
            raise
        except Exception as error:
            if _is_out_of_memory(error):
                raise MemoryError from error
            logger.exception("Inference failed for a batch.")
        await self.run_self_check()
        raise UnavailableError("Inference failed for this batch. Retry after 1 s.", code="inference_failed")

    async def run_self_check(self) -> None:
        """Exit the process if `self_check` fails. A CUDA error persists in its context, so there is no recovery."""
        try:
            await self._call_function(self._self_check, 0.0)
        except Exception as error:
            if self._is_healthy and not _is_out_of_memory(error):
                logger.exception("The executor failed its self-check.")
                self._schedule_process_exit()

    async def _call_function[Result](self, function: Callable[[], Result], expected_seconds: float) -> Result:
        self.require_healthy()
        if expected_seconds < self._inline_seconds and not self._pending_timeouts:
            return function()
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                self._pending_timeouts.add(timeout)
                try:
                    return await asyncio.wrap_future(self._thread_pool.submit(function))
                finally:
                    self._pending_timeouts.remove(timeout)
        except TimeoutError:
            if self._is_healthy:
                logger.error("The executor exceeded DEMUR_WORKER_TIMEOUT (%s seconds).", self._timeout)
                self._schedule_process_exit()
            raise UnavailableError(UNHEALTHY_MESSAGE, code="unhealthy") from None

    def _schedule_process_exit(self) -> None:
        self._is_healthy = False
        logger.critical("Exiting with status 1, so that the process is restarted.")
        for timeout in self._pending_timeouts:
            if not timeout.expired():
                timeout.reschedule(0)
        # A hung thread can be neither stopped nor joined, so a normal interpreter exit would hang too.
        # The timer is a thread, because a SIGTERM may stop the event loop first.
        threading.Timer(EXIT_DELAY_SECONDS, os._exit, [1]).start()


def _is_out_of_memory(error: Exception) -> bool:
    # torch reports a CPU allocation failure as a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
