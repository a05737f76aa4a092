"""Web search, on a mock transport. No connection is ever attempted."""

import json

import httpx
import pytest

from topoloom.errors import InputError
from topoloom.workers.tools import tools_by_name, web_search

pytestmark = pytest.mark.usefixtures("no_network")

KEY, QUERY, LINK = "k-123", 'looms & "weft" #1', "https://a.example"
REPLIES = {
    "brave": {
        "web": {"results": [{"title": "Looms", "url": LINK, "description": "Two\nlines"}] * 3}
    },
    "searxng": {"results": [{"title": "Looms", "url": LINK, "content": "Two\nlines"}] * 3},
    "serper": {"organic": [{"title": "Looms", "link": LINK, "snippet": "Two\nlines"}] * 3},
    "tavily": {"results": [{"title": "Looms", "url": LINK, "content": "Two\nlines"}] * 3},
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for service in ("BRAVE", "SERPER", "TAVILY"):
        monkeypatch.setenv(f"{service}_API_KEY", f"{KEY}\n")
    monkeypatch.delenv("TOPOLOOM_SEARCH", raising=False)
    monkeypatch.delenv("TOPOLOOM_SEARCH_URL", raising=False)


def searcher(service, respond, **options):
    transport = httpx.MockTransport(respond)
    return web_search(service, url="https://search.example/find", transport=transport, **options)


@pytest.mark.parametrize(
    ("service", "field", "header", "credential"),
    [
        ("brave", "q", "x-subscription-token", KEY),
        ("searxng", "q", "authorization", None),
        ("serper", "q", "x-api-key", KEY),
        ("tavily", "query", "authorization", f"Bearer {KEY}"),
    ],
)
def test_each_service_is_asked_in_its_own_format(use, service, field, header, credential):
    seen = []

    def respond(request):
        seen.append(request)
        return httpx.Response(200, json=REPLIES[service])

    reply = use(searcher(service, respond, max_results=2), query=QUERY)
    assert reply.text == f"1. Looms\n{LINK}\nTwo lines\n\n2. Looms\n{LINK}\nTwo lines"
    (request,) = seen
    sent = json.loads(request.content) if request.method == "POST" else request.url.params
    assert (sent[field], request.headers.get(header)) == (QUERY, credential)


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        (httpx.Response(401, text=f"bad key {KEY}"), "HTTP 401"),
        (httpx.Response(302, headers={"location": "https://other.example"}), "HTTP 302"),
        (httpx.Response(200, text="<html>"), "tavily's format"),
        (httpx.Response(200, json={"results": [KEY]}), "tavily's format"),
    ],
)
def test_a_failure_reaches_the_model_without_the_key(use, response, complaint):
    reply = use(searcher("tavily", lambda request: response), query="x")
    assert reply.status == "error"
    assert complaint in reply.text and KEY not in reply.text


def test_a_query_too_long_for_the_service_is_not_sent(use):
    reply = use(searcher("brave", lambda request: 1 / 0), query="x" * 401)
    assert reply.status == "error" and "1 to 400 characters" in reply.text


def test_no_hits_is_not_a_failure(use):
    reply = use(searcher("brave", lambda request: httpx.Response(200, json={})), query="x")
    assert (reply.status, reply.text) == ("success", "Nothing was found.")


def test_missing_settings_are_named_when_the_tool_is_made(monkeypatch):
    with pytest.raises(InputError, match="set TOPOLOOM_SEARCH"):
        tools_by_name(["web_search"])
    monkeypatch.setenv("TOPOLOOM_SEARCH", "searxng")
    with pytest.raises(InputError, match="TOPOLOOM_SEARCH_URL"):
        tools_by_name(["web_search"])
    monkeypatch.setenv("TOPOLOOM_SEARCH_URL", "https://search.example/search")
    assert tools_by_name(["web_search"])[0].name == "web_search"
    monkeypatch.delenv("BRAVE_API_KEY")
    with pytest.raises(InputError, match="BRAVE_API_KEY"):
        web_search("brave")
    with pytest.raises(InputError, match="variable that api_key_env names"):
        web_search("brave", api_key_env=KEY)
