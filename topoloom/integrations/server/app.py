"""The application: its routes, its guard and its error handlers."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Unpack, cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from topoloom.engine import RunOptions, Store, Team, open_store
from topoloom.engine.options import check_names, limits_from
from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.finding import catch_up
from topoloom.engine.stores.journals import SqlStore, StoreLike
from topoloom.errors import InputError, StoreError, TopoloomError
from topoloom.integrations.chat import find_tool_worker
from topoloom.integrations.server.body import MAX_BODY_BYTES
from topoloom.integrations.server.completions import Completions
from topoloom.integrations.server.errors import ApiError, api_error_for
from topoloom.integrations.server.guard import Guard
from topoloom.integrations.server.recent import RecentRuns
from topoloom.integrations.server.studio import Actions, error_page, studio_routes
from topoloom.loops import background_loop, run_sync
from topoloom.workers import Worker

MAX_REQUESTS = 256


def create_app(
    team: Team,
    *,
    api_key: str | None = None,
    tool_worker: Worker | str | None = None,
    max_requests: int = MAX_REQUESTS,
    max_body_bytes: int = MAX_BODY_BYTES,
    **options: Unpack[RunOptions],
) -> FastAPI:
    """An ASGI application that serves `team`. A team that could not run is refused here.

    Args:
        team: A `Graph` or an `Orchestrator`.
        api_key: Guards all but the health check. With none, only localhost is answered.
        tool_worker: As for `as_chat_model`.
        max_requests: Completions in flight at once. One more is refused with a 429.
        max_body_bytes: A larger request is refused with a 413.
        **options: For every run. With no `store`, the latest runs are kept in memory.
    """
    check_names(options, RunOptions)
    program, place = team.program(), options.get("store")
    capped = limits_from(team.limits, options).budget_usd is not None
    program.prepare(capped=capped, durable=place is not None)
    store = RecentRuns() if place is None else open_store(place)
    options = _with_open_cache(options)
    app = _with_pages(store, team, api_key, options)
    worker = find_tool_worker(team, tool_worker)
    completions = Completions(
        team, options | {"store": store}, worker, max_requests, max_body_bytes
    )
    card = {
        "id": program.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "topoloom",
    }

    app.add_route("/v1/chat/completions", completions, methods=["POST"])  # type: ignore[arg-type]
    app.state.directions = "Chat is at POST /v1/chat/completions, and runs are at /runs."

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        if name != program.name:
            raise ApiError(404, "model_not_found", f"This server's one model is {program.name!r}.")
        return card

    return app


def create_studio(
    store: StoreLike,
    team: Team | None = None,
    *,
    api_key: str | None = None,
    **options: Any,
) -> FastAPI:
    """An ASGI application with the pages alone.

    Args:
        store: It must exist already.
        team: With it, the pages can carry on and fork its runs.
        api_key: As for `create_app`.
        **options: For those runs, such as `budget_usd`, `cache` and `deps`.
    """
    check_names(options, RunOptions)
    if team:
        limits_from(team.program().limits, options)
    return _with_pages(
        open_store(store, create=False), team, api_key, _with_open_cache(cast(RunOptions, options))
    )


def _with_open_cache(options: RunOptions) -> RunOptions:
    """One connection for all requests."""
    cache = options.get("cache")
    return options if cache is None else options | {"cache": open_database(cache, "cache")}


def _with_pages(
    store: Store, team: Team | None, api_key: str | None, options: RunOptions
) -> FastAPI:
    if api_key is not None and not (api_key and all("!" <= each <= "~" for each in api_key)):
        raise InputError("The API key cannot go in a header. Use ASCII characters and no spaces.")
    run_sync(store.read(""))  # a store that cannot be opened fails now
    if isinstance(store, SqlStore):
        asyncio.run_coroutine_threadsafe(_index_old_runs(store), background_loop("runs"))
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="Topoloom", openapi_url=None)
    app.state.directions = "Runs are at /runs."  # for whoever asks for an unknown route
    app.add_middleware(Guard, api_key=api_key)
    for kind in (TopoloomError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error_response)
    app.include_router(studio_routes(store, Actions(store, team, options)))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


async def _index_old_runs(store: SqlStore) -> None:
    with suppress(StoreError):  # a store that can only be read is searched without its index
        await catch_up(store)


async def _error_response(request: Request, error: Exception) -> Response:
    """A page for a person in a browser, and OpenAI's shape for a program."""
    if isinstance(error, HTTPException):
        message = f"{error.detail}. {request.app.state.directions}"
        found = ApiError(error.status_code, None, message, error.headers)
    else:
        unreadable = ApiError(
            400, "invalid_request", "The query cannot be read. Pages count from 1."
        )
        found = api_error_for(error) or unreadable
    if "text/html" in request.headers.get("accept", ""):
        return error_page(request, found.status, str(found))
    return found.response()
