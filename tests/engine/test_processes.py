"""Exits, hangs, forks and signals, and stores that misbehave or must be left alone."""

import asyncio
import functools
import json
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psycopg
import pytest
from langchain_core.runnables import RunnableLambda

from tests.engine.kit import one_step, say
from tests.support import services
from tests.support.fake_openai import Act, tool_call
from topoloom import StoreError, TopoloomError, Worker, load_run, stored_runs
from topoloom.engine.stores.databases import open_database
from topoloom.workers.tools.sandbox import evaluate

FORK = multiprocessing.get_context("fork")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def in_child(check):
    child = FORK.Process(target=lambda: os._exit(0 if check() else 1), daemon=True)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize("error", [SystemExit(2), KeyboardInterrupt(), asyncio.CancelledError()])
def test_code_that_exits_fails_its_own_step(server, error):
    def leave(request):
        """Leave."""
        raise error

    async def leave_async(request):
        raise error

    for worker in (leave, leave_async, Worker("chain", RunnableLambda(leave), price=(0, 0))):
        run = one_step(worker).run("x")
        assert run.status == "failed" and type(error).__name__ in run.error
    server.script += [tool_call("leave", request="now"), Act("Still here.")]
    assert one_step(server.worker(tools=[leave])).run("x").answer == "Still here."


def test_a_function_that_hangs_does_not_keep_the_process_alive():
    code = """
import asyncio, time, topoloom
g = topoloom.Graph()
g.finish(g.call("a", lambda request: time.sleep(3600)))
print(g.run("x", max_seconds=0.3).status, asyncio.run(g.arun("x", max_seconds=0.3)).status)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "limit limit\n"


def test_a_function_that_timed_out_keeps_its_place_until_it_returns():
    go_on, started = threading.Event(), []

    def slow(request):
        started.append(request.input)
        return go_on.wait(60)

    graph = one_step(Worker("slow", slow, timeout=0.3, max_concurrency=1))
    run = graph.run("first")
    assert (run.status, len(run.calls), started) == ("failed", 3, ["first"])
    go_on.set()
    assert graph.run("second").status == "answered" and started == ["first", "second"]


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "runs.db"
    elif request.param == "postgres":
        yield request.getfixturevalue("postgres_url")
    elif not services.pgbouncer_program():
        pytest.skip("PgBouncer is not installed")
    else:
        with services.pgbouncer(request.getfixturevalue("postgres_url")) as url:
            yield url


class Held:
    """A run on another thread, whose one step waits until the block ends, in this process alone."""

    def __init__(self, store, run_id):
        self.entered, self.go_on = threading.Event(), threading.Event()
        self.outcome, self.runs, self._process = None, 0, os.getpid()
        self.graph = one_step(Worker("step", self._step, max_concurrency=1))
        self.run = lambda: self.graph.run("x", store=store, run_id=run_id)
        self._thread = threading.Thread(target=self._run)

    def _step(self, request):
        self.runs += 1
        self.entered.set()
        return os.getpid() != self._process or self.go_on.wait(60)

    def _run(self):
        try:
            self.outcome = self.run().status
        except StoreError as error:
            self.outcome = str(error)

    def is_refused(self):
        with pytest.raises(StoreError, match="is live"):
            self.run()
        return True

    def __enter__(self):
        self._thread.start()
        assert self.entered.wait(60)
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self._thread.join()


def test_a_forked_child_can_run_but_not_take_its_parents_lease(store, request):
    with Held(store, request.node.name) as held:
        assert in_child(held.is_refused)
        other = f"{request.node.name} too"
        assert in_child(lambda: held.graph.run("x", store=store, run_id=other).answer)
        assert in_child(held.is_refused)
    assert held.outcome == load_run(store, other).status == "answered"
    assert in_child(lambda: held.run().answer) and held.runs == 1


def test_a_killed_processs_lease_is_free(store, request):
    graph, name = (
        one_step(lambda request: os.getpid() == parent or time.sleep(60)),
        request.node.name,
    )
    parent, database = os.getpid(), open_database(store, "store")
    child = FORK.Process(target=lambda: graph.run("x", store=store, run_id=name), daemon=True)
    child.start()
    wait_until(lambda: asyncio.run(database.is_leased(name)))
    child.kill()
    wait_until(lambda: not asyncio.run(database.is_leased(name)))
    assert graph.run("x", store=store, run_id=name).answer is True


def test_a_fork_just_as_a_store_is_being_closed_loses_nothing(tmp_path):
    graph = one_step(say("ok"))
    for number in range(25):
        store = tmp_path / f"{number}.db"
        graph.run("parent", store=store)
        assert in_child(functools.partial(graph.run, "child", store=store))
        assert [run.input for run in stored_runs(store)] == ["parent", "child"]


def test_the_sandbox_works_after_a_fork():
    assert evaluate("1 + 1") == 2
    assert in_child(lambda: evaluate("(n, {n})", {"n": 3}) == (3, {3}))
    assert evaluate("2 + 2") == 4


def drop_connections(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"""
        )


