"""The studio's templates, and the form with which its pages filter runs."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse

from topoloom.engine.stores.summaries import STATUSES, RunFilter, read_pairs
from topoloom.viz import style
from topoloom.viz.viewer.page import render

ASSETS = Path(__file__).with_name("assets")
HEADERS = {
    "cache-control": "no-store",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
}

_FILTERS = ("search", "status", "metadata", "since", "before")


def filters_in(request: Request) -> dict[str, str]:
    return {
        name: value for name in _FILTERS if (value := request.query_params.get(name, "").strip())
    }


def read_filter(given: Mapping[str, str]) -> RunFilter:
    pairs = read_pairs(filter(str.strip, given.get("metadata", "").split(",")))
    return RunFilter.of(
        given.get("status"), pairs, given.get("since"), given.get("before"), given.get("search")
    )


def links(request: Request, section: str = "") -> dict[str, str]:
    """What the header needs. Links are relative, so that they hold behind any proxy's prefix."""
    path = (
        request.scope["raw_path"].decode("latin-1").removeprefix(request.scope.get("root_path", ""))
    )
    query = urlencode(filters_in(request))
    root = "../" * (path.count("/") - 1) or "./"
    return {"root": root, "section": section, "query": query and f"?{query}"}


def page(request: Request, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    shared = {"filters": filters_in(request), "statuses": STATUSES, "style": style}
    helpers = {"utc": _utc, "quote": lambda text: quote(text, safe=""), "urlencode": urlencode}
    files = ASSETS / f"{name}.html", ASSETS / "tables.js", ASSETS / "tables.css"
    html = render(
        *files, **{"title": name.title()} | links(request, name) | shared | helpers | values
    )
    return HTMLResponse(html, status, HEADERS)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    return page(request, "error", status, message=message, by=request.query_params.get("by"))


def _utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
