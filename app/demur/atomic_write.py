"""Atomic file replacement."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

TEMPORARY_PREFIX = ".demur-"


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path` when the block exits without an exception.

    On an exception, `path` is unchanged and the temporary file is removed. A symbolic link is followed.
    """
    target = path.resolve()
    # The same directory as the target, because a rename cannot cross file systems.
    # The name is cut so that it stays within the file system's limit.
    temporary_path = target.with_name(f"{TEMPORARY_PREFIX}{uuid4().hex}-{target.name[:40]}.tmp")
    try:
        with temporary_path.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
