"""Memory through which the workers of one server share their metrics.

It is a file without a name, so nothing can delete it, and no signal leaves it behind.
"""

import mmap
import os
import tempfile
from dataclasses import dataclass
from multiprocessing.reduction import DupFd
from typing import Any, Self

SLOT_BYTES = 2**24
"""The address space for one worker's part of a region: enough for 180,000 columns. The file is sparse."""


@dataclass(frozen=True)
class SharedRegion:
    """One slot per worker. A worker's replacement continues in the same slot."""

    slots: tuple[mmap.mmap, ...]
    worker_index: int


@dataclass(frozen=True)
class SharedMemory:
    """One worker's handle. It can be passed to a process that `multiprocessing` spawns."""

    descriptor: int
    worker_count: int
    worker_index: int

    @classmethod
    def create_for_workers(cls, worker_count: int, region_count: int) -> list[Self]:
        """Allocate zeroed memory, and return each worker's handle."""
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("demur-metrics")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, region_count * worker_count * SLOT_BYTES)
        return [cls(descriptor, worker_count, index) for index in range(worker_count)]

    def get_region(self, region_index: int) -> SharedRegion:
        offsets = [(region_index * self.worker_count + index) * SLOT_BYTES for index in range(self.worker_count)]
        slots = (mmap.mmap(self.descriptor, SLOT_BYTES, offset=offset, trackfd=False) for offset in offsets)
        return SharedRegion(tuple(slots), self.worker_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_handle, (DupFd(self.descriptor), self.worker_count, self.worker_index)


def _restore_handle(inherited_descriptor: Any, worker_count: int, worker_index: int) -> SharedMemory:
    return SharedMemory(inherited_descriptor.detach(), worker_count, worker_index)
