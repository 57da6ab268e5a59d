"""Bearer authentication with the API key."""

import hmac
import re

from pydantic import SecretStr

from demur.serve.http.request import Request, RequestHandler
from demur.serve.http.responses import HttpError, Response, encode_error
from demur.serve.protocols.base import RequestHeaders

PUBLIC_PATHS = re.compile(r"/|/(v2/)?health/(live|ready)|/docs|/openapi\.json|/(explorer|assets|docs-assets)/.*")
"""The paths that expose no model data. Every other path requires the key, so a new route is protected by default."""


def verify_api_key(api_key: SecretStr, headers: RequestHeaders) -> None:
    """Raise a 401 HttpError unless the Authorization header has `api_key` as its bearer token."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), api_key.get_secret_value().encode()):
        raise HttpError(401, "The API key is missing or incorrect. Send the header Authorization: Bearer KEY.")


class AuthenticationMiddleware:
    """Requires `api_key` on every path except `PUBLIC_PATHS`."""

    def __init__(self, next_handler: RequestHandler, api_key: SecretStr) -> None:
        self._next_handler, self._api_key = next_handler, api_key

    async def handle_request(self, request: Request) -> Response:
        if not PUBLIC_PATHS.fullmatch(request.path):
            try:
                verify_api_key(self._api_key, request.headers)
            except HttpError as error:
                return encode_error(error)
        return await self._next_handler(request)
