"""Incremental parsing of one connection's bytes into requests, on httptools. It performs no I/O."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

import httptools

from demur.errors import DemurError
from demur.serve.http.memory_budget import SMALL_MESSAGE_BYTES
from demur.serve.http.request import MemoryLimits, Request
from demur.serve.http.responses import HttpError
from demur.serve.protocols.base import RequestHeaders

MAX_HEADER_BYTES = 2**16
"""The limit on a request line with its headers, on a chunk's size line, and on the trailers."""
SLICE_BYTES = 2**14
"""httptools cannot be paused, so it is fed this much at a time, and the limits are checked in between."""
MAX_PIPELINED_REQUESTS = 8


class RequestParser:
    """Appends to `requests` at the end of each request's headers. httptools calls the `on_*` methods.

    Args:
        send_continue: Writes `100 Continue` to the connection.
    """

    def __init__(self, limits: MemoryLimits, send_continue: Callable[[], None]) -> None:
        self.requests: deque[Request] = deque()
        self.error: DemurError | None = None
        """An error that follows the last of `requests`. No later byte is parsed."""
        self.has_partial_headers = False
        self._limits, self._send_continue = limits, send_continue
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._incomplete_request: Request | None = None
        self._target, self._header_bytes = b"", 0
        self._headers: RequestHeaders = {}

    def parse_data(self, data: bytes) -> bytes:
        """Parse `data` until too many requests are pipelined, and return the unparsed remainder."""
        view, requests = memoryview(data), self.requests
        while view and (parser := self._parser) is not None:
            if len(requests) > 1 and (
                len(requests) > MAX_PIPELINED_REQUESTS or requests[-1].body_size > SMALL_MESSAGE_BYTES
            ):
                return bytes(view)
            if not (size := min(len(view), SLICE_BYTES, MAX_HEADER_BYTES - self._header_bytes)):
                message = f"The headers exceed the limit of {MAX_HEADER_BYTES:,} bytes."
                self.stop_parsing(HttpError(431, message, code="limit_exceeded"))
                break
            self._header_bytes += size
            try:
                parser.feed_data(view[:size])
                view = view[size:]
            except httptools.HttpParserUpgrade as upgrade:
                view = memoryview(self._restart_without_upgrade(parser) + view[upgrade.args[0] :])
            except httptools.HttpParserCallbackError as error:
                if not isinstance(error.__context__, DemurError):
                    raise
                self.stop_parsing(error.__context__)
            except httptools.HttpParserError as error:
                self.stop_parsing(HttpError(400, f"The request is not valid HTTP/1.1: {error}."))
        return b""

    def stop_parsing(self, error: DemurError) -> None:
        """Ignore all further bytes. `error` fails the request whose body is arriving, or follows the last request."""
        self._parser, self.error = None, self.error or error
        if self._incomplete_request is not None:
            self._incomplete_request.set_error(error)

    def on_message_begin(self) -> None:
        self._target, self._headers, self.has_partial_headers = b"", {}, True

    def on_url(self, fragment: bytes) -> None:
        self._target += fragment

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.rstrip()
        self._headers[name] = b"%b, %b" % (self._headers[name], value) if name in self._headers else value

    def on_headers_complete(self) -> None:
        parser, headers, self._header_bytes = self._parser, self._headers, 0
        assert parser is not None
        if (method := parser.get_method()) == b"CONNECT":
            raise HttpError(405, "Method CONNECT is not allowed. Use GET or POST.", [(b"allow", b"GET, HEAD, POST")])
        if parser.should_upgrade():
            return
        if headers.get(b"transfer-encoding", b"chunked").lower() != b"chunked":
            raise DemurError("Transfer-Encoding must be chunked, or absent.", code="unsupported_header")
        is_http_1_0 = (b"connection" in headers or b"expect" in headers) and parser.get_http_version() == "1.0"
        path, query = _parse_target(self._target)
        request = Request(method, path, query, headers, self._limits, parser.should_keep_alive(), is_http_1_0)
        if b"expect" in headers and headers[b"expect"].lower() == b"100-continue" and not is_http_1_0:
            request.send_continue = self._send_continue
        # httptools has validated the digits, but leading zeros could exceed the length that int() accepts.
        request.check_body_size(int(headers.get(b"content-length", b"").lstrip(b"0") or 0))
        self.requests.append(request)
        # Trailers also reach `on_header`, and must not change the request's headers.
        self._incomplete_request, self._headers, self.has_partial_headers = request, {}, False

    def on_body(self, chunk: bytes) -> None:
        self._header_bytes = 0
        if self._incomplete_request is not None:
            self._incomplete_request.append_body(chunk)

    def on_message_complete(self) -> None:
        if self._incomplete_request is not None:
            self._incomplete_request.complete_body()
        self._incomplete_request, self._header_bytes = None, 0

    def _restart_without_upgrade(self, parser: httptools.HttpRequestParser) -> bytes:
        """Replace the parser, and return the current request's headers without `Upgrade`, to be parsed again.

        Java's client offers HTTP/2 by default. A server may ignore the offer, but httptools skips the request's body.
        """
        self._parser = httptools.HttpRequestParser(self)
        request_line = b"%b %b HTTP/%b\r\n" % (parser.get_method(), self._target, parser.get_http_version().encode())
        lines = [b"%b:%b\r\n" % header for header in self._headers.items() if header[0].strip() != b"upgrade"]
        return b"".join([request_line, *lines, b"\r\n"])


@lru_cache(maxsize=64)
def _parse_target(target: bytes) -> tuple[str, bytes]:
    """Return the percent-decoded path and the query."""
    try:
        url = httptools.parse_url(target)
    except httptools.HttpParserInvalidURLError:
        raise HttpError(400, "The request target is not a valid URL.") from None
    return unquote(url.path or b"/"), url.query or b""
