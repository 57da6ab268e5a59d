"""Open Inference Protocol v2, with the binary tensor extension: request decoding and model metadata."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

from demur.errors import InputError, OptionError
from demur.output_fields import OUTPUT_FIELDS, select_fields
from demur.predictor import Predictor
from demur.serve.protocols.base import (
    DecodedRequest,
    RequestHeaders,
    ResponseEncoder,
    create_batch_key,
    decode_json_object,
    reject_unknown_options,
    resolve_boolean_option,
)
from demur.serve.protocols.v2_inputs import InputTensor, get_parameters, get_tensor_parser, parse_input_tensors
from demur.serve.protocols.v2_outputs import JSON_LENGTH_HEADER, RequestedOutputs, describe_output, encode_response
from demur.serve.settings import Settings
from demur.table.parsing.normalization import replace_surrogates

FIELDS_BY_NAME = {task: {field.name: field for field in fields} for task, fields in OUTPUT_FIELDS.items()}
DEFAULT_OUTPUTS = {
    (task, is_binary): tuple((field, is_binary) for field in select_fields(task))
    for task in OUTPUT_FIELDS
    for is_binary in (False, True)
}
INPUT_DATATYPES = {"number": "FP64", "boolean": "BOOL", "category": "BYTES", "date": "BYTES"}
REQUEST_KEYS, IGNORED_REQUEST_KEYS = ("inputs", "outputs", "parameters", "id"), ("model_name", "model_version")
PARAMETER_NAMES = ("samples", "monitor", "binary_data_output")
IGNORED_PARAMETER_NAMES = (
    "content_type",
    "headers",
    "priority",
    "timeout",
    "sequence_id",
    "sequence_start",
    "sequence_end",
)
"""The Triton, KServe and MLServer clients can send these. None of them would change a prediction."""
MAX_CACHED_JSON_BYTES = 2**14
"""A binary client sends the same JSON before every payload, so JSON up to this size is parsed once and cached."""


class InferenceHeader(NamedTuple):
    """The JSON part of a request. It depends on the model's task alone."""

    tensors: tuple[InputTensor, ...]
    samples: object
    include: frozenset[str]
    monitor: object
    response_encoder: ResponseEncoder


def decode_request(body: bytes, headers: RequestHeaders, predictor: Predictor, settings: Settings) -> DecodedRequest:
    """Validate the request's options and size, and parse its input tensors."""
    if (length_text := headers.get(JSON_LENGTH_HEADER)) is None:
        header = _parse_header(body, settings.max_rows, predictor.schema.task)
    elif length_text.isdigit() and len(length_text) < 20 and (length := int(length_text)) <= len(body):
        parse_header = _parse_header_cached if length <= MAX_CACHED_JSON_BYTES else _parse_header
        header = parse_header(body[:length], settings.max_rows, predictor.schema.task)
    else:
        raise InputError("Inference-Header-Content-Length must be the length of the JSON at the start of the body.")
    if header.tensors[-1].stop != len(body):
        raise InputError("The sum of the inputs' binary_data_size must equal the number of bytes after the JSON.")
    parser = get_tensor_parser(predictor)
    tensors = parser.select_tensors(header.tensors)
    key = create_batch_key(predictor, settings, tensors[0].row_count, header.samples, header.include, header.monitor)
    return DecodedRequest(key, parser.parse_values(tensors, body), header.response_encoder)


def build_metadata(predictor: Predictor) -> dict[str, Any]:
    """Return the body of `GET /v2/models/NAME`. A dimension of -1 depends on the request."""
    schema = predictor.schema
    return {
        "name": predictor.name,
        "versions": [predictor.version],
        "platform": "demur",
        "inputs": [
            {"name": column.name, "datatype": INPUT_DATATYPES[column.kind], "shape": [-1]} for column in schema.columns
        ],
        "outputs": [describe_output(field, -1, len(schema.classes), -1) for field in OUTPUT_FIELDS[schema.task]],
        "classes": schema.classes,
    }


def _parse_header(json_bytes: bytes, max_rows: int, task: str) -> InferenceHeader:
    request = decode_json_object(json_bytes, max_rows)
    parameters, request_id = get_parameters(request), request.get("id")
    if request_id is not None and (type(request_id) is not str or replace_surrogates(request_id) != request_id):
        raise InputError('"id" must be a valid Unicode string.')
    tensors = parse_input_tensors(request.get("inputs"), len(json_bytes))
    reject_unknown_options(request, "the body", REQUEST_KEYS, IGNORED_REQUEST_KEYS)
    reject_unknown_options(parameters, '"parameters"', PARAMETER_NAMES, IGNORED_PARAMETER_NAMES)
    is_binary = resolve_boolean_option("binary_data_output", parameters.get("binary_data_output"), False)
    outputs = _parse_requested_outputs(request.get("outputs"), is_binary, task)
    return InferenceHeader(
        tensors,
        parameters.get("samples"),
        frozenset(field.name for field, _ in outputs if field.is_optional),
        parameters.get("monitor"),
        partial(encode_response, outputs, request_id),
    )


_parse_header_cached = lru_cache(maxsize=64)(_parse_header)


def _parse_requested_outputs(entries: object, is_binary_default: bool, task: str) -> RequestedOutputs:
    if entries is None or entries == []:
        return DEFAULT_OUTPUTS[task, is_binary_default]
    fields = FIELDS_BY_NAME[task]
    if type(entries) is not list or not all(_get_output_name(entry) in fields for entry in entries):
        raise OptionError(f'"outputs" must be a list of objects, each with a name from {", ".join(fields)}.')
    for entry in entries:
        reject_unknown_options(entry, "an output", ("name", "parameters"))
        reject_unknown_options(get_parameters(entry), "an output's parameters", ("binary_data",), ("content_type",))
    is_binary_by_field = {
        fields[entry["name"]]: resolve_boolean_option(
            "binary_data", get_parameters(entry).get("binary_data"), is_binary_default
        )
        for entry in entries
    }
    return tuple(is_binary_by_field.items())


def _get_output_name(entry: object) -> str | None:
    return name if type(entry) is dict and type(name := entry.get("name")) is str else None
