"""Encoding of predictions as Open Inference Protocol output tensors, in JSON or binary."""

from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import orjson

from demur.output_fields import OutputField
from demur.output_formats import VALUE_CACHE_SIZE
from demur.predictions import Predictions
from demur.serve.protocols.base import BATCH_CACHE_SIZE, JSON_CONTENT_TYPE, BatchKey, PredictionSlices, ResponseHeaders
from demur.serve.protocols.v2_inputs import LENGTH_PREFIX

JSON_LENGTH_HEADER = b"inference-header-content-length"
BINARY_CONTENT_TYPE = (b"content-type", b"application/octet-stream")

type RequestedOutputs = tuple[tuple[OutputField, bool], ...]
"""Each output's field, and whether it is sent as binary."""


def describe_output(field: OutputField, row_count: int, class_count: int, sample_count: int) -> dict[str, Any]:
    """Return the name, datatype and shape of `field`'s tensor."""
    shape = [row_count, *field.get_shape(class_count, sample_count)]
    return {"name": field.name, "datatype": field.datatype, "shape": shape}


def encode_response(
    outputs: RequestedOutputs, request_id: str | None, key: BatchKey, slices: PredictionSlices
) -> tuple[bytes, ResponseHeaders]:
    """Return the response's body and headers. `request_id` is the request's `id` member, which is echoed."""
    blocks = [[tensor[start:stop] for tensor in _extract_tensors(batch, outputs)] for batch, start, stop in slices]
    tensors = blocks[0] if len(blocks) == 1 else list(map(_concatenate_blocks, zip(*blocks, strict=True)))
    template_values: list[bytes | int] = [b"" if request_id is None else b'"id":%b,' % orjson.dumps(request_id)]
    payloads = []
    for (_, is_binary), tensor in zip(outputs, tensors, strict=True):
        if is_binary:
            payloads.append(payload := b"".join(tensor) if type(tensor) is list else tensor.tobytes())
            template_values.append(len(payload))
        else:
            elements = tensor if type(tensor) is list else tensor.ravel()
            template_values.append(orjson.dumps(elements, option=orjson.OPT_SERIALIZE_NUMPY))
    predictor = key.predictor
    model_fields = (
        predictor.name,
        predictor.version,
        predictor.manifest.policy.calibrated,
        len(predictor.schema.classes),
    )
    header = _compile_header_template(model_fields, outputs, len(tensors[0]), key.sample_count) % tuple(template_values)
    if not payloads:
        return header, [JSON_CONTENT_TYPE]
    return b"".join([header, *payloads]), [BINARY_CONTENT_TYPE, (JSON_LENGTH_HEADER, b"%d" % len(header))]


@lru_cache(maxsize=256)
def _compile_header_template(
    model_fields: tuple[str, str, bool, int], outputs: RequestedOutputs, row_count: int, sample_count: int
) -> bytes:
    """Return the response's JSON as a %-template, with placeholders for the id and each output's data or size."""
    name, version, is_calibrated, class_count = model_fields
    parameters = {"samples": sample_count, "calibrated": is_calibrated}
    model_members = _encode_members({"model_name": name, "model_version": version, "parameters": parameters})
    output_members = [
        _encode_members(describe_output(field, row_count, class_count, sample_count))
        + (b',"parameters":{"binary_data_size":%d}' if is_binary else b',"data":%b')
        for field, is_binary in outputs
    ]
    return b"{%b" + model_members + b',"outputs":[{' + b"},{".join(output_members) + b"}]}"


def _encode_members(members: dict[str, Any]) -> bytes:
    """Return the JSON object without its braces, escaped for a %-template."""
    return orjson.dumps(members)[1:-1].replace(b"%", b"%%")


@lru_cache(BATCH_CACHE_SIZE)
def _extract_tensors(batch: Predictions, outputs: RequestedOutputs) -> list[Any]:
    """Return each output for the whole batch: a list of elements for BYTES, otherwise an array."""
    return [
        list(map(_encode_binary_element if is_binary else _format_element, getattr(batch, field.attribute)))
        if field.datatype == "BYTES"
        else getattr(batch, field.mask_attribute or field.attribute)
        for field, is_binary in outputs
    ]


def _concatenate_blocks(blocks: tuple[Any, ...]) -> Any:
    return list(chain.from_iterable(blocks)) if type(blocks[0]) is list else np.concatenate(blocks)


@lru_cache(VALUE_CACHE_SIZE)
def _format_element(value: object) -> str:
    # A list becomes JSON text: a tensor cannot be ragged, and a column's name may contain any separator.
    return value if isinstance(value, str) else orjson.dumps(value).decode()


@lru_cache(VALUE_CACHE_SIZE)
def _encode_binary_element(value: object) -> bytes:
    return LENGTH_PREFIX.pack(len(encoded := _format_element(value).encode())) + encoded
