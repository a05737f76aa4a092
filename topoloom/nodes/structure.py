"""The shape of a plan: its loops, and what each step must wait for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import networkx as nx

from topoloom.errors import PlanError
from topoloom.nodes.plan import Plan
from topoloom.nodes.steps import Either, Node, Pick, Verifier


@dataclass(frozen=True)
class Structure:
    """What a scheduler needs to know of a plan.

    Attributes:
        nodes: The steps by id, each after all that it waits for.
        loops: For each verifier with retries, the steps that it sends back, itself excluded.
        gates: For each step and parent, the verifier that must rule before it reads that parent.
        waits: For each step, the steps of this plan that must settle before it starts.
    """

    nodes: Mapping[str, Node]
    loops: Mapping[str, tuple[str, ...]]
    gates: Mapping[str, Mapping[str, str]]
    waits: Mapping[str, tuple[str, ...]]


def analyze(plan: Plan) -> Structure:
    """Work out a plan's structure. Parents outside the plan are taken to be settled already."""
    nodes = plan.by_id
    graph = _acyclic({step: node.parents for step, node in nodes.items()})
    loops = {
        step: _loop(graph, node, redo_target(nodes, node))
        for step, node in nodes.items()
        if isinstance(node, Verifier) and node.retries
    }
    enclosing = _enclosing_loops(loops)

    gates: dict[str, dict[str, str]] = {step: {} for step in nodes}
    for parent, step in graph.edges:
        around = enclosing.get(parent, ())
        if gate := next((verifier for verifier in around if step not in loops[verifier]), None):
            gates[step][parent] = gate
    waits = {
        step: tuple(dict.fromkeys(gates[step].get(parent, parent) for parent in graph.pred[step]))
        for step in nodes
    }
    position = {step: index for index, step in enumerate(nodes)}
    order = nx.lexicographical_topological_sort(_acyclic(waits), key=position.__getitem__)
    return Structure(
        nodes={step: nodes[step] for step in order},
        loops={
            verifier: tuple(sorted(members - {verifier}, key=position.__getitem__))
            for verifier, members in loops.items()
        },
        gates=gates,
        waits=waits,
    )


def redo_target(nodes: Mapping[str, Node], verifier: Verifier) -> str:
    """Where a verifier's retry starts. A verifier of a verifier goes back as far as that one."""
    node: Node | None = verifier
    step = verifier.of
    while isinstance(node, Verifier | Pick) and node.of is not None:
        if isinstance(node, Verifier) and node.redo:
            return node.redo
        node = nodes.get(step := node.of)
    return step


def makers(nodes: Mapping[str, Node], step: str) -> set[str]:
    """The steps whose work a step hands on. One that does work of its own is its own maker."""
    found, pending = set[str](), {step}
    while pending:
        node = nodes.get(step := pending.pop())
        if isinstance(node, Verifier | Pick | Either):
            pending.update(node.subjects or node.needs)
        else:
            found.add(step)
    return found


def _acyclic(parents: Mapping[str, Iterable[str]]) -> "nx.DiGraph[str]":
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((a, b) for b, before in parents.items() for a in before if a in parents)
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        raise PlanError(
            f"Steps {' -> '.join(map(repr, [*cycle, cycle[0]]))} wait for each other, in a cycle "
            "with no bound. Remove one of these needs. To loop, use repeat(), or a verifier with "
            "redo=; a step outside a verifier's loop that reads from it waits for the verdict."
        )
    return graph


def _loop(graph: "nx.DiGraph[str]", verifier: Verifier, redo: str) -> set[str]:
    checked = verifier.of
    if checked not in graph or (redo != checked and redo not in nx.ancestors(graph, checked)):
        raise PlanError(
            f"Verifier {verifier.id!r} cannot go back to {redo!r}. Set redo= to the checked step "
            f"{checked!r} or one that it depends on, in this plan; or set retries=0."
        )
    return {redo, verifier.id} | nx.descendants(graph, redo) & nx.ancestors(graph, verifier.id)


def _enclosing_loops(loops: Mapping[str, set[str]]) -> dict[str, list[str]]:
    """For each step in a loop, the verifiers of the loops around it, outermost first."""
    enclosing: dict[str, list[str]] = {}
    for verifier in sorted(loops, key=lambda verifier: -len(loops[verifier])):
        members = loops[verifier]
        for outer in sorted({enclosing[step][-1] for step in members if step in enclosing}):
            if not members <= loops[outer]:
                raise PlanError(
                    f"The loops of verifiers {outer!r} and {verifier!r} overlap. Loops must nest "
                    "or be disjoint: let one verifier check the other with of=, or set retries=0."
                )
        for step in members:
            enclosing.setdefault(step, []).append(verifier)
    return enclosing
