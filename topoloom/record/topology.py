"""The shape of a run: its steps and its workers as NetworkX graphs, and measures of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import networkx as nx

from topoloom.record.parts import settled, total_cost
from topoloom.record.run import Run, StepResult
from topoloom.record.topology_trace import Address, trace

__all__ = [
    "Measures",
    "agent_graph",
    "classify",
    "critical_path",
    "measure",
    "step_graph",
    "worker_graph",
]

MAX_CYCLES = 1_000
HUB_DEGREE = 3

Shape = Literal["single", "chain", "tree", "dag", "cyclic"]
type Network = nx.DiGraph[str]


@dataclass(frozen=True)
class Measures:
    """A graph in figures. Votes are not counted as nodes, nor self-loops as edges.

    Attributes:
        depth: The most nodes on one path. The nodes of a loop each count once.
        width: The most nodes at one depth.
        density: The share of all ordered pairs of nodes that have an edge.
        cycles: The number of simple cycles, counted up to 1,000.
        hubs: The nodes with the most neighbours, if they have three or more.
    """

    shape: Shape
    nodes: int
    edges: int
    depth: int
    width: int
    density: float
    cycles: int
    hubs: tuple[str, ...]


def step_graph(run: Run) -> Network:
    """The steps that ran, with each one's attempts folded together.

    An item of a fan-out is a node such as `read[2]`, and a step of a child run one such as
    `half/split`. A terminator appears only if it held a vote, with the kind `join`. Nodes have
    `kind`, `worker`, `status`, `attempts`, `cost_usd` and `seconds`; edges have `kind` (`read`,
    `retry` or `turn`) and `weight`, the number of times that they were taken.
    """
    attempts = trace(run)
    graph: Network = nx.DiGraph(**attempts.graph)
    names: dict[Address, str] = {}
    by_step: dict[Address, str] = {}
    uses: Counter[str] = Counter()
    for address, data in attempts.nodes(data=True):
        step = tuple(key._replace(attempt=1) for key in address)
        if step not in by_step:
            name = base = address_name(address)
            while name in graph:
                uses[base] += 1
                name = f"{base} #{uses[base] + 1}"
            by_step[step] = name
        name = names[address] = by_step[step]
        result: StepResult = data["result"]
        graph.add_node(name, kind=data["kind"], worker=result.worker or "", status=result.status)
        _tally(graph.nodes[name], attempts=1, **_spent(result))
    for source, target, edge in attempts.edges(data=True):
        if edge["kind"] != "wait":
            graph.add_edge(names[source], names[target], **edge)
            _tally(graph.edges[names[source], names[target]], weight=1)
    return graph


def worker_graph(runs: Run | Iterable[Run]) -> Network:
    """Who worked on whose result, in one run or pooled over many.

    Nodes have `steps`, `failures`, `cost_usd` and `seconds`. An edge's `weight` counts hand-overs.
    """
    return _folded(runs, lambda worker, role: worker)


def agent_graph(runs: Run | Iterable[Run]) -> Network:
    """As `worker_graph`, but each role of a worker is a node: `model`, `model #2` and so on."""
    roles: dict[str, dict[str | None, int]] = defaultdict(dict)

    def name(worker: str, role: str | None) -> str:
        number = roles[worker].setdefault(role, len(roles[worker]) + 1)
        return worker if number == 1 else f"{worker} #{number}"

    return _folded(runs, name)


def _folded(runs: Run | Iterable[Run], name_of: Callable[[str, str | None], str]) -> Network:
    graph: Network = nx.DiGraph()
    for run in [runs] if isinstance(runs, Run) else runs:
        attempts = trace(run)
        authors: dict[Address, Counter[str]] = {}
        for address, data in attempts.nodes(data=True):
            sources: Counter[str] = Counter()
            for source, edge in attempts.pred[address].items():
                if edge["kind"] != "wait":
                    sources.update(authors[source])
            result: StepResult = data["result"]
            if not result.worker or data["kind"] == "join":
                authors[address] = sources
                continue
            name = name_of(result.worker, data["role"])
            authors[address] = Counter([name])
            graph.add_node(name)
            failures = int(result.status == "failed")
            _tally(graph.nodes[name], steps=1, failures=failures, **_spent(result))
            for author, count in sources.items():
                graph.add_edge(author, name)
                _tally(graph.edges[author, name], weight=count)
    return graph


def classify(graph: Network) -> Shape:
    """Name a graph's shape, once self-loops and implied edges are dropped.

    Fan-in counts as a tree, as do steps side by side; a `dag` forks and joins again.
    """
    if graph.graph.get("repeats"):  # even if its loop is one step, and so a self-loop
        return "cyclic"
    if len(_working(graph)) <= 1:
        return "single"
    bare = _without_self_loops(graph)
    if not nx.is_directed_acyclic_graph(bare):
        return "cyclic"
    bare.remove_edges_from(implied_edges(bare))
    parts = nx.number_weakly_connected_components(bare)
    if bare.number_of_edges() > len(bare) - parts:
        return "dag"
    forks = any(len(bare.succ[node]) > 1 or len(bare.pred[node]) > 1 for node in bare)
    return "tree" if forks or parts > 1 else "chain"


def measure(graph: Network) -> Measures:
    """Measure a graph of steps, workers or agents."""
    working = _working(graph)
    bare = _without_self_loops(graph)
    levels: dict[str, int] = {}
    forward = without_back_edges(bare)
    for node in nx.topological_sort(forward):
        above = max((levels[parent] for parent in forward.pred[node]), default=0)
        levels[node] = above + (node in working)
    neighbours = {node: len({*bare.pred[node], *bare.succ[node]}) for node in working}
    busiest = max([HUB_DEGREE, *neighbours.values()])
    edges = sum(source in working and target in working for source, target in bare.edges)
    return Measures(
        shape=classify(graph),
        nodes=len(working),
        edges=edges,
        depth=max(levels.values(), default=0),
        width=max(Counter(levels[node] for node in working).values(), default=0),
        density=edges / (len(working) * (len(working) - 1)) if edges else 0.0,
        # Johnson's algorithm takes linear time for each cycle, so capping the count caps the time.
        cycles=sum(1 for _ in islice(nx.simple_cycles(bare), MAX_CYCLES)),
        hubs=tuple(node for node, count in neighbours.items() if count == busiest),
    )


def critical_path(run: Run) -> dict[Address, StepResult]:
    """The attempts that set the run's length, in order: each waited longest for the one before."""
    attempts = trace(run)
    rank = {
        address: (attempts.nodes[address]["result"].ended, index)
        for index, address in enumerate(attempts)
    }
    path: list[Address] = []
    candidates = list(attempts)
    while candidates:
        path.append(max(candidates, key=rank.__getitem__))
        candidates = list(attempts.pred[path[-1]])
    return {address: attempts.nodes[address]["result"] for address in reversed(path)}


