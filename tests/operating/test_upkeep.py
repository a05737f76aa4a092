"""Finding, totalling, rating, exporting and deleting runs."""

import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.formats.make import FIXTURES
from tests.formats.test_formats import restored
from tests.support.fake_openai import Act
from tests.viz.samples import paid
from topoloom import (
    Graph,
    InputError,
    Orchestrator,
    Reply,
    StoreError,
    delete_runs,
    load_run,
    rate,
    reply,
    stored_runs,
)
from topoloom.engine import open_store
from topoloom.engine.stores import index
from topoloom.integrations.batch import run_batch
from topoloom.loops import run_sync
from topoloom.training import Task

SECRET = "zanzibar"


def shop():
    """Costs two cents. It fails on `fail` and pauses on `wait`, after one."""
    g = Graph("shop")
    note = g.call("note", paid("clerk"))
    gate = g.call("gate", lambda r: 1 // (r.input != "fail") and r.input == "wait", needs=note)
    held = g.call("held", paid("boss"), needs=gate, when=gate.equals(True), approve=True)
    g.finish(held, g.call("send", paid("press"), needs=gate, when=gate.equals(False)))
    return g


def ids(store, **filters):
    return [run.id for run in stored_runs(store, **filters)]


def everything_in(store):
    """All of a SQLite store's bytes, or all of Postgres's rows."""
    if "://" not in store:
        files = Path(store).parent.glob("runs.db*")
        return b"".join(file.read_bytes() for file in files).decode("latin-1")
    execute = open_store(store).database.execute
    tables = run_sync(execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
    return str([run_sync(execute(f"SELECT * FROM {table}")) for (table,) in tables])


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "checkpointer"])
def test_filters_find_what_reading_every_run_would(kind, new_store, monkeypatch):
    monkeypatch.setattr(index, "PAGE", 3)
    store, rng, g = new_store(kind), random.Random(0), shop()
    runs = [
        g.run(
            rng.choice(["fail", "wait", "go", "go"]),
            store=store,
            metadata={"customer": rng.randint(1, 3), "tier": rng.choice("ab")},
        )
        for _ in range(30)
    ]
    reply(store, next(run.id for run in runs if run.status == "paused"), Reply.approve())
    for _ in range(40):
        status = rng.choice([None, "failed", ["paused", "Answered"]])
        pairs = rng.choice([{}, {"customer": 2}, {"customer": "1", "tier": "a"}, {"other": 1}])
        first, end = sorted(rng.sample(range(30), 2))
        last = rng.choice([None, 2])
        expected = [
            run.id
            for run in runs[first:end]
            if run.status in str(status or run.status).lower()
            and all(str(run.metadata.get(key)) == str(value) for key, value in pairs.items())
        ]
        times = {"since": runs[first].started, "before": runs[end].started}
        found = ids(store, status=status, metadata=pairs, last=last, **times)
        assert found == expected[-(last or 0) :]


def test_times_as_people_give_them(store):
    shop().run("go", store=store, run_id="r")
    today = datetime.now().date()
    for recent in (
        "7d",
        " 12 Hours",
        timedelta(hours=1),
        today - timedelta(1),
        "2020-01-31T10:00Z",
    ):
        assert (ids(store, since=recent), ids(store, before=recent)) == (["r"], [])
    assert ids(store, since=datetime.now(UTC)) == []
    for bad in ({"since": "last week"}, {"status": "done"}, {"metadata": "a=b"}):
        with pytest.raises(InputError):
            ids(store, **bad)


def test_the_list_and_the_costs_from_the_shell(store, cli):
    for number, (text, who) in enumerate([("go", "a"), ("100%_\0", "a"), ("fail", "b")]):
        shop().run(text, store=store, run_id=f"r{number}", metadata={"customer": who})

    def listed(*filters):
        return [run["id"] for run in json.loads(cli("runs", "list", store, "--json", *filters)[1])]

    def totals(*options):
        found = json.loads(cli("runs", "costs", store, "--json", *options)[1])
        return {each["group"]: each["cost_usd"] for each in [*found["groups"], found["total"]]}

    assert listed("--metadata", "customer=a", "--since", "1d") == ["r0", "r1"]
    assert listed("--search", "%_") == ["r1"] and listed("--search", "FAIL") == ["r2"]
    assert totals("--by", "customer") == {"a": 0.04, "b": 0.01, "total": 0.05}
    assert totals("--status", "failed") == {"clerk": 0.01, "gate": 0, "total": 0.01}
    assert totals("--by", "day") == {f"{datetime.now(UTC):%F}": 0.05, "total": 0.05}
    last_line = cli("runs", "costs", store)[1].splitlines()[-1]
    assert " ".join(last_line.split()) == "total 3 8 250 $0.0500"
    assert cli("runs", "list", store, "--metadata", "customer")[0] == 2


