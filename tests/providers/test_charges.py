"""What is reserved and charged: caches, tiers, media, output limits and room to think."""

import io
import wave

import pytest
from PIL import Image
from pypdf import PdfWriter

from tests.engine.kit import one_step, side_by_side
from tests.providers.test_conformance import Count, limits_in
from tests.support.fake_openai import Act
from tests.support.fake_providers import Turn, says
from topoloom import Attachment, InputError, Worker, ask
from topoloom.workers.providers import media
from topoloom.workers.request import chat

LONG = "x" * 100_000


def pdf(pages, name="report.v2.pdf"):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(600, 800)
    writer.write(file := io.BytesIO())
    return Attachment.from_bytes(name, file.getvalue())


def sound(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8_000, 0, "NONE", ""))
        writer.writeframes(bytes(8_000 * seconds))
    return Attachment.from_bytes("call.wav", file.getvalue())


@pytest.mark.parametrize("provider", ["anthropic", "converse"])
@pytest.mark.parametrize(
    ("cache", "times"), [((100_000, 0, 0), 0.1), ((0, 100_000, 0), 1.25), ((0, 0, 100_000), 2)]
)
def test_cache_reads_and_writes_have_their_own_prices(hub, provider, answer, cache, times):
    hub.script.append(says(sent=100_000, written=0, cache=cache))
    model = hub.worker(provider).client
    mark = {"type": "ephemeral", "ttl": "1h" if cache[2] else "5m"}
    worker = Worker("model", model.bind(cache_control=mark))
    assert answer(worker, LONG).cost_usd == pytest.approx(worker.price[0] * 0.1 * times)


