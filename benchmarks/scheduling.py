"""What does the engine add to bare asyncio, beside plain LangGraph and pydantic-graph?

The workers are simulated: each sleeps, or does nothing. All contenders run in turn on the same
graphs, and compiling is left out of every figure.

    python benchmarks/scheduling.py [--graphs 10]
"""

import argparse
import asyncio
import gc
import operator
import random
import resource
import subprocess
import sys
import time
from statistics import fmean, median
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from pydantic_graph import GraphBuilder, reduce_null

from topoloom import Graph

MEDIAN_LATENCY = 0.2
CROWD = 1_000

# Each step's parents and its latency. The last step waits for all the others.
Dag = dict[str, tuple[list[str], float]]


def random_dag(rng: random.Random, size: int, latency: float) -> Dag:
    dag: Dag = {}
    for number in range(size - 1):
        recent = list(dag)[-20:]
        parents = rng.sample(recent, min(len(recent), rng.choice([0, 1, 1, 2, 2])))
        dag[f"s{number}"] = (parents, latency * rng.lognormvariate(0, 0.8))
    used = {parent for parents, _ in dag.values() for parent in parents}
    return dag | {"last": ([step for step in dag if step not in used], latency)}


def critical_path(dag: Dag) -> float:
    ends: dict[str, float] = {}
    for step, (parents, seconds) in dag.items():
        ends[step] = seconds + max((ends[parent] for parent in parents), default=0)
    return ends["last"]


def work(seconds: float):
    async def step(_=None):
        if seconds:
            await asyncio.sleep(seconds)
        return "done"

    return step


def on_asyncio(dag: Dag):
    async def run():
        tasks = {}

        async def step(parents, seconds):
            for parent in parents:
                await tasks[parent]
            await work(seconds)()

        tasks |= {name: asyncio.create_task(step(*spec)) for name, spec in dag.items()}
        await tasks["last"]

    return run


class State(TypedDict):
    results: Annotated[dict, operator.or_]


def on_langgraph(dag: Dag):
    def node(name, body):
        async def step(state):
            return {"results": {name: await body()}}

        return step

    builder = StateGraph(State)
    for name, (parents, seconds) in dag.items():
        builder.add_node(name, node(name, work(seconds)))
        builder.add_edge(parents if len(parents) > 1 else (parents or [START])[0], name)
    graph = builder.compile()
    return lambda: graph.ainvoke({"results": {}}, {"recursion_limit": 10_000})


def on_pydantic_graph(dag: Dag):
    """A tree of forks is all that its joins allow, so steps are mapped and wait for one another."""
    builder = GraphBuilder(state_type=dict, output_type=type(None))

    @builder.step
    async def names(context):
        context.state.update({name: asyncio.Event() for name in dag})
        return list(dag)

    @builder.step
    async def step(context):
        parents, seconds = dag[context.inputs]
        for parent in parents:
            await context.state[parent].wait()
        await work(seconds)()
        context.state[context.inputs].set()

    join = builder.join(reduce_null, initial=None)
    builder.add(
        builder.edge_from(builder.start_node).to(names),
        builder.edge_from(names).map().to(step),
        builder.edge_from(step).to(join),
        builder.edge_from(join).to(builder.end_node),
    )
    graph = builder.build()
    return lambda: graph.run(state={})


def on_topoloom(dag: Dag, schedule="eager"):
    graph = Graph(schedule=schedule)
    for name, (parents, seconds) in dag.items():
        graph.call(name, work(seconds), needs=parents)
    graph.finish("last")

    async def run():
        (await graph.arun("go")).raise_for_status()

    return run


CONTENDERS = {
    "bare asyncio": on_asyncio,
    "pydantic-graph": on_pydantic_graph,
    "plain LangGraph": on_langgraph,
    "Topoloom, lockstep": lambda dag: on_topoloom(dag, "lockstep"),
    "Topoloom": on_topoloom,
}


async def timed(run, clock) -> float:
    started = clock()
    await run()
    return clock() - started


async def makespan(build, dags: list[Dag]) -> float:
    ratios = []
    for dag in dags:
        await build({step: (parents, 0) for step, (parents, _) in dag.items()})()
        ratios.append(await timed(build(dag), time.perf_counter) / critical_path(dag))
    return fmean(ratios)


async def cpu_per_step(size: int) -> dict[str, float]:
    """The median of several turns, taken in rotation so that all meet the same noise."""
    dag = random_dag(random.Random(size), size, 0)
    runs = {name: build(dag) for name, build in CONTENDERS.items()}
    times = {name: [] for name in runs}
    for _ in range(max(7, 2_000 // size)):
        for name, run in runs.items():
            gc.collect()  # so that none pays for another's garbage
            times[name].append(await timed(run, time.process_time) / size)
    return {name: median(each) for name, each in times.items()}


async def crowd(name: str) -> None:
    """Print this process's peak memory in MB, with every run in flight at once."""
    run = CONTENDERS[name](random_dag(random.Random(0), 10, 1.0))
    await asyncio.gather(*(run() for _ in range(CROWD)))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


async def compare(graphs: int) -> None:
    rng = random.Random(0)
    dags = [random_dag(rng, rng.randint(20, 50), MEDIAN_LATENCY) for _ in range(graphs)]
    costs = [await cpu_per_step(size) for size in (100, 1_000)]
    print("| Engine | Makespan / critical path | CPU a step, 100 steps | 1,000 steps | Memory |")
    print("|---|---|---|---|---|")
    for name, build in CONTENDERS.items():
        cpu = (f"{1e3 * c[name]:.2f} ms, {c[name] / c['plain LangGraph']:.2f}×" for c in costs)
        memory = subprocess.check_output([sys.executable, __file__, "--crowd", name], text=True)
        span = await makespan(build, dags)
        print(f"| {name} | {span:.3f} | {' | '.join(cpu)} | {memory.strip()} MB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", type=int, default=10)
    parser.add_argument("--crowd", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    asyncio.run(crowd(options.crowd) if options.crowd else compare(options.graphs))
