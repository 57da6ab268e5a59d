"""The prediction routes, outside FastAPI: its routing and validation cost more than predicting one row."""

import asyncio
import logging
import re
from collections.abc import Awaitable
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

from demur.errors import DemurError, OptionError, UnavailableError
from demur.serve.batcher import DEADLINE_EXCEEDED_MESSAGE
from demur.serve.engine import Engine
from demur.serve.http.authentication import verify_api_key
from demur.serve.http.memory_budget import SMALL_MESSAGE_BYTES
from demur.serve.http.request import Request, RequestHandler
from demur.serve.http.request_context import RequestContext
from demur.serve.http.responses import HttpError, Response, encode_error
from demur.serve.model_runner import ModelRunner
from demur.serve.protocols import json_predict, v2
from demur.serve.protocols.base import DecodedRequest, RequestDecoder, RequestHeaders, ResponseHeaders

ROUTE_PATTERNS: list[tuple[str, str, RequestDecoder]] = [
    (r"(?:/models/(?P<name>[^/]+))?/predict", "predict", json_predict.decode_request),
    (r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?/infer", "v2_infer", v2.decode_request),
]
OPTION_IN_QUERY = re.compile(rb"(?:^|&)(samples|include|monitor)=")
MIN_THREADED_BODY_BYTES, MIN_THREADED_RESPONSE_NUMBERS = 2**20, 20_000
"""From these sizes, a body is decoded or a response is encoded on a thread, so that the event loop is not blocked."""
RESPONSE_BYTES_PER_NUMBER = 16
"""A float32 in JSON with its separator, and a share of the keys."""

logger = logging.getLogger(__name__)


class RouteMatch(NamedTuple):
    route: str
    """The value of `route` in the metrics and the access log."""
    decode_request: RequestDecoder
    model_name: str | None
    model_version: str | None


class PredictionMiddleware:
    """Handles the prediction routes, and passes every other request to `next_handler`."""

    def __init__(self, next_handler: RequestHandler, engine: Engine) -> None:
        self._next_handler, self._engine, self._settings = next_handler, engine, engine.settings
        # Large bodies are decoded one at a time, because a decoded body takes many times its size.
        self._decode_lock = asyncio.Lock()

    def handle_request(self, request: Request) -> Awaitable[Response]:
        match = _match_route(request.path)
        return self._next_handler(request) if match is None else self._handle_prediction(request, match)

    async def _handle_prediction(self, request: Request, match: RouteMatch) -> Response:
        context, status = RequestContext(request, match.route), 200
        try:
            # Not left to AuthenticationMiddleware, so that a 401 has a request id and is logged and counted.
            if self._settings.api_key is not None:
                verify_api_key(self._settings.api_key, request.headers)
            runner = self._select_runner(context, match)
            _validate_request(request)
            timeout = _resolve_timeout(request.headers, self._settings.timeout)
            decoded = await self._read_request(context, match, timeout)
            body, headers = await _run_prediction(request, runner, decoded, request.started_at + timeout)
        except Exception as error:
            if not isinstance(error, DemurError):
                logger.exception("Unhandled error in a request.", extra={"request_id": context.request_id.decode()})
            status, body, headers = encode_error(error)
            # The exception may be part of a reference cycle, and its frames hold the decoded body.
            error.__traceback__ = error.__context__ = None
        headers.append((b"x-request-id", context.request_id))
        context.record_completion(status, self._engine)
        return status, body, headers

    def _select_runner(self, context: RequestContext, match: RouteMatch) -> ModelRunner:
        """Set and return `context.runner`. If the name or version is unknown, it is None when the error is raised."""
        context.runner, engine, name = None, self._engine, match.model_name
        context.runner = engine.default_runner if name is None else engine.get_runner(name, match.model_version)
        return context.runner

    async def _read_request(self, context: RequestContext, match: RouteMatch, timeout: float) -> DecodedRequest:
        """Read and decode the body. Set `context.route` and `context.row_count`."""
        request = context.request
        body = await request.read_body(timeout)
        if request.started_at >= self._engine.rejection_start_time:
            self._engine.require_ready()
        # The model may have been reloaded while the body was arriving.
        runner, size, deadline = self._select_runner(context, match), len(body), request.started_at + timeout
        # Under overload most requests are rejected, so an estimated cost decides that before the expense of parsing.
        runner.batcher.check_capacity(runner.estimate_cost(size), deadline)
        arguments = body, request.headers, runner.predictor, self._settings
        if size < MIN_THREADED_BODY_BYTES:
            decoded = match.decode_request(*arguments)
        else:
            async with self._decode_lock:
                if perf_counter() > deadline:
                    raise UnavailableError(DEADLINE_EXCEEDED_MESSAGE, code="deadline_exceeded")
                decoded = await asyncio.to_thread(match.decode_request, *arguments)
        request.set_body_memory(decoded.values.nbytes)
        context.route, context.row_count = match.route if decoded.key.is_monitored else "what_if", len(decoded.values)
        runner.record_request_size(size, context.row_count)
        return decoded


@lru_cache(maxsize=64)
def _match_route(path: str) -> RouteMatch | None:
    for pattern, route, decode_request in ROUTE_PATTERNS:
        if match := re.fullmatch(pattern, path):
            return RouteMatch(route, decode_request, match["name"], match.groupdict().get("version"))
    return None


def _resolve_timeout(headers: RequestHeaders, max_timeout: float) -> float:
    """Return the request's timeout in seconds."""
    if (milliseconds := headers.get(b"x-timeout-ms")) is None:
        return max_timeout
    if not milliseconds.isdigit() or len(milliseconds) > 9:
        raise OptionError("X-Timeout-Ms must be a non-negative integer of at most 9 digits, in milliseconds.")
    return min(int(milliseconds) / 1000, max_timeout)


def _validate_request(request: Request) -> None:
    """Check the method, the query and the content encoding."""
    if request.method != b"POST":
        raise HttpError(405, f"Method {request.method.decode()} is not allowed. Use POST.", [(b"allow", b"POST")])
    if request.query and (match := OPTION_IN_QUERY.search(request.query)):
        raise OptionError(f"{match[1].decode()} is not a query parameter. Send it in the JSON body.")
    if request.headers.get(b"content-encoding", b"identity").lower() != b"identity":
        raise DemurError("Content-Encoding is not supported. Send an uncompressed body.", code="unsupported_header")


async def _run_prediction(
    request: Request, runner: ModelRunner, decoded: DecodedRequest, deadline: float
) -> tuple[bytes, ResponseHeaders]:
    """Queue the request, and return the body and headers of its response."""
    key, values, encode_response = decoded
    number_count = len(values) * key.numbers_per_row
    if (response_size := number_count * RESPONSE_BYTES_PER_NUMBER) > SMALL_MESSAGE_BYTES:
        await request.reserve_response(response_size, deadline)
    slices = await request.fail_on_disconnect(runner.batcher.submit_request(key, values, key.sample_count, deadline))
    if number_count < MIN_THREADED_RESPONSE_NUMBERS:
        return encode_response(key, slices)
    return await asyncio.to_thread(encode_response, key, slices)