def test_a_request_that_asks_for_an_hours_cache_reserves_for_it(hub):
    hub.script.append(says(sent=100_000, written=1, cache=(0, 0, 100_000)))
    worker = hub.worker("anthropic", price=(3, 15), max_output_tokens=1)
    block = {"type": "text", "text": LONG, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    graph = one_step(lambda request: request.ask(worker, [("user", [block])]).text)
    assert graph.run("x", budget_usd=0.5).status == "over_budget" and not hub.seen
    run = graph.run("x", budget_usd=0.7)
    assert run.cost_usd == pytest.approx(0.600015) and not any(c.overshoot for c in run.calls)


def test_a_service_tier_is_priced_or_warned_of(server):
    def cost(model, tier):
        worker = server.worker(model=model, price=None, settings={"service_tier": tier})
        return one_step(worker).run("Hello.", budget_usd=1).cost_usd

    assert cost("gpt-4o", "priority") > cost("gpt-4o", "default")
    with pytest.warns(UserWarning, match="service tier 'platinum'"):
        assert cost("gpt-4o", "platinum") == cost("gpt-4o", "default")


def test_audio_is_charged_as_audio(server):
    worker = server.worker(model="gpt-audio", price=None, capabilities=["audio"])
    heard = {"prompt_tokens_details": {"audio_tokens": 1_000}}
    server.script.append(Act(usage=(1_000, 0), details=heard))
    [call] = one_step(worker).run("Hello.", attachments=[sound(60)], budget_usd=1).calls
    assert call.cost_usd > 10 * worker.price[0] / 1_000 and not call.overshoot


def test_a_pdf_is_reserved_by_its_pages(hub):
    hub.default = lambda body: says(sent=210_000)
    graph = one_step(hub.worker("anthropic", price=(3, 15), capabilities=["file"]))
    assert graph.run("Sum up.", attachments=[pdf(100)], budget_usd=0.5).status == "over_budget"
    assert not hub.seen
    run = graph.run("Sum up.", attachments=[pdf(100)], budget_usd=1)
    assert run.status == "answered" and not run.calls[0].overshoot
    assert run.cost_usd < graph.estimate("Sum up.", attachments=[pdf(100)]).cost_usd


def test_an_image_is_reserved_by_its_size_and_what_cannot_be_read_at_the_most():
    def tokens(side):
        Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
        [message] = chat("", None, [Attachment.from_bytes("a.png", file.getvalue())])
        return media.media_tokens(message.content[1], media.Images(100, 28, 1, 4_000))

    assert [tokens(1), tokens(840), tokens(5_000)] == [100, 900, 4_000]
    link = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    assert media.media_tokens(link, media.Images(100, 28, 1, 4_000)) == media.UNMEASURED_TOKENS


def test_documents_go_in_a_form_that_the_provider_takes(hub):
    files = [pdf(1), Attachment.from_bytes("sums.csv", b"a,b\n1,2")]
    for provider in ("converse", "anthropic"):
        graph = one_step(hub.worker(provider, capabilities=["file"]))
        graph.run("Sum up.", attachments=files).raise_for_status()
    converse, anthropic = (seen.body["messages"][0]["content"] for seen in hub.seen)
    names = [block["document"]["name"] for block in converse[1:]]
    assert len(names) == 2 and "." not in "".join(names)
    assert [block["type"] for block in anthropic] == ["text", "document", "text"]
    assert "1,2" in anthropic[2]["text"]


HIDDEN_LIMITS = [
    ("openai", {"extra_body": {"max_completion_tokens": 9_000}}),
    ("openai", {"model_kwargs": {"extra_body": {"max_tokens": 9_000}}}),
    ("anthropic", {"model_kwargs": {"extra_body": {"max_tokens": 9_000}}}),
    ("converse", {"additional_model_request_fields": {"max_tokens": 9_000}}),
    ("ollama", {"num_predict": 9_000}),
]


@pytest.mark.filterwarnings("ignore:Parameters .* should be specified explicitly")
@pytest.mark.parametrize(("provider", "settings"), HIDDEN_LIMITS)
def test_no_setting_overrides_the_output_limit_unseen(hub, provider, settings):
    assert hub.worker(provider, settings=settings).max_output_tokens == 9_000
    one_step(hub.worker(provider, settings=settings, max_output_tokens=50)).run("Hello.")
    assert set(limits_in(hub.seen[0])) == {50}


@pytest.mark.parametrize(
    ("provider", "settings", "fits"),
    [
        ("openai", {"extra_body": {"max_completion_tokens": 9_000}}, False),
        ("openai", {"n": 3}, False),
        ("gemini", {"generation_config": {"max_output_tokens": 9_000}}, False),
        ("openai", {"max_tokens": None}, True),
        ("ollama", {"options": {"num_predict": -1}}, True),
        ("ollama", {"options": {"temperature": 0}}, True),
    ],
)
def test_one_requests_settings_are_reserved_for_or_held(hub, provider, settings, fits):
    worker = hub.worker(provider, price=(0, 1_000), max_output_tokens=100)

    async def step(request):
        return await ask(worker, "Hello.", **settings)

    run = one_step(step).run("x", budget_usd=0.1)
    assert (run.status, [*map(limits_in, hub.seen)]) == (
        ("answered", [[100]]) if fits else ("over_budget", [])
    )


@pytest.mark.parametrize(
    ("model", "settings", "limit"),
    [
        ("openai:gpt-5-mini", {}, 25_000),
        ("o3", {}, 25_000),
        ("openai:gpt-4o", {}, 4_096),
        ("openai:mine", {"reasoning_effort": "high"}, 25_000),
        ("google_genai:models/gemini-2.5-flash", {}, 25_000),
        ("anthropic:claude-sonnet-4-5", {"thinking": {"budget_tokens": 30_000}}, 34_096),
    ],
)
def test_a_model_that_reasons_gets_room_to_think(model, settings, limit):
    worker = Worker("model", model, settings=settings)
    assert worker.max_output_tokens == limit and (worker.price or "mine" in model)


def test_a_limit_below_the_thinking_budget_is_refused():
    settings = {"thinking": {"type": "enabled", "budget_tokens": 2_000}}
    with pytest.raises(InputError, match="budget_tokens"):
        Worker("model", "anthropic:claude-sonnet-4-5", settings=settings, max_output_tokens=2_000)


@pytest.mark.parametrize(("cap", "limit"), [(None, 25_000), (60, 25_000), (21, 10_240), (5, 4_096)])
def test_a_cap_lowers_the_room_to_think(hub, cap, limit):
    worker = hub.worker("openai", "openai:gpt-5", price=(0, 1_000))
    assert one_step(worker).run("Hello.", budget_usd=cap).status == "answered"
    assert limits_in(hub.seen[0]) == [limit]


def test_a_run_that_fits_with_the_plain_limit_still_fits(hub):
    hub.default = lambda body: says(written=4_096)
    graph = side_by_side(hub.worker("openai", "openai:gpt-5", price=(0, 1_000)), 8)
    run = graph.run("x", budget_usd=8 * 4.096)
    assert run.status == "answered" and run.cost_usd == 8 * 4.096


def test_with_no_usage_hidden_reasoning_is_charged_in_full(server):
    server.default = lambda body: Act("Short.", usage=None)
    workers = (server.worker(model=name, max_output_tokens=900) for name in ("gpt-5", "gpt-4o"))
    assert [one_step(each).run("x").calls[0].output_tokens for each in workers] == [900, 2]


def test_a_priced_function_that_raises_wrote_nothing():
    [call] = one_step(Worker("f", lambda request: 1 / 0, price=(1, 1))).run("x").calls
    assert call.output_tokens == 0 < call.input_tokens


def test_an_unknown_ending_can_be_accepted_by_name(hub, answer):
    hub.default = lambda body: says(ending="ALL_DONE")
    assert "endings=['all_done']" in answer(hub.worker("openai")).error
    assert answer(hub.worker("openai", endings=["ALL_DONE"])).status == "answered"


def test_a_blocked_prompt_is_a_refusal_and_is_not_sent_again(hub, answer):
    hub.default = lambda body: says(ending="a blocked prompt")
    assert [call.fault for call in answer(hub.worker("gemini")).calls] == ["refused"]


def test_a_server_that_takes_no_schema_is_asked_without_it_from_then_on(hub):
    hub.default = lambda body: (
        Turn(status=400) if "response_format" in body else says('{"boxes": 4}')
    )
    graph = one_step(hub.worker("openai"), output=Count)
    assert [len(graph.run("x").raise_for_status().calls) for _ in range(2)] == [2, 1]


def test_a_schema_with_free_keys_is_left_to_the_prompt(hub):
    hub.script.append(says('{"a": 1}'))
    assert one_step(hub.worker("mistral"), output=dict[str, int]).run("x").answer == {"a": 1}
    assert "response_format" not in hub.seen[0].body


@pytest.mark.parametrize("given", [{"base_url"}, {"openai_api_base"}])
def test_openais_key_does_not_follow_a_bare_name_to_another_server(server, monkeypatch, given):
    monkeypatch.setenv("OPENAI_API_KEY", "the-providers-own")
    worker = Worker("model", "gpt-4o", settings=dict.fromkeys(given, server.url))
    one_step(worker).run("x", budget_usd=1).raise_for_status()
    assert server.seen[0].authorization == "Bearer none"
