"""The request and response bodies of `POST /predict`."""

from functools import lru_cache

import orjson

from demur.errors import InputError, TooLargeError
from demur.output_fields import validate_include
from demur.output_formats import encode_json_rows
from demur.predictor import Predictor
from demur.serve.protocols.base import (
    BATCH_CACHE_SIZE,
    JSON_CONTENT_TYPE,
    BatchKey,
    DecodedRequest,
    PredictionSlices,
    RequestHeaders,
    ResponseHeaders,
    create_batch_key,
    decode_json_object,
    reject_unknown_options,
)
from demur.serve.settings import Settings

REQUEST_KEYS = ("instances", "samples", "include", "monitor")
MAX_ROW_KEYS = 100_000
"""If a column has no exact match, every key of the row is normalized, which takes seconds for millions of keys."""

_encode_batch_rows = lru_cache(BATCH_CACHE_SIZE)(encode_json_rows)


def decode_request(body: bytes, headers: RequestHeaders, predictor: Predictor, settings: Settings) -> DecodedRequest:
    """Validate the request's options and size, and parse its `instances`."""
    request = decode_json_object(body, settings.max_rows)
    rows, include = request.get("instances"), request.get("include")
    if type(rows) is not list:
        raise InputError('The body requires "instances": a list of rows, each an object keyed by column or a list.')
    reject_unknown_options(request, "the body", REQUEST_KEYS)
    if include is not None:
        validate_include(include)
    key = create_batch_key(
        predictor, settings, len(rows), request.get("samples"), frozenset(include or ()), request.get("monitor")
    )
    if len(body) > MAX_ROW_KEYS and any(type(row) is dict and len(row) > MAX_ROW_KEYS for row in rows):
        raise TooLargeError(f"A row exceeds the limit of {MAX_ROW_KEYS:,} keys. Send only the model's columns.")
    return DecodedRequest(key, predictor.parser.parse_rows(rows), encode_response)


def encode_response(key: BatchKey, slices: PredictionSlices) -> tuple[bytes, ResponseHeaders]:
    """Return the response's body and headers."""
    predictor, rows = key.predictor, []
    for batch, start, stop in slices:
        rows += _encode_batch_rows(batch)[start:stop]
    # One join copies a large response once.
    rows[0] = (
        _encode_prefix(predictor.name, predictor.version, key.sample_count, predictor.manifest.policy.calibrated)
        + rows[0]
    )
    rows[-1] += b"]}"
    return b",".join(rows), [JSON_CONTENT_TYPE]


@lru_cache(maxsize=64)
def _encode_prefix(name: str, version: str, sample_count: int, is_calibrated: bool) -> bytes:
    """Return the response up to its first prediction."""
    members = {"model": name, "version": version, "samples": sample_count, "calibrated": is_calibrated}
    return orjson.dumps(members | {"predictions": []}).removesuffix(b"]}")
