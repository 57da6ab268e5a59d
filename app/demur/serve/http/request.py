"""One HTTP request, whose size and time limits are enforced as its body arrives."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from io import BytesIO
from time import perf_counter
from typing import Any

from demur.errors import DemurError, TooLargeError, UnavailableError
from demur.serve.http.memory_budget import SMALL_MESSAGE_BYTES, MemoryBudget
from demur.serve.http.responses import HttpError, Response
from demur.serve.protocols.base import RequestHeaders

type RequestHandler = Callable[[Request], Awaitable[Response]]

MAX_BUFFERED_BODIES = 4
"""The total size of a worker's bodies and parsed rows is limited to this multiple of the limit on one body."""


class ClientDisconnectedError(DemurError):
    """The client closed its connection. The status, which is nginx's, reaches only the log and the metrics."""

    status, code = 499, "client_disconnected"


@dataclass(frozen=True, slots=True)
class MemoryLimits:
    """Shared by all requests of a worker."""

    max_body_bytes: int
    body_budget: MemoryBudget
    response_budget: MemoryBudget


@dataclass(slots=True, eq=False)
class Request:
    """The connection creates it from the headers, and appends the body. A `RequestHandler` reads it."""

    method: bytes
    path: str
    query: bytes
    headers: RequestHeaders
    """Keyed by lowercase name. The values of a repeated header are joined with commas."""
    limits: MemoryLimits
    keep_alive: bool
    is_http_1_0: bool
    send_continue: Callable[[], None] | None = None
    """Set if the client waits for `100 Continue` before it sends the body."""
    started_at: float = 0.0
    """The `perf_counter` time at which the handler was called."""
    body_size: int = 0
    is_complete: bool = False
    _body: BytesIO = field(default_factory=BytesIO)
    _error: DemurError | None = None
    _awaited_future: asyncio.Future[Any] | None = None
    _reserved_body_bytes: int = 0
    _reserved_response_bytes: int = 0

    async def read_body(self, timeout: float) -> bytes:
        """Return the body, which must arrive within `timeout` seconds of `started_at`. Call it at most once."""
        if not self.is_complete and self._error is None:
            if self.send_continue is not None:
                self.send_continue()
            try:
                async with asyncio.timeout(self.started_at + timeout - perf_counter()):
                    await self.fail_on_disconnect(asyncio.get_running_loop().create_future())
            except TimeoutError:
                raise HttpError(408, f"The body did not arrive within the timeout of {timeout:g} s.") from None
        if self._error is not None:
            raise self._error
        with self._body:
            return self._body.getvalue()

    async def reserve_response(self, size: int, deadline: float) -> None:
        """Wait, until the `perf_counter` time `deadline`, for the response budget to admit `size` bytes."""
        budget = self.limits.response_budget
        try:
            async with asyncio.timeout(deadline - perf_counter()):
                while not budget.has_capacity(size):
                    await self.fail_on_disconnect(budget.create_release_future())
        except TimeoutError:
            raise UnavailableError(
                f"Unsent responses occupy the memory budget of {budget.limit_bytes:,} bytes. Retry after 1 s.",
                code="queue_full",
            ) from None
        self.set_response_memory(size)

    def fail_on_disconnect[Result](self, future: asyncio.Future[Result]) -> asyncio.Future[Result]:
        """Return `future`, on which ClientDisconnectedError is set if the client disconnects first."""
        self._awaited_future = future
        if self._error is not None:
            future.set_exception(self._error)
        return future

    def set_body_memory(self, size: int) -> None:
        """Set the bytes that the body, or the data decoded from it, occupies in the body budget."""
        if size > SMALL_MESSAGE_BYTES or self._reserved_body_bytes:
            self._reserved_body_bytes = self.limits.body_budget.resize_reservation(self._reserved_body_bytes, size)

    def set_response_memory(self, size: int) -> None:
        """Set the bytes that the response occupies in the response budget."""
        if size > SMALL_MESSAGE_BYTES or self._reserved_response_bytes:
            budget = self.limits.response_budget
            self._reserved_response_bytes = budget.resize_reservation(self._reserved_response_bytes, size)

    def check_body_size(self, size: int) -> None:
        """Fail the request if `size`, the declared or the received size of the body, exceeds the limit."""
        if size > (limit := self.limits.max_body_bytes):
            self.set_error(TooLargeError(f"The body exceeds the limit of {limit:,} bytes. Split the request."))

    def append_body(self, chunk: bytes) -> None:
        self.body_size += len(chunk)
        self.check_body_size(self.body_size)
        if self._body.closed:
            return
        self._body.write(chunk)
        if self.body_size > SMALL_MESSAGE_BYTES:
            self.set_body_memory(self.body_size)
            if self.limits.body_budget.is_exhausted:
                message = "Too many concurrent large bodies. Retry after 1 s."
                self.set_error(UnavailableError(message, code="queue_full"))

    def complete_body(self) -> None:
        self.is_complete = True
        if self._awaited_future is not None and not self._awaited_future.done():
            self._awaited_future.set_result(None)

    def set_error(self, error: DemurError) -> None:
        """Raise `error` in the handler, unless there is an earlier error, and discard the body if it is unread."""
        if self._error is None:
            self._error = error
            if not self._body.closed:
                self.discard_body()
            if self._awaited_future is not None and not self._awaited_future.done():
                self._awaited_future.set_exception(error)

    def discard_body(self) -> None:
        """Free the body and its reservation, and ignore the chunks that follow."""
        self._body.close()
        self.set_body_memory(0)

    def release_resources(self) -> None:
        """Call this when the handler has returned."""
        self.discard_body()
        # An exception's traceback refers to this request, and the cycle would retain the handler's locals.
        self._error = self._awaited_future = None
