"""HTTP responses: the conversion of errors to JSON, and the encoding of a response's status line and headers."""

from http import HTTPStatus

import orjson

from demur.errors import DemurError
from demur.serve.protocols.base import JSON_CONTENT_TYPE, ResponseHeaders

type Response = tuple[int, bytes, ResponseHeaders]
"""The status, the body, and the headers other than `content-length`, `date` and `connection`."""

HEADERS_BY_STATUS: dict[int, ResponseHeaders] = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
STATUS_LINES = {int(status): f"HTTP/1.1 {status} {status.phrase}\r\n".encode() for status in HTTPStatus}
BODILESS_STATUSES = (204, 304)


class HttpError(DemurError):
    """An error of the HTTP layer. `code` defaults to the name of `status`, such as `method_not_allowed`."""

    def __init__(
        self, status: int, message: str, headers: ResponseHeaders | None = None, *, code: str | None = None
    ) -> None:
        super().__init__(message, code=code or HTTPStatus(status).name.lower())
        self.status, self.headers = status, headers or []


def encode_error(error: Exception) -> Response:
    """Return the response for `error`. Anything but a DemurError is a 500 that hides its message."""
    if not isinstance(error, DemurError):
        error = HttpError(500, "Internal server error. The server's log has the cause.", code="internal_error")
    body = orjson.dumps({"error": str(error), "code": error.code, "details": error.details})
    error_headers = error.headers if isinstance(error, HttpError) else []
    return error.status, body, [JSON_CONTENT_TYPE, *HEADERS_BY_STATUS.get(error.status, ()), *error_headers]


def encode_head(response: Response, extra_lines: bytes) -> bytes:
    """Return the status line and the headers of `response`, followed by `extra_lines` and the empty line."""
    status, body, headers = response
    length_line = b"" if status in BODILESS_STATUSES else b"content-length: %d\r\n" % len(body)
    header_lines = [b"%b: %b\r\n" % header for header in headers]
    return b"".join([STATUS_LINES[status], *header_lines, length_line, extra_lines, b"\r\n"])
