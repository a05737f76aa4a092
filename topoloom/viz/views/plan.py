"""A plan before it runs: its steps as declared, or folded by worker."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import networkx as nx

from topoloom.nodes import (
    Condition,
    Either,
    Node,
    Pick,
    Plan,
    Repeat,
    SelfCall,
    Terminator,
    Verifier,
    as_text,
)
from topoloom.nodes.fields import dotted_name
from topoloom.nodes.plan import DetailedPlan
from topoloom.nodes.structure import analyze, redo_target
from topoloom.record.topology import Network
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.formats.layout import levels_of
from topoloom.viz.style import Heading, clip, count, dotted

MAX_DECLARED_EDGES = 300
MAX_NESTED_BOXES = 48
NAME_LENGTH = 40
NOTE_LENGTH = 34
CONDITION_LENGTH = 60


def plan_diagram(plan: Plan) -> Diagram:
    """Every step and every declared edge, with child graphs open for as deep as stays readable."""
    steps = sum(not isinstance(node, Terminator | Pick) for node in plan.nodes)
    diagram = Diagram(Heading(clip(plan.name, 60), lines=(count(steps, "step"),)))
    detailed = plan if isinstance(plan, DetailedPlan) else DetailedPlan(**dict(plan))
    _add_plan(diagram, detailed, None, _levels_that_fit(detailed))
    diagram.bypass_fields()
    diagram.fold_wide()
    if len(diagram.arrows) > MAX_DECLARED_EDGES:
        diagram.hide_implied()
    return diagram


def plans_diagram(heading: Heading, plans: Mapping[str, DetailedPlan]) -> Diagram:
    """Several plans, each in a frame with its title. Tall ones stand side by side."""
    diagram, ends = Diagram(heading), list[str]()
    for title, plan in plans.items():
        known, levels = set(diagram.boxes), levels_of(plan_graph(plan))
        last = _add_plan(
            diagram, plan, None, _levels_that_fit(plan), diagram.add_group(title, None)
        )
        entered = {arrow.target for arrow in diagram.arrows if arrow.kind != "retry"}
        first = [box for box in diagram.boxes if box not in known | entered]
        diagram.arrows += [Arrow(end, box, "beside") for end in ends for box in first]
        ends = last if max(map(len, levels)) >= len(levels) else []
    diagram.bypass_fields()
    return diagram


def _levels_that_fit(plan: DetailedPlan) -> int:
    levels, room, plans = -1, MAX_NESTED_BOXES, [plan]
    while plans and (room := room - sum(len(each.nodes) for each in plans)) >= 0:
        inner = (each.graphs.get(getattr(n, "worker", "")) for each in plans for n in each.nodes)
        levels, plans = levels + 1, [*filter(None, inner)]
    return max(levels, 0)


def _add_plan(
    diagram: Diagram, plan: DetailedPlan, entry: str | None, levels: int, frame: str | None = None
) -> list[str]:
    """Add a plan, in the frame of the box `entry` if it is a child. Returns its last boxes."""
    group = diagram.boxes[entry].group if entry else frame
    added = {node.id: _add_step(diagram, plan, node, group, levels) for node in shown(plan, entry)}
    ends = join_steps(diagram, plan, added, entry)
    diagram.arrows += loops_back(plan, {step: box for step, (box, _) in added.items()}, "again")
    return ends


def loops_back(plan: Plan, boxes: Mapping[str, str], label: str) -> list[Arrow]:
    """From each self-call that does not fan out, an arrow back to the plan's first steps."""
    calls = [node.id for node in plan.nodes if isinstance(node, SelfCall) and not node.over]
    first = [node.id for node in plan.nodes if not (node.parents or isinstance(node, Pick))]
    return [Arrow(boxes[call], boxes[step], "retry", label) for call in calls for step in first]


def shown(plan: Plan, entry: str | None) -> list[Node]:
    """A child's finish only hands on a result, so it is left out unless it holds a vote."""
    end = plan.terminator
    plain = entry and end and len(end.needs) == 1 and not end.vote
    return [node for node in plan.nodes if not (plain and node is end)]


def join_steps(
    diagram: Diagram, plan: Plan, added: Mapping[str, tuple[str, list[str]]], entry: str | None
) -> list[str]:
    """Draw a plan's edges between each step's first box and last boxes, and return its own last."""
    graph, optional = plan_graph(plan), plan.optional if isinstance(plan, DetailedPlan) else {}
    for source, target, data in graph.edges(data=True):
        for end in added[source][1] if target in added else ():
            faint = "idle" in (diagram.boxes[end].tone, diagram.boxes[added[target][0]].tone)
            arrow = Arrow(end, added[target][0], data["kind"], data["label"], faint=faint)
            if label := optional.get((source, target)):
                arrow = replace(
                    arrow, kind="dropped" if label == "dropped" else "when", label=label
                )
            diagram.arrows.append(arrow)
    if entry:
        first = (node.id for node in plan.nodes if not node.parents and node.id in added)
        diagram.arrows += [Arrow(entry, added[step][0]) for step in first]
    last = plan.terminator
    steps = [] if last is None else [last.id] if last.id in added else last.needs
    return [box for step in steps for box in added[step][1]] or [*filter(None, [entry])]


