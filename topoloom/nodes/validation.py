"""The checks that a plan passes before anything is spent on it."""

from collections import Counter
from collections.abc import Collection

from topoloom.errors import PlanError, suggest
from topoloom.nodes import template
from topoloom.nodes.conditions import Condition
from topoloom.nodes.plan import Plan
from topoloom.nodes.steps import (
    Either,
    Node,
    Pick,
    Repeat,
    SelfCall,
    Terminator,
    Verifier,
    WorkNode,
    workers_of,
)
from topoloom.nodes.structure import Structure, analyze, redo_target

MAX_STEPS = 1_000
MAX_NAME_LENGTH = 500


def validate_plan(
    plan: Plan,
    *,
    workers: Collection[str] | None = None,
    earlier: Collection[str] = (),
    complete: bool = False,
) -> Structure:
    """Raise a `PlanError` that names the step and the remedy, or return the plan's structure.

    Args:
        plan: The plan to check.
        workers: The names that its steps may call. None skips that check.
        earlier: Steps of earlier turns, which this plan may read.
        complete: Whether the plan must finish the run and use every step, as a `Graph` must.
    """
    _check_size(plan)
    for step, count in Counter(node.id for node in plan.nodes).items():
        check_name(step, "step")
        if count > 1:
            raise PlanError(f"{count} steps are named {step!r}. Give each its own name.")
    known = dict.fromkeys([*plan.by_id, *earlier])
    for node in plan.nodes:
        _check_references(node, known, workers)
        if node.when:
            _check_condition(node.id, node.when)
        if isinstance(node, Terminator):
            _check_terminator(node)
        elif isinstance(node, WorkNode | Verifier):
            _check_instruction(node, known)
        if isinstance(node, WorkNode):
            _check_work(node)
    structure = analyze(plan)
    _check_retries(structure)
    _check_ending(plan, complete)
    return structure


def check_name(name: object, noun: str) -> None:
    """Refuse a name that is not printable text."""
    if not (
        isinstance(name, str)
        and name.strip()
        and len(name) <= MAX_NAME_LENGTH
        and not any(ord(c) < 32 or 127 <= ord(c) < 160 or 0xD800 <= ord(c) < 0xE000 for c in name)
    ):
        raise PlanError(
            f"{name!r:.80} cannot name a {noun}. Use 1 to {MAX_NAME_LENGTH} printable characters."
        )


def _check_size(plan: Plan) -> None:
    if not plan.nodes:
        raise PlanError(f"{plan.name!r} has no steps. Add some, and end with finish().")
    work = [node for node in plan.nodes if not isinstance(node, Terminator)]
    if len(work) > MAX_STEPS:
        raise PlanError(
            f"{plan.name!r} has {len(work):,} steps; the limit of {MAX_STEPS:,} is passed at "
            f"{work[MAX_STEPS].id!r}. Fan out with over=, or recurse, in place of copies of a step."
        )


def _check_references(node: Node, known: Collection[str], workers: Collection[str] | None) -> None:
    redo = [node.redo] if isinstance(node, Verifier) and node.redo else []
    for step in [*node.parents, *redo]:
        if step not in known:
            raise PlanError(
                f"Step {node.id!r} refers to an unknown step {step!r}. {suggest(step, known)}"
            )
    for worker in workers_of(node):
        if workers is not None and worker not in workers:
            raise PlanError(
                f"Step {node.id!r} calls an unknown worker {worker!r}. "
                f"{suggest(worker, workers)} Or add it to workers=."
            )


def _check_condition(step: str, when: Condition) -> None:
    joins = when.test in ("and", "or", "not")
    if joins != bool(when.parts) or (when.test == "not" and len(when.parts) > 1):
        raise PlanError(
            f"Step {step!r} has a condition {when.test!r} with {len(when.parts)} parts. "
            "Give `and` and `or` several, `not` one, and a test of a step none."
        )
    for part in when.parts:
        _check_condition(step, part)


