"""Does ten times the work cost ten times the CPU, and a wide fan-out little memory?

The workers are simulated, and do nothing. Each size runs in turn with the other, and the least of
several tries counts. A try of the small size is the mean of ten runs, since a single one may slip
between two of the garbage collector's full passes. Building and compiling a graph are left out.

    python benchmarks/growth.py
"""

import argparse
import gc
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from scheduling import State

from topoloom import Decision, Graph, Orchestrator, Plan, Terminator, Worker, WorkerCall

TRIES = 3


async def nothing(request):
    return "done"


def items(count, **options):
    graph, rows = Graph(), [{"id": n, "text": "abc"} for n in range(count)]
    listed = graph.call("rows", lambda request: request.input)
    each = graph.call("each", lambda request: request.item["id"], over=listed, max_items=10_000)
    graph.finish(each)
    return lambda: graph.run(rows, **options).raise_for_status()


def stored_items(count):
    folder = tempfile.TemporaryDirectory()
    run = items(count, store=Path(folder.name, "runs.db"))
    return lambda: (run(), folder)


def turns(count):
    class Stubborn:
        async def decide(self, run):
            turn = len(run.turns)
            needs = [f"s{turn - 1}"] if turn else []
            step = WorkerCall(id=f"s{turn}", worker="w", instruction="Go on", needs=needs)
            end = [Terminator(needs=[step.id])] if turn == count - 1 else []
            return Decision(plan=Plan(nodes=[step, *end]))

    team = Orchestrator([Worker("w", nothing)], Stubborn(), max_turns=count)
    return lambda: team.run("go").raise_for_status()


def repeats(count, **options):
    async def up(request):
        return request.input + 1

    body, graph = Graph("body"), Graph()
    body.finish(body.call("up", up))
    graph.finish(graph.repeat("loop", body, until=lambda n: n == count, max_rounds=count))
    return lambda: graph.run(0, **options).raise_for_status()


def stored_repeats(count):
    folder = tempfile.TemporaryDirectory()
    run = repeats(count, store=Path(folder.name, "runs.db"))
    return lambda: (run(), folder)


def stored_bytes(count):
    with tempfile.TemporaryDirectory() as folder:
        repeats(count, store=(store := Path(folder, "runs.db")))()
        query = "SELECT SUM(LENGTH(entry)) FROM topoloom_entries"
        return sqlite3.connect(store).execute(query).fetchone()[0]


def rounds(count):
    async def judge(request):
        return request.attempt == count

    graph = Graph()
    graph.finish(graph.verify("check", judge, of=graph.call("draft", nothing), retries=count))
    return lambda: graph.run("go").raise_for_status()


def lockstep(count, saver=None):
    graph, last = Graph(schedule="lockstep"), ()
    for number in range(count):
        last = graph.call(f"s{number}", nothing, needs=last)
    graph.finish(last)
    return invoker(graph.compile(saver), {"input": "go"})


def plain_langgraph(count, saver=None):
    builder, last = StateGraph(State), START
    for name in (f"s{number}" for number in range(count)):
        builder.add_node(name, lambda state, name=name: {"results": {name: "done"}})
        builder.add_edge(last, last := name)
    return invoker(builder.compile(saver), {"results": {}})


def invoker(app, input):
    return lambda: app.invoke(input, {"configurable": {"thread_id": uuid.uuid4().hex}})


CASES = {
    "Rounds of a `repeat`": (repeats, 100),
    "The same in a store": (stored_repeats, 100),
    "Items of a fan-out": (items, 1_000),
    "The same, in a store": (stored_items, 1_000),
    "A policy's turns": (turns, 100),
    "A verifier's rounds": (rounds, 10),
    "Compiled `lockstep` steps": (lockstep, 100),
    "The same chain in plain LangGraph": (plain_langgraph, 100),
    "Compiled `lockstep` steps, checkpointed": (lambda n: lockstep(n, InMemorySaver()), 30),
    "The same in plain LangGraph": (lambda n: plain_langgraph(n, InMemorySaver()), 30),
}


def cpu_seconds(run, times: int) -> float:
    gc.collect()
    started = time.process_time()
    for _ in range(times):
        run()
    return (time.process_time() - started) / times


def compare() -> None:
    print("| Work | Sizes | CPU | Ratio |\n|---|---|---|---|")
    for name, (build, size) in CASES.items():
        runs = [build(size), build(10 * size)]
        tries = [[*map(cpu_seconds, runs, (10, 1), strict=True)] for _ in range(TRIES)]
        small, large = map(min, zip(*tries, strict=True))
        times = f"{1e3 * small:,.0f} and {1e3 * large:,.0f} ms"
        print(
            f"| {name} | {size:,} and {10 * size:,} | {times} | {large / small:.1f}× |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wide", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().wide:
        items(10_000)()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    else:
        # First, since a child process starts with its parent's peak.
        peak = subprocess.check_output([sys.executable, __file__, "--wide"], text=True).strip()
        compare()
        print(f"\nA fan-out of 10,000 items peaks at {peak} MB.")
        print(
            "100 and 1,000 rounds store {:,} and {:,} bytes.".format(
                *map(stored_bytes, (100, 1_000))
            )
        )
