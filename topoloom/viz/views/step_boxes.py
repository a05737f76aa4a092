"""What each box of a run's steps view says."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from topoloom.nodes import Node, Terminator
from topoloom.record import StepResult, Turn
from topoloom.record.topology_trace import Address
from topoloom.viz.diagram import Box
from topoloom.viz.style import calls_of, clip, count, dotted, outcome, result_text, spend, tone_of
from topoloom.viz.views.plan import NAME_LENGTH, NOTE_LENGTH
from topoloom.viz.views.traversal import decision_address

ERROR_LENGTH = 48
# Short, since the heading shows the answer.
ANSWER_LENGTH = 14


def decision_box(turn: Turn, number: int, path: Address) -> Box:
    decision = turn.decision
    invalid = sum(bool(sample.error) for sample in decision.samples) if decision else 0
    notes = dotted(
        "no decision" if decision is None else clip(decision.label or "", 24),
        count(invalid, "invalid plan") if invalid else "",
        "fell back" if decision and decision.fallback else "",
        "out of turns" if decision and decision.forced else "",
    )
    as_planned = decision and not (decision.fallback or decision.forced)
    planner = clip(turn.calls[-1].worker, 28) if turn.calls else ""
    return Box(
        kind="decide",
        title="plan" if decision and decision.samples else "decide",
        detail=dotted(planner, spend(turn.calls)),
        note=notes,
        tone="plain" if as_planned else "warn",
        tooltip=clip(decision.samples[-1].text, 600) if decision and decision.samples else "",
        addresses=(decision_address(path, number),),
    )


def result_box(
    node: Node, attempts: list[StepResult], path: Address, *, votes: bool = False, status: str = ""
) -> Box:
    """One step or item, as its last attempt ended."""
    last = attempts[-1]
    status, text = status or outcome(last), result_text(last)
    item = "" if last.key.item is None else f"[{last.key.item}]"
    worker = last.worker or getattr(node, "worker", "")
    if node.kind == "either" and last.choice:
        worker = f"took {last.choice.chosen[0]}"
    return Box(
        kind=node.kind,
        title=clip(node.id, NAME_LENGTH) + item,
        detail=dotted(
            clip(worker, 28) if worker != node.id and node.kind != "repeat" else "",
            "vote" if votes else "",
            status,
            "edited" if _was_edited(last) else "",
            f"{len(attempts)} tries" if len(attempts) > 1 and not last.verdict else "",
            spend(calls_of(attempts)),
        ),
        note=_note(node, last),
        tone=tone_of(status),
        status=status,
        tooltip="\n".join(filter(None, [node.id + item, clip(text, 600)])),
        addresses=tuple((*path, result.key) for result in attempts),
        calls=tuple(calls_of(attempts)),
    )


def stack_box(node: Node, items: Sequence[list[StepResult]], path: Address) -> Box:
    """The items of a wide fan-out that ended with the same status."""
    if len(items) == 1:
        return result_box(node, items[0], path)
    results = [result for attempts in items for result in attempts]
    last = items[0][-1]
    workers = list(dict.fromkeys(result.worker for result in results if result.worker))
    who = clip(workers[0], 28) if len(workers) == 1 else count(len(workers), "worker")
    return Box(
        kind=node.kind,
        title=f"{clip(node.id, NAME_LENGTH)} ×{len(items):,}",
        detail=dotted(
            who if workers not in ([], [node.id]) else "", outcome(last), spend(calls_of(results))
        ),
        note=clip(", ".join(clip(result_text(item[-1]), 20) for item in items[:20]), NOTE_LENGTH),
        tone=tone_of(outcome(last)),
        status=outcome(last),
        calls=tuple(calls_of(results)),
        tooltip=node.id,
        stacked=True,
        addresses=tuple((*path, result.key) for result in results),
    )


def tool_boxes(results: Mapping[Address, StepResult]) -> list[Box]:
    """A box for each tool and way that its calls ended. Those that went wrong come first."""
    uses: dict[tuple[str, str], list[tuple[Address, Any]]] = defaultdict(list)
    for address, result in results.items():
        for call in result.tool_calls:
            uses["failed" if call.failed else "done", call.name].append((address, call.output))
        for asked in result.asked:
            if asked.subject == "tool" and asked.reply is None:
                uses["paused", asked.value["name"]].append((address, asked.value["args"]))
    return [
        Box(
            kind="tool",
            title=clip(name, 28) + (f" ×{len(made):,}" if len(made) > 1 else ""),
            detail="waits for approval" if status == "paused" else status,
            note=clip(made[-1][1], NOTE_LENGTH),
            tone=tone_of(status),
            status=status,
            tooltip=f"{name}\n{clip(made[-1][1], 600)}",
            addresses=tuple(dict.fromkeys(address for address, _ in made)),
        )
        for (status, name), made in sorted(uses.items(), key=lambda use: use[0][0] == "done")
    ]


def _was_edited(result: StepResult) -> bool:
    reply = result.approval and result.approval.reply
    return result.edited or bool(reply and reply.action == "edit")


def _note(node: Node, result: StepResult) -> str:
    """A box's last line. A verifier that passed has none: its output is the checked step's."""
    if outcome(result) == "passed":
        return ""
    if result.status == "paused" and result.approval:
        return (
            f"its {result.approval.subject} {'has a reply' if result.approval.reply else 'waits'}"
        )
    if not result.usable:
        return clip(result_text(result), ERROR_LENGTH)
    return clip(result_text(result), ANSWER_LENGTH if isinstance(node, Terminator) else NOTE_LENGTH)
