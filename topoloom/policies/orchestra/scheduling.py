"""The paper's formal model: who takes a sub-goal, with which tools, and in which round.

The paper gives the objectives but no constants, so the weights are settings of the policy.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import networkx as nx

from topoloom.nodes import Frozen
from topoloom.record import WorkerInfo

# What a tool is good for, judged from the words of its name.
_TOOL_WORDS = {
    "image": {"image", "images", "picture", "photo", "vision", "ocr"},
    "audio": {"audio", "speech", "sound", "transcribe"},
    "video": {"video"},
    "file": {"file", "document", "pdf"},
    "code": {"code", "python", "shell", "calculator"},
    "web": {"web", "search", "url", "page", "browse"},
}


class Goal(Frozen):
    """A sub-goal with its backend, its tools and its estimated cost."""

    id: str
    task: str
    worker: str
    needs: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    modalities: tuple[str, ...] = ()
    cost_usd: float = 0.0
    verifies: bool = False


def tool_abilities(name: str) -> set[str]:
    """The modalities that a tool's name promises, in snake case or camel case."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return {modality for modality, signs in _TOOL_WORDS.items() if words & signs}


def match_backend(
    need: Collection[str],
    abilities: Mapping[str, Mapping[str, float]],
    costs: Mapping[str, float],
    latencies: Mapping[str, float],
    *,
    cost_weight: float,
    latency_weight: float,
) -> str:
    """argmax over b of ⟨need, capability(b)⟩ − λ_c·cost(b) − λ_l·latency(b), or the first."""

    def score(worker: str) -> float:
        fit = sum(abilities[worker].get(modality, 0.0) for modality in set(need))
        return fit - cost_weight * costs[worker] - latency_weight * latencies.get(worker, 0.0)

    return max(abilities, key=score)


def cover_tools(
    need: Collection[str], tools: Mapping[str, Collection[str]], *, tool_weight: float
) -> tuple[str, ...]:
    """The set S with the highest (needs that S covers) − λ_s·|S|.

    A need counts once, or every tool that overlaps it would be worth adding. There are at most
    2^7 sets of needs, so keeping the smallest cover of each is exact and linear in the tools.
    """
    covers: dict[frozenset[str], tuple[str, ...]] = {frozenset(): ()}
    for tool, abilities in tools.items():
        for covered, chosen in list(covers.items()):
            wider = covered | set(need).intersection(abilities)
            if wider not in covers or len(chosen) + 1 < len(covers[wider]):
                covers[wider] = (*chosen, tool)
    return covers[
        max(covers, key=lambda covered: len(covered) - tool_weight * len(covers[covered]))
    ]


def select_batch(goals: Sequence[Goal], *, size: int, budget_usd: float) -> list[Goal]:
    """The open goals to run this round, each after those that it needs.

    The ready set holds the goals that wait for no open one. A goal's utility is 1, plus 1 for
    each goal that waits on it. The best subset of the ready set goes first; while there is room,
    so does the best of what that makes ready, and the engine starts each as its inputs arrive.
    """
    graph = dependency_graph(goals)
    utility = {goal.id: 1 + len(nx.descendants(graph, goal.id)) for goal in goals}
    waiting = {goal.id: goal for goal in goals}
    batch: list[Goal] = []
    while True:
        ready = [goal for goal in waiting.values() if waiting.keys().isdisjoint(goal.needs)]
        if not (best := _best_subset(ready, utility, size - len(batch), budget_usd)):
            return batch
        batch += [waiting.pop(goal.id) for goal in best]
        budget_usd -= _cost(best)


def dependency_graph(goals: Sequence[Goal]) -> "nx.DiGraph[str]":
    """An edge from each step to each goal that reads it."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(goal.id for goal in goals)
    graph.add_edges_from((step, goal.id) for goal in goals for step in goal.needs)
    return graph


def estimate_cost(worker: WorkerInfo, pool: Sequence[WorkerInfo], tokens: tuple[int, int]) -> float:
    """Dollars for this many tokens in and out. An unknown price counts as the pool's highest."""
    price = worker.price or max((w.price for w in pool if w.price), key=sum, default=(0.0, 0.0))
    written = min(tokens[1], worker.max_output_tokens or tokens[1])
    return (price[0] * tokens[0] + price[1] * written) / 1e6


def _best_subset(
    ready: Sequence[Goal], utility: Mapping[str, int], size: int, budget_usd: float
) -> tuple[Goal, ...]:
    """A knapsack, solved exactly by keeping the cheapest subset for each utility and count."""
    cheapest: dict[tuple[int, int], tuple[Goal, ...]] = {(0, 0): ()}
    for goal in ready:
        for (worth, count), subset in list(cheapest.items()):
            key, larger = (worth + utility[goal.id], count + 1), (*subset, goal)
            fits = count < size and _cost(larger) <= budget_usd + 1e-12
            if fits and (key not in cheapest or _cost(larger) < _cost(cheapest[key])):
                cheapest[key] = larger
    return cheapest[max(cheapest, key=lambda key: (key[0], -_cost(cheapest[key])))]


def _cost(goals: Sequence[Goal]) -> float:
    return sum(goal.cost_usd for goal in goals)
