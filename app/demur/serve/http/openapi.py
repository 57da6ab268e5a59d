"""The OpenAPI document: FastAPI's routes, and the prediction routes that bypass FastAPI."""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from demur.serve.http.schemas import Error, InferRequest, InferResponse, PredictRequest, PredictResponse

ERROR_DESCRIPTIONS = {
    400: "The request is not valid HTTP, or has an unsupported header.",
    401: "The API key is missing or incorrect.",
    404: "The model name or version is unknown.",
    405: "The route does not allow this method.",
    408: "The headers or the body did not arrive within their timeout.",
    413: "The request exceeds a size limit.",
    431: "The headers exceed their size limit.",
    422: "A row or an option is invalid. `details` names the rows and columns.",
    503: "The queue is full, the deadline expired, or the server is shutting down. Retry after `Retry-After` seconds.",
}
EXAMPLE_HINT = (
    "A body must have the columns of the model that the path names. `GET /models` gives each model's `name`, "
    "`version`, `columns` and an `example` row."
)
PLACEHOLDER_MODEL = {"name": "NAME", "version": "VERSION", "example": {"COLUMN": "See example in GET /models"}}
"""Replaces the models' descriptions in a document that must not reveal them."""


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI response object of each error status."""
    return {
        str(status): {"description": ERROR_DESCRIPTIONS[status], "content": _describe_json_content(Error)}
        for status in statuses
    }


def build_openapi_document(app: FastAPI, models: Sequence[dict[str, Any]], requires_api_key: bool) -> dict[str, Any]:
    """Return the document for `app` and the prediction routes.

    Args:
        models: The `GET /model` bodies to make examples from, the default model's first. If empty, placeholders.
    """
    models = models or [PLACEHOLDER_MODEL]
    # A relative server URL is resolved against the document's own, which includes any path prefix.
    document = get_openapi(
        title=app.title, version=app.version, summary=app.summary, routes=app.routes, servers=[{"url": "."}]
    )
    _, schemas = models_json_schema(
        [(model, "validation") for model in (PredictRequest, PredictResponse, InferRequest, InferResponse, Error)],
        ref_template="#/components/schemas/{model}",
    )
    document["components"] = {"schemas": schemas["$defs"]}
    for path, operations in document["paths"].items():
        # FastAPI adds its own 422 schema to every path with a parameter, although any string is valid there.
        operations["get"]["responses"].pop("422", None)
        if "/health/" in path:
            operations["get"]["security"] = []
    document["paths"] = {
        path: {"post": operation | {"operationId": operation_id}}
        for path, operation_id, operation in [
            ("/predict", "predict", _describe_predict_operation(models[:1])),
            ("/models/{name}/predict", "predict_with", _describe_predict_operation(models)),
            ("/v2/models/{name}/infer", "infer", _describe_infer_operation(models)),
            ("/v2/models/{name}/versions/{version}/infer", "infer_with_version", _describe_infer_operation(models)),
        ]
    } | document["paths"]
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["parameters"] = _describe_path_parameters(path, models)
    if requires_api_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document


def _describe_predict_operation(models: Sequence[dict[str, Any]]) -> dict[str, Any]:
    examples = _build_examples(models, lambda model: {"instances": [model["example"]]})
    return _describe_operation(
        "Predict", _describe_json_content(PredictRequest, examples), _describe_json_content(PredictResponse)
    )


def _describe_infer_operation(models: Sequence[dict[str, Any]]) -> dict[str, Any]:
    examples = _build_examples(
        models, lambda model: {"inputs": [_build_example_tensor(*item) for item in model["example"].items()]}
    )
    return _describe_operation(
        "Infer with the Open Inference Protocol",
        _describe_json_content(InferRequest, examples),
        _describe_json_content(InferResponse) | {"application/octet-stream": {}},
    )


def _describe_operation(summary: str, request: dict[str, Any], response: dict[str, Any]) -> dict[str, Any]:
    return {
        "summary": summary,
        "description": EXAMPLE_HINT,
        "requestBody": {"required": True, "content": request},
        "responses": {"200": {"description": "One prediction for each row.", "content": response}}
        | describe_errors(*ERROR_DESCRIPTIONS),
    }


def _describe_path_parameters(path: str, models: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        | {"examples": _build_examples(models, itemgetter(name))}
        for name in re.findall(r"{(\w+)}", path)
    ]


def _build_examples(models: Sequence[dict[str, Any]], get_value: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    """Return one OpenAPI example per model, named after it."""
    return {model["name"]: {"value": get_value(model)} for model in models}


def _build_example_tensor(name: str, cell: object) -> dict[str, Any]:
    datatype = "BYTES" if isinstance(cell, str) else "BOOL" if isinstance(cell, bool) else "FP64"
    return {"name": name, "shape": [1], "datatype": datatype, "data": [cell]}


def _describe_json_content(model: type[BaseModel], examples: dict[str, Any] | None = None) -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"application/json": {"schema": schema} | ({"examples": examples} if examples else {})}
