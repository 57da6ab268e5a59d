"""The protocol-independent form of a prediction request, and the validation that all protocols share."""

import json
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from demur.errors import InputError, OptionError, TooLargeError
from demur.output_fields import count_output_numbers
from demur.predictions import Predictions
from demur.predictor import Predictor
from demur.serve.batcher import ResultSlice
from demur.serve.settings import Settings
from demur.table.parsing.normalization import format_cell

type RequestHeaders = dict[bytes, bytes]
type ResponseHeaders = list[tuple[bytes, bytes]]
type PredictionSlices = list[ResultSlice[Predictions]]
type ResponseEncoder = Callable[[BatchKey, PredictionSlices], tuple[bytes, ResponseHeaders]]
type RequestDecoder = Callable[[bytes, RequestHeaders, Predictor, Settings], DecodedRequest]
"""Takes the body and the headers. Raises DemurError for an invalid request."""

JSON_CONTENT_TYPE = (b"content-type", b"application/json")
CONTAINER_CHECK_BYTES, MAX_CONTAINERS_PER_ROW = 2**20, 50
"""The arrays and objects of a larger body are counted before decoding: 32 MiB of `[],` would decode to 800 MiB."""
NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[{'))
BATCH_CACHE_SIZE = 4
"""Batches whose encoded rows are cached. A batch's requests are encoded consecutively, so a few entries suffice."""

_count_numbers_per_row = lru_cache(maxsize=256)(count_output_numbers)


class BatchKey(NamedTuple):
    """Requests with equal keys can share a batch."""

    predictor: Predictor
    sample_count: int
    include: frozenset[str]
    is_monitored: bool
    numbers_per_row: int
    """The number of floats in one row's prediction."""


class DecodedRequest(NamedTuple):
    key: BatchKey
    values: NDArray[np.float64]
    """The parsed rows: (row_count, column_count)."""
    encode_response: ResponseEncoder


def decode_json_object(body: bytes, max_rows: int) -> dict[str, Any]:
    """Decode `body`, unless it has far more arrays and objects than `max_rows` rows need."""
    if len(body) > CONTAINER_CHECK_BYTES and _has_more_containers(body, limit := MAX_CONTAINERS_PER_ROW * max_rows):
        raise TooLargeError(f"The body exceeds the limit of {limit:,} JSON arrays and objects. Split the request.")
    try:
        decoded = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        # The standard decoder accepts NaN and Infinity, so the row parser can report their row and column.
        try:
            decoded = json.loads(body)
        except ValueError, RecursionError:
            raise InputError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if type(decoded) is not dict:
        raise InputError("The body must be a JSON object.")
    return decoded


def _has_more_containers(body: bytes, limit: int) -> bool:
    """Return True if `body` has more than `limit` opening brackets outside its strings."""
    if body.count(b"[") + body.count(b"{") <= limit:
        return False
    # Once escaped backslashes and quotes are removed, every quote opens or closes a string.
    tokens = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, NON_STRUCTURAL_BYTES)
    is_quote = np.frombuffer(tokens, np.uint8) == ord('"')
    return bool(len(tokens) - np.count_nonzero(is_quote | np.logical_xor.accumulate(is_quote)) > limit)


def reject_unknown_options(
    options: dict[str, Any], location: str, known_names: Collection[str], ignored_names: Collection[str] = ()
) -> None:
    """Raise OptionError for a key of `options` that is neither known nor ignored. `location` names the JSON object."""
    for name in options:
        if name not in known_names and name not in ignored_names:
            raise OptionError(f"Unknown key {format_cell(name)} in {location}. Use {', '.join(known_names)}.")


def resolve_boolean_option(name: str, value: object, default: bool) -> bool:
    """Return the `value` of option `name`, or `default` if it is None."""
    if value is not None and type(value) is not bool:
        raise OptionError(f"{name} must be true or false.")
    return default if value is None else value


def create_batch_key(
    predictor: Predictor, settings: Settings, row_count: int, samples: object, include: frozenset[str], monitor: object
) -> BatchKey:
    """Validate a request's `samples`, `monitor` and size, before any row is parsed. `include` must be valid."""
    sample_count = predictor.resolve_sample_count(samples)
    is_monitored = resolve_boolean_option("monitor", monitor, True)
    if not row_count:
        raise InputError("The request has no rows. Send at least one.")
    numbers_per_row = _count_numbers_per_row(
        predictor.schema.task, include, len(predictor.schema.classes), sample_count
    )
    for size, limit, unit in (
        (row_count, settings.max_rows, "rows"),
        (row_count * sample_count, settings.max_row_samples, "rows x samples"),
        (row_count * numbers_per_row, settings.max_answer_numbers, "response numbers"),
    ):
        if size > limit:
            raise TooLargeError(f"The request has {size:,} {unit}, which exceeds the limit of {limit:,}. Split it.")
    return BatchKey(predictor, sample_count, include, is_monitored, numbers_per_row)
