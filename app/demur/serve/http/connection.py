"""One HTTP/1.1 connection: ordering of responses, flow control, deadlines and lingering close."""

import asyncio
import logging
import math
from dataclasses import dataclass, field
from enum import Enum, auto
from time import perf_counter
from typing import cast

from demur.serve.http.memory_budget import SMALL_MESSAGE_BYTES
from demur.serve.http.request import ClientDisconnectedError, MemoryLimits, Request, RequestHandler
from demur.serve.http.request_parser import RequestParser
from demur.serve.http.responses import HttpError, Response, encode_error, encode_head
from demur.serve.settings import Settings

LINGER_SECONDS = 2
"""After the last response, input is discarded until the client closes, or is silent for this long.

Closing a socket that has unread input resets it, and a client that is still uploading would lose the response.
"""
STALLED_WRITE_SECONDS = 2
"""While the response budget is exhausted, a client that reads nothing for this long is disconnected."""
CLOSE_LINE, KEEP_ALIVE_LINE = b"connection: close\r\n", b"connection: keep-alive\r\n"

logger = logging.getLogger(__name__)


class Phase(Enum):
    CONNECTED = auto()
    """No request has begun."""
    READING_HEADERS = auto()
    HANDLING = auto()
    """The handler is running. It enforces the deadlines of the body and of inference."""
    WRITING = auto()
    """The socket's buffer is full, and the rest of the response is held in memory."""
    IDLE = auto()
    LINGERING = auto()


@dataclass(eq=False)
class ServerState:
    """What the connections of one worker share."""

    handle_request: RequestHandler
    settings: Settings
    limits: MemoryLimits
    max_connections: int
    connections: set[HttpConnection] = field(default_factory=set)
    date_line: bytes = b""
    is_keep_alive_enabled: bool = True


