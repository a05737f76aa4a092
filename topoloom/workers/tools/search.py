"""Web search, through a service that the user chooses."""

import asyncio
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool

from topoloom.errors import InputError, needs_extra, suggest
from topoloom.workers.tools.base import ToolError, as_tool
from topoloom.workers.tools.fetching import MAX_BYTES, MAX_SECONDS, read_body, tls_settings

with needs_extra("tools", "Web search"):
    import httpx

MAX_QUERY_CHARS = 2_000
MAX_FIELD_CHARS = 1_000


@dataclass(frozen=True)
class _Service:
    """How to ask one service, and where in its reply the hits are.

    Attributes:
        request: httpx's arguments, from the query, the number of hits and the key.
        fields: What it calls a hit's title, address and summary.
    """

    url: str | None
    key_env: str | None
    request: Callable[[str, int, str], dict[str, Any]]
    hits: Callable[[Any], Any]
    fields: tuple[str, str, str]
    max_query_chars: int = MAX_QUERY_CHARS


_SERVICES = {
    "brave": _Service(
        "https://api.search.brave.com/res/v1/web/search",
        "BRAVE_API_KEY",
        lambda query, count, key: {
            "method": "GET",
            "params": {"q": query, "count": count},
            "headers": {"X-Subscription-Token": key},
        },
        lambda reply: reply.get("web", {}).get("results", []),
        ("title", "url", "description"),
        max_query_chars=400,
    ),
    "searxng": _Service(
        None,
        None,
        lambda query, count, key: {"method": "GET", "params": {"q": query, "format": "json"}},
        lambda reply: reply["results"],
        ("title", "url", "content"),
    ),
    "serper": _Service(
        "https://google.serper.dev/search",
        "SERPER_API_KEY",
        lambda query, count, key: {
            "method": "POST",
            "json": {"q": query, "num": count},
            "headers": {"X-API-KEY": key},
        },
        lambda reply: reply.get("organic", []),
        ("title", "link", "snippet"),
    ),
    "tavily": _Service(
        "https://api.tavily.com/search",
        "TAVILY_API_KEY",
        lambda query, count, key: {
            "method": "POST",
            "json": {"query": query, "max_results": count},
            "headers": {"Authorization": f"Bearer {key}"},
        },
        lambda reply: reply["results"],
        ("title", "url", "content"),
    ),
}


def web_search(
    service: str | None = None,
    *,
    url: str | None = None,
    api_key_env: str | None = None,
    max_results: int = 5,
    max_seconds: float = MAX_SECONDS,
    transport: httpx.AsyncBaseTransport | None = None,
) -> BaseTool:
    """The `web_search` tool. No service is asked unless you name it.

    Args:
        service: `brave`, `searxng`, `serper` or `tavily`. By default, `$TOPOLOOM_SEARCH`.
        url: Its search endpoint, needed for `searxng`. By default, `$TOPOLOOM_SEARCH_URL`.
        api_key_env: The variable that holds the key, if not the usual one, such as `BRAVE_API_KEY`.
        max_results: How many hits a reply lists.
        max_seconds: For one search.
        transport: Replaces the network.
    """
    # TOPOLOOM_SEARCH_URL is for TOPOLOOM_SEARCH's service, and must not get another's key.
    url = url or (None if service else os.environ.get("TOPOLOOM_SEARCH_URL"))
    service = (service or os.environ.get("TOPOLOOM_SEARCH", "")).strip().lower()
    if service not in _SERVICES:
        raise InputError(
            "web_search needs a search service: pass its name, or set TOPOLOOM_SEARCH. "
            + suggest(service, _SERVICES)
        )
    chosen = _SERVICES[service]
    endpoint = (url or chosen.url or "").strip()
    if not endpoint.startswith(("http://", "https://")):
        raise InputError(
            f"web_search needs the address of {service}'s search endpoint, starting with http:// "
            "or https://. Pass url=, or set TOPOLOOM_SEARCH_URL beside TOPOLOOM_SEARCH."
        )
    key = _key(api_key_env or chosen.key_env) if chosen.key_env else ""

    async def web_search(query: str) -> str:
        """Search the web. Gives each hit's title, address and summary.

        Args:
            query: What to search for.
        """
        if not 0 < len(query := query.strip()) <= chosen.max_query_chars:
            raise ToolError(f"Give a query of 1 to {chosen.max_query_chars:,} characters.")
        request = chosen.request(query.encode(errors="replace").decode(), max_results, key)
        body = await _send(endpoint, request, max_seconds, transport)
        try:
            hits = chosen.hits(json.loads(body))[:max_results]
            entries = [[_one_line(hit.get(field)) for field in chosen.fields] for hit in hits]
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise ToolError(f"The search service did not reply in {service}'s format.") from None
        listed = (f"{number}. " + "\n".join(lines) for number, lines in enumerate(entries, 1))
        return "\n\n".join(listed) or "Nothing was found."

    return as_tool(web_search, ["web"])


def _key(variable: str | None) -> str:
    key = os.environ.get(variable or "", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        usual = any(variable == service.key_env for service in _SERVICES.values())
        # An unknown name is not shown, in case it is the key itself.
        shown = variable if usual else "that api_key_env names"
        raise InputError(f"web_search needs its key in the environment variable {shown}.")
    return key


async def _send(
    url: str,
    request: dict[str, Any],
    max_seconds: float,
    transport: httpx.AsyncBaseTransport | None,
) -> bytes:
    """The reply's body. Errors quote neither request nor reply, since either may hold the key."""
    headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
    try:
        async with (
            asyncio.timeout(max_seconds),
            httpx.AsyncClient(
                transport=transport, verify=tls_settings(), headers=headers, timeout=None
            ) as client,
            client.stream(url=url, **request) as response,
        ):
            if not response.is_success:
                raise ToolError(f"The search service answered with HTTP {response.status_code}.")
            return await read_body(response, MAX_BYTES)
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise ToolError(f"The search service cannot be reached: {type(error).__name__}.") from None


def _one_line(value: object) -> str:
    return " ".join(str(value or "")[:MAX_FIELD_CHARS].split())
