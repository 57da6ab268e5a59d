"""The request handler, and its FastAPI routes: health, model metadata, metrics, the API reference and the explorer."""

import asyncio
from functools import lru_cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from demur.errors import DemurError
from demur.serve.engine import MAINTENANCE_INTERVAL_SECONDS, Engine
from demur.serve.http.asgi_adapter import call_asgi_app
from demur.serve.http.authentication import AuthenticationMiddleware
from demur.serve.http.openapi import build_openapi_document, describe_errors
from demur.serve.http.prediction_middleware import PredictionMiddleware
from demur.serve.http.request import RequestHandler
from demur.serve.http.responses import HttpError, encode_error
from demur.serve.observability.prometheus import SnapshotCollector
from demur.serve.protocols import v2

PACKAGE_DIRECTORY = Path(__file__).parents[2]
EXPLORER_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:",
    "X-Content-Type-Options": "nosniff",
}


def create_request_handler(engine: Engine) -> RequestHandler:
    """Return the middleware stack: prediction routes, then authentication if there is an API key, then FastAPI."""
    app: FastAPI = FastAPIOffline(
        title="demur",
        version=metadata.version("demur"),
        summary="Classification and regression with calibrated uncertainty and an accept/refer decision.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        static_url="/docs-assets",
        exception_handlers=dict.fromkeys((DemurError, HTTPException), _handle_error),
    )
    for create_router in (_create_health_router, _create_model_router, _create_v2_router):
        app.include_router(create_router(engine))
    app.mount("/explorer", StaticFiles(directory=PACKAGE_DIRECTORY / "serve/explorer"))
    app.mount("/assets", StaticFiles(directory=PACKAGE_DIRECTORY / "assets"))

    @app.get("/", include_in_schema=False)
    async def get_explorer() -> FileResponse:
        return FileResponse(PACKAGE_DIRECTORY / "serve/explorer/index.html", headers=EXPLORER_HEADERS)

    @app.get("/docs", include_in_schema=False)
    async def get_api_reference() -> HTMLResponse:
        # The URLs are relative, so that the page works behind a path prefix.
        return get_swagger_ui_html(
            title="demur API reference",
            openapi_url="openapi.json",
            swagger_js_url="docs-assets/swagger-ui-bundle.js",
            swagger_css_url="docs-assets/swagger-ui.css",
            swagger_favicon_url="docs-assets/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        )

    api_key = engine.settings.api_key

    @lru_cache(1)
    def build_document(*_versions: str) -> dict[str, Any]:
        # The OpenAPI document is public, so with an API key it must not describe any model.
        descriptions = [runner.describe_model() for runner in engine.runners.values()] if api_key is None else []
        return build_openapi_document(app, descriptions, requires_api_key=api_key is not None)

    app.openapi = lambda: build_document(*(runner.predictor.version for runner in engine.runners.values()))  # type: ignore[method-assign]
    handler: RequestHandler = partial(call_asgi_app, app, engine.settings.timeout)
    if api_key is not None:
        handler = AuthenticationMiddleware(handler, api_key).handle_request
    return PredictionMiddleware(handler, engine).handle_request


def _create_health_router(engine: Engine) -> APIRouter:
    router = APIRouter(responses=describe_errors(503))

    @router.get("/health/live")
    @router.get("/v2/health/live")
    async def get_liveness() -> dict[str, bool]:
        engine.executor.require_healthy()
        return {"live": True}

    @router.get("/health/ready")
    @router.get("/v2/health/ready")
    async def get_readiness() -> dict[str, bool]:
        engine.require_ready()
        return {"ready": True}

    return router


def _create_model_router(engine: Engine) -> APIRouter:
    router = APIRouter(responses=describe_errors(401))

    @router.get("/model")
    async def get_default_model() -> dict[str, Any]:
        """The first model's task, columns, guarantees, provenance and held-out metrics, and an example row."""
        return engine.default_runner.describe_model()

    @router.get("/models")
    async def list_models() -> dict[str, list[dict[str, Any]]]:
        return {"models": [runner.describe_model() for runner in engine.runners.values()]}

    @router.get("/models/{name}", responses=describe_errors(404, 405))
    async def get_model(name: str) -> dict[str, Any]:
        return engine.get_runner(name).describe_model()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Prometheus metrics, summed over this server's workers."""
        if engine.settings.workers > 1:
            # After this delay, every worker has flushed the requests that it completed before the scrape began.
            await asyncio.sleep(1.5 * MAINTENANCE_INTERVAL_SECONDS)
        engine.flush_telemetry()
        snapshots = [(runner.predictor, runner.metrics.sum_workers()) for runner in engine.runners.values()]
        collector = SnapshotCollector(snapshots, engine.server_metrics.sum_workers())
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _create_v2_router(engine: Engine) -> APIRouter:
    router = APIRouter(prefix="/v2", responses=describe_errors(401))
    server_metadata = {"name": "demur", "version": metadata.version("demur"), "extensions": ["binary_tensor_data"]}

    @router.get("")
    async def get_server_metadata() -> dict[str, Any]:
        return server_metadata

    @router.get("/models/{name}", responses=describe_errors(404, 405))
    async def get_model_metadata(name: str) -> dict[str, Any]:
        """The input and output tensors, and the order of the classes."""
        return v2.build_metadata(engine.get_runner(name).predictor)

    @router.get("/models/{name}/versions/{version}", responses=describe_errors(404, 405))
    async def get_version_metadata(name: str, version: str) -> dict[str, Any]:
        return v2.build_metadata(engine.get_runner(name, version).predictor)

    @router.get("/models/{name}/ready", responses=describe_errors(404, 503))
    async def get_model_readiness(name: str) -> dict[str, str | bool]:
        engine.get_runner(name)
        engine.require_ready()
        return {"name": name, "ready": True}

    @router.get("/models/{name}/versions/{version}/ready", responses=describe_errors(404, 503))
    async def get_version_readiness(name: str, version: str) -> dict[str, str | bool]:
        engine.get_runner(name, version)
        return await get_model_readiness(name)

    return router


async def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        headers = [(name.encode(), value.encode()) for name, value in (error.headers or {}).items()]
        error = HttpError(error.status_code, f"{error.detail}. /docs lists the routes.", headers)
    status, body, headers = encode_error(error)
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})
