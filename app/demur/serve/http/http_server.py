"""One worker's HTTP server: accepting connections, checking their deadlines, and draining them at shutdown."""

import asyncio
import resource
import socket
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from time import perf_counter

from demur.serve.background_tasks import run_periodically
from demur.serve.http.connection import HttpConnection, ServerState
from demur.serve.http.memory_budget import MemoryBudget
from demur.serve.http.request import MAX_BUFFERED_BODIES, MemoryLimits, RequestHandler
from demur.serve.settings import Settings

DEADLINE_CHECK_INTERVAL_SECONDS = 0.25
LISTEN_BACKLOG = 4096
LISTENER_COUNT = 32
"""libuv accepts one connection per listener per event loop iteration, and a busy loop iterates slowly.

With one listener, a burst of connections would stay in the backlog for seconds, neither served nor rejected.
"""
RESERVED_DESCRIPTOR_COUNT = 4 * LISTENER_COUNT + 64
"""For the listeners, the connections that are being accepted or closed, the event loop, and model files."""


def create_server_state(handle_request: RequestHandler, settings: Settings) -> ServerState:
    """Return the state for `settings`, with no more connections than the process has descriptors for."""
    body_budget = MemoryBudget(MAX_BUFFERED_BODIES * settings.max_body_bytes)
    limits = MemoryLimits(settings.max_body_bytes, body_budget, MemoryBudget(settings.max_unsent_bytes))
    descriptor_count = _raise_descriptor_limit(settings.max_connections + RESERVED_DESCRIPTOR_COUNT)
    max_connections = max(descriptor_count - RESERVED_DESCRIPTOR_COUNT, descriptor_count // 4)
    return ServerState(handle_request, settings, limits, min(settings.max_connections, max_connections))


class HttpServer:
    """Serves `handle_request` on `listener`, a bound socket that this server closes."""

    def __init__(self, handle_request: RequestHandler, settings: Settings, listener: socket.socket) -> None:
        self._state, self._listener = create_server_state(handle_request, settings), listener
        self._create_connection = partial(HttpConnection, self._state)
        self._servers: list[asyncio.Server] = []

    async def start_listening(self) -> None:
        loop = asyncio.get_running_loop()
        await self._check_deadlines()
        self._deadline_task = loop.create_task(run_periodically(self._check_deadlines, DEADLINE_CHECK_INTERVAL_SECONDS))
        for _ in range(LISTENER_COUNT):
            server = await loop.create_server(
                self._create_connection, sock=self._listener.dup(), backlog=LISTEN_BACKLOG
            )
            self._servers.append(server)

    def disable_keep_alive(self) -> None:
        """Close each connection after its next response."""
        self._state.is_keep_alive_enabled = False

    async def drain_connections(self, timeout: float) -> None:
        """Close the port, and wait up to `timeout` seconds for the requests that have begun."""
        for server in self._servers:
            server.close()
        # Closing the last listener resets the connections in its backlog, whose clients may be uploading.
        pending_sockets = []
        with self._listener, suppress(OSError):
            self._listener.setblocking(False)
            while True:
                pending_sockets.append(self._listener.accept()[0])
        for pending_socket in pending_sockets:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(self._create_connection, pending_socket)
        deadline, connections = perf_counter() + timeout, self._state.connections
        while connections and perf_counter() < deadline:
            # The first delay lets a client that has just connected begin its request.
            await asyncio.sleep(DEADLINE_CHECK_INTERVAL_SECONDS)
            for connection in list(connections):
                connection.close_if_idle()
        for connection in list(connections):
            connection.abort_connection()
        self._deadline_task.cancel()

    async def _check_deadlines(self) -> None:
        self._state.date_line, now = f"date: {formatdate(usegmt=True)}\r\n".encode(), perf_counter()
        for connection in list(self._state.connections):
            connection.enforce_deadline(now)


def _raise_descriptor_limit(required_count: int) -> int:
    """Raise the soft limit on open files toward `required_count`, and return the number that is available."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit, hard_limit = (required_count if limit == resource.RLIM_INFINITY else limit for limit in limits)
    if soft_limit < (new_limit := min(required_count, hard_limit)):
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, limits[1]))
            return new_limit
    return soft_limit
