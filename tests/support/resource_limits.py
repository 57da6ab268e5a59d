"""Simulation of a full disk."""

import resource
from contextlib import contextmanager


@contextmanager
def limit_file_size(byte_count):
    """Within the block, make this process's writes fail when a file would exceed `byte_count`."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
