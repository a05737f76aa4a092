"""How long large runs take to draw, in CPU seconds, beside Graphviz alone on the unfolded graph.

    python benchmarks/drawing.py

The runs are real runs of code workers. The targets are 2 s at 200 steps and 15 s at 1,000.
"""

import multiprocessing
import random
import time
from collections.abc import Callable

import pygraphviz

from topoloom import Graph, Run, Worker
from topoloom.record.topology import step_graph

TARGETS = {200: 2.0, 1_000: 15.0}
BASELINE_PATIENCE = 20

WORKERS = [Worker(f"worker {n}", lambda request: "done") for n in range(5)]


def wired(steps: int, needs: Callable[[int], list[int]]) -> Run:
    g, made, unread = Graph("benchmark"), [], {}
    for n in range(steps):
        parents = needs(n) if n else []
        made.append(g.call(f"step {n}", WORKERS[n % 5], needs=[made[p] for p in parents]))
        unread = {step: None for step in [*unread, n] if step not in parents}
    g.finish([made[n] for n in unread])
    return g.run("go").raise_for_status()


def fan_out(steps: int) -> Run:
    g = Graph("benchmark")
    items = g.call("items", lambda request: list(range(steps - 1)))
    g.finish(g.call("each", WORKERS[0], over=items))
    return g.run("go").raise_for_status()


def shapes(steps: int) -> dict[str, Run]:
    rng = random.Random(0)
    return {
        "fan-out": fan_out(steps),
        "chain": wired(steps, lambda n: [n - 1]),
        "binary tree": wired(steps, lambda n: [(n - 1) // 2]),
        "random DAG": wired(steps, lambda n: rng.sample(range(n), min(n, 3))),
    }


def cpu_seconds(run: Run, view: str, form: str) -> float:
    start = time.process_time()
    getattr(run.draw(view=view), form)
    return time.process_time() - start


def graphviz_alone(edges: list[tuple[str, str]]) -> float:
    start = time.process_time()
    graph = pygraphviz.AGraph(directed=True)
    graph.add_edges_from(edges)
    graph.draw(format="svg", prog="dot")
    return time.process_time() - start


def baseline(run: Run) -> str:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        job = pool.apply_async(graphviz_alone, [list(step_graph(run).edges)])
        try:
            return f"{job.get(BASELINE_PATIENCE):.2f}"
        except multiprocessing.TimeoutError:
            return f"stopped after {BASELINE_PATIENCE} s"


def main() -> None:
    outputs = [("steps", "svg"), ("steps", "png"), ("timeline", "svg"), ("steps", "html")]
    print("| Run | Steps SVG | Steps PNG | Timeline SVG | HTML, all views | Graphviz alone | Met |")
    print("|---" * 7 + "|")
    cpu_seconds(fan_out(2), "steps", "png")  # loads the fonts
    for steps, target in TARGETS.items():
        for name, run in shapes(steps).items():
            times = [cpu_seconds(run, view, form) for view, form in outputs]
            cells = [f"{name}, {steps:,}", *(f"{seconds:.2f}" for seconds in times), baseline(run)]
            print(f"| {' | '.join(cells)} | {'yes' if max(times) < target else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
