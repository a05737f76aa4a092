"""Does a run survive being killed, and does its cap hold when its provider misbehaves?

The providers are simulated: the tests' servers, on loopback, behind each one's real client.

    python -m benchmarks.faults [--kills 200] [--runs 1000]
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import logging
import multiprocessing
import random
import re
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tests.support.fake_openai import Act, FakeOpenAI
from tests.support.fake_providers import BAD_ENDINGS, MODELS, FakeProviders, Turn
from tests.support.wire_formats import FORMATS, Said
from topoloom import Graph, Run, TopoloomError, Verdict, Worker, load_run

CALL_USD = 0.1
FAULT_SHARE = 0.2
AT_ONCE = 40
HANG_SECONDS = 300

PRICED = {"price": (0, 1_000), "max_output_tokens": 100, "timeout": 10}
HALF = Said("half of", written=100)

# Each fault, and whether the provider bills for it.
FAULTS = [
    (Turn(status=500), False),
    (Turn(status=429, headers={"Retry-After": "1"}), False),
    (Turn(status=401), False),
    (Turn(hang_up=True), True),
    (Turn(HALF, delay=12), True),
    (Turn(Said("", written=100)), True),
    (Turn(HALF, cut=60), True),
]
STREAM_FAULTS = [(Turn(replace(HALF, fails=True)), True)]


def faults_of(provider: str, streams: bool) -> list[tuple[Turn, bool]]:
    endings = [(Turn(replace(HALF, ending=each)), True) for each in BAD_ENDINGS[provider]]
    before_its_ending = len(b"".join(FORMATS[provider].stream(HALF).content))
    in_streams = [*STREAM_FAULTS, (Turn(HALF, cut=before_its_ending, tidily=True), True)]
    return FAULTS + endings + in_streams * streams


def build(model: Worker) -> Graph:
    """Two branches, a loop that passes its second draft, and a recursion over two parts."""
    graph = Graph("trial")
    notes = [graph.call(side, model, f"{{input}} {side}") for side in ("left", "right")]
    draft = graph.call("draft", model, "{input} draft", needs=notes)
    check = graph.verify("check", lambda r: Verdict(r.attempt > 1, "Again."), of=draft)
    parts = graph.call(
        "parts", lambda r: [] if "/" in r.input else [f"{r.input}/{n}" for n in "ab"]
    )
    below = graph.recurse("below", over=parts)
    graph.finish(graph.call("join", lambda r: [*r.inputs.values()], needs=[check, below]))
    return graph


def reply_to(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()[:12]


def honest(body: dict) -> Act:
    text = reply_to(body["messages"][-1]["content"])
    return Act(text, delay=int(text[:2], 16) / 4_000, usage=(10, 100))


def openai_at(url: str) -> Worker:
    return Worker("model", "openai:fake", base_url=url, **PRICED)


def attempt(url: str, store: Path, name: str, ready) -> None:
    graph = build(openai_at(url))
    graph.program().prepare(capped=False, durable=True)
    ready.set()
    graph.run(name, store=store, run_id=name)


def saved_prompts(store: Path, name: str) -> set[str]:
    try:
        runs = load_run(store, name).walk()
    except TopoloomError:  # it was killed before it had written anything
        return set()
    return {result.prompt for run in runs for result in run.results if result.usable}


def kill_runs(server: FakeOpenAI, store: Path, wanted: int) -> Counter:
    """Kill each run again and again, at random moments, until it gets to its end."""
    context, rng, tally = multiprocessing.get_context("forkserver"), random.Random(0), Counter()
    context.set_forkserver_preload(["topoloom.graph", "langchain_openai", "openai.resources"])
    server.default, graph, longest = honest, build(openai_at(server.url)), None
    while tally["kills"] < wanted:
        name = f"run {tally['runs']}"
        expected, first = graph.run(name).raise_for_status().answer, len(server.seen)
        while True:
            saved, seen = saved_prompts(store, name), len(server.seen)
            ready = context.Event()
            child = context.Process(target=attempt, args=(server.url, store, name, ready))
            child.start()
            ready.wait()
            started = time.monotonic()
            child.join(longest and rng.uniform(0, longest))
            longest = longest or time.monotonic() - started  # the first run is left unbroken
            child.kill()
            child.join()
            time.sleep(0.05)  # for the server to note what was sent last
            tally["saved steps repeated"] += sum(s.prompt in saved for s in server.seen[seen:])
            if child.exitcode >= 0:
                break
            tally["kills"] += 1
        run, sent = load_run(store, name), len(server.seen) - first
        tally["runs"] += 1
        tally["wrong answers"] += (run.status, run.answer) != ("answered", expected)
        tally["undercharged runs"] += run.cost_usd < sent * CALL_USD - 1e-9
        tally["calls lost in flight"] += sum(call.status == "lost" for call in run.calls)
    return tally


def true_answer(name: str) -> list:
    notes = [f"## {side}\n{reply_to(f'{name} {side}')}" for side in ("left", "right")]
    first = "\n\n".join([f"{name} draft", *notes])
    again = f"{first}\n\n## Your last answer\n{reply_to(first)}\n\n## Why it was sent back\nAgain."
    return [reply_to(again), [] if "/" in name else [true_answer(f"{name}/{n}") for n in "ab"]]


async def inject_faults(server: FakeProviders, count: int) -> Counter:
    """The server keeps its own bill, and that is what is held against each cap."""
    graphs = {provider: build(server.worker(provider, **PRICED)) for provider in MODELS}
    ways = list(itertools.product(MODELS, (False, True)))
    rng, billed, tally = random.Random(0), Counter(), Counter()

    def unreliable(body: dict) -> Turn:
        found = re.search(r'"(run(\d+)[ /](?:\\.|[^"\\])*)"', json.dumps(body))
        prompt, number = json.loads(f'"{found[1]}"'), int(found[2])
        turn, is_billed = Turn(Said(reply_to(prompt), written=100)), True
        if rng.random() < FAULT_SHARE:
            turn, is_billed = rng.choice(faults_of(*ways[number % len(ways)]))
        billed[number] += is_billed
        return turn

    async def record(number: int, cap: float) -> Run:
        provider, streams = ways[number % len(ways)]
        if not streams:
            return await graphs[provider].arun(f"run{number}", budget_usd=cap)
        return [e async for e in graphs[provider].astream(f"run{number}", budget_usd=cap)][-1].run

    async def one(number: int, cap: float) -> None:
        async with places:
            try:
                run = await asyncio.wait_for(record(number, cap), HANG_SECONDS)
            except TimeoutError:
                tally["hangs"] += 1
                return
        tally[run.status] += 1
        tally["over the cap"] += max(run.cost_usd, billed[number] * CALL_USD) > cap + 1e-9
        tally["undercharged"] += run.cost_usd < billed[number] * CALL_USD - 1e-9
        is_true = run.answer == true_answer(f"run{number}")
        tally["false answers"] += run.status == "answered" and not is_true

    server.default, places, tally["hangs"] = unreliable, asyncio.Semaphore(AT_ONCE), 0
    await asyncio.gather(*(one(number, rng.uniform(0.5, 3)) for number in range(count)))
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--runs", type=int, default=1_000)
    options = parser.parse_args()
    logging.getLogger("langchain_aws").setLevel(logging.CRITICAL)  # it logs each fault in full
    with FakeOpenAI() as server, tempfile.TemporaryDirectory() as folder:
        print(
            "Killed:", dict(kill_runs(server, Path(folder, "runs.db"), options.kills)), flush=True
        )
    with FakeProviders() as server:
        print("With faults:", dict(asyncio.run(inject_faults(server, options.runs))))


if __name__ == "__main__":
    main()