@pytest.mark.parametrize("store", ["postgres", "pgbouncer"], indirect=True)
def test_a_run_outlives_a_dropped_connection(store, postgres_url, request):
    with Held(store, request.node.name) as held:
        drop_connections(postgres_url)
        assert one_step(say("ok")).run("x", store=store).answer == "ok"
        assert in_child(held.is_refused)
        drop_connections(postgres_url)
    assert held.outcome == "answered"


def test_a_run_that_another_took_while_it_was_cut_off_writes_no_more(postgres_url, monkeypatch):
    # Saving a draft would reconnect, and take the lease back before the child process starts.
    monkeypatch.setattr("topoloom.engine.journal.drafts.SAVE_SECONDS", 3_600)
    with Held(postgres_url, "taken") as held:
        drop_connections(postgres_url)
        assert in_child(lambda: held.run().answer)
        finished = load_run(postgres_url, "taken")
    assert "another process took" in held.outcome
    assert load_run(postgres_url, "taken") == finished == held.run()


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://u:Hunter22%zz@127.0.0.1:{port}/db",
        "postgresql://u:Hunter22 x@127.0.0.1:{port}/db",
        "postgresql+psycopg://u:Hunter22@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=x Hunter22",
        "host=127.0.0.1 port={port} password=Hunter22",
        "mysql://u:Hunter22@127.0.0.1:{port}/db",
        "u:Hunter22@127.0.0.1:{port}/db",
    ],
)
@pytest.mark.parametrize("kind", [str, Path])
def test_a_password_reaches_no_error_and_no_file_name(address, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TopoloomError) as refusal:
        one_step(say("ok")).run("x", store=kind(address.format(port=services.free_port())))
    assert "Hunter22" not in str(refusal.value) and not [*tmp_path.iterdir()]


def test_reading_alters_no_file(tmp_path):
    other, crashed = tmp_path / "shop.db", tmp_path / "crashed.db"
    sqlite3.connect(other).execute("CREATE TABLE orders (id)").connection.close()
    in_child(lambda: one_step(lambda request: os._exit(0)).run("x", store=crashed))
    files = other, crashed, Path(f"{crashed}-wal")
    before = [file.read_bytes() for file in files]
    code = "import sys, topoloom; print([len([*topoloom.stored_runs(p)]) for p in sys.argv[1:]])"
    assert subprocess.check_output([sys.executable, "-c", code, other, crashed]) == b"[0, 1]\n"
    assert [file.read_bytes() for file in files] == before
    assert len([*stored_runs(crashed)]) == 1
    assert one_step(say("ok")).run("x", store=crashed).answer == "ok"


TEAM = """
import pathlib, time, topoloom
def step(request):
    if request.input == "slow":
        pathlib.Path("started").touch()
        time.sleep(3600)
    return f"Hello, {request.input}"
g = topoloom.Graph("team")
g.finish(g.call("step", step))
"""


def command(folder, *arguments, **more):
    (folder / "team.py").write_text(TEAM)
    line = [sys.executable, "-m", "topoloom", *arguments, "--graph", "team.py:g"]
    return subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, **more)


@pytest.mark.parametrize("arguments", [("run", "slow"), ("serve", "--port", "0")])
def test_sigterm_closes_the_run_and_ends_the_process(tmp_path, arguments):
    with command(tmp_path, *arguments, "--store", "runs.db") as process, httpx.Client() as client:
        try:
            if arguments[0] == "serve":
                url = process.stdout.readline().split()[-1].decode() + "/chat/completions"
                body = {"messages": [{"role": "user", "content": "slow"}]}
                post = {"args": [url], "kwargs": {"json": body, "timeout": None}}
                threading.Thread(target=client.post, **post, daemon=True).start()
            wait_until((tmp_path / "started").exists)
            process.send_signal(signal.SIGTERM)
            process.wait(60)
        finally:
            process.kill()
    assert [run.status for run in stored_runs(tmp_path / "runs.db")] == ["cancelled"]


def test_an_ascii_locale_loses_no_letter(tmp_path):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with command(tmp_path, "run", "Zoë".encode(), "--json", env=os.environ | ascii_only) as process:
        assert json.loads(process.stdout.read())["answer"] == "Hello, Zoë"
