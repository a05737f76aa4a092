"""Following a run: live, and from its store."""

import json
import sqlite3
import threading
import uuid
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.engine.kit import Tally, joined, one_step, say
from tests.support.fake_openai import tool_call
from topoloom import Event, Graph, InputError, Reply, Run, load_run, stored_events
from topoloom.integrations.batch import run_batch


def look_up(word: str) -> str:
    """Look a word up."""
    return word


@pytest.fixture
def agent(server):
    server.script.append(tool_call("look_up", word="x"))
    return one_step(server.worker(tools=[look_up]), approve="after")


@pytest.mark.parametrize("kind", ["db", "postgres_url", "checkpointer"])
def test_observers_and_the_store_tell_of_steps_calls_tools_and_approvals(agent, request, kind):
    store = InMemorySaver() if kind == "checkpointer" else request.getfixturevalue(kind)
    one, two, place = [], [], {"store": store, "run_id": uuid.uuid4().hex}
    agent.run("q", **place, observers=[one.append, two.append])
    run = agent.run("q", **place, observers=[one.append, two.append], replies=Reply.approve())
    assert one == two
    assert " ".join(event.kind for event in one) == (
        "opened decided started reserved call tool reserved call settled approval finished "
        "replied opened decided started settled settled finished"
    )
    last = {event.kind: event for event in one}
    assert (last["tool"].tool_call.output, last["call"].call) == ("x", run.calls[-1])
    assert (last["approval"].approval.id, last["approval"].step) == ("only", "only")
    assert last["replied"].approval.reply == Reply.approve()
    assert (last["finished"].run, last["finished"].cost_usd) == (run, run.cost_usd)
    assert all(event.time and event.run_id == run.id for event in one[:11] + one[12:])

    stored = list(stored_events(store, run.id))
    assert stored == one[:13] + one[14:]  # a resume tells of the old decision, and stores none
    for seen, event in enumerate(stored, 1):
        assert list(stored_events(store, run.id, after=event.cursor)) == stored[seen:]
        assert Event.from_json(event.to_json()) == event
        assert json.loads(event.to_json())["kind"] == event.kind


def test_with_stream_an_observer_also_hears_tokens(server):
    heard = []
    streamed = list(one_step(server.worker()).stream("q", observers=[heard.append]))
    assert [event for event in heard if event in streamed] == streamed
    assert {"token", "call"} <= {event.kind for event in heard}


def test_a_child_run_s_events_have_its_path():
    heard = []
    one_step(one_step(say("x"))).run("", observers=[heard.append])
    below = [event.kind for event in heard if [key.step for key in event.path] == ["only"]]
    assert below == ["opened", "decided", "started", "call", "settled", "settled", "closed"]


def test_a_compiled_graph_takes_observers():
    heard = []
    one_step(say("x")).compile(observers=[heard.append]).invoke({"input": ""})
    assert (heard[0].kind, heard[-1].run.answer) == ("opened", "x")


def test_an_observer_that_raises_harms_nobody(caplog):
    heard = []
    run = one_step(say("x")).run("", observers=[lambda event: 1 / 0, heard.append])
    assert (run.answer, heard[-1].kind) == ("x", "finished") and "ZeroDivision" in caplog.text


async def later(event):
    pass


@pytest.mark.parametrize("given", [print, [later], ["print"]])
def test_what_cannot_observe_is_refused(given):
    with pytest.raises(InputError, match=r"list|plain function"):
        one_step((ran := Tally()).step("a")).run("", observers=given)
    assert not ran


def test_another_reader_sees_a_step_running_and_follows_the_run_to_its_end(db):
    started, go_on = threading.Event(), threading.Event()
    g = one_step(lambda request: (started.set(), go_on.wait(30))[1])
    thread = threading.Thread(target=lambda: g.run("", store=db, run_id="r"))
    thread.start()
    started.wait(30)
    assert load_run(db, "r")["only"].status == "running"
    kinds = []
    for event in stored_events(db, "r", follow=True):
        kinds.append(event.kind)
        if event.kind == "started":
            go_on.set()
    thread.join()
    assert kinds == ["opened", "decided", "started", "call", "settled", "settled", "finished"]


LONG = "".join(f'line {n}: "é\\"\n' for n in range(10_000))


def stored_bytes(path):
    with closing(sqlite3.connect(path)) as connection:
        return sum(map(len, connection.iterdump()))


@pytest.mark.parametrize("where", ["context", "input", "result"])
@pytest.mark.parametrize("worker", [say(1), one_step(say(1))], ids=["function", "child"])
def test_a_long_text_is_stored_once_and_read_back_whole(db, where, worker):
    g = Graph()
    needs = [g.call("source", say(LONG))] if where == "result" else []
    steps = [g.call(f"s{n}", worker, "Read", needs=needs) for n in range(30)]
    g.finish(g.call("join", joined, needs=steps))
    given = {"input": "q", "context": ""} | ({} if where == "result" else {where: LONG})
    run = g.run(**given, store=db, run_id="r")
    assert LONG in run["s29"].prompt and load_run(db, "r") == run
    assert stored_bytes(db) < 6 * len(LONG)
    assert Run.from_json(run.to_json()) == run
    assert where == "result" or len(run.to_json()) < 3 * len(LONG)


def test_text_that_looks_packed_stays_text(db):
    sly = LONG + "\uffffcontext\uffff"
    run = one_step(say(sly * 20)).run("q", context=LONG, store=db, run_id="r")
    assert Run.from_json(run.to_json()).answer == load_run(db, "r").answer == sly * 20


def test_the_tasks_of_a_batch_share_their_context(tmp_path):
    run_batch(one_step(say(1)), [f"q{n}" for n in range(30)], tmp_path / "o.jsonl", context=LONG)
    assert stored_bytes(tmp_path / "o.jsonl.db") < 4 * len(LONG)


def test_each_item_can_change_its_own_copy_of_the_input():
    g = Graph()
    spoil = lambda request: (request.input.append(0), len(request.input))[1]  # noqa: E731
    g.finish(g.call("each", spoil, over=g.call("rows", lambda request: request.input)))
    run = g.run([1, 2, 3])
    assert (run.answer, run.input) == ([4, 4, 4], [1, 2, 3])
