"""What the views of many runs share: each run's statistics, and the runs grouped by shape."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import isfinite
from statistics import fmean
from typing import NamedTuple

from topoloom.record import Run
from topoloom.record.parts import settled, total_cost
from topoloom.record.topology import (
    Network,
    agent_graph,
    classify,
    implied_edges,
    measure,
    step_graph,
    without_back_edges,
    worker_graph,
)
from topoloom.viz.style import Heading, clip, count, dollars, dotted
from topoloom.viz.views.traversal import shows_decision

# Each round of hashing tells shapes apart by neighbours that are one edge further away.
HASH_ROUNDS = 4
MAX_LISTED = 500


@dataclass(frozen=True, slots=True)
class RunStats:
    """One run's statistics, or the means of several. Density and cycles are of the agent graph."""

    step: float | None
    density: float
    cycles: float
    cost_usd: float
    score: float | None


class Listed(NamedTuple):
    id: str
    status: str
    input: str
    score: float | None


@dataclass
class ShapeGroup:
    """The runs whose steps have the same shape, whichever workers did them.

    Attributes:
        key: A hash of the shape.
        listed: Its first runs, with those that were not answered ahead of the rest.
    """

    key: str
    shape: Network
    name: str
    statuses: Counter[str] = field(default_factory=Counter)
    listed: list[Listed] = field(default_factory=list)
    runs: list[RunStats] = field(default_factory=list)
    workers: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Summary:
    """What the pictures of many runs need. The most common shape comes first."""

    runs: list[RunStats]
    shapes: list[ShapeGroup]
    workers: Network


def summarize(runs: Iterable[Run]) -> Summary:
    """Read each run once and keep only its statistics, so a large store need not fit in memory."""
    stats: list[RunStats] = []
    shapes: dict[str, ShapeGroup] = {}

    def tallied() -> Iterator[Run]:
        for run in runs:
            steps, agents = _without_implied_edges(step_graph(run)), agent_graph(run)
            measures, name = measure(agents), classify(steps)
            # A policy writes new steps each time, so its cycles show only among its agents.
            planned = any(map(shows_decision, run.turns)) or len(run.turns) > 1
            by_agent = planned and measures.shape == "cyclic" and name != "cyclic"
            shape, name = (agents, "cyclic") if by_agent else (steps, name)
            step, score = (_number(run.metadata.get(key)) for key in ("step", "score"))
            score = run.rating.score if run.rating else score
            spent = total_cost(settled(run.calls))
            stats.append(RunStats(step, measures.density, measures.cycles, spent, score))
            key = _fingerprint(shape)
            group = shapes.setdefault(key, ShapeGroup(key, shape, name))
            group.runs.append(stats[-1])
            group.statuses[run.status] += 1
            group.workers.update(filter(None, (steps.nodes[step]["worker"] for step in steps)))
            place = len(group.listed) if run.status == "answered" else 0
            group.listed.insert(place, Listed(run.id, run.status, clip(run.input, 120), score))
            del group.listed[MAX_LISTED:]
            yield run

    pooled = worker_graph(tallied())
    ranked = sorted(shapes, key=lambda key: (-len(shapes[key].runs), key))
    return Summary(stats, [shapes[key] for key in ranked], pooled)


def mean(runs: list[RunStats]) -> RunStats:
    steps = [run.step for run in runs if run.step is not None]
    scores = [run.score for run in runs if run.score is not None]
    return RunStats(
        step=fmean(steps) if steps else None,
        density=fmean(run.density for run in runs),
        cycles=fmean(run.cycles for run in runs),
        cost_usd=fmean(run.cost_usd for run in runs),
        score=fmean(scores) if scores else None,
    )


def summary_heading(title: str, summary: Summary, *facts: str) -> Heading:
    line = dotted(count(len(summary.runs), "run"), *facts, score_and_cost(summary.runs))
    return Heading(title, lines=(line,))


def score_and_cost(runs: list[RunStats]) -> str:
    stats = mean(runs)
    score = "" if stats.score is None else f"score {stats.score:.2f}"
    return dotted(score, f"{dollars(stats.cost_usd)} a run" if stats.cost_usd else "")


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and isfinite(value) else None


def _without_implied_edges(graph: Network) -> Network:
    graph.remove_edges_from(implied_edges(without_back_edges(graph)))
    return graph


def _fingerprint(graph: Network) -> str:
    """A hash of the shape alone, by Weisfeiler-Lehman refinement."""
    colours = {node: _sort_of(graph.nodes[node].get("kind")) for node in graph}
    for _ in range(HASH_ROUNDS):
        colours = {
            node: _digest(
                colour,
                sorted(colours[parent] for parent in graph.pred[node]),
                sorted(colours[child] for child in graph.succ[node]),
            )
            for node, colour in colours.items()
        }
    return _digest(sorted(colours.values()))


def _sort_of(kind: str | None) -> str:
    return "agent" if kind is None else str(kind == "join")


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
