"""Where each provider's client keeps the facts of a failed request.

Classes are matched by name, since each client brings its own HTTP library and may be absent.
"""

import email.utils
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "ConnectError", "ConnectTimeout"),  # Python and httpx
    "ClientConnectorError",  # aiohttp, under Gemini's client
    *("EndpointConnectionError", "ConnectTimeoutError"),  # boto3
}
_NETWORK_FAULTS = _NEVER_CONNECTED | {
    *("ConnectionError", "TimeoutError", "TransportError"),
    *("ClientConnectionError", "ClientPayloadError"),
    *("HTTPClientError", "ProtocolError", "ReadTimeoutError"),
}
# A stream has begun with 200, so an error inside it has only words.
_BUSY = re.compile(r"overloaded|throttling|serviceUnavailable|internalServer|server_error", re.I)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that its client wrapped in it."""
    for _ in range(8):
        if error is None:
            return
        yield error
        # Ollama's client hides the cause with `from None`.
        error = error.__cause__ or (error.__context__ if error.__suppress_context__ else None)


def never_connected(error: BaseException) -> bool:
    return not _class_names(error).isdisjoint(_NEVER_CONNECTED)


def is_passing(error: BaseException) -> bool:
    """Whether an error with no HTTP status is the network's, or that of a busy server."""
    words = f"{error} {getattr(error, 'body', '')}"
    from_a_client = hasattr(error, "body") or hasattr(error, "response")
    busy = from_a_client and _BUSY.search(words[:2_000])
    return bool(busy) or not _class_names(error).isdisjoint(_NETWORK_FAULTS)


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}


def http_status(error: BaseException) -> int | None:
    """The status with which the server turned the request down."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        for status in (
            getattr(cause, "status_code", None),
            getattr(response, "status_code", None),
            _boto(response).get("HTTPStatusCode"),
            response is not None and getattr(cause, "code", None),  # Gemini
        ):
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    for cause in causes(error):
        # Gemini says it in the body.
        if delay := re.search(r"retryDelay': '(\d+(\.\d+)?)s", str(getattr(cause, "details", ""))):
            return float(delay[1])
        response = getattr(cause, "response", None) or getattr(cause, "raw_response", None)
        headers = getattr(response, "headers", None) or _boto(response).get("HTTPHeaders") or {}
        value = headers.get("retry-after", "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value)
        if date := email.utils.parsedate_tz(value):
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return None


def _boto(response: object) -> Mapping[str, Any]:
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
