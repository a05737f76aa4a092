"""Errors in OpenAI's shape."""

from collections.abc import Mapping
from typing import Any

from fastapi.responses import JSONResponse

from topoloom.errors import InputError, RunError, StoreError, TopoloomError
from topoloom.nodes import as_json

_HTTP_STATUS_OF_RUN = {"over_budget": 402, "paused": 409, "unverified": 422, "limit": 422}
_TYPES = {401: "authentication_error", 402: "insufficient_quota", 429: "rate_limit_error"}


class ApiError(TopoloomError):
    """An error as the client gets it. `details` are more fields of the error object."""

    def __init__(
        self,
        status: int,
        code: str | None,
        message: str,
        headers: Mapping[str, str] | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, dict(headers or {})
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        error = {"message": message, "type": kind, "param": None, "code": code, **details}
        self.body = as_json({"error": error})

    def response(self) -> JSONResponse:
        # OpenAI's clients repeat a 409 or a 5xx unless told not to, and each try is paid for.
        retry = "true" if self.status in (408, 429) else "false"
        return JSONResponse(self.body, self.status, {"x-should-retry": retry, **self.headers})


def api_error_for(error: Exception) -> ApiError | None:
    """What to tell the client, or None if the error is a fault in the server."""
    match error:
        case ApiError():
            return error
        case RunError(run=run):
            code = "unusable_answer" if run.status == "answered" else run.status
            details = {"run_id": run.id, "cost_usd": run.cost_usd, "draft": run.answer}
            return ApiError(_HTTP_STATUS_OF_RUN.get(code, 502), code, str(error), **details)
        case InputError():
            return ApiError(400, "invalid_request", str(error))
        case StoreError():
            return ApiError(409, "store_refused", str(error))
    return None
