"""The cap, through the real OpenAI client against a server on loopback."""

import math
import threading

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from tests.engine.kit import DIME, FULL, Scripted, one_step, say, side_by_side
from tests.support.fake_openai import Act, tool_call
from topoloom import Decision, Graph, InputError, Orchestrator, Plan, Terminator, Worker, ask
from topoloom.engine import Ledger, charging


def test_twenty_dime_calls_under_a_cap_of_fifty_cents(server, db):
    server.default = lambda body: FULL
    g = side_by_side(server.worker(**DIME), 20)
    run = g.run("", budget_usd=0.50, store=db, run_id="r")
    assert (run.status, run.answer, run.cost_usd, len(server.seen)) == ("over_budget", None, 0.5, 5)
    assert "Raise the budget" in run.error

    assert g.run("", store=db, run_id="r").status == "over_budget"  # the cap is remembered
    assert len(server.seen) == 5
    assert g.run("", budget_usd=1.2, store=db, run_id="r").cost_usd == 1.2
    run = g.run("", budget_usd=math.inf, store=db, run_id="r")
    assert (run.status, run.cost_usd, len(server.seen)) == ("answered", 2.0, 20)


def test_a_call_that_does_not_fit_waits_for_those_in_flight(server):
    server.default = lambda body: Act("ok", usage=(10, 1), delay=0.02)
    run = side_by_side(server.worker(**DIME), 20).run("", budget_usd=0.25)
    assert (run.status, run.cost_usd) == ("answered", 0.02)
    assert server.peak <= 2


def test_the_limit_that_is_reserved_is_the_limit_that_is_sent(server):
    own = ChatOpenAI(model="fake", base_url=server.url, api_key="none", max_tokens=77)
    one_step(server.worker(max_output_tokens=55)).run("")
    one_step(Worker("own", own)).run("")
    one_step(Worker("bound", own.bind(max_tokens=33))).run("")
    assert [seen.body["max_completion_tokens"] for seen in server.seen] == [55, 77, 33]


def test_a_step_s_own_limit_is_sent_reserved_and_estimated(server):
    g = one_step(server.worker(retries=0, **DIME), max_output_tokens=10)
    assert g.estimate("").cost_usd == pytest.approx(0.01)
    assert g.run("", budget_usd=0.01).status == "answered"
    assert server.seen[0].body["max_completion_tokens"] == 10


def test_a_reply_that_is_cut_off_is_paid_for_marked_and_kept(server):
    server.default = lambda body: Act("The answer is", finish="length", usage=(10, 10))
    (call,) = one_step(server.worker(**DIME), max_output_tokens=10).run("").calls
    assert (call.status, call.fault, call.text) == ("failed", "cut_off", "The answer is")
    assert (call.cost_usd, call.provider, call.model) == (0.01, "openai", "fake")


@pytest.mark.parametrize("act", [Act(), Act(running_totals=True), Act(usage=None)])
def test_a_streamed_run_costs_the_same(server, act):
    server.default = lambda body: act
    g = side_by_side(server.worker(), 2)
    plain, streamed = g.run(""), list(g.stream(""))[-1].run
    assert [bool(seen.body.get("stream")) for seen in server.seen] == [False, False, True, True]
    assert plain.cost_usd == streamed.cost_usd > 0
    assert [run["s0"].calls[0].estimated for run in (plain, streamed)] == [act.usage is None] * 2


