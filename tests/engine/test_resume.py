"""Carrying a stored run on: after a failure, a kill or Ctrl-C, and in each kind of store."""

import signal
import subprocess
import sys
import threading
import time
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.engine.kit import DIME, FULL, Scripted, Tally, joined, one_step, say
from tests.support.fake_openai import Act, tool_call
from topoloom import (
    Graph,
    Orchestrator,
    StoreError,
    Terminator,
    Worker,
    WorkerCall,
    load_run,
    stored_runs,
)


@pytest.fixture(params=["sqlite", "postgres", "memory checkpointer", "sqlite checkpointer"])
def place(request, db):
    """A store of each kind, and an id that it does not have yet."""
    with SqliteSaver.from_conn_string(str(db.with_name("checkpoints.db"))) as saver:
        stores = {
            "sqlite": db,
            "memory checkpointer": InMemorySaver(),
            "sqlite checkpointer": saver,
        }
        store = stores.get(request.param) or request.getfixturevalue("postgres_url")
        yield {"store": store, "run_id": uuid.uuid4().hex}


def flaky(failures):
    left = iter(range(failures))

    def function(request):
        if next(left, None) is not None:
            raise ValueError("not yet")
        return "mended"

    return function


def test_only_what_failed_runs_again_and_a_finished_run_is_returned(place):
    ran, g = Tally(), Graph()
    steps = [g.call("good", ran.step("good")), g.call("bad", ran.step("bad", flaky(1)))]
    g.finish(g.call("join", joined, needs=steps))
    assert g.run("q\x00é", **place).status == "failed"
    run = g.run("q\x00é", **place)
    assert (run.status, run.answer, run.error) == ("answered", "good+mended", None)
    assert g.run("q\x00é", **place) == run == load_run(place["store"], place["run_id"])
    assert ran == {"good": 1, "bad": 2}
    assert list(stored_runs(place["store"], last=1)) == [run]


def test_a_failure_that_a_branch_handled_is_not_tried_again(db):
    ran, g = Tally(), Graph()
    first = g.call("first", ran.step("first", flaky(1)))
    backup = g.call("backup", say("backup"), when=first.failed)
    g.finish(g.call("last", flaky(1), needs=backup))
    assert [g.run("", store=db, run_id="r").status for _ in range(2)] == ["failed", "answered"]
    assert ran == {"first": 1}


def test_a_changed_graph_or_input_is_refused(place):
    one_step(flaky(1)).run("q", **place)
    with pytest.raises(StoreError, match=r"another input.*new run_id"):
        one_step(flaky(0)).run("other", **place)
    with pytest.raises(StoreError, match="another context"):
        one_step(flaky(0)).run("q", context="more", **place)
    with pytest.raises(StoreError, match="another graph"):
        one_step(flaky(0), "Reworded {input}").run("q", **place)
    assert one_step(flaky(0)).run("q", **place).status == "answered"  # a mended body is fine


def test_round_two_fans_out_over_new_inputs_after_a_resume(db):
    ran, g = Tally(), Graph()
    items = g.call("items", lambda request: [f"{c}{request.attempt}" for c in "ab"])
    each = g.call("each", ran.step("each", lambda request: request.item.upper()), over=items)
    g.finish(g.verify("check", lambda request: request.attempt == 2, of=each, redo=items))
    assert g.run("", store=db, run_id="r", max_calls=5).status == "limit"
    assert g.run("", store=db, run_id="r", max_calls=99).answer == ["A2", "B2"]
    assert ran["each"] == 4


def test_a_policy_is_not_asked_again_for_a_turn_that_it_decided(db):
    policy = Scripted(*([WorkerCall(id=n, worker="w")] for n in "ab"), [Terminator(needs=("b",))])
    team = Orchestrator([Worker("w", say("x"))], policy)
    assert team.run("", store=db, run_id="r", max_calls=1).status == "limit"
    assert team.run("", store=db, run_id="r", max_calls=9).status == "answered"
    assert policy.asked == 3


def test_a_tool_loop_resumes_with_no_call_or_tool_repeated(server, db):
    used = []

    def send(text: str) -> str:
        """Send a message."""
        used.append(text)
        return "sent"

    server.script.extend([Act(**{**vars(tool_call("send", text="hi")), "usage": FULL.usage}), FULL])
    g = one_step(server.worker(tools=[send], **DIME))
    assert g.run("", store=db, run_id="r", budget_usd=0.15).status == "over_budget"
    run = g.run("", store=db, run_id="r", budget_usd=1)
    assert (run.answer, run.cost_usd, len(server.seen), used) == ("ok", 0.2, 2, ["hi"])


def test_a_stream_that_is_dropped_leaves_a_resumable_run(db):
    ran, release, g = Tally(), threading.Event(), Graph()
    g.finish(g.call("b", lambda request: release.wait(30), needs=g.call("a", ran.step("a"))))
    events = g.stream("", store=db, run_id="r")
    next(event for event in events if event.step == "b")
    events.close()
    assert load_run(db, "r").status == "cancelled"
    release.set()
    assert g.run("", store=db, run_id="r").status == "answered" and ran["a"] == 1


THREE_BRANCHES = """
from topoloom import Graph, Worker
model = Worker("model", "openai:fake", base_url="{url}", price=(0, 1000), max_output_tokens=100)
graph = Graph()
graph.finish([graph.call(name, model, name + "{{input}}") for name in "abc"])
"""


@pytest.mark.parametrize(
    ("kind", "stop"),
    [("db", signal.SIGKILL), ("postgres_url", signal.SIGKILL), ("db", signal.SIGINT)],
)
def test_stopped_with_two_of_three_branches_done(server, tmp_path, request, kind, stop):
    store, run_id = str(request.getfixturevalue(kind)), uuid.uuid4().hex
    server.default = lambda body: Act(delay=120) if body["messages"][0]["content"] == "c?" else FULL
    (file := tmp_path / "three.py").write_text(source := THREE_BRANCHES.format(url=server.url))
    exec(source, names := {})

    def two_are_saved():
        run = len(server.seen) == 3 and load_run(store, run_id)
        return run and sum(result.usable for result in run.results) == 2

    command = ["run", "?", "--graph", file, "--store", store, "--run-id", run_id]
    # A shell leaves Ctrl-C ignored in what it starts in the background, and children inherit that.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = f"{listen}; from topoloom.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *command]) as child:
        try:
            while not two_are_saved():
                assert child.poll() is None
                time.sleep(0.05)
            with pytest.raises(StoreError, match="live in another process"):
                names["graph"].run("?", store=store, run_id=run_id)
        finally:
            child.send_signal(stop)
    assert load_run(store, run_id).status == ("cancelled" if stop == signal.SIGINT else "running")

    server.default = lambda body: FULL
    run = names["graph"].run("?", store=store, run_id=run_id)
    assert sorted(seen.prompt for seen in server.seen) == ["a?", "b?", "c?", "c?"]
    assert (run.status, run.cost_usd) == ("answered", 0.4)  # the lost call stays charged
    assert run["c"].calls[0].status == ("failed" if stop == signal.SIGINT else "lost")


def test_a_file_that_is_no_store_is_left_alone(db):
    db.write_text(text := "My notes, and not a database. " * 20)
    with pytest.raises(StoreError, match="not a database"):
        one_step(say("")).run("", store=db)
    assert db.read_text() == text