def around(inner, **options):
    """A graph that pays a cent, and runs another inside its function."""
    g = Graph("around")
    own = g.call("own", paid("outer"))
    g.finish(g.call("inner", lambda r: inner.run("go", **options).answer, needs=own))
    return g


@pytest.mark.parametrize("middle_is_stored", [True, False])
def test_a_call_counts_once_however_many_runs_hold_it(store, cli, middle_is_stored):
    def totals(*options):
        found = json.loads(cli("runs", "costs", store, "--json", "--by", "level", *options)[1])
        return {each["group"]: each["cost_usd"] for each in found["groups"] if each["cost_usd"]}

    middle = around(shop(), store=store, run_id="inner", metadata={"level": "inner"})
    top = around(middle, store=store if middle_is_stored else None, metadata={"level": "middle"})
    assert top.run("go", store=store, run_id="top", metadata={"level": "top"}).cost_usd == 0.04

    assert totals() == {"top": 0.04}
    assert totals("--metadata", "level=inner") == {"inner": 0.02}
    delete_runs(store, run_ids=["top"])
    assert totals() == ({"middle": 0.03} if middle_is_stored else {"inner": 0.02})


def test_an_outer_run_of_the_same_id_in_another_store_hides_no_cost(store, cli, tmp_path):
    around(shop(), store=store, run_id="r").run("go", store=tmp_path / "other.db", run_id="r")
    assert json.loads(cli("runs", "costs", store, "--json")[1])["total"]["cost_usd"] == 0.02