def _add_step(
    diagram: Diagram, plan: DetailedPlan, node: Node, group: str | None, levels: int
) -> tuple[str, list[str]]:
    """The box that arrows point to, and those that they leave from."""
    worker = getattr(node, "worker", "")
    child = plan.graphs.get(worker) if levels else None
    if child or isinstance(node, Repeat):
        group = diagram.add_group(clip(child.name if child else node.id, 30), group)
    entry = user = diagram.add(replace(_marked(planned_box(node), plan, node), group=group))
    ends = _add_plan(diagram, child, entry, levels - 1) if child else [entry]
    if isinstance(node, Repeat):
        if not child:
            user = diagram.add(Box("call", clip(worker, NAME_LENGTH), group=group))
            diagram.arrows.append(Arrow(entry, user))
            ends = [user]
        if node.judge:
            judge = Box("verify", "until", clip(node.judge, 28), clip(node.criterion, NOTE_LENGTH))
            ends = add_after(diagram, ends, replace(judge, group=group))
        label = f"{'≤' * bool(node.until or node.judge)}{count(node.max_rounds, 'round')}"
        diagram.arrows += [Arrow(end, entry, "retry", label) for end in ends]
    allowed = getattr(node, "tools", None)
    tools = [
        Box("tool", clip(name, 28), "needs approval" if waits else "", tooltip=name)
        for name, waits in plan.tools.get(worker, {}).items()
        if allowed is None or name in allowed
    ]
    diagram.add_tools(user, tools)
    return entry, ends


def _marked(box: Box, plan: DetailedPlan, node: Node) -> Box:
    mark = plan.marks.get(node.id)
    return replace(box, **mark.model_dump(exclude_none=True)) if mark else box


def add_after(diagram: Diagram, ends: list[str], box: Box) -> list[str]:
    name = diagram.add(box)
    diagram.arrows += [Arrow(end, name) for end in ends]
    return [name]


def plan_graph(plan: Plan) -> Network:
    """A plan's steps and edges, with an edge back from each verifier that may retry."""
    loops = analyze(plan).loops
    nodes = plan.by_id
    graph: Network = nx.DiGraph()
    for step, node in nodes.items():
        graph.add_node(step, kind=node.kind, worker=getattr(node, "worker", ""))
    for step, node in nodes.items():
        for parent in node.parents:
            if parent in nodes:
                label = condition_label(node, parent)
                graph.add_edge(parent, step, kind="when" if label else "read", label=label)
        if isinstance(node, Verifier) and step in loops:
            label = f"retry ≤{node.retries}"
            graph.add_edge(step, redo_target(nodes, node), kind="retry", label=label)
    return graph


def plan_worker_graph(plan: Plan) -> Network:
    """A plan folded by worker. Subtasks and self-calls have no worker yet, so each is a node."""
    steps = plan_graph(plan)
    owners = {
        node.id: getattr(node, "worker", f"({node.id})")
        for node in plan.nodes
        if not isinstance(node, Terminator | Pick | Either)
    }
    graph: Network = nx.DiGraph()
    graph.add_nodes_from((owner, {"steps": n}) for owner, n in Counter(owners.values()).items())
    for step in [step for step in steps if step not in owners]:
        steps.add_edges_from(itertools.product(steps.pred[step], steps.succ[step]))
        steps.remove_node(step)
    pairs = Counter((owners[a], owners[b]) for a, b in steps.edges)
    graph.add_edges_from((a, b, {"weight": weight}) for (a, b), weight in pairs.items())
    return graph


def condition_label(node: Node, parent: str) -> str:
    """The part of a step's condition that is about this parent."""
    if not node.when or parent not in node.when.steps:
        return ""
    said = _words(node.when, parent)
    return "otherwise" if said == "skipped" else clip(f"if {said}", CONDITION_LENGTH)


def _words(when: Condition, step: str) -> str:
    parts = [(part, _words(part, step)) for part in when.parts if step in part.steps]
    if when.parts:
        said = [f"({text})" if part.parts[1:] else text for part, text in parts]
        return f"not {said[0]}" if when.test == "not" else f" {when.test} ".join(said)
    field = dotted_name("", when.path)
    if when.test == "where":
        return f"{when.value}({field})"
    if when.test != "equals":
        return when.test
    value = f"“{clip(when.value, 24)}”" if isinstance(when.value, str) else clip(when.value, 24)
    return f"{field} = {value}" if field else value


def planned_box(node: Node) -> Box:
    text = getattr(node, "instruction", "")
    if isinstance(node, Terminator) and node.answer is not None:
        text = as_text(node.answer)
    approve, worker = getattr(node, "approve", None), getattr(node, "worker", "")
    return Box(
        kind=node.kind,
        title=clip(node.id, NAME_LENGTH),
        detail=dotted(
            until(node) if isinstance(node, Repeat) else clip(worker, 28) * (worker != node.id),
            "vote" if isinstance(node, Terminator) and (node.vote or node.weights) else "",
            "for each item" if getattr(node, "over", None) else "",
            f"approve {approve}" if approve else "",
            "with history" if getattr(node, "history", False) else "",
        ),
        note=clip(text, NOTE_LENGTH),
        tooltip=f"{node.id}\n{clip(text, 600)}".strip(),
        stacked=bool(getattr(node, "over", None)),
    )


def until(node: Repeat) -> str:
    return f"until {clip(node.until, 24)}" if node.until else ""
