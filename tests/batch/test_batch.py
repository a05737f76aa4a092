import asyncio
import csv
import json
import math
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage

from topoloom import Attachment, Graph, InputError, Orchestrator, StoreError, Worker, ask, load_run
from topoloom.integrations.batch import arun_batch, run_batch, stored
from topoloom.tasks import Task

FIXTURE = Path(__file__).parents[1] / "fixtures" / "batch-v1.sql"


def graph(function, **settings):
    g = Graph("one")
    g.finish(g.call("step", Worker("w", function, retries=0, **settings), "{input}"))
    return g


class Model:
    """Shouts the question back. Priced, a call reserves a dime and costs `tokens` cents."""

    def __init__(self, tokens=10):
        self.asked, self.broken, self.tokens = [], set(), tokens

    async def reply(self, request):
        self.asked.append(request.input)
        await asyncio.sleep(0.002)
        if request.input in self.broken:
            raise RuntimeError("boom")
        usage = {"input_tokens": 0, "output_tokens": self.tokens, "total_tokens": self.tokens}
        return AIMessage(request.input.upper(), usage_metadata=usage)

    def free(self):
        return graph(self.reply)

    def priced(self):
        return graph(self.reply, price=(0, 10_000), max_output_tokens=10)


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


def lines(out):
    return [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []


def answers(out):
    return [line["answer"] for line in lines(out)]


def questions(count):
    return [f"q{number}" for number in range(count)]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_one_bad_task_stops_no_other_and_only_it_runs_again(model, out, store, monkeypatch):
    monkeypatch.setattr(stored, "PAGE", 3)
    model.broken = {"q2"}
    summary = run_batch(model.free(), questions(8), out, store=store)
    assert summary.statuses == {"answered": 7, "failed": 1} and not summary.all_answered
    assert [line["id"] for line in lines(out)] == list("12345678")
    assert "boom" in lines(out)[2]["error"]

    model.broken, model.asked = set(), []
    summary = run_batch(model.free(), questions(8), out, store=store)
    assert (model.asked, summary.reused, summary.all_answered) == (["q2"], 7, True)
    assert answers(out) == [question.upper() for question in questions(8)]


def test_a_policy_that_raises_fails_its_own_task_with_its_cost(model, out):
    inner = model.priced().program()

    class Fragile:
        async def decide(self, run):
            if run.input == "q1":
                await ask(inner.workers["w"], "think")
                raise KeyError("oops")
            return await inner.policy.decide(run)

    run_batch(Orchestrator(inner.workers.values(), Fragile()), questions(3), out)
    assert [line["status"] for line in lines(out)] == ["answered", "failed", "answered"]
    assert "oops" in lines(out)[1]["error"] and lines(out)[1]["cost_usd"] == 0.1


def test_results_lead_to_their_records_which_hold_no_gold_answer(out):
    team = graph(lambda request: [request.input, request.context, request.attachments[0].name])
    task = Task(id="a", question="Sky?", choices=("red", "blue"), context="own", answer="GOLD")
    run_batch(team, [task], out, context="shared", attachments=[Attachment.from_bytes("n", b"1")])
    assert answers(out) == [["Sky?\n\nA. red\nB. blue", "shared\n\nown", "n"]]
    run = load_run(f"{out}.db", lines(out)[0]["run_id"])
    assert run.input.startswith("Sky?") and "GOLD" not in run.to_json()


def test_only_new_and_edited_tasks_run(model, out, store):
    def run(**tasks):
        model.asked.clear()
        tasks = [Task(id=key, question=question) for key, question in tasks.items()]
        run_batch(model.free(), tasks, out, store=store)
        return sorted(model.asked), answers(out)

    run(a="x", b="y", c="z")
    assert run(d="new", c="z", b="edit", a="x") == (["edit", "new"], ["NEW", "Z", "EDIT", "X"])
    assert run(a="x") == ([], ["X"])


def test_tasks_that_move_or_change_their_id_are_not_paid_for_again(model, out, store):
    run_batch(model.free(), ["bad", "x", "y", "x"], out, store=store)
    assert sorted(model.asked) == ["bad", "x", "x", "y"]  # a repeat is a sample of its own
    run_batch(model.free(), ["x", "y", "x"], out, store=store)
    assert [(line["id"], line["answer"]) for line in lines(out)] == [
        *zip("123", "XYX", strict=True)
    ]
    run_batch(model.free(), [Task(id="renamed", question="x")], out, store=store)
    assert (lines(out)[0]["id"], len(model.asked)) == ("renamed", 4)


def test_results_come_back_from_a_store_that_moved(model, tmp_path):
    run_batch(model.free(), questions(3), tmp_path / "old" / "r.jsonl")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    (tmp_path / "new" / "r.jsonl").write_text('{"id": "1", "sta')
    run_batch(model.free(), questions(3), tmp_path / "new" / "r.jsonl")
    assert (answers(tmp_path / "new" / "r.jsonl"), len(model.asked)) == (["Q0", "Q1", "Q2"], 3)


def test_the_batch_budget_holds_across_starts(model, out, store):
    def run(**options):
        summary = run_batch(model.priced(), questions(20), out, store=store, **options)
        return len(model.asked), summary.cost_usd

    assert run(batch_budget_usd=0.5) == (5, 0.5)
    refused = [line for line in lines(out) if line["status"] == "over_budget"]
    assert len(refused) == 15 and "batch's $0.5 budget" in refused[0]["error"]
    assert run() == (5, 0.5)
    assert run(batch_budget_usd=0.8) == (8, 0.8)
    assert run(batch_budget_usd=math.inf) == (20, 2.0)
    assert run() == (20, 2.0)


def test_a_call_waits_for_those_in_flight_to_give_back_what_they_held(out, store):
    team = Model(tokens=1).priced()
    summary = run_batch(team, questions(12), out, store=store, batch_budget_usd=0.21)
    assert summary.all_answered and summary.cost_usd == 0.12


def test_a_call_inside_a_paid_call_does_not_wait_for_it(model, out):
    inner = model.priced().program().workers["w"]

    async def outer(request):
        return await ask(inner, request.input)

    team = graph(outer, price=(0, 10_000), max_output_tokens=10)
    summary = run_batch(team, ["q"], out, batch_budget_usd=0.15, max_seconds=30)
    assert (summary.statuses, model.asked) == ({"over_budget": 1}, [])


def test_each_task_has_a_budget_of_its_own(model, out):
    summary = run_batch(model.priced(), questions(3), out, budget_usd=0.09)
    assert (summary.statuses, model.asked) == ({"over_budget": 3}, [])
    assert run_batch(model.priced(), questions(3), out, budget_usd=0.1).all_answered


async def test_results_stream_in_order_and_concurrency_is_bounded(out):
    gate, running, peaks, seen = asyncio.Event(), set(), [], []

    async def reply(request):
        running.add(request.input)
        peaks.append(len(running))
        await (gate.wait() if request.input == "q2" else asyncio.sleep(0.05))
        running.remove(request.input)
        return request.input

    batch = arun_batch(graph(reply), questions(9), out, concurrency=3, progress=seen.append)
    finishing = asyncio.ensure_future(batch)
    await until(lambda: seen and seen[-1].done == 8)
    assert answers(out) == ["q0", "q1"]
    with pytest.raises(StoreError, match="live in another process or thread"):
        await arun_batch(graph(reply), questions(9), out)
    gate.set()
    assert await finishing == seen[-1]
    assert (answers(out), max(peaks)) == (questions(9), 3)


async def test_a_batch_that_is_stopped_writes_what_it_has_and_carries_on(model, out):
    seen = []

    async def stall(request):
        return await (asyncio.Event().wait() if request.input == "q1" else model.reply(request))

    team = graph(stall, price=(0, 10_000), max_output_tokens=10)
    running = asyncio.ensure_future(arun_batch(team, questions(4), out, progress=seen.append))
    await until(lambda: seen and seen[-1].done == 3)
    running.cancel()
    await asyncio.wait([running])
    assert answers(out) == ["Q0", "Q2", "Q3"]
    summary = await arun_batch(model.priced(), questions(4), out)
    assert (answers(out), len(model.asked)) == (["Q0", "Q1", "Q2", "Q3"], 4)
    assert summary.cost_usd == 0.5  # the call that was cut off may have been billed


def test_a_table_of_results_holds_no_formula(tmp_path):
    texts = ["=1+1", " +cmd|x", "-2+3", "@SUM(A1)", "\t=1", "＝1", "-5", 'café, "a"\nb']
    tasks = [Task(id=f"={number}", question=text) for number, text in enumerate(texts)]
    run_batch(graph(lambda request: request.input), tasks, tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["answer"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (rows[0]["id"], rows[0]["status"], rows[0]["error"]) == ("'=0", "answered", "")


def test_odd_answers_are_strict_json(out, store):
    team = graph(lambda request: {"nan": math.nan, "text": request.input})
    run_batch(team, ["a\x00\n%s?\u2028"], out, store=store)
    assert json.loads(out.read_bytes())["answer"] == {"nan": None, "text": "a\x00\n%s?\u2028"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": []}, "no tasks"),
        ({"tasks": ["q", {"question": "q"}]}, "Task 2 is a dict"),
        ({"tasks": [Task(id="a", question="q")] * 2}, "Two tasks have the id 'a'"),
        ({"tasks": ["q", " "]}, "Task 2 has an empty question"),
        ({"concurrency": 0}, "concurrency"),
        ({"batch_budget_usd": math.nan}, "budget is nan"),
        ({"budget_usd": -1}, "budget_usd"),
        ({"budget": 1}, "Did you mean 'budget_usd'"),
        ({"name": ""}, "Cannot name a batch"),
        ({"temporal": "127.0.0.1:1"}, "postgresql://"),
        ({"team": Graph("other")}, "other|step"),
    ],
)
def test_bad_input_loses_nothing_and_spends_nothing(model, out, changes, message):
    run_batch(model.free(), ["first"], out)
    before = out.read_bytes()
    with pytest.raises(InputError, match=message):
        run_batch(**{"team": model.free(), "tasks": ["second"], "out": out, **changes})
    assert (out.read_bytes(), model.asked) == (before, ["first"])


def test_a_bad_last_line_is_found_before_the_first_task_runs(model, out, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"question": "q"}\n' * 50 + "{oops")
    with pytest.raises(InputError, match="line 51"):
        run_batch(model.free(), tmp_path / "t.jsonl", out)
    assert model.asked == [] and [path.name for path in tmp_path.iterdir()] == ["t.jsonl"]


def test_no_file_is_overwritten_that_the_batch_did_not_write(model, out):
    out.write_text('{"question": "precious"}')
    with pytest.raises(InputError, match="would overwrite the tasks"):
        run_batch(model.free(), out, out)
    with pytest.raises(InputError, match="no batch that wrote it"):
        run_batch(model.free(), ["q"], out)
    assert "precious" in out.read_text()


def test_another_graph_may_not_add_to_the_results(model, out):
    run_batch(model.free(), ["q"], out)
    other = Graph("one")
    other.finish(other.call("renamed", model.reply))
    with pytest.raises(InputError, match="another graph"):
        run_batch(other, ["q", "r"], out)


def test_a_cap_refuses_a_worker_with_no_price(server, out):
    team = Graph("unpriced")
    team.finish(team.call("step", server.worker(price=None), "{input}"))
    with pytest.raises(InputError, match="no known price"):
        run_batch(team, ["q"], out, batch_budget_usd=1)
    assert server.seen == []


def test_batches_in_one_store_keep_apart(model, tmp_path, postgres_url):
    for folder in ("a", "b"):
        out = tmp_path / folder / "results.jsonl"
        summary = run_batch(model.priced(), ["q"], out, store=postgres_url, batch_budget_usd=0.1)
        assert summary.all_answered and not summary.reused


def test_a_name_finds_the_batch_from_another_path(model, tmp_path):
    options = {"store": tmp_path / "s.db", "name": uuid.uuid4().hex}
    run_batch(model.free(), ["q"], tmp_path / "r.jsonl", **options)
    assert run_batch(model.free(), ["q"], tmp_path / "r.csv", **options).reused == 1


def restore(out, script):
    with closing(sqlite3.connect(f"{out}.db")) as connection:
        connection.executescript(script)


def test_a_batch_stored_in_format_1_carries_on(model, out):
    restore(out, FIXTURE.read_text())
    summary = run_batch(model.priced(), questions(2), out, batch_budget_usd=0.2)
    assert (model.asked, summary.cost_usd, answers(out)) == (["q1"], 0.2, ["Q0", "Q1"])


def test_a_newer_format_is_refused_by_name(model, out):
    restore(out, FIXTURE.read_text() + "UPDATE topoloom_batch_format SET format_version = 2;")
    with pytest.raises(StoreError, match="format_version 2"):
        run_batch(model.priced(), questions(2), out)
