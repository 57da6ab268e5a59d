"""Periodic tasks that survive, and log, their exceptions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

logger = logging.getLogger(__name__)


async def run_periodically(function: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
    """Await `function()` after every `interval_seconds`, until canceled."""
    while True:
        await asyncio.sleep(interval_seconds)
        try:
            await function()
        except Exception:
            logger.exception("Background task %s failed.", function.__qualname__)


def log_loop_exception(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an exception of a callback or task. asyncio's own message has reprs, which may contain a row's values."""
    logger.error("Unhandled error in the event loop.", exc_info=context.get("exception"))
