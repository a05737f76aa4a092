"""The guarantees, through each provider's real client: the cap, one owner of retries, and no
failure shown as an answer."""

import asyncio
import base64
import gc
import io
import json
import multiprocessing
import random
import re

import pytest
from PIL import Image
from pydantic import BaseModel

from tests.support.fake_providers import BAD_ENDINGS, Turn, says
from tests.support.wire_formats import FORMATS, SIGNATURE, Said
from topoloom import Attachment, Graph, Worker
from topoloom.workers.providers.output_limits import LIMIT_NAMES

# A dollar for each token, so that a cost reads as a count.
BY_THE_TOKEN = {"price": (1e6, 1e6)}


def limits_in(seen):
    return [int(n) for n in re.findall(rf'"(?:{"|".join(LIMIT_NAMES)})": (-?\d+)', seen.text)]


@pytest.fixture
def pay():
    def pay(amount: int) -> str:
        """Pay the bill."""
        pay.paid.append(amount)
        return "Paid."

    pay.paid = []
    return pay


def test_a_reply_is_an_answer_and_costs_its_usage(hub, provider, answer):
    worker = hub.worker(provider, max_output_tokens=77, **BY_THE_TOKEN)
    worker.client and gc.collect()  # some clients close their connections when a copy is freed
    run = answer(worker)
    assert (run.answer, run.cost_usd) == ("A whole answer.", 60), run.error
    assert not run.calls[0].estimated and [*map(limits_in, hub.seen)] == [[77]]


def test_a_known_model_has_a_price(hub, provider):
    assert (hub.worker(provider).price is None) == (provider == "ollama")


def test_a_bad_ending_is_a_failure_that_keeps_its_text(hub, provider, answer):
    for ending, fault in BAD_ENDINGS[provider].items():
        hub.script.append(says("Half of", ending=ending))
        run = answer(hub.worker(provider, retries=0, **BY_THE_TOKEN))
        [call] = run.calls
        assert (run.status, call.fault) == ("failed", fault), ending
        # Azure's client raises on a filtered reply, and keeps nothing of it.
        assert call.text == "Half of" or (provider, ending) == ("azure", "content_filter")
        assert call.cost_usd >= 60


@pytest.mark.parametrize(("status", "requests"), [(400, 1), (401, 1), (429, 3), (500, 3), (503, 3)])
def test_only_the_gateway_retries_and_an_error_costs_nothing(
    hub, provider, answer, status, requests
):
    hub.default = lambda body: Turn(status=status)
    run = answer(hub.worker(provider, **BY_THE_TOKEN))
    assert run.status == "failed" and run.cost_usd == 0
    assert len(hub.seen) == len(run.calls) == requests


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_built_with_retries_makes_one_request_on_any_loop(hub, provider):
    built = hub.worker(provider).client
    kind, given = type(built), built.model_fields_set & type(built).model_fields.keys()
    fields = {name: getattr(built, name) for name in given if not name.endswith("client")}
    worker = Worker("model", kind(**fields | {"max_retries": 3}), retries=0)
    graph = Graph("one")
    graph.finish(graph.call("step", worker))
    if provider in ("converse", "bedrock"):  # boto3's client cannot be set up again
        with pytest.warns(UserWarning, match="max_retries=0"):
            graph.run("Hello.")
        return
    hub.default = lambda body: Turn(status=503)
    runs = [graph.run("Hello."), asyncio.run(graph.arun("Hello."))]
    assert [run.status for run in runs] == ["failed", "failed"] and len(hub.seen) == 2


def test_a_request_to_wait_is_obeyed(hub, provider, answer):
    if provider == "ollama":
        pytest.skip("Ollama never asks, and its client keeps no headers")
    hub.script.append(
        Turn(status=429, headers={} if provider == "gemini" else {"Retry-After": 0.3})
    )
    assert answer(hub.worker(provider)).status == "answered"
    assert hub.seen[1].at - hub.seen[0].at >= 0.3


@pytest.mark.parametrize("fault", [Turn(hang_up=True), Turn(cut=30), Turn(delay=30)])
def test_a_lost_reply_costs_its_reservation_and_is_asked_for_again(hub, provider, answer, fault):
    worker = hub.worker(provider, timeout=1 if fault.delay else 60, retries=3, **BY_THE_TOKEN)
    assert answer(worker).status == "answered"
    hub.script.append(fault)
    run = answer(worker)
    assert run.status == "answered" and len(hub.seen) - 1 == len(run.calls) >= 2, run.error
    assert run.calls[0].cost_usd > worker.max_output_tokens


def test_no_connection_costs_nothing(hub, provider, answer):
    worker = hub.worker(provider, retries=1, **BY_THE_TOKEN)
    hub.shutdown()
    hub.server_close()
    run = answer(worker)
    assert (run.status, len(run.calls), run.cost_usd) == ("failed", 2, 0), run.error


def streamed(worker):
    graph = Graph("one")
    graph.finish(graph.call("step", worker))
    return list(graph.stream("Hello."))[-1].run


def test_an_error_inside_a_stream_is_charged_and_tried_again(hub, provider):
    hub.script.append(says("Half of", fails=True))
    run = streamed(hub.worker(provider, **BY_THE_TOKEN))
    failed, _ = run.calls
    assert run.answer == "A whole answer." and failed.cost_usd > 60
    assert (failed.fault, failed.text) == ("unfinished", "Half of")


