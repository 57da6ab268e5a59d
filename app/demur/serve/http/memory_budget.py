"""A limit on the total size of the request bodies, or of the responses, that one worker holds."""

import asyncio

SMALL_MESSAGE_BYTES = 2**16
"""A body or response up to this size is exempt, so large messages cannot block health checks or small requests."""


class MemoryBudget:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self._reserved_bytes = limit_bytes, 0
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def is_exhausted(self) -> bool:
        """Whether the reservations exceed the limit, or a request is waiting for a release."""
        return self._reserved_bytes > self.limit_bytes or bool(self._waiters)

    def has_capacity(self, size: int) -> bool:
        """Return True if `size` more bytes fit. An unused budget admits any size, so no request waits forever."""
        return not self._reserved_bytes or self._reserved_bytes + size <= self.limit_bytes

    def resize_reservation(self, old_size: int, new_size: int) -> int:
        """Replace a reservation, whether or not the new one fits. Return its size, which is 0 if it is exempt."""
        new_size = new_size if new_size > SMALL_MESSAGE_BYTES else 0
        self._reserved_bytes += new_size - old_size
        if new_size < old_size:
            for waiter in self._waiters:
                if not waiter.done():
                    waiter.set_result(None)
        return new_size

    def create_release_future(self) -> asyncio.Future[None]:
        """Return a future that completes when a reservation next shrinks."""
        self._waiters.add(waiter := asyncio.get_running_loop().create_future())
        waiter.add_done_callback(self._waiters.discard)
        return waiter
