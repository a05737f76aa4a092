"""A run as one acyclic graph of attempts. Every other graph of a run is a folding of this one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import networkx as nx

from topoloom.nodes import Either, Node, Pick, Repeat, Terminator, Verifier
from topoloom.nodes.structure import redo_target
from topoloom.record.parts import StepKey
from topoloom.record.run import Run, StepResult, Turn

type Address = tuple[StepKey, ...]
"""Where a result is: the keys of the steps that lead down to its run, then its own."""

type Trace = nx.DiGraph[Address]


def ran(result: StepResult) -> bool:
    """Whether any work was done for it. A step that was refused its first call did not run."""
    return (
        result.usable
        or result.status in ("failed", "running", "dead")  # pictures say `dead` of a lost step
        or bool(result.calls or result.child)
    )


def trace(run: Run) -> Trace:
    """Every attempt that ran, with a child run in place of the step that started it.

    Nodes are addresses, in an order that follows the edges. Each has a `result`, its step's `role`,
    and a `kind`: its node type, or `join` for a vote or a gathered list. An edge's `kind` is
    `read`, `retry` (from a failed verdict), `turn` (the policy saw one before it planned the other)
    or `wait` (time only). A step that only hands on a result has no node. The graph has `repeats`
    if a loop went round.
    """
    graph: Trace = nx.DiGraph()
    _Tracer(graph, ()).add_run(run, [])
    return graph


def sent_back(turn: Turn) -> dict[StepKey, StepKey]:
    """For each attempt that a failed verdict started, the verifier's attempt that gave it."""
    nodes = turn.plan.by_id
    results = {result.key: result for result in turn.results}
    causes = {}
    for key, result in results.items():
        node = nodes.get(key.step)
        failed = result.verdict and not result.verdict.passed and result.status != "unverified"
        if not (isinstance(node, Verifier) and node.retries and failed):
            continue
        redo = redo_target(nodes, node)
        judged = (read.attempt for read in _upstream(key, results) if read.step == redo)
        again = StepKey(key.turn, redo, None, max(judged, default=key.attempt) + 1)
        if again in results:
            causes[again] = key
    return causes


def _upstream(key: StepKey, results: dict[StepKey, StepResult]) -> Iterator[StepKey]:
    seen, pending = {key}, [key]
    while pending:
        for read in results[pending.pop()].reads:
            if read in results and read not in seen:
                seen.add(read)
                pending.append(read)
                yield read


type Link = tuple[Address, str]


@dataclass
class _Tracer:
    """Adds one run to a trace."""

    graph: Trace
    path: Address

    def __post_init__(self) -> None:
        # The nodes that stand for each result in the eyes of its readers.
        self.exits: dict[StepKey, list[Address]] = {}
        self.items: dict[StepKey, list[StepKey]] = defaultdict(list)
        self.results: dict[StepKey, StepResult] = {}

    def add_run(self, run: Run, entry: list[Link]) -> list[Address]:
        """Add a run whose first steps follow `entry`, and return the nodes that it ends with."""
        ends: list[Address] = []
        for turn in run.turns:
            if added := self._add_turn(turn, entry, ends):
                ends = [address for address in added if not self.graph.succ[address]]
                entry = [(address, "turn") for address in ends]
        if run.turns and (finish := run.turns[-1].plan.terminator):
            last = StepKey(len(run.turns) - 1, finish.id)
            return self.exits.get(last) or ends
        return ends

    def _add_turn(self, turn: Turn, entry: list[Link], previous: list[Address]) -> list[Address]:
        nodes, causes = turn.plan.by_id, sent_back(turn)
        results = {result.key: result for result in turn.results if ran(result)}
        self.results |= results
        order: nx.DiGraph[StepKey] = nx.DiGraph()
        order.add_nodes_from(results)
        for key, result in results.items():
            whole = key._replace(item=None)
            earlier = [*result.reads, causes.get(whole)]
            order.add_edges_from((read, key) for read in earlier if read in results)
            if key.item is not None:
                self.items[whole].append(key)
                order.add_edge(key, whole)
        position = {key: index for index, key in enumerate(order)}
        slowest = max(previous, key=self._ended, default=None)
        count, fresh = len(self.graph), set(previous)
        for key in nx.lexicographical_topological_sort(order, key=position.__getitem__):
            if key in self.items:
                self.exits[key] = [end for item in self.items[key] for end in self.exits[item]]
                continue
            result, node = results[key], nodes.get(key.step)
            links = self._links(result, node, causes.get(key._replace(item=None)))
            if not any(read.turn == key.turn and self.exits.get(read) for read in result.reads):
                # A step that reads the last turn says for itself which part of it mattered.
                if not any(address in fresh for address, _ in links):
                    links = [*entry, *links]
                elif slowest:
                    links = [(slowest, "wait"), *links]
            self.exits[key] = self._add_result(result, node, links)
        return list(self.graph)[count:]

    def _links(self, result: StepResult, node: Node | None, cause: StepKey | None) -> list[Link]:
        links: list[Link] = []
        for read in result.reads:
            if result.key.item is not None and read in self.items:
                read = self._part_of(read, result.key.item, node)
            links += [(address, "read") for address in self.exits.get(read, ())]
        if cause:
            links += [(address, "retry") for address in self.exits.get(cause, ())]
        return links

    def _part_of(self, whole: StepKey, item: int, reader: Node | None) -> StepKey:
        """What one item reads of another fan-out, without an edge for every pair of items."""
        if getattr(reader, "over", None) == whole.step:
            return whole._replace(item=item)
        if len(self.exits[whole]) > 1 and whole in self.results:
            links = [(address, "read") for address in self.exits[whole]]
            self.exits[whole] = self._add_node(self.results[whole], "join", links)
        return whole

    def _add_result(
        self, result: StepResult, node: Node | None, links: list[Link]
    ) -> list[Address]:
        if isinstance(node, Terminator):
            voters = [self.exits[read] for read in result.reads if self.exits.get(read)]
            if len(voters) > 1 or (node.vote and voters and len(voters[0]) > 1):
                return self._add_node(result, "join", links)
            return voters[0] if voters else []
        if isinstance(node, Either) and result.choice:
            taken = (read for read in result.reads if read.step in result.choice.chosen)
            return [address for read in taken for address in self.exits.get(read, ())]
        if isinstance(node, Pick) and result.usable:
            return [address for address, _ in links]
        if result.child:
            if isinstance(node, Repeat) and any(r.key.attempt > 1 for r in result.child.results):
                self.graph.graph["repeats"] = True
            tracer = _Tracer(self.graph, (*self.path, result.key))
            if ends := tracer.add_run(result.child, links):
                return ends
        return self._add_node(
            result, node.kind if node else "call", links, getattr(node, "role", None)
        )

    def _add_node(
        self, result: StepResult, kind: str, links: list[Link], role: str | None = None
    ) -> list[Address]:
        address = (*self.path, result.key)
        self.graph.add_node(address, result=result, kind=kind, role=role)
        self.graph.add_edges_from((source, address, {"kind": why}) for source, why in links)
        return [address]

    def _ended(self, address: Address) -> float:
        result: StepResult = self.graph.nodes[address]["result"]
        return result.ended
