"""Retries, fallbacks, rates and tools, through the real OpenAI client."""

import email.utils
import itertools
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.engine.kit import one_step, say, side_by_side
from tests.support.fake_openai import Act, tool_call
from tests.support.services import free_port
from topoloom import Worker


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, as_date):
    def refuse_once(body):
        wait = email.utils.formatdate(time.time() + 3.2, usegmt=True) if as_date else "2"
        return Act("ok") if server.seen[1:] else Act(status=429, headers={"Retry-After": wait})

    server.default = refuse_once
    assert one_step(server.worker()).run("").answer == "ok"
    first, second = server.seen
    assert second.at - first.at >= 2


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (Act(status=401), "authentication. Check its API key"),
        (Act(status=429, code="insufficient_quota"), "out of credit"),
        (Act(status=400, error="Your credit balance is too low"), "out of credit"),
        (Act(status=400, code="context_length_exceeded"), "fits its context"),
        (Act(status=404, error="No such model"), "No such model"),
        (Act(status=429, headers={"Retry-After": "3600"}), "wait 3600 s"),
        (Act("The answer is", finish="length"), "cut off"),
        (Act("", finish="content_filter"), "refused"),
        (Act("", message={"refusal": "I cannot."}), "refused"),
    ],
)
def test_a_lasting_fault_makes_one_request_and_names_its_cause(server, act, cause):
    server.default = lambda body: act
    run = one_step(server.worker()).run("")
    assert (run.status, run.answer, len(server.seen)) == ("failed", None, 1)
    assert cause in run.error


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("act", [Act(status=429), Act(status=503), Act(hang_up=True), Act(" \n")])
def test_a_passing_fault_is_retried_by_our_layer_alone(server, act, streamed):
    server.default = lambda body: act
    model = ChatOpenAI(model="fake", base_url=server.url, api_key="none", max_retries=5)
    g = one_step(Worker("model", model, retries=2))
    run = list(g.stream(""))[-1].run if streamed else g.run("")
    assert (run.status, len(server.seen), len(run.calls)) == ("failed", 3, 3)


def test_a_stream_that_breaks_off_is_no_answer(server):
    server.script.extend([Act("Half an ans", finish=None), Act("whole")])
    events = list(one_step(server.worker()).stream(""))
    assert events[-1].run.answer == "whole"
    assert [event.kind for event in events].count("retry") == 1


def test_a_slow_server_times_out(server):
    server.default = lambda body: Act(delay=60)
    run = one_step(server.worker(timeout=0.2, retries=0)).run("")
    assert run.status == "failed" and "timed out" in run.error and run.cost_usd > 0


def test_a_server_that_is_down_costs_nothing():
    url = f"http://127.0.0.1:{free_port()}/v1"
    run = one_step(Worker("w", "openai:fake", base_url=url, price=(1, 1))).run("")
    assert (run.status, len(run.calls), run.cost_usd) == ("failed", 3, 0)


def test_a_fallback_answers_and_is_named(server):
    server.script.append(Act(status=401))
    run = one_step(server.worker("main", fallback=Worker("spare", say("saved")))).run("")
    assert (run.status, run.answer, run["only"].worker) == ("answered", "saved", "spare")


def test_a_key_reaches_no_record_store_or_log(server, db, monkeypatch, caplog):
    monkeypatch.setenv("HOUSE_PHRASE", key := "open-sesame-12345")
    server.default = lambda body: Act(status=401, error=f"Incorrect key: {key}")
    with caplog.at_level(logging.DEBUG, "topoloom"):
        run = one_step(server.worker(api_key_env="HOUSE_PHRASE")).run("", store=db)
    assert server.seen[0].authorization == f"Bearer {key}"
    stored = b"".join(file.read_bytes() for file in db.parent.iterdir()).decode(errors="replace")
    assert "[hidden]" in stored and key not in run.to_json() + caplog.text + stored


def test_the_openai_key_is_not_sent_to_another_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    one_step(server.worker()).run("")
    assert server.seen[0].authorization == "Bearer none"


def test_a_rate_holds_across_runs_threads_and_nesting():
    starts = []

    async def note(request):
        starts.append(time.monotonic())

    nested = side_by_side(side_by_side(Worker("w", note, rate_limit=20), 2), 2)
    began = time.monotonic()
    with ThreadPoolExecutor(3) as threads:
        [*threads.map(nested.run, range(3))]
    assert len(starts) == 12
    assert all(at - began >= place / 20 for place, at in enumerate(sorted(starts)))


def test_concurrency_holds_across_runs_and_threads(server):
    server.default = lambda body: Act(delay=0.03)
    g = side_by_side(server.worker(max_concurrency=2), 4)
    with ThreadPoolExecutor(3) as threads:
        assert {run.status for run in threads.map(g.run, range(3))} == {"answered"}
    assert server.peak <= 2


def test_langchain_s_max_concurrency_bounds_calls_and_does_not_deadlock(server):
    server.default = lambda body: Act(delay=0.03)
    g, config = side_by_side(server.worker(), 4), {"max_concurrency": 1}
    assert g.run("", config=config).status == "answered"
    assert g.compile().invoke({"input": ""}, config)["status"] == "answered"
    assert server.peak == 1


def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b


def test_a_tool_s_result_or_failure_goes_back_to_the_model(server):
    asked = [("divide", 6, 0), ("delete", 6, 3), ("divide", 6, 3)]
    server.script.extend([*(tool_call(name, a=a, b=b) for name, a, b in asked), Act("two")])
    run = one_step(server.worker(tools=[divide])).run("")
    told = [seen.prompt for seen in server.seen[1:]]
    assert "ZeroDivisionError" in told[0] and "no tool 'delete'" in told[1] and told[2] == "2.0"
    assert [used.failed for used in run["only"].tool_calls] == [True, True, False]
    assert run.answer == "two"


def test_a_tool_loop_is_bounded(server):
    ids = itertools.count()
    server.default = lambda body: tool_call("divide", f"call_{next(ids)}", a=1, b=1)
    run = one_step(server.worker(tools=[divide], max_tool_rounds=3)).run("")
    assert (run.status, len(server.seen)) == ("failed", 4) and "max_tool_rounds" in run.error


def test_a_step_is_held_to_its_own_tools(server):
    server.script.append(tool_call("divide", a=1, b=1))
    run = one_step(server.worker(tools=[divide]), tools=[]).run("")
    assert "tools" not in server.seen[0].body and not run["only"].tool_calls


class Count(BaseModel):
    n: int


def test_a_reply_that_does_not_fit_its_type_is_sent_back_once(server):
    server.script.extend([Act('{"n": "many"}'), Act('{"n": 4}')])
    assert one_step(server.worker(), output=Count).run("").answer == Count(n=4)
    assert "valid integer" in server.seen[1].prompt
    server.default = lambda body: Act("no idea")
    assert one_step(server.worker(), output=Count).run("").status == "failed"
    assert len(server.seen) == 4
