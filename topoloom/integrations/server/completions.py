"""`POST /v1/chat/completions`: one request, from reading its body to ending its reply."""

import asyncio
import logging
import math
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from fastapi import Request
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from topoloom.engine import RunOptions, Team
from topoloom.engine.options import limits_from
from topoloom.integrations.chat import Completion, CompletionRequest, complete
from topoloom.integrations.server.body import read_body
from topoloom.integrations.server.errors import ApiError, api_error_for
from topoloom.integrations.server.wire import ReplyWriter, RequestBody, event
from topoloom.loops import in_thread
from topoloom.workers import Worker

logger = logging.getLogger("topoloom")

# A larger body is read on a thread, so that other clients' streams keep moving.
SMALL_BODY_BYTES = 2**16

Pieces = AsyncGenerator[str | Completion]


@dataclass(eq=False)
class Completions:
    """A plain ASGI endpoint, since a route's function is not stopped when its client leaves."""

    team: Team
    options: RunOptions
    tool_worker: Worker | None
    max_requests: int
    max_body_bytes: int
    in_flight: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.in_flight += 1
        try:
            if self.in_flight > self.max_requests:
                message = f"The server is at its limit of {self.max_requests} requests. Try again."
                raise ApiError(429, "rate_limit_exceeded", message, {"retry-after": "1"})
            body = await read_body(Request(scope, receive), self.max_body_bytes)
            replying = asyncio.ensure_future(self._reply(body, scope, receive, send))
            gone = asyncio.ensure_future(receive())  # the next message is the disconnect
            try:
                await asyncio.wait([replying, gone], return_when=asyncio.FIRST_COMPLETED)
            finally:
                replying.cancel()
                gone.cancel()
                await asyncio.wait([replying, gone])
            if not replying.cancelled():
                replying.result()
        except ClientDisconnect:
            return
        except Exception as error:
            await _as_api_error(error).response()(scope, receive, send)
        finally:
            self.in_flight -= 1

    async def _reply(self, body: bytearray, scope: Scope, receive: Receive, send: Send) -> None:
        small = len(body) <= SMALL_BODY_BYTES
        fields, request = self._read(body) if small else await in_thread(self._read, body)
        writer = ReplyWriter(fields.run_id or uuid.uuid4().hex[:16], self.team.program().name)
        caps = limits_from(self.team.limits, self.options).budget_usd, fields.budget_usd
        cap = min((each for each in caps if each is not None), default=math.inf)
        options = self.options | {"run_id": writer.run_id, "budget_usd": cap}
        headers = {"x-request-id": writer.run_id, "cache-control": "no-store"}
        async with aclosing(complete(self.team, request, options)) as pieces:
            if not fields.stream:
                *_, reply = [piece async for piece in pieces]
                assert isinstance(reply, Completion)
                await JSONResponse(writer.whole(reply), headers=headers)(scope, receive, send)
                return
            # The headers wait for the first piece, so that most errors get their own HTTP status.
            first = await anext(pieces)
            with_usage = bool(fields.stream_options and fields.stream_options.include_usage)
            events = _events(writer, first, pieces, with_usage)
            headers["x-accel-buffering"] = "no"
            await StreamingResponse(events, 200, headers, "text/event-stream").stream_response(send)

    def _read(self, body: bytearray) -> tuple[RequestBody, CompletionRequest]:
        fields = RequestBody.read(body)
        return fields, fields.to_request(self.tool_worker)


async def _events(
    writer: ReplyWriter, piece: str | Completion, rest: Pieces, with_usage: bool
) -> AsyncIterator[str]:
    yield event(writer.chunk(role="assistant", content=""))
    try:
        while isinstance(piece, str):
            yield event(writer.chunk(content=piece))
            piece = await anext(rest)
    except Exception as error:
        yield event(_as_api_error(error).body)
        return
    closing = map(event, writer.closing_chunks(piece, with_usage=with_usage))
    yield "".join([*closing, "data: [DONE]\n\n"])


def _as_api_error(error: Exception) -> ApiError:
    if api_error := api_error_for(error):
        return api_error
    logger.error("A request failed", exc_info=error)
    return ApiError(500, "internal_error", "The server failed. Its log says why.")
