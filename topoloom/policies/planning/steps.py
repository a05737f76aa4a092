"""From what a planner asked for to the nodes of a plan, and back from the record."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from topoloom.nodes import SelfCall, Terminator, literal
from topoloom.record import Run, StepResult, Turn

_STEP_ID = re.compile(r"step (\d{1,9})")
_FIELD = re.compile(r"\{\{|\}\}|\{(task|results)\}")
_REFERENCE = re.compile(r"#(\d{1,9})\b")


@dataclass(frozen=True)
class Assignment:
    """One step as a planner asked for it, in any format.

    Attributes:
        worker: None if the planner named itself.
        needs: The ids of the steps that it reads, in this plan or an earlier one.
        tools: The tools that it may use. None means all of the worker's.
        numbers: The id of the step that the planner means by each `#number`.
        verifies: It rules on the last of `needs`, with its task as the criterion.
    """

    id: str
    worker: str | None
    task: str
    needs: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    capabilities: tuple[str, ...] = ()
    numbers: Mapping[int, str] = field(default_factory=dict)
    verifies: bool = False


def step_id(number: int) -> str:
    return f"step {number}"


def finished_steps(run: Run) -> dict[int, StepResult]:
    """Earlier turns' results, by step number. Steps with other ids get the next free numbers."""
    tasks = tasks_of(run)
    results = [result for step, result in run.steps.items() if step in tasks]
    numbered = {int(m[1]): r for r in results if (m := _STEP_ID.fullmatch(r.step))}
    named = [result for result in results if not _STEP_ID.fullmatch(result.step)]
    return numbered | dict(enumerate(named, start=max(numbered, default=0) + 1))


def tasks_of(run: Run) -> dict[str, str]:
    """What each step of earlier turns was asked to do, in the planner's words if we have them."""
    return {
        node.id: turn.decision.notes.get("tasks", {}).get(node.id)
        or getattr(node, "instruction", "")
        for turn in run.turns
        if turn.decision
        for node in turn.plan.nodes
        if not isinstance(node, Terminator)
    }


def self_calls(turn: Turn) -> list[Run]:
    """The child runs in which the planner planned again."""
    return [
        result.child
        for result in turn.results
        if result.child and isinstance(turn.plan.by_id.get(result.step), SelfCall)
    ]


def instruction(prompt: str, step: Assignment, tasks: Mapping[str, str], *, splice: bool) -> str:
    """A step's template: the worker prompt with `{task}` and `{results}` filled in."""
    spliced: set[str] = set()

    def result_for(reference: re.Match[str]) -> str:
        source = step.numbers.get(int(reference[1]))
        if source is None or source not in step.needs:
            return reference[0]
        spliced.add(source)
        return f"{{{source}}}"

    task = _REFERENCE.sub(result_for, literal(step.task)) if splice else literal(step.task)
    results = "".join(
        f"Earlier task: {literal(tasks[source])}\nIts result: {{{source}}}\n\n"
        for source in step.needs
        # An id with a brace cannot be a template field. The engine appends such a result itself.
        if source not in spliced and literal(source) == source
    )
    fields = {"task": task, "results": results}
    return _FIELD.sub(lambda match: fields.get(match[1], match[0]), prompt)
