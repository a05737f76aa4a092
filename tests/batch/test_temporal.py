import asyncio
import contextlib
import itertools
import json
import signal

import pytest
from temporalio.client import Client
from temporalio.common import RetryPolicy

from tests.batch.cluster import topoloom, wait_until
from tests.support.services import free_port
from topoloom import Graph, InputError, StoreError
from topoloom.cli.options import load_graph
from topoloom.integrations.batch import arun_batch, run_batch, stored
from topoloom.integrations.temporal import dispatch, serve_batches, worker, workflows


@pytest.fixture
def servers(temporal_address, postgres_url):
    return {"temporal": temporal_address, "store": postgres_url}


@pytest.fixture
def flags(servers):
    return ["--temporal", servers["temporal"], "--store", servers["store"]]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(dispatch, "HEARTBEAT_SECONDS", 5.0)
    monkeypatch.setattr(worker, "GRACE_SECONDS", 0.0)


@contextlib.asynccontextmanager
async def serving(team, servers):
    running = asyncio.ensure_future(serve_batches(team, **servers))
    try:
        yield
    finally:
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_a_killed_workers_tasks_move_on_and_the_cap_holds(project, servers, flags):
    team, command = load_graph(str(project.graph)), ["worker", "--graph", project.graph, *flags]
    project.ask("slow 1", "slow 2", *(f"q{number}" for number in range(18)))
    options = {**servers, "concurrency": 2}
    with topoloom(*command) as doomed:
        batch = arun_batch(team, project.tasks, project.out, batch_budget_usd=0.3, **options)
        running = asyncio.ensure_future(batch)
        await until(lambda: len(project.calls("second slow")) == 2)
        doomed.kill()
    project.go()
    async with serving(team, servers):
        capped = await running
        assert (len(project.calls()), capped.cost_usd, capped.done) == (30, 0.3, 20)
        assert project.answers()[:2] == ["SLOW 1", "SLOW 2"]
        assert len(project.calls("first slow")) == 2  # finished steps were not run again

        done = await arun_batch(team, project.tasks, project.out, batch_budget_usd=1, **options)
    assert (len(project.calls()), done.cost_usd, done.all_answered) == (42, 0.42, True)
    assert project.answers()[2:] == [f"Q{number}" for number in range(18)]


async def test_two_processes_share_one_rate_and_one_budget(project, servers, flags):
    project.limit_rate(10)
    team = load_graph(str(project.graph))
    project.ask("slow", *(f"q{number}" for number in range(24)))
    with topoloom("worker", "--graph", project.graph, "--concurrency", 4, *flags) as other:
        batch = arun_batch(team, project.tasks, project.out, batch_budget_usd=0.41, **servers)
        running = asyncio.ensure_future(batch)
        await until(project.calls)
        project.go()
        async with serving(team, servers):
            await running
        other.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(other.wait) == 0
    processes, times, _ = zip(*project.calls(), strict=True)
    assert (len(times), len(set(processes))) == (41, 2)
    # Apart, the two would make 20 calls a second. A late call can only crowd a few others.
    assert max(sum(at <= later < at + 2 for later in times) for at in times) <= 27


async def test_histories_stay_short_and_hold_no_text(project, servers, monkeypatch):
    monkeypatch.setattr(stored, "PAGE", 4)
    monkeypatch.setattr(workflows, "LANE_WIDTH", 2)
    team, questions = load_graph(str(project.graph)), [f"secret{n}" for n in range(20)]
    async with serving(team, servers):
        summary = await arun_batch(team, questions, project.out, concurrency=3, **servers)
    assert project.answers() == [question.upper() for question in questions]

    client, histories = await Client.connect(servers["temporal"]), []
    async with asyncio.timeout(60):
        while len(histories) < 9:  # the batch, and in each of two lanes three pages and the end
            found = client.list_workflows(f"WorkflowId STARTS_WITH '{summary.name}'")
            histories = [history async for history in found.map_histories()]
    events = [history.events for history in histories]
    assert len(events) == 9 and max(map(len, events)) < 40
    assert not any(b"secret" in e.SerializeToString().lower() for e in itertools.chain(*events))


async def test_a_batch_outlives_a_killed_command_and_is_followed_again(project, servers, flags):
    team = load_graph(str(project.graph))
    project.ask("a", "slow")
    async with serving(team, servers):
        with topoloom(*project.command(*flags)):
            await until(lambda: project.calls("second slow") and project.answers())
        await asyncio.sleep(0.5)  # for Postgres to see that the command's lease has gone
        with pytest.raises(InputError, match="still running"):
            await arun_batch(team, ["other"], project.out, **servers)
        await arun_batch(
            team, project.tasks, project.out, progress=lambda _: project.go(), **servers
        )
    assert (project.answers(), len(project.calls())) == (["A", "SLOW"], 4)


async def test_stopping_the_batch_stops_its_tasks_on_the_workers(project, servers):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def stall(request):
        if cancelled.is_set():
            return "at last"
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    team = Graph("stall")
    team.finish(team.call("stall", stall))
    async with serving(team, servers), asyncio.timeout(60):
        running = asyncio.ensure_future(arun_batch(team, ["q"], project.out, **servers))
        await started.wait()
        running.cancel()
        await cancelled.wait()
        await arun_batch(team, ["q"], project.out, **servers)
    assert project.answers() == ["at last"]


async def test_a_task_that_no_worker_can_finish_fails_alone(project, servers, monkeypatch):
    monkeypatch.setattr(workflows, "RETRIES", RetryPolicy(maximum_attempts=2))

    def reply(request):
        if request.input == "poison":
            raise StoreError("The store has gone.")
        return request.input

    team = Graph("poison")
    team.finish(team.call("poison", reply))
    async with serving(team, servers):
        await arun_batch(team, ["poison", "fine"], project.out, **servers)
    first, second = map(json.loads, project.out.read_text().splitlines())
    assert (first["status"], second["status"]) == ("failed", "answered")
    assert "No worker could finish it" in first["error"] and "store has gone" in first["error"]


async def test_a_worker_that_a_cap_cannot_hold_stops_the_batch(project, servers, server):
    team = Graph("unpriced")
    team.finish(team.call("unpriced", server.worker(price=None), "{input}"))
    async with serving(team, servers):
        with pytest.raises(StoreError, match="no known price"):
            await arun_batch(team, ["q"], project.out, batch_budget_usd=1, **servers)
    assert server.seen == []


async def test_a_worker_with_another_graph_gets_no_task(project, servers, monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "WORKER_PATIENCE_SECONDS", 1.0)
    other = Graph("other")
    other.finish(other.call("other", lambda request: "wrong"))
    team = load_graph(str(project.graph))
    async with serving(other, servers):
        running = asyncio.ensure_future(arun_batch(team, ["q"], project.out, **servers))
        await until(lambda: "Waiting for a worker" in caplog.text)
        async with serving(team, servers):
            await running
    assert project.answers() == ["Q"]


def test_a_server_that_is_not_there_is_named(project, postgres_url):
    team, address = load_graph(str(project.graph)), f"127.0.0.1:{free_port()}"
    with pytest.raises(InputError, match=f"Cannot reach Temporal at '{address}'"):
        run_batch(team, ["q"], project.out, temporal=address, store=postgres_url)
