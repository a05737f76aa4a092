import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from tests.engine.kit import DIME, FULL, one_step, side_by_side
from tests.support.fake_openai import Act, agreeable
from tests.support.services import serving
from topoloom import InputError
from topoloom.integrations.server import create_app, listen

ANSWER = "echo: <echo: Notes: q>"
CHAT = {"model": "any", "messages": [{"role": "user", "content": "q"}]}


@pytest.fixture
def serve():
    """Serves a team on loopback, and gives its address."""
    with contextlib.ExitStack() as stack:
        yield lambda team, **settings: stack.enter_context(serving(create_app(team, **settings)))


def chat(url, key="none", **more):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
    return client.chat.completions.create(**CHAT | more)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_official_client_streamed_and_not(serve, team):
    url = serve(team)
    whole = chat(url)
    assert (whole.choices[0].message.content, whole.usage.total_tokens) == (ANSWER, 30)
    *chunks, last = chat(url, stream=True, stream_options={"include_usage": True})
    pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
    assert len(pieces) > 1 and "".join(pieces) == ANSWER and last.usage.total_tokens == 30
    models = openai.OpenAI(base_url=f"{url}/v1", api_key="none").models.list()
    assert [model.id for model in models] == [team.program().name]


def test_a_client_s_tools(serve, team, server):
    server.default = agreeable
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    (call,) = chat(serve(team), tools=tools).choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "q"})


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_run_is_an_error_that_the_client_does_not_repeat(serve, team, server, stream):
    server.default = lambda body: Act(status=401)
    client = openai.OpenAI(base_url=f"{serve(team)}/v1", api_key="none")
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**CHAT, stream=stream)
    assert (caught.value.status_code, caught.value.code, len(server.seen)) == (502, "failed", 1)


def test_a_request_can_lower_the_cap_and_cannot_raise_it(serve, server):
    server.default = lambda body: FULL
    url = serve(side_by_side(server.worker(**DIME), 9), budget_usd=0.35)
    for asked, spent in [(100, 0.3), (0.15, 0.1)]:
        with pytest.raises(openai.APIStatusError) as caught:
            chat(url, extra_body={"budget_usd": asked})
        assert (caught.value.status_code, caught.value.body["cost_usd"]) == (402, spent)


def with_block(block):
    return CHAT | {"messages": [{"role": "user", "content": [block]}]}


def test_a_bad_request_is_refused_in_openai_s_shape_and_spends_nothing(serve, server, tmp_path):
    (secret := tmp_path / "secret.png").write_text("secret")
    url = serve(one_step(server.worker(capabilities=["image"])), max_body_bytes=2_000)
    bodies = {
        "not json": 400,
        "[" * 1_500: 400,
        json.dumps({"messages": []}): 400,
        json.dumps(CHAT | {"n": 2}): 400,
        json.dumps(with_block({"type": "image_url", "image_url": {"url": secret.as_uri()}})): 400,
        json.dumps(with_block({"type": "image_url", "image_url": {"url": str(secret)}})): 400,
        json.dumps(with_block({"type": "file", "file": {"file_id": str(secret)}})): 400,
        json.dumps(CHAT | {"padding": "x" * 2_000}): 413,
    }
    for body, status in bodies.items():
        headers = {"content-type": "application/json"}
        reply = httpx.post(f"{url}/v1/chat/completions", content=body, headers=headers)
        assert reply.status_code == status, body
        assert {"message", "type", "code"} <= reply.json()["error"].keys()
    assert httpx.post(f"{url}/v1/chat/completions", content=json.dumps(CHAT)).status_code == 415
    assert not server.seen


def test_the_key_guards_all_but_the_health_check(serve, team):
    url = serve(team, api_key="sesame")
    with pytest.raises(openai.AuthenticationError):
        chat(url, key="wrong")
    run = chat(url, key="sesame").topoloom["run_id"]
    for path in ("/runs", f"/runs/{run}", "/v1/models"):
        assert httpx.get(url + path).status_code == 401
        assert httpx.get(url + path, auth=("", "sesame")).status_code == 200
    assert httpx.get(f"{url}/health").json() == {"status": "ok"}


def test_with_no_key_it_is_local_alone(serve, team, monkeypatch):
    assert httpx.get(f"{serve(team)}/runs", headers={"host": "site.test"}).status_code == 403
    monkeypatch.setattr("socket.create_server", lambda *a, **k: pytest.fail("It tried to bind."))
    with pytest.raises(InputError, match="TOPOLOOM_API_KEY"):
        listen("0.0.0.0", 0, has_key=False)


def test_one_request_too_many_is_told_to_wait(serve):
    entered, release = threading.Event(), threading.Event()
    url = serve(one_step(lambda request: entered.set() or release.wait(30)), max_requests=1)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(chat, url)
        entered.wait(30)
        with pytest.raises(openai.RateLimitError):
            chat(url)
        release.set()
    assert first.result().choices[0].message.content == "true"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_run(serve, team, server, stream):
    server.default = lambda body: Act(delay=60)
    url = serve(team)
    with pytest.raises(openai.APITimeoutError):
        chat(url, stream=stream, timeout=2, extra_body={"run_id": "gone"})
    until(lambda: httpx.get(f"{url}/runs/gone?format=json").json().get("status") == "cancelled")
    assert len(server.seen) <= 1


def test_a_request_s_run_is_listed_with_no_store(serve, team):
    url = serve(team)
    run_id = chat(url).topoloom["run_id"]
    assert (
        run_id in httpx.get(f"{url}/runs").text
        and "Notes: q" in httpx.get(f"{url}/runs/{run_id}").text
    )
