"""Who may use the server: whoever has the key or, if there is none, this machine alone."""

import base64
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from topoloom.integrations.server.errors import ApiError

OPEN_PATHS = ("/health",)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Middleware, so that every route is protected unless it is in `OPEN_PATHS`."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._key = app, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        guarded = scope["type"] == "http" and path not in OPEN_PATHS
        api_error = self._denial(Headers(scope=scope), path) if guarded else None
        await (api_error.response() if api_error else self._app)(scope, receive, send)

    def _denial(self, headers: Headers, path: str) -> ApiError | None:
        if self._key is None:
            # Against DNS rebinding: another site can point its own host name at loopback.
            if is_loopback(_host_name(headers.get("host", ""))):
                return None
            message = "With no API key, this server answers only as localhost. Give it a key."
            return ApiError(403, "host_not_allowed", message)
        if hmac.compare_digest(_offered_key(headers.get("authorization", "")), self._key.encode()):
            return None
        # For the pages, Basic makes a browser ask for the key, which then stays out of the URL.
        scheme = "Bearer" if path.startswith("/v1/") else 'Basic realm="Topoloom", charset="UTF-8"'
        message = "The API key is missing or wrong. Send it as a bearer token, or as the password."
        return ApiError(401, "invalid_api_key", message, {"www-authenticate": scheme})


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _offered_key(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