def test_a_run_whose_process_died_is_dead_and_a_live_one_is_not(store, cli):
    code = f"""
import time, topoloom
g = topoloom.Graph("slow")
g.finish(g.call("a", topoloom.Worker("w", lambda r: time.sleep(60), price=(1, 1))))
g.run("q", store={store!r}, run_id="r", observers=[lambda e: print(e.kind, flush=True)])
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert "reserved\n" in iter(child.stdout)
            (live,) = json.loads(cli("runs", "list", store, "--json")[1])
            assert (live["status"], live["cost_usd"]) == ("running", 0) and live["reserved_usd"]
            assert "reserved" in cli("runs", "show", store, "r")[2]
            assert delete_runs(store, run_ids=["r"]) == []
        finally:
            child.kill()
    while ids(store, status="running"):  # Postgres takes a moment to free the lease
        time.sleep(0.05)
    (dead,) = json.loads(cli("runs", "list", store, "--status", "dead", "--json")[1])
    assert dead["cost_usd"] == live["reserved_usd"]
    assert cli("runs", "show", store, "r")[2].startswith("dead")
    assert delete_runs(store, status="dead") == ["r"]


def test_a_stored_reply_shows_with_who_gave_it_and_how_to_carry_on(store, cli):
    shop().run("wait", store=store, run_id="r")
    cli("runs", "approve", store, "r", "--by", "support")
    said = cli("runs", "show", store, "r")[2]
    assert "'held' was approved. Run it again" in said and "Reply with" not in said
    assert load_run(store, "r").approvals == []
    again = shop().run("wait", store=store, run_id="r", replies={"held": Reply.approve()})
    assert (again.status, again["held"].approval.reply.by) == ("answered", "support")
    assert ids(store, status="answered") == ["r"]


def test_an_edit_that_was_refused_waits_again(store):
    g = Graph("typed")
    g.finish(g.call("n", lambda request: 1, output=int, approve="after"))
    g.run("q", store=store, run_id="r")
    g.run("q", store=store, run_id="r", replies=Reply.edit("many"))
    assert [approval.id for approval in load_run(store, "r").approvals] == ["n"]


def test_ratings_become_tasks_that_score_reads(store, cli):
    for name in ("good", "mended", "bad", "unrated"):
        shop().run(name, store=store, run_id=name, context="A passage.")
    rate(store, "good", 0)
    rate(store, "good", 1, by="support")
    rate(store, "bad", 0.2)
    assert cli("runs", "rate", store, "mended", "0", "--answer", "better")[0] == 0
    assert load_run(store, "good").rating.by == "support"
    assert cli("runs", "export", store, "--out", "tasks.jsonl")[1].startswith("Wrote 2 of 3")
    rows = [*map(json.loads, Path("tasks.jsonl").read_text().splitlines())]
    assert [(r["question"], r["answer"]) for r in rows] == [("good", "ok"), ("mended", "better")]
    assert shop().score("tasks.jsonl").score == 0.5
    for score in (-1, 5, float("nan"), "good"):
        with pytest.raises(InputError, match="from 0 to 1"):
            rate(store, "good", score)


def test_deleted_text_leaves_every_table_and_the_file(store, server, tmp_path):
    server.default = lambda body: Act('model_id=[0]\nsubtasks=["Go"]\naccess_list=[[]]')
    team = Orchestrator([paid("w")], "conductor", planner=server.worker("planner"))
    long = "A passage. " * 2_000

    def turn(text, **more):
        return team.run(text, store=store, thread_id="t", cache=store, max_turns=1, **more)

    first = turn("hello", context=long)
    turn(f"I live in {SECRET}", run_id="secret", context=f"{SECRET} {long}", metadata={"c": SECRET})
    turn("and now?", run_id="later", context=long)
    team.run("and now?", context=long, store=store, fork="later", max_turns=1)
    run_batch(
        shop(), [Task(id="1", question=SECRET)], tmp_path / "out.jsonl", store=store, name="b"
    )
    assert SECRET in everything_in(store) and SECRET in load_run(store, "later").to_json()

    assert delete_runs(store, metadata={"c": SECRET}) == ["secret"]
    assert len(delete_runs(store, metadata={"batch": "b"})) == 1
    assert SECRET not in everything_in(store)
    assert load_run(store, first.id) == first and load_run(store, "later").context == long
    assert [each["content"] for each in turn("bye").history[::2]] == ["hello", "and now?"]


def test_deleting_by_age_and_from_the_shell(store, cli):
    old, new = (shop().run("go", store=store) for _ in range(2))
    assert delete_runs(store, before="30d") == delete_runs(store, run_ids=[]) == []
    assert "Would delete 2" in cli("runs", "delete", store, "--since", "1d", "--dry-run")[1]
    assert cli("runs", "delete", store)[0] == cli("runs", "delete", store, old.id, "typo")[0] == 2
    assert delete_runs(store, before=new.started) == [old.id]
    assert cli("runs", "delete", store, new.id)[:2] == (0, "Deleted 1.\n")
    assert ids(store) == []


def test_a_run_whose_thread_is_in_use_stays(store):
    entered, release, g = threading.Event(), threading.Event(), Graph("chat")
    g.finish(g.call("a", lambda r: r.input == "first" or entered.set() or release.wait(30)))
    g.run("first", store=store, thread_id="t", run_id="r")
    with ThreadPoolExecutor() as threads:
        threads.submit(g.run, "second", store=store, thread_id="t", run_id="live")
        entered.wait(30)
        assert delete_runs(store, run_ids=["r"]) == []
        with pytest.raises(StoreError, match="live"):
            rate(store, "live", 1)
        release.set()


def test_a_store_from_before_the_index(tmp_path):
    store = restored(FIXTURES / "v1" / "store.sql", tmp_path / "runs.db")
    before = store.read_bytes()
    assert ids(store, status="paused") == ["kept"] and store.read_bytes() == before
    shop().run("wait", store=store, run_id="new")
    assert ids(store, status="paused") == ["kept", "new"]
    assert delete_runs(store, before=load_run(store, "new").started) == ["kept"]


def test_a_checkpointer_is_rated_and_names_its_own_way_to_delete(new_store):
    shop().run("go", store=(saver := new_store("checkpointer")), run_id="r")
    rate(saver, "r", 1)
    assert load_run(saver, "r").rating.score == 1
    with pytest.raises(InputError, match="delete_thread"):
        delete_runs(saver, run_ids=["r"])
