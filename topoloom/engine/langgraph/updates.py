"""`update_state`: what it puts in the checkpoint, and how the journal then follows it."""

import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
from langgraph.types import Command, Overwrite, StateSnapshot, StateUpdate

from topoloom.engine.calls import replies
from topoloom.engine.journal.entries import Marked, Rewound, Settled
from topoloom.engine.langgraph.compiler import node_name
from topoloom.engine.langgraph.state import LAUNCH, State
from topoloom.engine.options import header_from
from topoloom.engine.program import Program
from topoloom.engine.run.context import Context
from topoloom.errors import CallError, InputError, suggest
from topoloom.nodes import Node, Verifier, WorkNode, as_text
from topoloom.nodes.base import digest
from topoloom.nodes.structure import Structure
from topoloom.record import StepKey, StepResult


def prepare_updates(
    program: Program, updates: Sequence[StateUpdate], snapshot: StateSnapshot, is_newest: bool
) -> list[StateUpdate]:
    """The user's updates, checked, with what it takes to go on from them and lose nothing.

    LangGraph would run only what follows `as_node`, and so drop any other branch.
    """
    updates = [StateUpdate(*each) for each in updates]
    structure = program.structure
    steps = {node_name(step): step for step in structure.nodes} if structure else {}
    ours = steps or {"decide": "", "execute": ""}
    begun = snapshot.values and LAUNCH not in snapshot.next
    if not all(each.as_node in ours or (begun and each.as_node is None) for each in updates):
        return updates  # it acts before the run, or LangGraph will refuse it
    given = [_checked(program, each.values) for each in updates]
    more: dict[str, Any] = {}
    if is_newest and snapshot.values:
        # What this superstep did before it paused is kept. From an older checkpoint, it is redone.
        more["topoloom_segments"] = {snapshot.config["configurable"]["checkpoint_id"]: True}
    ready: list[str] = []
    if structure:
        acted_as = [steps[each.as_node] for each in updates if each.as_node]
        later, earlier = _relatives(structure, acted_as)
        done = {s: entry for s, entry in snapshot.values.get("steps", {}).items() if s not in later}
        for step in [*earlier, *acted_as]:
            has_result = any(step in values.get("results", ()) for values in given)
            done.setdefault(step, {"status": "done" if has_result else "skipped", "inputs": {}})
        ready = [
            s for s, waits in structure.waits.items() if s not in done and done.keys() >= {*waits}
        ]
        more |= {
            "steps": Overwrite(done),
            "topoloom_acted_as": {uuid.uuid4().hex: s for s in acted_as},
        }
        if ready and snapshot.values.get("status"):
            more["status"] = "running"
    first: Any = Command(update=given[0] | more, goto=[*map(node_name, ready)])
    return [each._replace(values=v) for each, v in zip(updates, [first, *given[1:]], strict=True)]


async def apply_updates(context: Context, state: State) -> None:
    """Bring the journal in line with what a person has changed in the state."""
    log, structure = context.log, context.program.structure
    header = header_from(
        state["input"], {"context": as_text(state.get("context") or "")}, context.program.input_type
    )
    given = {"input": header.input, "context": header.context}
    if (header.input, header.context) != (log.header.input, log.header.context):
        unfinished = structure.nodes.keys() - log.finished if structure else ()
        await context.journal.write(Rewound(steps=tuple(unfinished), **given))
    for update, step in state["topoloom_acted_as"].items() if structure else ():
        if f"update {update}" not in log.finished:
            await _act_as(context, step, state["results"], given)
            await context.journal.write(Marked(node=f"update {update}"))

    for step, value in state["results"].items():
        if digest(value) == state["topoloom_digests"].get(step):
            continue
        # A step that is still to run will write its own result, as any node does.
        last = log.last_result(step, before_turn=len(log.decisions))
        if last is None or (step not in log.finished if structure else last.key not in log.final):
            continue
        output = _checked_result(context.program, log.nodes[last.key.turn], step, value)
        same = (r for r in log.results.values() if r.step == step and r.edited)
        if output != last.output and not any(each.output == output for each in same):
            await _edit(context, last, output, given)


