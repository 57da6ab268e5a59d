"""Server start-up and shutdown: binds the port, and serves in this process or in several worker processes."""

import asyncio
import logging
import signal
import socket
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import uvloop

from demur.errors import OptionError
from demur.serve.background_tasks import log_loop_exception
from demur.serve.observability.logs import configure_logging
from demur.serve.observability.shared_memory import SharedMemory
from demur.serve.settings import Settings
from demur.serve.supervisor import STOP_SIGNALS, supervise_workers

if TYPE_CHECKING:
    from demur.serve.engine import Engine
    from demur.serve.http.http_server import HttpServer

SHUTDOWN_REJECTION_SECONDS = 1
"""Requests get a 503 for this long before the port closes. After a reset, a client cannot tell if its request ran."""

logger = logging.getLogger(__name__)


def run_server(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and complete every accepted request before exiting."""
    with _bind_socket(settings.host, settings.port) as listener:
        if settings.workers == 1:
            return _run_worker(settings, listener, None)
        # One region per model, and one for the requests that are attributed to no model.
        shared_memories = SharedMemory.create_for_workers(settings.workers, region_count=len(settings.models) + 1)
        with configure_logging(is_shared=True):
            supervise_workers(
                [partial(_run_worker, settings, listener, memory) for memory in shared_memories], listener
            )


def _bind_socket(host: str, port: int) -> socket.socket:
    """Bind without listening: a port conflict is reported at once, and connections are refused until models load."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OptionError(f"Cannot bind {host}:{port} ({error.strerror}). Choose another --host or --port.") from None
    return listener


def _run_worker(settings: Settings, listener: socket.socket, shared_memory: SharedMemory | None) -> None:
    with configure_logging(is_shared=settings.workers > 1) as log_writer:
        # Imported here, so that the supervisor process does not load torch.
        from demur.serve.engine import Engine
        from demur.serve.http.http_server import HttpServer
        from demur.serve.http.routes import create_request_handler

        engine = Engine(settings, log_writer, shared_memory)
        url_host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        uvloop.run(_serve_until_signal(engine, HttpServer(create_request_handler(engine), settings, listener), url))


async def _serve_until_signal(engine: Engine, http_server: HttpServer, url: str) -> None:
    loop, stop_event, settings = asyncio.get_running_loop(), asyncio.Event(), engine.settings
    loop.set_exception_handler(log_loop_exception)
    for signal_number in STOP_SIGNALS:
        loop.add_signal_handler(signal_number, stop_event.set)
    with engine.run_background_tasks():
        await http_server.start_listening()
        engine.log_models()
        logger.info("Listening on %s", url)
        await stop_event.wait()
        logger.info("Shutting down.")
        # A second Ctrl+C ends the process without draining.
        loop.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        engine.rejection_start_time = perf_counter() + settings.shutdown_delay
        http_server.disable_keep_alive()
        await asyncio.sleep(settings.shutdown_delay + SHUTDOWN_REJECTION_SECONDS)
        await http_server.drain_connections(settings.timeout + 1)
