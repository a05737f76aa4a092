"""Reading a request's JSON body, within limits of size and time."""

import asyncio

from fastapi import Request

from topoloom.integrations.server.errors import ApiError

MAX_BODY_BYTES = 16 * 2**20
UPLOAD_SECONDS = 60


async def read_body(request: Request, max_bytes: int) -> bytearray:
    # Browsers let any site post form and text types to loopback, but not JSON.
    content_type = request.headers.get("content-type", "").partition(";")[0]
    if content_type.strip().lower() != "application/json":
        raise ApiError(415, "invalid_request", "Send the header Content-Type: application/json.")
    too_large = ApiError(
        413, "request_too_large", f"The body is over {max_bytes:,} bytes. Send less."
    )
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        message = f"The body did not arrive in {UPLOAD_SECONDS} seconds. Send it again."
        raise ApiError(408, "request_timeout", message) from None
    return body
