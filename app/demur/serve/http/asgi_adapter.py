"""Calling an ASGI application as a `RequestHandler`."""

import logging
from urllib.parse import quote

from starlette.types import ASGIApp, Message

from demur.serve.http.request import Request
from demur.serve.http.responses import Response, encode_error

logger = logging.getLogger(__name__)


async def call_asgi_app(app: ASGIApp, timeout: float, request: Request) -> Response:
    """Return the complete response of `app`, which must not stream. `timeout` applies to the body, in seconds."""
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        # The connection omits the body of a response to HEAD.
        "method": "GET" if request.method == b"HEAD" else request.method.decode(),
        "scheme": "http",
        "root_path": "",
        "path": request.path,
        "raw_path": quote(request.path).encode(),
        "query_string": request.query,
        "headers": list(request.headers.items()),
    }
    messages: list[Message] = []

    async def receive_message() -> Message:
        return {"type": "http.request", "body": await request.read_body(timeout)}

    async def send_message(message: Message) -> None:
        messages.append(message)

    try:
        await app(scope, receive_message, send_message)
    except Exception as error:
        logger.exception("Unhandled error in a request.")
        return encode_error(error)
    start, *chunks = messages
    headers = [(name, value) for name, value in start["headers"] if name != b"content-length"]
    return start["status"], b"".join(chunk.get("body", b"") for chunk in chunks), headers