def test_cached_and_reasoning_tokens_are_priced(server):
    details = {
        "prompt_tokens_details": {"cached_tokens": 8},
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    server.default = lambda body: Act(usage=(10, 50), details=details)
    (call,) = one_step(server.worker(price=(10, 20, 1))).run("").calls
    assert (call.cached_tokens, call.reasoning_tokens) == (8, 30)
    assert call.cost_usd == pytest.approx((2 * 10 + 8 * 1 + 50 * 20) / 1e6)


def test_a_known_model_is_priced_from_the_list(server):
    run = one_step(server.worker(model="gpt-4o-mini", price=None)).run("", budget_usd=1)
    assert run.cost_usd == pytest.approx((10 * 0.15 + 5 * 0.60) / 1e6)


@pytest.mark.parametrize("as_fallback", [False, True])
def test_a_cap_with_an_unpriced_model_is_refused_before_any_request(server, as_fallback):
    unpriced = server.worker("mystery", price=None)
    g = Graph()
    first = g.call("first", server.worker("known"))
    later = server.worker("main", fallback=unpriced) if as_fallback else unpriced
    g.finish(g.call("second", later, needs=first))
    with pytest.raises(InputError, match=r"'mystery' has no known price.*price="):
        g.run("", budget_usd=1)
    assert not server.seen
    assert g.run("").status == "answered"


def test_a_server_that_ignores_the_limit_is_not_called_again_under_a_cap(server):
    server.default = lambda body: Act(usage=(10, 500))
    g, model = Graph(), server.worker(**DIME)
    g.finish(g.call("second", model, needs=g.call("first", model)))
    run = g.run("", budget_usd=5)
    assert run.status == "failed" and run.calls[0].overshoot and len(server.seen) == 1


def in_a_loop(model):
    g = Graph()
    g.finish(g.verify("check", say(False), of=g.call("draft", model), retries=9))
    return g


def in_a_recursion(model):
    g = Graph(max_depth=9)
    g.finish(g.recurse("again", of=g.call("shrink", model)))
    return g


def in_a_fan_out(model):
    g = Graph()
    g.finish(g.call("each", model, over=g.call("list", say([*range(9)]))))
    return g


def in_runs_inside_a_function(model):
    return one_step(lambda request: [one_step(model).run("").raise_for_status() for _ in range(9)])


def in_a_planner(model):
    class Talkative:
        async def decide(self, run):
            for _ in range(9):
                await ask(model, "What now?")
            return Decision(plan=Plan(nodes=(Terminator(answer="done"),)))

    return Orchestrator([model], Talkative())


def in_a_router(model):
    from topoloom import WorkerCall

    g = Graph(workers=[model], router=Scripted([WorkerCall(id="try", worker=model.name)]))
    g.finish(g.subtask("task", "Do it"))
    return g


@pytest.mark.parametrize(
    "team",
    [in_a_loop, in_a_recursion, in_a_fan_out, in_runs_inside_a_function, in_a_planner, in_a_router],
)
def test_one_ledger_spans_everything(server, team):
    server.default = lambda body: FULL
    run = team(server.worker(**DIME)).run("", budget_usd=0.35)
    assert (run.status, run.cost_usd, len(server.seen)) == ("over_budget", 0.3, 3)


def lookup(word: str) -> str:
    """Look a word up."""
    return word


def test_a_tool_loop_is_capped(server):
    asks = tool_call("lookup", word="x")
    server.default = lambda body: Act(**{**vars(asks), "usage": FULL.usage})
    run = one_step(server.worker(tools=[lookup], **DIME)).run("", budget_usd=0.35)
    assert (run.status, len(server.seen)) == ("over_budget", 3)


def test_a_call_that_timed_out_is_charged_and_one_turned_down_is_not(server):
    server.script.extend([Act(status=500), Act(hang_up=True), FULL])
    run = one_step(server.worker(**DIME)).run("", budget_usd=1)
    assert [call.cost_usd for call in run.calls] == [0.0, 0.1, 0.1]


def test_one_account_caps_runs_on_many_threads(server):
    server.default = lambda body: FULL
    g, shared = side_by_side(server.worker(**DIME), 3), Ledger(0.75)

    def run():
        with charging(shared):
            g.run("")

    threads = [threading.Thread(target=run) for _ in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, threads)]
    assert (len(server.seen), shared.spent_usd) == (7, 0.7)


def test_a_runnable_is_charged_for_every_model_call_in_it(server):
    model = ChatOpenAI(model="fake", base_url=server.url, api_key="none")
    chain = model | RunnableLambda(lambda reply: reply.text) | model
    (call,) = one_step(Worker("chain", chain, price=(1, 2))).run("q").calls
    assert (call.input_tokens, call.output_tokens, call.estimated) == (20, 10, False)


@pytest.mark.parametrize("team", [in_a_loop, in_a_recursion, in_a_fan_out])
def test_the_estimate_bounds_the_dearest_run(server, team):
    def at_its_dearest(body):
        size = sum(len(message["content"].encode()) for message in body["messages"])
        return Act("ab" * 50, usage=(size, 100))

    server.default = at_its_dearest
    g = team(server.worker(price=(5, 10), max_output_tokens=100, retries=0))
    bound = g.estimate("question", items=9)
    assert not server.seen
    run = g.run("question")
    assert run.cost_usd <= bound.cost_usd < 50 * run.cost_usd
    assert len(run.calls) <= bound.calls


def test_limits_on_calls_and_wall_time(server):
    run = side_by_side(server.worker(), 5).run("", max_calls=3)
    assert (run.status, len(server.seen)) == ("limit", 3)
    server.default = lambda body: Act(delay=60)
    run = one_step(server.worker()).run("", max_seconds=0.3)
    assert (run.status, run["only"].status) == ("limit", "cancelled") and "seconds" in run.error
