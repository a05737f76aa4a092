"""What a run makes of odd replies and results, and what it tells each worker."""

import copy
import json
import math
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.engine.kit import DIME, FULL, one_step, say
from tests.support.fake_openai import Act, tool_call
from topoloom import Attachment, CallError, Graph, Verdict, Worker, load_run, stored_runs


def test_a_reply_that_does_not_fit_is_kept_and_charged_once(server, db):
    server.script += [Act("many", usage=(10, 100)), Act("7", usage=(10, 100))]
    spent = []
    graph = one_step(server.worker(**DIME), output=int)
    run = graph.run("x", store=db, observers=[lambda event: spent.append(event.cost_usd)])
    for each in (run, load_run(db, run.id)):
        assert [(call.fault, call.text) for call in each.calls] == [("unfit", "many"), (None, "")]
        assert each.answer == 7 and each.cost_usd == max(spent) == 0.2


def test_a_fallback_gets_its_own_role_and_only_the_media_that_it_reads(server):
    server.script.append(Act(status=400))
    spare = server.worker("spare", role="I am the spare.")
    first = server.worker("first", role="I am first.", capabilities=["image"], fallback=spare)
    one_step(first).run("Look.", attachments=[Attachment.from_bytes("a.png", b"png")])
    assert "image" in json.dumps(server.seen[0].body)
    assert [m["content"] for m in server.seen[1].body["messages"]] == ["I am the spare.", "Look."]


def test_feedback_goes_to_the_steps_that_it_is_about():
    prompts = {}

    def noting(name, result):
        def step(request):
            prompts[name] = request.prompt
            return result(request) if callable(result) else result

        return step

    graph = Graph()
    plan = graph.call("plan", noting("plan", "a plan"), "Plan {input}")
    facts = graph.call("facts", noting("facts", "facts"), "Look up {plan}", needs=plan)
    draft = graph.call("draft", noting("draft", "a draft"), "Write {facts}", needs=facts)
    check = noting("check", lambda request: Verdict(request.attempt > 1, "Too long."))
    graph.finish(graph.verify("check", check, of=draft, redo=plan))
    assert graph.run("x").status == "answered"
    assert {name for name, prompt in prompts.items() if "Too long." in prompt} == {"plan", "draft"}
    assert "Write facts" in prompts["check"] and "Your last answer" not in prompts["check"]


def test_a_lone_surrogate_in_a_tools_arguments_fails_nothing(server, db):
    def note(text: str) -> str:
        """Take a note."""
        return text

    server.script += [tool_call("note", text="a\ud83d"), Act("Done.")]
    run = one_step(server.worker(tools=[note])).run("x", store=db)
    assert run.answer == "Done." and run["only"].tool_calls[0].output == "a?"


@pytest.mark.parametrize(
    ("value", "output", "stored"),
    [
        (np.int64(9), None, 9),
        (np.float32(0.5), float, 0.5),
        (np.True_, bool, True),
        ({"best": np.arange(2)}, None, {"best": [0, 1]}),
        (np.arange(2), list[int], [0, 1]),
        (2**200, None, 2**200),
    ],
)
def test_ordinary_results_are_stored(db, value, output, stored):
    run = one_step(say(value), output=output).run("x", store=db)
    assert json.dumps(load_run(db, run.id).answer) == json.dumps(stored)


def test_an_integer_too_long_to_read_back_fails_its_step_alone(db):
    run = one_step(say([math.factorial(2_000)])).run("x", store=db)
    assert "digits" in run["only"].error and [each.id for each in stored_runs(db)] == [run.id]


def test_such_an_integer_in_an_older_store_reads_as_text(db):
    run = one_step(say(987654321987)).run("x", store=db)
    with sqlite3.connect(db) as connection:
        change = "UPDATE topoloom_entries SET entry = replace(entry, '987654321987', ?)"
        connection.execute(change, ["9" * 5_000])
    assert load_run(db, run.id).answer == "9" * 5_000


def test_reasoning_with_no_opening_tag_streams_once_and_then_is_held_back(server):
    server.default = lambda body: Act("They want a city.\n</think>\nLima")
    model = one_step(server.worker()).as_chat_model()
    first, second = ("".join(chunk.text for chunk in model.stream("Peru?")) for _ in range(2))
    assert first.endswith("</think>\nLima") and second == "Lima"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("how", ["ask", "run"])
def test_a_request_spends_on_the_runs_budget_from_any_thread(server, is_async, how):
    server.default, model = (lambda body: FULL), server.worker(**DIME)
    inner = one_step(model)

    def spread(request):
        def one(text):
            if how == "ask":
                return request.ask(model, text).text
            return request.run(inner, text).raise_for_status().answer

        with ThreadPoolExecutor(5) as pool:
            return list(pool.map(one, "abcde"))

    async def spread_async(request):
        return spread(request)

    graph = one_step(spread_async if is_async else spread)
    run = graph.run("x", budget_usd=0.25)
    assert (run.status, run.cost_usd, len(server.seen)) == ("over_budget", 0.2, 2)
    assert graph.run("x", budget_usd=0.5).answer == ["ok"] * 5


async def test_a_request_can_be_awaited_and_ends_with_its_step(server):
    server.default, model, kept = (lambda body: FULL), server.worker(**DIME), []

    async def step(request):
        kept.append(request)
        inner = await request.arun(one_step(model), "a")
        return [inner.answer, (await request.aask(model, "b")).text]

    run = await one_step(step).arun("x")
    assert (run.answer, run.cost_usd) == (["ok", "ok"], 0.2)
    with pytest.raises(CallError, match="has ended"):
        await kept[0].aask(Worker("late", say("never")), "c")


def test_a_request_can_be_copied_and_sent_to_another_process():
    def step(request):
        copies = copy.deepcopy(request), pickle.loads(pickle.dumps(request))
        return [(each.input, each.messages[0].text) for each in copies]

    assert one_step(step).run("x").answer == [["x", "x"]] * 2