def _check_work(node: WorkNode) -> None:
    if node.on_error == "skip" and node.over is None:
        raise PlanError(
            f'Step {node.id!r} has on_error="skip", which is for the items of over=. '
            "To handle one step's failure, add another with when=step.failed."
        )
    if not isinstance(node, Repeat):
        return
    if node.of and node.over:
        raise PlanError(f"Step {node.id!r} starts from both start= and over=. Give one of them.")
    if node.until and node.judge:
        raise PlanError(f"Step {node.id!r} ends by both a function and a judge. Give one of them.")
    if node.criterion and not node.judge:
        raise PlanError(f"Step {node.id!r} has a criterion. Give until= a worker to judge by it.")
    judging = Verifier(id=node.id, worker="", instruction=node.criterion, of="input")
    _check_instruction(judging.model_copy(update={"needs": node.needs}), ())


def _check_retries(structure: Structure) -> None:
    for step in structure.loops:
        node = structure.nodes[step]
        assert isinstance(node, Verifier)
        if isinstance(start := structure.nodes[redo_target(structure.nodes, node)], Either | Pick):
            raise PlanError(
                f"Verifier {step!r} would go back to {start.id!r}, which only hands on a result. "
                "Set redo= to a step that does the work, or set retries=0."
            )


def _check_instruction(node: WorkNode | Verifier, known: Collection[str]) -> None:
    repeats = isinstance(node, Repeat)
    fans_out = isinstance(node, WorkNode) and node.over is not None and not repeats
    allowed = [name for name in template.BUILT_IN_FIELDS if fans_out or name != "item"]
    allowed += node.needs if repeats else node.inputs
    handled = node.when.steps if node.when and not repeats else ()
    for field in template.fields(node.instruction):
        name, path = template.split_field(field, allowed)
        if name in allowed:
            continue
        if name == template.ERRORS and handled and (not path or path[0] in handled):
            continue
        if name == template.ERRORS and name not in known:
            remedy = "It has the errors of the steps that when= tests, as with when=step.failed."
        elif repeats and (name == "item" or name in node.subjects):
            remedy = "In a round, {input} is the state."
        elif name == "item":
            remedy = "Add over= to run it once for each item of a list."
        elif name in known:
            remedy = f"Add {name!r} to its needs."
        else:
            remedy = f"{suggest(name, allowed)} For a literal brace, write {{{{ or }}}}."
        raise PlanError(f"Step {node.id!r} has an unknown template field {{{field}}}. {remedy}")
    if isinstance(node, SelfCall) and not (node.instruction or node.inputs):
        raise PlanError(
            f"Step {node.id!r} would recurse on the same input. "
            "Give it a smaller one with of=, over= or an instruction."
        )


def _check_terminator(node: Terminator) -> None:
    if bool(node.needs) == (node.answer is not None):
        raise PlanError(f"Terminator {node.id!r} takes steps or a fixed answer. Give one of them.")
    if len(set(node.needs)) < len(node.needs):
        raise PlanError(f"Terminator {node.id!r} lists a step twice. Use weights= to favour one.")
    if node.weights is not None and len(node.weights) != len(node.needs):
        raise PlanError(
            f"Terminator {node.id!r} has {len(node.weights)} weights for {len(node.needs)} "
            "results. Give one weight for each."
        )


def _check_ending(plan: Plan, complete: bool) -> None:
    endings = [node.id for node in plan.nodes if isinstance(node, Terminator)]
    read = {parent for node in plan.nodes for parent in node.parents}
    if len(endings) > 1:
        raise PlanError(
            f"Steps {endings[0]!r} and {endings[1]!r} both finish the run. "
            "Pass every branch to one finish([a, b]); those that were skipped do not count."
        )
    if endings and endings[0] in read:
        raise PlanError(f"A step needs the terminator {endings[0]!r}. Finish with that step.")
    if not complete:
        return
    if not endings:
        raise PlanError(
            f"{plan.name!r} has no terminator. End it with finish({plan.nodes[-1].id!r})."
        )
    for node in plan.nodes:
        if node.id not in read and node.id not in endings:
            raise PlanError(
                f"Nothing uses step {node.id!r}. Pass it to another step's needs or to finish(), "
                "or remove it."
            )
