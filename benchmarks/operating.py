"""What a large store, open pages and tracing cost, as ratios. The workers are simulated.

python -m benchmarks.operating [store] [pages] [tracing]
"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from unittest.mock import patch

import httpx
from langchain_core.language_models.fake_chat_models import FakeListChatModel

from tests.support.services import postgres, serving
from topoloom import Graph, Worker
from topoloom.engine import open_store
from topoloom.engine.stores import finding, index
from topoloom.engine.stores.summaries import RunFilter
from topoloom.integrations.server import create_app
from topoloom.loops import run_sync

MATCHING, PAGES, ROUNDS = 200, 20, 3
# As often as a page asks while its run is live.
POLL_SECONDS = 0.4


def chain(worker, steps):
    g, last = Graph("chain"), ()
    for number in range(steps):
        last = g.call(f"step {number}", worker, "Go on", needs=last)
    g.finish(last)
    return g


async def fill(store, first, count):
    """Copies of one real run. Of the first 10,000, one in fifty is the wanted customer's."""
    await chain(Worker("w", lambda r: "ok", price=(1, 1)), 1).arun("q", store=store, run_id="MODEL")
    lines, model = await store.read("MODEL"), await finding.summary_of(store, "MODEL")
    for start in range(first, first + count, 1_000):
        writes = []
        for number in range(start, start + 1_000):
            wanted = number < 10_000 and number % (10_000 // MATCHING) == 0
            own = {"id": f"r{number}", "started": model.started - 1e6 + number}
            own["metadata"] = {"customer": "wanted" if wanted else f"c{number % 97}"}
            own["status"] = "failed" if wanted else "answered"
            add = "INSERT INTO topoloom_entries (run_id, entry) VALUES (?, ?)"
            writes += [(add, (own["id"], line.replace("MODEL", own["id"]))) for line in lines]
            writes += index.put(model.model_copy(update=own))
        await store.database.write(*sorted(writes, key=lambda write: write[0]))
    if store.database.is_postgres:  # as its autovacuum soon would
        await store.database.execute("ANALYZE")
    return model.started - 1e6


async def timings(store, origin):
    filters = {
        "metadata": RunFilter.of(metadata={"customer": "wanted"}),
        "status": RunFilter.of(status="failed"),
        "time": RunFilter.of(since=origin + 5_000, before=origin + 5_000 + MATCHING),
    }
    seconds = {}
    for name, wanted in filters.items():
        assert len(await finding.newest(store, wanted)) == MATCHING
        for job in ("list", "total"):
            tries = []
            for _ in range(15):
                started = time.perf_counter()
                if job == "list":
                    await finding.newest(store, wanted, 51)
                else:
                    await finding.totals(finding.find(store, wanted), "worker")
                tries.append(time.perf_counter() - started)
            seconds[f"{job} by {name}"] = median(tries)
    return seconds


def store():
    with tempfile.TemporaryDirectory() as folder, postgres() as url:
        for kind, place in [("SQLite", Path(folder, "runs.db")), ("Postgres", url)]:
            opened = open_store(place)
            origin = run_sync(fill(opened, 0, 10_000))
            small = run_sync(timings(opened, origin))
            run_sync(fill(opened, 10_000, 90_000))
            for job, seconds in run_sync(timings(opened, origin)).items():
                print(f"{kind}, {job}: {seconds / small[job]:.2f}x, {seconds * 1e3:.1f} ms")


async def keep_asking(url, stop):
    async def page(client, delay):
        await asyncio.sleep(delay)
        seen = ""
        while not stop.is_set():
            query = {"format": "news", "view": "steps", "seen": seen}
            seen = (await client.get(url, params=query)).json().get("version", "")
            await asyncio.sleep(POLL_SECONDS)

    async with httpx.AsyncClient() as client:
        await asyncio.gather(*(page(client, POLL_SECONDS * n / PAGES) for n in range(PAGES)))


def watch(url, ready, stop):
    ready.set()
    asyncio.run(keep_asking(url, stop))


def pages():
    """The worst case: under `serve`, the run and the pages share a process and an event loop."""
    model = FakeListChatModel(responses=["Twenty-five letters each."], sleep=0.02)
    team, spawn = chain(Worker("w", model, price=(1, 1)), 20), multiprocessing.get_context("spawn")
    seconds = {0: [], PAGES: []}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(create_app(team, store=Path(folder, "runs.db"))) as url,
    ):
        for number, open_pages in enumerate([0, PAGES] * ROUNDS):
            ready, stop = spawn.Event(), spawn.Event()
            watcher = spawn.Process(target=watch, args=(f"{url}/runs/r{number}", ready, stop))
            if open_pages:
                watcher.start()
                ready.wait()
            chat = {"messages": [{"role": "user", "content": "q"}], "model": "", "stream": True}
            started = time.perf_counter()
            sent = chat | {"run_id": f"r{number}"}
            httpx.post(f"{url}/v1/chat/completions", json=sent, timeout=120).raise_for_status()
            seconds[open_pages].append(time.perf_counter() - started)
            stop.set()
            if open_pages:
                watcher.join()
    alone, watched = map(median, seconds.values())
    print(f"{PAGES} open pages: {watched / alone:.3f}x of {alone:.1f} s")


def tracing():
    from opentelemetry.sdk.trace import TracerProvider

    from topoloom.integrations.otel import instrument

    async def nothing(request):
        return ""

    team, seconds = chain(Worker("w", nothing), 10), {"removed": [], "absent": [], "on": []}
    for name in [*seconds] * 200:
        instrument(TracerProvider() if name == "on" else None)
        removed = patch("topoloom.engine.run.start.reporters", lambda: nullcontext(()))
        with removed if name == "removed" else nullcontext():
            started = time.process_time()
            team.run("q")
            seconds[name].append(time.process_time() - started)
    for name in ("absent", "on"):
        print(f"Tracing {name}: {median(seconds[name]) / median(seconds['removed']):.3f}x")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("store", "pages", "tracing"):
        {"store": store, "pages": pages, "tracing": tracing}[part]()