@pytest.mark.parametrize("arguments", [None, '{"amount": 1200}'])
def test_a_stream_cut_at_any_byte_is_no_answer_and_runs_no_tool(hub, provider, pay, arguments):
    said, worker = Said(arguments=arguments), hub.worker(provider, retries=0, tools=[pay])
    content, (ending, *_) = FORMATS[provider].stream(said)
    edges = [len(b"".join(content[:count])) for count in range(len(content) + 1)]
    # Past its last brace, the frame that ends the reply has been sent whole.
    last = edges[-1] + ending.rindex(b"}")
    for cut in {*edges, last, *random.Random(provider).sample(range(last), 12)}:
        for tidily in (False, True):
            hub.script.append(Turn(said, cut=cut, tidily=tidily))
            run = streamed(worker)
            assert (run.status, pay.paid, len(run.calls)) == ("failed", [], 1), (cut, tidily)
            assert run.cost_usd > 0 or not run.calls[0].priced, (cut, tidily)


def test_a_tool_runs_and_its_result_goes_back(hub, provider, answer, pay):
    hub.script.append(says(arguments='{"amount": 1200}'))
    run = answer(hub.worker(provider, tools=[pay]))
    assert (run.answer, pay.paid) == ("A whole answer.", [1200]), run.error
    assert "Paid." in hub.seen[1].text
    if provider in ("gemini", "deepseek"):  # they want their reasoning back
        assert SIGNATURE in hub.seen[1].text


def test_unfinished_arguments_never_run(hub, provider, answer, pay):
    hub.script.append(says(arguments='{"amount": 12'))
    run = answer(hub.worker(provider, tools=[pay]))
    assert (run.answer, pay.paid) == ("A whole answer.", []), run.error
    assert [each.failed for each in run["step"].tool_calls] == [True]


class Count(BaseModel):
    boxes: int


def test_a_typed_step_uses_the_providers_structured_output(hub, provider, answer):
    hub.script.append(says('{"boxes": 4}'))
    assert answer(hub.worker(provider), output=Count).answer == Count(boxes=4)
    messages = ("messages", "contents", "input")
    rest = json.dumps({k: v for k, v in hub.seen[0].body.items() if k not in messages})
    assert ("boxes" in rest) == (provider not in ("deepseek", "bedrock"))


def test_a_typed_reply_that_is_cut_off_keeps_its_text(hub, provider, answer):
    hub.script.append(says('{"boxes": 4', ending=next(iter(BAD_ENDINGS[provider]))))
    [call] = answer(hub.worker(provider, **BY_THE_TOKEN), output=Count).calls
    assert (call.fault, call.text, call.cost_usd) == ("cut_off", '{"boxes": 4', 60)


def test_an_image_is_sent_and_fits_a_small_cap(hub, provider, answer):
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "PNG")
    worker = hub.worker(provider, capabilities=["image"], price=(5, 15), max_output_tokens=500)
    image = Attachment.from_bytes("dot.png", file.getvalue())
    run = answer(worker, attachments=[image], budget_usd=0.05)
    assert run.status == "answered", run.error
    sent = hub.seen[0].text.replace("-", "+").replace("_", "/")
    assert base64.b64encode(image.data).decode() in sent


def test_connections_are_kept_and_survive_new_loops(hub, provider):
    graph = Graph("one")
    graph.finish(graph.call("step", hub.worker(provider, retries=0)))

    async def twice():
        return [(await graph.arun("Hello.")).error for _ in range(2)]

    for _ in range(3):
        assert asyncio.run(twice()) == [None, None]
        assert hub.seen[-1].port == hub.seen[-2].port
        assert graph.run("Hello.").error is None
        gc.collect()


def test_a_forked_child_has_connections_of_its_own(hub, provider):
    graph = Graph("one")
    graph.finish(graph.call("step", hub.worker(provider, retries=0, timeout=20)))
    graph.run("Hello.").raise_for_status()
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: graph.run("Hello.").raise_for_status(), daemon=True)
    child.start()
    child.join(60)
    graph.run("Hello.").raise_for_status()
    before, in_child, after = (seen.port for seen in hub.seen)
    assert child.exitcode == 0 and before == after != in_child


def test_only_the_key_that_is_named_goes_to_another_server(hub, provider, monkeypatch):
    if provider in ("azure", "converse", "bedrock"):
        pytest.skip("each customer has an address of their own")
    names = "OPENAI ANTHROPIC GOOGLE GEMINI OPENROUTER GROQ MISTRAL DEEPSEEK OLLAMA"
    for variable in [*(f"{name}_API_KEY" for name in names.split()), "ANTHROPIC_AUTH_TOKEN"]:
        monkeypatch.setenv(variable, "the-providers-own")
    monkeypatch.setenv("OTHER_KEY", "for-this-server")
    for given in ({}, {"api_key_env": "OTHER_KEY"}):
        assert streamed(hub.worker(provider, **given)).status == "answered"
        assert "the-providers-own" not in hub.seen[-1].headers
    assert "for-this-server" in hub.seen[-1].headers

    hub.script.append(Turn(status=401, error="The key for-this-server is wrong."))
    record = streamed(hub.worker(provider, api_key_env="OTHER_KEY")).to_json()
    assert "authentication" in record and "for-this-server" not in record