async def _act_as(
    context: Context, step: str, results: Mapping[str, Any], given: dict[str, Any]
) -> None:
    """Take `step` to have just finished: what follows it runs again, and what it needed is done."""
    log, structure = context.log, context.program.structure
    assert structure is not None
    later, earlier = _relatives(structure, [step])
    redone = {each for each in later if each in log.finished}
    # A loop whose verifier will rule again starts from its first attempt, with its newest results.
    members = {m for verifier in later for m in structure.loops.get(verifier, ())} - later
    looped = [r for m in members if (r := log.last_result(m, 1)) and r.key.attempt > 1]
    if looped or redone or log.header.status != "running":
        steps = (*later, *(result.step for result in looped))
    else:
        steps = ()
    await context.journal.write(Rewound(steps=steps, **given))
    for result in looped:
        if result.status != "paused":
            first = result.model_copy(update={"key": StepKey(0, result.step), "reads": ()})
            await context.journal.write(Settled(result=first))
    for each in structure.nodes:
        if each in log.finished or not (each == step or each in earlier):
            continue
        if StepKey(0, each) not in log.final:
            await context.journal.write(Rewound(steps=(each,), **given))
            result = StepResult(key=StepKey(0, each), status="skipped", started=time.time())
            if each in results:
                output = _checked_result(context.program, structure.nodes, each, results[each])
                result = result.model_copy(update={"status": "done", "output": output})
            edited = result.model_copy(update={"edited": True, "ended": result.started})
            await context.journal.write(Settled(result=edited))
        await context.journal.write(Marked(node=each))


async def _edit(context: Context, last: StepResult, output: Any, given: dict[str, Any]) -> None:
    changes = {"status": "done", "output": output, "error": None, "verdict": None, "approval": None}
    await context.journal.write(Settled(result=last.model_copy(update=changes | {"edited": True})))
    # A step that paused after reading the old result starts again.
    paused = [r for r in context.log.results.values() if r.status == "paused"]
    if stale := {result.step for result in paused if last.key in result.reads}:
        await context.journal.write(Rewound(steps=tuple(stale), **given))


def _relatives(structure: Structure, steps: Collection[str]) -> tuple[set[str], set[str]]:
    """The steps that come after these, and those that come before."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(structure.nodes)
    graph.add_edges_from((a, b) for b, waits in structure.waits.items() for a in waits)

    def others(found: Iterable[set[str]]) -> set[str]:
        return set[str]().union(*found) - set(steps)

    later = others(nx.descendants(graph, step) for step in steps)
    return later, others(nx.ancestors(graph, step) for step in steps) - later


def _checked(program: Program, values: Any) -> dict[str, Any]:
    if not isinstance(values := {} if values is None else values, dict) or not isinstance(
        results := values.get("results", {}), dict
    ):
        raise InputError('update_state takes a dict, such as {"results": {"draft": "New text"}}.')
    if "input" in values:
        header_from(values["input"], {}, program.input_type)
    if not (program.structure and results):
        return values
    nodes = program.structure.nodes
    checked = {step: _checked_result(program, nodes, step, each) for step, each in results.items()}
    return values | {"results": checked}


def _checked_result(program: Program, nodes: Mapping[str, Node], step: str, value: Any) -> Any:
    """A person's result for a step, as JSON-shaped data that fits the step's type."""
    if step not in nodes:
        raise InputError(f"The update names an unknown step {step!r}. {suggest(str(step), nodes)}")
    node: Node | None = nodes[step]
    while isinstance(node, Verifier):
        node = nodes.get(node.of)
    output = program.types[node.output] if isinstance(node, WorkNode) and node.output else None
    try:
        if isinstance(node, WorkNode) and node.over:
            return [replies.read_output(item, output) for item in replies.read_list(value)]
        return replies.read_output(value, output)
    except CallError as error:
        raise InputError(f"The update to {step!r} cannot be used. {error}") from None
