"""A graph as a worker: its own limits, its worker's settings, and edits to it."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.engine.kit import DIME, FULL, Scripted, Tally, broken, joined, one_step, say
from topoloom import (
    CallError,
    Graph,
    InputError,
    Orchestrator,
    PlanError,
    Reply,
    StoreError,
    Worker,
    WorkerCall,
    ask,
    load_run,
)
from topoloom.integrations.batch import run_batch


def chain(worker, count, **limits):
    g, last = Graph("inner", **limits), ()
    for n in range(count):
        last = g.call(f"s{n}", worker, f"part {n}", needs=last)
    g.finish(last)
    return g


@pytest.mark.parametrize(
    ("limit", "status"), [({"budget_usd": 0.25}, "over_budget"), ({"max_calls": 2}, "limit")]
)
def test_a_child_keeps_to_its_own_limits_across_resumes(server, db, limit, status):
    server.default = lambda body: FULL
    model = server.worker(**DIME)
    for _ in range(2):
        run = one_step(chain(model, 5, **limit)).run("", store=db, run_id="r", budget_usd=9)
        assert (run.status, run.cost_usd, len(server.seen)) == (status, 0.2, 2)
        assert 'child run "inner"' in run.error
    run = one_step(chain(model, 5)).run("", store=db, run_id="r")
    assert (run.status, run.cost_usd) == ("answered", 0.5)


def test_the_outer_cap_holds_over_a_higher_one_and_asks_no_fallback(server):
    server.default = lambda body: FULL
    inner = chain(server.worker(**DIME), 5, budget_usd=9)
    run = one_step(Worker("team", inner, fallback=Worker("f", say("f")))).run("", budget_usd=0.15)
    assert (run.status, run.cost_usd) == ("over_budget", 0.1)


def test_each_child_run_of_a_fan_out_has_the_whole_of_its_cap(server):
    server.default = lambda body: FULL
    g, inner = Graph(), chain(server.worker(**DIME), 1, budget_usd=0.1)
    g.finish(g.call("each", inner, over=g.call("list", say([1, 2, 3]))))
    assert g.run("").cost_usd == 0.3
    assert g.estimate("", items=3).cost_usd == pytest.approx(0.3)


def test_an_unpriced_model_under_a_child_s_cap_is_refused_before_any_request(server):
    g, inner = Graph(), chain(server.worker("mystery", price=None), 1, budget_usd=1)
    g.finish(g.call("inner", inner, needs=g.call("first", server.worker())))
    with pytest.raises(InputError, match="no known price"):
        g.run("")
    assert not server.seen


@pytest.mark.parametrize(
    ("inner", "outer", "depth"),
    [
        ({"max_depth": 1}, {}, 1),
        ({"max_depth": 6}, {}, 6),
        ({}, {"max_depth": 5}, 5),
        ({"max_depth": 6}, {"max_depth": 2}, 2),
        ({}, {}, 3),
    ],
)
def test_a_child_s_depth_is_the_lowest_that_was_given(inner, outer, depth):
    g = Graph(**inner)
    g.finish(g.recurse("again", "{input}!"))
    run = one_step(g).run("", **outer)
    assert (run.status, max(each.depth for each in run.walk())) == ("limit", depth)


def test_a_child_orchestrator_keeps_to_its_turns():
    policy = Scripted([WorkerCall(id="try", worker="w")])
    run = one_step(Orchestrator([Worker("w", say("x"))], policy, max_turns=2)).run("")
    assert (run.status, policy.asked) == ("limit", 2)


async def hang(request):
    await asyncio.sleep(60)


def test_a_child_that_takes_too_long_fails_its_step(db):
    run = one_step(Worker("team", one_step(hang), timeout=0.05)).run("", store=db, run_id="r")
    assert run.status == "failed" and "timed out" in run.error
    assert (run["only"].child.status, run["only"].child["only"].status) == ("limit", "cancelled")
    assert load_run(db, "r") == run


@pytest.mark.parametrize("fault", ["failure", "timeout", "own cap"])
def test_a_child_s_fallback_answers(server, fault):
    inner = {
        "failure": one_step(broken),
        "timeout": one_step(hang),
        "own cap": chain(server.worker(**DIME), 1, budget_usd=0.01),
    }[fault]
    timeout = 0.05 if fault == "timeout" else None
    team = Worker("team", inner, timeout=timeout, fallback=Worker("spare", say("spare")))
    run = one_step(team).run("")
    assert (run.status, run.answer, run["only"].worker) == ("answered", "spare", "spare")


def test_both_failures_are_told():
    run = one_step(Worker("team", one_step(broken), fallback=Worker("spare", broken))).run("")
    assert run.status == "failed" and run.error.count("it broke") == 2


def test_a_child_s_worker_limits_how_many_run_at_once():
    inside, most = set(), []

    async def work(request):
        inside.add(request.input)
        await asyncio.sleep(0.01)
        most.append(len(inside))
        inside.remove(request.input)

    g, team = Graph(), Worker("team", one_step(work), max_concurrency=2)
    g.finish(g.call("each", team, over=g.call("list", say([*range(8)]))))
    assert g.run("").status == "answered" and max(most) == 2


def test_ask_runs_a_graph_on_the_run_s_budget(server):
    server.default = lambda body: FULL
    team = Worker("team", chain(server.worker(**DIME), 2))

    async def twice(request):
        return [(await ask(team, text)).text for text in "ab"]

    run = one_step(twice).run("")
    assert (run.answer, run.cost_usd) == (["ok", "ok"], 0.4)
    run = one_step(twice).run("", budget_usd=0.35)
    assert (run.status, run.cost_usd) == ("over_budget", 0.3)


async def test_ask_runs_a_graph_outside_any_run():
    team = Worker("team", one_step(lambda request: f"{request.context}|{request.input}"))
    assert (await ask(team, [("system", "Be brief."), ("user", "Hi")])).text == "Be brief.|Hi"
    with pytest.raises(CallError, match="it broke"):
        await ask(Worker("team", one_step(broken)), "Hi")
    with pytest.raises(InputError, match="takes no temperature"):
        await ask(team, "Hi", temperature=0)


def nested(instruction):
    inner = Graph("inner")
    inner.finish(inner.call("send", lambda r: r.instruction, instruction, approve=True))
    return one_step(one_step(inner))


@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_child_is_refused_and_an_unchanged_one_carries_on(db, version):
    g, place = nested("Old"), {"store": db, "run_id": "r"}
    assert g.run("", **place).status == "paused"
    if version == 1:
        with closing(sqlite3.connect(db)) as connection, connection:
            swap = g.program().fingerprint, g.plan.fingerprint
            changed = "UPDATE topoloom_entries SET entry = replace(entry, ?, ?)"
            assert swap[0] != swap[1] and connection.execute(changed, swap).rowcount
    with pytest.raises(StoreError, match=r"another graph.*fork='r'"):
        nested("New").run("", **place, replies=Reply.approve())
    assert nested("Old").run("", **place, replies=Reply.approve()).answer.startswith("Old")


def test_a_batch_refuses_an_edited_child(tmp_path):
    run_batch(one_step(one_step(say("x"), "Old")), ["a"], tmp_path / "out.jsonl")
    with pytest.raises(InputError, match="another graph"):
        run_batch(one_step(one_step(say("x"), "New")), ["a"], tmp_path / "out.jsonl")


@pytest.mark.parametrize("helper", [say(True), one_step(say("PASS"))])
def test_a_step_s_own_function_or_graph_takes_no_subtask(server, helper):
    g = Graph(workers=[server.worker()])
    g.finish(g.verify("lint", Worker("linter", helper), of=g.subtask("poem", "Write a poem")))
    run = g.run("")
    assert (run.status, run["poem"].worker) == ("answered", "model")
    assert [each.name for each in run.workers] == ["model"]

    alone = Graph()
    alone.finish(alone.verify("lint", Worker("linter", helper), of=alone.subtask("poem", "Write")))
    with pytest.raises(PlanError, match="has no worker"):
        alone.run("")


def test_a_step_s_own_function_takes_a_subtask_that_asks_for_its_capability():
    g, lawyer = Graph(), Worker("lawyer", say("law"), capabilities=["law"])
    steps = [g.call("own", lawyer), g.subtask("sub", "Do", capabilities=["law"])]
    g.finish(g.call("join", joined, needs=steps))
    assert g.run("").answer == "law+law"


def test_a_graph_cannot_be_its_own_worker():
    outer, inner = Graph(), Graph()
    outer.call("down", inner)
    with pytest.raises(PlanError, match="recurse"):
        inner.call("up", outer)


def test_a_stop_while_a_paused_step_starts_again_keeps_its_work(db):
    ran, block, g = Tally(), threading.Event(), Graph()
    draft = g.call("draft", ran.step("draft"), approve="after")
    g.finish(g.call("join", joined, needs=[draft, g.call("slow", lambda r: block.wait(30))]))
    assert g.run("", store=db, run_id="r", max_seconds=0.3).status == "limit"
    block.set()
    assert g.run("", store=db, run_id="r", replies=Reply.approve()).answer == "draft+True"
    assert ran["draft"] == 1
