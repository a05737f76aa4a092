"""The studio's routes."""

import asyncio
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from topoloom.engine import Store
from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores import finding
from topoloom.engine.stores.summaries import DEAD
from topoloom.engine.stores.unfinished import as_it_stands
from topoloom.errors import InputError
from topoloom.integrations.server.body import MAX_BODY_BYTES, read_body
from topoloom.integrations.server.errors import ApiError
from topoloom.integrations.server.studio.actions import Actions, read_action
from topoloom.integrations.server.studio.comparison import compare
from topoloom.integrations.server.studio.pages import (
    ASSETS,
    HEADERS,
    filters_in,
    links,
    page,
    read_filter,
)
from topoloom.integrations.server.studio.watching import Watcher
from topoloom.loops import in_thread
from topoloom.viz.viewer import page as viewer
from topoloom.viz.views.summary import summarize

RUNS_PER_PAGE = 50
MAX_PAGES = 10_000
MAX_GROUPS = 500
# The gallery reads whole runs, so it takes only the newest so many that match.
GALLERY_RUNS = 500


def studio_routes(store: Store, actions: Actions) -> APIRouter:
    routes, watcher = APIRouter(), Watcher(store, actions)

    @routes.get("/")
    async def home() -> Response:
        return RedirectResponse("runs")

    @routes.get("/runs")
    async def runs(
        request: Request, number: Annotated[int, Query(alias="page", ge=1, le=MAX_PAGES)] = 1
    ) -> Response:
        start, end = (number - 1) * RUNS_PER_PAGE, number * RUNS_PER_PAGE
        found = await finding.newest(store, read_filter(filters_in(request)), end + 1)
        return page(request, "runs", runs=found[start:end], number=number, more=len(found) > end)

    @routes.get("/costs")
    async def costs(request: Request, by: str = "worker") -> Response:
        by = by.strip() or "worker"
        groups, whole = await finding.totals(
            finding.find(store, read_filter(filters_in(request))), by
        )
        shown = groups[-MAX_GROUPS:] if by == "day" else groups[:MAX_GROUPS]
        return page(
            request, "costs", by=by, groups=shown, whole=whole, left=len(groups) - len(shown)
        )

    @routes.get("/shapes")
    async def shapes(request: Request) -> Response:
        found = await finding.newest(store, read_filter(filters_in(request)), GALLERY_RUNS)
        if not found:
            return page(request, "runs", runs=[], number=1, more=False)

        loop = asyncio.get_running_loop()  # an async checkpointer can be read on no other

        def gallery() -> str:
            whole = (
                as_it_stands(Journal(lines).log.snapshot(), dead=run.status == DEAD)
                for run in reversed(found)
                if (lines := asyncio.run_coroutine_threadsafe(store.read(run.id), loop).result())
            )
            caption = "the newest that match" * (len(found) == GALLERY_RUNS)
            header = links(request, "shapes")
            return viewer.viewer_page(summarize(whole), "steps", caption=caption, **header)

        return HTMLResponse(await in_thread(gallery), headers=HEADERS)

    @routes.get("/compare")
    async def comparison(request: Request) -> Response:
        if len(run_ids := request.query_params.getlist("run")) != 2:
            raise InputError("A comparison is of two runs. Tick two in the list.")
        rows = await in_thread(compare, *[await watcher.shown(each) for each in run_ids])
        return page(request, "compare", run_ids=run_ids, rows=rows)

    @routes.get("/runs/{run_id:path}")
    async def one_run(request: Request, run_id: str) -> Response:
        given = request.query_params
        if not run_id:
            return RedirectResponse("../runs")
        if given.get("format") == "json":
            return _json((await watcher.record(run_id)).to_json())
        if given.get("format") == "news":
            wanted = (given.get(name, "") for name in ("at", "view", "seen"))
            return _json(await watcher.news(run_id, *wanted))
        run = await watcher.shown(run_id)
        files = viewer.ASSETS / "viewer.html", ASSETS / "live.js", viewer.ASSETS / "viewer.css"
        data = await in_thread(watcher.data, run)
        html = viewer.render(*files, title=f"{run.name} {run.id}", data=data, **links(request))
        return HTMLResponse(html, headers=HEADERS)

    @routes.post("/runs/{run_id:path}")
    async def act(request: Request, run_id: str) -> dict[str, str]:
        _refuse_other_sites(request)
        action = read_action(await read_body(request, MAX_BODY_BYTES))
        try:
            return {"run_id": await actions.do(await watcher.record(run_id), action)}
        finally:
            watcher.forget(run_id)

    return routes


def _json(text: str) -> Response:
    return Response(text, headers=HEADERS, media_type="application/json")


def _refuse_other_sites(request: Request) -> None:
    """A browser sends its saved key with any site's request, and says which site that is."""
    headers = request.headers
    same_host = "origin" not in headers or urlsplit(headers["origin"]).netloc == headers.get("host")
    if headers.get("sec-fetch-site", "same-origin" if same_host else "") != "same-origin":
        raise ApiError(403, "other_site", "Another site's page sent this. Use the studio's own.")
