"""What a batch costs as it grows, and what is left of one after a worker is killed.

    python benchmarks/batch.py scale       10,000 and 100,000 tasks in one process, on SQLite
    python benchmarks/batch.py temporal    2,000 tasks on three workers; needs Temporal and Postgres

The model is simulated: a priced function that answers at once, so that all the time is the
engine's. The rest is real. Both commands exit with 1 if they miss their target.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import AIMessage

from topoloom import Graph, Request, Worker
from topoloom.integrations.batch import BatchSummary, run_batch

TARGET_RATIO = 1.3
BASELINE_TASKS = 2_000
STEPS = ("draft", "review", "polish")
CALL_USD = 0.001
BILL_VARIABLE = "TOPOLOOM_BENCHMARK_BILL"


async def reply(request: Request) -> AIMessage:
    """Uses half the tokens that are reserved for it. Like a provider, it can keep its own bill."""
    if bill := os.environ.get(BILL_VARIABLE):
        with Path(bill).open("a") as file:
            file.write(f"{os.getpid()}\n")
    usage = {"input_tokens": 0, "output_tokens": 10, "total_tokens": 10}
    return AIMessage(f"answer to {request.input}", usage_metadata=usage)


model = Worker("model", reply, price=(0, CALL_USD / 10 * 1e6), max_output_tokens=20)
team = Graph("three steps")
last = []
for step in STEPS:
    last = [team.call(step, model, step + " {input}", needs=last)]
team.finish(last)


def write_tasks(folder: Path, count: int) -> Path:
    with (path := folder / "tasks.jsonl").open("w") as file:
        file.writelines(f'{{"id": "t{n}", "question": "question {n}"}}\n' for n in range(count))
    return path


def statuses_in(out: Path, count: int) -> Counter[str]:
    """Tally the results, having checked that each task has exactly one, and that it is its own."""
    statuses: Counter[str] = Counter()
    with out.open() as file:
        for n, result in zip(range(count), map(json.loads, file), strict=True):
            assert result["id"] == f"t{n}", result
            if result["status"] == "answered":
                assert result["answer"] == f"answer to question {n}", result
            statuses[result["status"]] += 1
    return statuses


class Cost(NamedTuple):
    """All but the memory are for each task."""

    cpu_ms: float
    wall_ms: float
    peak_mib: float
    stored_kib: float = 0.0


def cost_of(work: Callable[[], object], count: int) -> Cost:
    team.run("warm up")
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(1e3 * cpu / count, 1e3 * wall / count, peak_mib)


def as_batch(count: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        tasks, out = write_tasks(Path(name), count), Path(name) / "results.jsonl"
        cost = cost_of(lambda: run_batch(team, tasks, out, batch_budget_usd=count), count)
        assert statuses_in(out, count) == {"answered": count}
        stored = Path(f"{out}.db").stat().st_size
    return cost._replace(stored_kib=stored / 2**10 / count)


def as_gather(count: int) -> Cost:
    """The simple way, with no store, no shared cap and no file."""

    async def everything() -> None:
        slots = asyncio.Semaphore(16)

        async def one(n: int) -> object:
            async with slots:
                return (await team.arun(f"question {n}")).raise_for_status()

        await asyncio.gather(*map(one, range(count)))

    return cost_of(lambda: asyncio.run(everything()), count)


def scale(large: int) -> bool:
    print("| Way | Tasks | CPU ms a task | Wall ms a task | Peak MiB | Stored KiB a task |")
    print("|---|---|---|---|---|---|")
    ways = [
        ("`asyncio.gather`", as_gather, min(BASELINE_TASKS, large // 10)),
        ("batch", as_batch, large // 10),
        ("batch", as_batch, large),
    ]
    costs = []
    for name, way, count in ways:
        # A process for each, because peak memory never falls.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            costs.append(fresh.submit(way, count).result())
        print(f"| {name} | {count:,} |", *(f"{x:.1f} |" for x in costs[-1]), flush=True)
    _, small, big = costs
    time_ratio, memory_ratio = big.cpu_ms / small.cpu_ms, big.peak_mib / small.peak_mib
    print(f"\nCPU time a task: {time_ratio:.2f} ×. Peak memory: {memory_ratio:.2f} ×.")
    return max(time_ratio, memory_ratio) <= TARGET_RATIO


def on_temporal(count: int) -> bool:
    """Kill a worker a quarter of the way in, under a cap that pays for three quarters."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.batch import cluster
    from tests.support import services

    cap = round(0.75 * count * len(STEPS) * CALL_USD, 6)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tasks, out, bill = write_tasks(folder, count), folder / "results.jsonl", folder / "bill"
        bill.touch()
        os.environ[BILL_VARIABLE] = str(bill)
        address = stack.enter_context(cluster.temporal())
        store = stack.enter_context(services.postgres())
        command = "worker", "--graph", f"{__file__}:team", "--temporal", address, "--store", store
        doomed, *_ = [stack.enter_context(cluster.topoloom(*command)) for _ in range(3)]

        def kill_one(summary: BatchSummary) -> None:
            if summary.done >= count / 4 and str(doomed.pid) in bill.read_text().split():
                doomed.kill()

        def start(name: str, budget: float) -> tuple[Counter[str], bool]:
            summary = run_batch(
                team,
                tasks,
                out,
                temporal=address,
                store=store,
                batch_budget_usd=budget,
                progress=kill_one,
            )
            statuses, calls = statuses_in(out, count), Counter(bill.read_text().split())
            billed = round(calls.total() * CALL_USD, 6)
            print(
                f"{name}: {dict(statuses)}. Cap ${budget:.3f}, charged ${summary.cost_usd:.3f}, "
                f"billed by the model ${billed:.3f}. Calls by process: {[*calls.values()]}.",
                flush=True,
            )
            return statuses, billed <= summary.cost_usd <= budget

        capped, held = start("One worker killed", cap)
        killed = doomed.poll() == -9
        whole, held_again = start("Again, with twice the cap", 2 * cap)
        print(f"Calls made twice: {len(bill.read_text().split()) - count * len(STEPS)}.")
    bound = set(capped) == {"answered", "over_budget"}
    return killed and bound and held and held_again and whole == {"answered": count}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measurement", choices=["scale", "temporal"])
    parser.add_argument("--tasks", type=int, help="100,000 for scale, and 2,000 for temporal")
    given = parser.parse_args()
    if given.measurement == "scale":
        met = scale(given.tasks or 100_000)
    else:
        met = on_temporal(given.tasks or 2_000)
    print("Target met." if met else "Target missed.")
    sys.exit(not met)