def address_name(address: Address) -> str:
    """A name such as `halves[1]/split`."""
    return "/".join(key.step if key.item is None else f"{key.step}[{key.item}]" for key in address)


def implied_edges[Vertex: Hashable](graph: "nx.DiGraph[Vertex]") -> list[tuple[Vertex, Vertex]]:
    """The edges of an acyclic graph that a longer path also covers."""
    # Bit sets, because nx.transitive_reduction walks the graph again from every node.
    order = list(nx.topological_sort(graph))
    index = {node: position for position, node in enumerate(order)}
    ancestors: dict[Vertex, int] = {}
    implied = []
    for node in order:
        reached = 0
        for parent in sorted(graph.pred[node], key=index.__getitem__, reverse=True):
            if reached >> index[parent] & 1:
                implied.append((parent, node))
            else:
                reached |= ancestors[parent] | 1 << index[parent]
        ancestors[node] = reached if graph.succ[node] else 0
    return implied


def without_back_edges(graph: Network) -> Network:
    """An acyclic copy: within a loop, only the edges to nodes that first ran later are kept."""
    loop = {
        node: number
        for number, members in enumerate(nx.strongly_connected_components(graph))
        for node in members
    }
    index = {node: position for position, node in enumerate(graph)}
    forward: Network = nx.DiGraph()
    forward.add_nodes_from(graph)
    forward.add_edges_from(
        (a, b) for a, b in graph.edges if loop[a] != loop[b] or index[a] < index[b]
    )
    return forward


def _working(graph: Network) -> dict[str, None]:
    return {node: None for node in graph if graph.nodes[node].get("kind") != "join"}


def _without_self_loops(graph: Network) -> Network:
    bare: Network = nx.DiGraph()
    bare.add_nodes_from(graph)
    bare.add_edges_from((source, target) for source, target in graph.edges if source != target)
    return bare


def _spent(result: StepResult) -> dict[str, float]:
    cost_usd = total_cost(settled([*result.calls, *(result.child.calls if result.child else ())]))
    return {"cost_usd": cost_usd, "seconds": max(0.0, result.ended - result.started)}


def _tally(totals: dict[str, Any], **amounts: float) -> None:
    for name, amount in amounts.items():
        totals[name] = round(totals.get(name, 0) + amount, 12)
