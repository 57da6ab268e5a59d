"""Logs on standard error, as one JSON object per line. No line contains a value from a request's rows."""

import logging
import os
import select
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import orjson

MAX_PENDING_BYTES = 2**23
"""About 40,000 access log lines. While this much awaits a blocked standard error, new lines are dropped."""
EXIT_FLUSH_SECONDS = 1

logger = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if request_id := getattr(record, "request_id", None):
            entry["request_id"] = request_id
        if record.exc_info and record.exc_info[0]:
            # An exception's message may quote the input, so only its type and traceback are logged.
            entry["exception"] = record.exc_info[0].__name__
            entry["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
        return orjson.dumps(entry).decode()


class LogWriter:
    """A text stream whose `write` never blocks: a daemon thread copies complete lines to `descriptor`.

    Args:
        is_shared: Whether other processes write to `descriptor`. A write to a pipe is atomic only up to PIPE_BUF.
    """

    def __init__(self, descriptor: int, is_shared: bool) -> None:
        self._descriptor, self._max_write_bytes = descriptor, select.PIPE_BUF if is_shared else MAX_PENDING_BYTES
        self._condition, self._pending, self._dropped_line_count = threading.Condition(), bytearray(), 0
        self._is_closed = False
        self._thread = threading.Thread(target=self._copy_lines, name="demur-log-writer", daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        self.write_lines(text.encode())

    def write_lines(self, lines: bytes) -> None:
        with self._condition:
            if len(self._pending) < MAX_PENDING_BYTES:
                self._pending += lines
                self._condition.notify()
            else:
                self._dropped_line_count += lines.count(b"\n")

    def close(self) -> None:
        """Wait up to `EXIT_FLUSH_SECONDS` for the pending lines to be written."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join(EXIT_FLUSH_SECONDS)

    def _copy_lines(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending or self._is_closed)
                lines, self._pending = self._pending, bytearray()
                dropped_line_count, self._dropped_line_count = self._dropped_line_count, 0
            if not lines:
                return
            if dropped_line_count:
                logger.warning("Dropped %d log lines, because standard error was blocked.", dropped_line_count)
            start = 0
            while start < len(lines):
                stop = lines.rfind(b"\n", start, start + self._max_write_bytes) + 1 or start + self._max_write_bytes
                try:
                    start += os.write(self._descriptor, memoryview(lines)[start:stop])
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
                except OSError:  # A full disk or a closed pipe must not end logging.
                    break


@contextmanager
def configure_logging(is_shared: bool) -> Iterator[LogWriter]:
    """Send all log records and warnings to standard error through the yielded writer. See `LogWriter`."""
    writer = LogWriter(sys.stderr.fileno(), is_shared)
    (handler := logging.StreamHandler(writer)).setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("demur").setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield writer
    finally:
        writer.close()


class AccessLog:
    """One buffered line per prediction request. A `logging` call per request would cost more than inference."""

    def __init__(self, writer: LogWriter, is_enabled: bool) -> None:
        self._writer, self._is_enabled = writer, is_enabled
        self._buffer = bytearray()

    def add_entry(
        self, request_id: str, model: str | None, route: str, status: int, row_count: int, seconds: float
    ) -> None:
        if self._is_enabled:
            self._buffer += orjson.dumps(
                {
                    "time": datetime.now(UTC),
                    "level": "info" if status < 500 else "warning",
                    "message": "request",
                    "request_id": request_id,
                    "model": model,
                    "route": route,
                    "status": status,
                    "rows": row_count,
                    "microseconds": int(seconds * 1e6),
                },
                option=orjson.OPT_APPEND_NEWLINE,
            )

    def flush_buffer(self) -> None:
        if self._buffer:
            self._writer.write_lines(bytes(self._buffer))
            self._buffer.clear()
