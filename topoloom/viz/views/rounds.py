"""A loop that has run, with its rounds folded: each step of its body is one box."""

from collections import defaultdict
from dataclasses import replace

from topoloom.nodes import Node, Plan, SelfCall, Terminator
from topoloom.record import Run, StepResult
from topoloom.record.topology_trace import Address, ran
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.style import calls_of, clip, count, dotted, spend
from topoloom.viz.views.plan import (
    NAME_LENGTH,
    add_after,
    join_steps,
    loops_back,
    planned_box,
    shown,
)
from topoloom.viz.views.step_boxes import result_box, tool_boxes
from topoloom.viz.views.traversal import shows_decision

# Results, by where they are.
Placed = dict[Address, StepResult]


def rounds_of(loop: Run) -> int:
    return max((result.key.attempt for result in loop.results), default=0)


def add_rounds(diagram: Diagram, loop: Run, path: Address, entry: str) -> list[str]:
    """Add a loop's body after its box `entry`, with an arrow back. Returns the last boxes."""
    if not loop.results:
        return [entry]
    body, *judges = loop.turns[0].plan.nodes
    group, done = diagram.boxes[entry].group, _by_step({path: loop})
    rounds = {at: result.child for at, result in done[body.id].items() if result.child}
    if plan := _one_plan(list(rounds.values())):
        inside = _by_step(rounds)
        boxes = {n.id: _add(diagram, n, inside[n.id], group) for n in shown(plan, entry)}
        ends = join_steps(diagram, plan, {step: (b, [b]) for step, b in boxes.items()}, entry)
    else:
        named = body.model_copy(update={"id": clip(getattr(body, "worker", ""), NAME_LENGTH)})
        ends = [_add(diagram, named, done[body.id], group)]
        diagram.arrows.append(Arrow(entry, ends[0]))
    for judge in judges:
        ends = add_after(diagram, ends, _box(judge, done[judge.id], group))
    label, once = count(rounds_of(loop), "round"), rounds_of(loop) == 1
    diagram.arrows += [Arrow(end, entry, "retry", label, faint=once) for end in ends]
    return ends


def looping_levels(run: Run, path: Address) -> dict[Address, Run]:
    """The levels of a graph whose self-call goes round like a loop, once at each level; or none."""
    levels = {path: run}
    while len(below := [result for result in run.results if result.child]) == 1:
        (key, child), nodes = (below[0].key, below[0].child), run.turns[0].plan.by_id
        if not (child and isinstance(nodes.get(key.step), SelfCall) and key.item is None):
            return {}
        run, path = child, (*path, key)
        levels[path] = run
    plain = not below and not any(shows_decision(t) for each in levels.values() for t in each.turns)
    return levels if len(levels) > 1 and plain and _one_plan([*levels.values()]) else {}


def add_levels(diagram: Diagram, levels: dict[Address, Run]) -> None:
    """Add such a recursion, with one box for each step, and an arrow back from the self-call."""
    plan, done = next(iter(levels.values())).turns[0].plan, _by_step(levels)
    # A self-call and a finish end last at the top level. The self-call's cost is all the rest's.
    for node in plan.nodes:
        if isinstance(node, SelfCall | Terminator):
            upwards = reversed(done[node.id].items())
            done[node.id] = {at: each.model_copy(update={"child": None}) for at, each in upwards}
    boxes = {node.id: _add(diagram, node, done[node.id], None) for node in plan.nodes}
    join_steps(diagram, plan, {step: (box, [box]) for step, box in boxes.items()}, None)
    diagram.arrows += loops_back(plan, boxes, count(len(levels), "level"))


def _one_plan(runs: list[Run]) -> Plan | None:
    """The plan of every round, unless a policy drew them differently."""
    plans = [turn.plan for run in runs for turn in run.turns]
    is_fixed = len(plans) == len(runs) and all(plan.nodes == plans[0].nodes for plan in plans)
    return plans[0] if plans and is_fixed else None


def _by_step(runs: dict[Address, Run]) -> dict[str, Placed]:
    steps: dict[str, Placed] = defaultdict(dict)
    for path, run in runs.items():
        for result in run.results:
            if result.status != "skipped":
                steps[result.step][*path, result.key] = result
    return steps


def _add(diagram: Diagram, node: Node, results: Placed, group: str | None) -> str:
    name = diagram.add(_box(node, results, group))
    diagram.add_tools(name, tool_boxes(results))
    return name


def _box(node: Node, results: Placed, group: str | None) -> Box:
    """The last time that a step ran, with how often it ran and failed, and what it all cost."""
    if not results:
        box = planned_box(node)
        return replace(box, detail=dotted(box.detail, "never"), tone="idle", group=group)
    whole = [result for result in results.values() if result.key.item is None]
    last = (whole or [*results.values()])[-1]
    box, failures = result_box(node, [last], ()), sum(r.status == "failed" for r in whole[:-1])
    detail = dotted(
        clip(last.worker or "", 28) if last.worker != node.id else "",
        f"×{sum(ran(r) or r.status == 'paused' for r in whole):,}",
        box.status,
        f"{failures:,} failed" if failures else "",
        spend(calls_of([*results.values()])),
    )
    stacked = len(whole) < len(results)
    return replace(
        box,
        detail=detail,
        group=group,
        addresses=tuple(results),
        stacked=stacked,
        calls=tuple(calls_of([*results.values()])),
    )
