"""The identity of a prediction request, and its entries in the access log and the metrics."""

import re
import secrets
from itertools import count
from time import perf_counter

from demur.serve.engine import Engine
from demur.serve.http.request import Request
from demur.serve.model_runner import ModelRunner

VALID_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")

# A random prefix per process and a counter are unique across workers, and cheaper than a UUID per request.
_generated_ids = map((secrets.token_hex(6).encode() + b"-%x").__mod__, count())


class RequestContext:
    """The state of one request. The handler updates `route`, `runner` and `row_count` as it determines them."""

    __slots__ = ("request", "request_id", "route", "row_count", "runner")

    def __init__(self, request: Request, route: str) -> None:
        self.request, self.route, self.row_count = request, route, 0
        self.runner: ModelRunner | None = None
        """None for a 401 or a 404, which is attributed to no model."""
        client_id = request.headers.get(b"x-request-id")
        self.request_id = client_id if client_id and VALID_REQUEST_ID.fullmatch(client_id) else next(_generated_ids)

    def record_completion(self, status: int, engine: Engine) -> None:
        """Add the request, with its response's `status`, to the metrics and the access log."""
        runner, seconds = self.runner, perf_counter() - self.request.started_at
        if runner is None:
            engine.server_metrics.record_request(self.route, status)
        else:
            runner.metrics.pending_requests.append((self.route, status, seconds))
        model_name = None if runner is None else runner.predictor.name
        engine.access_log.add_entry(self.request_id.decode(), model_name, self.route, status, self.row_count, seconds)