class HttpConnection(asyncio.Protocol):
    """Handles one request at a time. The server calls `enforce_deadline` periodically, so no request needs a timer."""

    _transport: asyncio.Transport

    def __init__(self, state: ServerState) -> None:
        self._state, self._parser = state, RequestParser(state.limits, self._send_continue)
        self._phase, self._phase_started_at = Phase.CONNECTED, perf_counter()
        self._last_progress_at, self._unsent_bytes, self._unparsed_data = 0.0, 0, b""
        self._task: asyncio.Task[None] | None = None
        self._flush_future: asyncio.Future[None] | None = None

    @property
    def waiting_since(self) -> float:
        """The `perf_counter` time since which the server has waited for the client, or infinity if it is not."""
        is_busy = self._phase is Phase.HANDLING and all(request.is_complete for request in self._parser.requests)
        return math.inf if is_busy else self._phase_started_at

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        # With no buffer allowance, `pause_writing` reports any response that the socket did not accept in full.
        self._transport.set_write_buffer_limits(0)
        (connections := self._state.connections).add(self)
        if len(connections) > self._state.max_connections:
            # Without free descriptors, the server could not accept a health check.
            min(connections, key=lambda connection: connection.waiting_since).abort_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        self._state.connections.discard(self)
        self._fail_requests()
        self.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._phase is Phase.LINGERING:
            self._last_progress_at = perf_counter()
            return
        self._parse_data(data)
        if self._phase is not Phase.HANDLING and self._phase is not Phase.WRITING:
            self._process_input()

    def pause_writing(self) -> None:
        self._flush_future = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        if self._flush_future is not None and not self._flush_future.done():
            self._flush_future.set_result(None)
        self._flush_future = None

    def enforce_deadline(self, now: float) -> None:
        """Close the connection if its current phase has expired at the `perf_counter` time `now`."""
        settings, elapsed = self._state.settings, now - self._phase_started_at
        match self._phase:
            case Phase.CONNECTED if elapsed > settings.header_timeout:
                self._transport.close()
            case Phase.IDLE if elapsed > settings.keep_alive:
                self._transport.close()
            case Phase.READING_HEADERS if elapsed > settings.header_timeout:
                message = f"The headers did not arrive within the timeout of {settings.header_timeout:g} s."
                self._parser.stop_parsing(HttpError(408, message))
                self._process_input()
            case Phase.WRITING:
                if (unsent_bytes := self._transport.get_write_buffer_size()) != self._unsent_bytes:
                    self._unsent_bytes, self._last_progress_at = unsent_bytes, now
                is_stalled = now - self._last_progress_at > STALLED_WRITE_SECONDS
                if elapsed > settings.write_timeout or (is_stalled and self._state.limits.response_budget.is_exhausted):
                    logger.warning("Disconnected a client with %d unread bytes after %.1f s.", unsent_bytes, elapsed)
                    self.abort_connection()
            case Phase.LINGERING if elapsed > settings.timeout or now - self._last_progress_at > LINGER_SECONDS:
                self.abort_connection()

    def close_if_idle(self) -> None:
        if self._phase in (Phase.CONNECTED, Phase.IDLE):
            self._transport.close()

    def abort_connection(self) -> None:
        """Close at once, and discard any unsent bytes."""
        self._state.connections.discard(self)
        self._transport.abort()

    def _enter_phase(self, phase: Phase) -> None:
        self._phase = phase
        self._phase_started_at = self._last_progress_at = perf_counter()

    def _parse_data(self, data: bytes) -> None:
        """Parse `data` after any unparsed data. Reading is paused for as long as some remains unparsed."""
        was_paused = bool(self._unparsed_data)
        self._unparsed_data = self._parser.parse_data(self._unparsed_data + data)
        if bool(self._unparsed_data) != was_paused and not self._transport.is_closing():
            (self._transport.resume_reading if was_paused else self._transport.pause_reading)()

    def _process_input(self) -> None:
        """Act on the parser's state. No handler may be running."""
        parser = self._parser
        if parser.requests:
            # An eager task runs the handler up to its first suspension now, which saves an event loop iteration.
            self._task = asyncio.Task(self._serve_requests(), loop=asyncio.get_running_loop(), eager_start=True)
        elif parser.error is not None:
            self._write_response(encode_error(parser.error), CLOSE_LINE, has_body=True)
            self._start_lingering()
        elif parser.has_partial_headers and self._phase is not Phase.READING_HEADERS:
            self._enter_phase(Phase.READING_HEADERS)

    async def _serve_requests(self) -> None:
        requests = self._parser.requests
        try:
            while requests:
                if not await self._serve_request(requests[0]):
                    return self._start_lingering()
                requests.popleft()
                if self._unparsed_data:
                    self._parse_data(b"")
        except Exception:
            logger.exception("Unhandled error in a connection.")
            return self.abort_connection()
        self._enter_phase(Phase.IDLE)
        self._process_input()

    async def _serve_request(self, request: Request) -> bool:
        """Send the response to `request`. Return True if the connection can carry another request."""
        self._phase = Phase.HANDLING
        self._phase_started_at = request.started_at = perf_counter()
        try:
            try:
                response = await self._state.handle_request(request)
            finally:
                request.release_resources()
            keep_alive = request.keep_alive and request.is_complete and self._state.is_keep_alive_enabled
            connection_line = CLOSE_LINE if not keep_alive else KEEP_ALIVE_LINE if request.is_http_1_0 else b""
            self._write_response(response, connection_line, has_body=request.method != b"HEAD")
            if self._flush_future is not None:
                request.set_response_memory(len(response[1]))
                self._enter_phase(Phase.WRITING)
                await self._flush_future
        finally:
            request.set_response_memory(0)
        return keep_alive and not self._transport.is_closing()

    def _write_response(self, response: Response, connection_line: bytes, has_body: bool) -> None:
        if self._transport.is_closing():
            return
        head, body = encode_head(response, self._state.date_line + connection_line), response[1] if has_body else b""
        if len(body) <= SMALL_MESSAGE_BYTES:
            self._transport.write(head + body)
        else:
            self._transport.writelines([head, body])

    def _send_continue(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _start_lingering(self) -> None:
        self._enter_phase(Phase.LINGERING)
        self._fail_requests()
        self._parser.requests.clear()
        if not self._transport.is_closing():
            self._parse_data(b"")
            self._transport.write_eof()

    def _fail_requests(self) -> None:
        """Stop parsing, and fail every request that has no response, which frees its body."""
        for request in self._parser.requests:
            request.set_error(ClientDisconnectedError("The client disconnected."))
        self._parser.stop_parsing(ClientDisconnectedError("The client disconnected."))
