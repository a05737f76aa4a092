"""What users stored with any format version opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from langgraph.types import Command

from tests.formats import checkpoints, tuned
from tests.formats.make import FIXTURES, LONG, cached_graph, chat_graph, graph
from tests.routing import thinkers, world
from topoloom import Plan, Reply, Run, TopoloomError, Worker, load_policy, load_run, stored_runs
from topoloom.policies import ROUTERS
from topoloom.training import Recording, evaluate, record


def versions(name):
    """Run a test on each version's folder that has this fixture."""
    folders = sorted(folder for folder in FIXTURES.glob("v*") if (folder / name).exists())
    return pytest.mark.parametrize("folder", folders, ids=lambda path: path.name)


def restored(dump, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(dump.read_text())
    return path


def holds(opened, stored):
    """Whether every stored value is there. A later version may have added fields."""
    if isinstance(stored, dict):
        return all(holds(opened[key], stored[key]) for key in stored.keys() - {"format_version"})
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored, strict=True))
    return opened == stored


@pytest.mark.parametrize(
    "file",
    sorted([*FIXTURES.glob("v*/run.json"), *FIXTURES.glob("v*/plan.json")]),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_file_opens_whole_and_a_newer_one_is_refused(file, tmp_path):
    kind = {"run": Run, "plan": Plan}[file.stem]
    stored = json.loads(file.read_text())
    assert holds(json.loads(kind.load(file).to_json()), stored)
    assert "draft" in kind.load(file).draw().svg
    (tmp_path / "newer.json").write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(TopoloomError, match="format_version 99"):
        kind.load(tmp_path / "newer.json")


@pytest.mark.filterwarnings("ignore:The fork reuses step")  # the fixtures come from Python 3.11
@versions("store.sql")
def test_a_paused_run_in_a_store_can_be_forked(folder, tmp_path):
    store, (_, top) = restored(folder / "store.sql", tmp_path / "runs.db"), graph(asked := [])
    run = top.run("whole", store=store, fork="kept", replies={"send": Reply.approve()})
    assert (run.status, asked) == ("answered", ["Send"])


@versions("cache.sql")
def test_a_cache_gives_its_replies_and_a_long_context_is_whole(folder, tmp_path):
    cache = restored(folder / "cache.sql", tmp_path / "calls.db")
    run = cached_graph(asked := []).run("q", context=LONG, cache=cache)
    stored = load_run(restored(folder / "store.sql", tmp_path / "runs.db"), "long")
    assert (run.answer, run["draft"].prompt, asked) == (stored.answer, stored["draft"].prompt, [])


@versions("threads.sql")
def test_a_thread_goes_on(folder, tmp_path):
    run = chat_graph().run(
        [1], store=restored(folder / "threads.sql", tmp_path / "t.db"), thread_id="t"
    )
    assert run.answer == 5 and [each["content"] for each in run.history] == ["[1]", "1"]


@versions("indexed.sql")
def test_an_index_finds_its_runs_and_a_rating_is_whole(folder, tmp_path):
    store = restored(folder / "indexed.sql", tmp_path / "runs.db")
    (run,) = stored_runs(store, status="answered", metadata={"customer": "c1"})
    assert (run.id, run.rating.answer, run.rating.by) == ("rated", "better", "support")


@versions("checkpoints.sql")
@pytest.mark.parametrize("schedule", checkpoints.SCHEDULES)
def test_a_paused_compiled_graph_carries_on(folder, schedule, tmp_path):
    path = restored(folder / "checkpoints.sql", tmp_path / "checkpoints.db")
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        app = checkpoints.app(connection, schedule, ran := [])
        state = app.invoke(Command(resume="approve"), checkpoints.thread(schedule))
    assert (state["status"], [text[:9] for text in ran]) == ("answered", ["Send Note"])


@versions("store.sql")
def test_a_paused_run_in_a_store_carries_on(folder, tmp_path):
    store = restored(folder / "store.sql", tmp_path / "runs.db")
    assert load_run(store, "kept") == Run.load(folder / "run.json")
    _, top = graph(asked := [])
    run = top.run("whole", store=store, run_id="kept", replies={"send": Reply.approve()})
    assert (run.status, asked) == ("answered", ["Send"])


@versions("recording/cache.sql")
def test_a_recording_opens_with_its_text_and_is_not_paid_for_again(folder, tmp_path):
    copy = shutil.copytree(folder / "recording", tmp_path / "recording")
    restored(copy / "cache.sql", copy / "cache.db")
    stored = Recording.load(copy)
    assert stored.rows[0].outcomes["deep"].text == thinkers.reply("deep", "fact 0")[0]
    assert record(thinkers.tasks(80), thinkers.pool(), copy, budget_usd=0) == stored


@versions("recording/replies.jsonl")
def test_a_recording_opens_and_its_replies_are_not_paid_for_again(folder, tmp_path):
    copy = shutil.copytree(folder / "recording", tmp_path / "recording")
    stored, replies = Recording.load(copy), (copy / "replies.jsonl").read_bytes()
    assert record(world.tasks(40), world.pool(), copy) == stored
    assert (copy / "replies.jsonl").read_bytes() == replies


@versions("recording/replies.jsonl")
def test_a_recording_s_old_replies_go_to_the_first_worker_that_claims_them(folder, tmp_path):
    copy = shutil.copytree(folder / "recording", tmp_path / "recording")
    stored = Recording.load(copy).rows
    assert record(world.tasks(40), world.pool(), copy, budget_usd=0).rows == stored
    changed = Worker("ant", world.worker("owl").model, price=world.PRICES["ant"])
    rows = record(world.tasks(40), [changed], copy).rows
    assert [row.outcomes["ant"] for row in rows] == [row.outcomes["owl"] for row in stored]


def list_router_fixtures():
    for directory in sorted(path for method in ROUTERS for path in FIXTURES.glob(f"v*/{method}")):
        name = f"{directory.name}-{directory.parent.name}"
        has_gnn = directory.name == "evolve-router" or name == "adaptive-v1"
        yield pytest.param(directory, id=name, marks=[pytest.mark.pyg] if has_gnn else [])


@pytest.mark.parametrize("directory", [*list_router_fixtures()])
def test_a_router_chooses_as_it_did(directory):
    report = evaluate(load_policy(directory), directory.parent / "recording")
    before = json.loads((directory / "report.json").read_text())["tasks"]
    assert [[*task.calls] for task in report.tasks] == [task["calls"] for task in before]
    limits = [task.get("limits", [None] * len(task["calls"])) for task in before]
    assert [[*task.limits] for task in report.tasks] == limits


@pytest.mark.pyg
@pytest.mark.parametrize("folder", sorted(tuned.FOLDER.iterdir()), ids=lambda path: path.name)
def test_a_tuned_folder_gives_its_graph_and_its_network(folder):
    graph = tuned.graph().tuned(folder, [tuned.cheap])
    runs = [graph.run(f"q500 on {topic}") for topic in ("the engine", "a berth")]
    assert [run.answer for run in runs] == ["a500", "a500"]
    assert [[call.worker for call in run.calls] for run in runs] == [["manual", "cheap"], ["cheap"]]
