"""The one loop: decide, execute, and decide again until a plan ends the run."""

import itertools
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

from topoloom.engine.calls import faults
from topoloom.engine.calls.budget import Stop
from topoloom.engine.journal.entries import Closed, Decided, Opened, Settled, planner_key
from topoloom.engine.langgraph.compiler import run_plan
from topoloom.engine.run import approvals
from topoloom.engine.run.context import Context, current
from topoloom.engine.run.execution import Execution
from topoloom.engine.run.outcome import Ending, Outcome
from topoloom.errors import PlanError, StoreError, TopoloomError
from topoloom.nodes import Plan, as_text
from topoloom.nodes.structure import Structure
from topoloom.record import Decision, Run, StepResult
from topoloom.record.run import FAILED

logger = logging.getLogger("topoloom")


async def drive(context: Context, header: Run, redo: Sequence[str] = ()) -> Run:
    """Run, or carry on, until the run ends or stops. Returns its header, without its turns."""
    await open_run(context, header, redo)
    turn, ending = 0, None
    while ending is None:
        ending = await decide(context, turn) or await execute(context, turn)
        turn += 1
    await close(context, ending)
    return context.log.header


async def open_run(context: Context, header: Run, redo: Sequence[str] = ()) -> None:
    """Start this run, or start it again."""
    program = context.program
    run = header.model_copy(
        update={
            "name": program.name,
            "limits": context.limits,
            "attachments": context.attachments,
            "workers": tuple(worker.info for worker in program.pool),
            "started": time.time(),
        }
    )
    # Only the top run is ever compared with an earlier start, and only if it is stored.
    fingerprint = program.fingerprint if context.journal.append and not context.path else ""
    entry = Opened(path=context.path, run=run, fingerprint=fingerprint, redo=tuple(redo))
    await context.journal.write(entry)


async def decide(context: Context, turn: int) -> Ending | None:
    """See that the turn has a valid and approved plan, or say why the run stops here."""
    context = context.at(planner_key(turn))
    if turn in context.log.decisions:
        context.notify("decided", decision=context.log.decisions[turn].decision)
    elif ending := await _make_decision(context, turn):
        return ending
    return await _await_approval(context, turn) if context.program.approve_plans else None


async def _make_decision(context: Context, turn: int) -> Ending | None:
    if turn >= (limit := context.limits.max_turns):
        error = f"The policy used all {limit} turns without finishing. Raise max_turns."
        return Ending("limit", error, _best_so_far(context))
    started = time.time()
    try:
        decision = await _ask_policy(context, turn)
        structure_of(context, turn, decision.plan)
    except Stop as stop:
        return Ending(stop.status, str(stop))
    except StoreError:
        raise
    except TopoloomError as error:
        return Ending("failed", f"The policy gave no plan that can run. {error}")
    except Exception as error:
        # The run still ends with its record, so that what it paid for is not lost.
        logger.exception("The policy %r raised", context.program.name)
        return Ending("failed", f"The policy raised {faults.describe(error)}")
    times = {"started": started, "decided": time.time()}
    await context.journal.write(Decided(path=context.path, turn=turn, decision=decision, **times))
    return None


async def _ask_policy(context: Context, turn: int) -> Decision:
    if turn == 0 and context.program.first_plan:
        return Decision(plan=context.program.first_plan)
    inside = current.set(context)
    try:
        decision = await context.program.policy.decide(context.log.before_turn(turn))
    finally:
        current.reset(inside)
    if not isinstance(decision, Decision):
        raise PlanError(f"decide returned {decision!r:.60}. Return Decision(plan=...).")
    return decision


async def _await_approval(context: Context, turn: int) -> Ending | None:
    entry = context.log.decisions[turn]
    end = entry.decision.plan.terminator
    if end and len(entry.decision.plan.nodes) == 1:
        return None  # it only hands in the answer
    problem = ""
    if entry.approval is None or entry.approval.reply is None:
        decision = entry.decision
        shown = decision.plan.model_dump(mode="json")
        approval = await approvals.approval_of(context, "plan", shown)
        if approval.reply and approval.reply.action == "edit":
            try:
                plan = Plan.from_json(as_text(approval.reply.value))
                _check_edit(context, turn, plan)
                decision = decision.model_copy(update={"plan": plan})
            except PlanError as error:
                approval = approval.model_copy(update={"reply": None})
                problem = f"The edit was not used. {error} "
        entry = entry.model_copy(update={"approval": approval, "decision": decision})
        await context.journal.write(entry)
        await approvals.announce(context, approval)
    assert entry.approval is not None
    if entry.approval.reply is None:
        return Ending("paused", problem + _waiting(context))
    if entry.approval.reply.action == "reject":
        return Ending("failed", f"A person rejected the plan. {entry.approval.reply.value}".strip())
    return None


def _check_edit(context: Context, turn: int, plan: Plan) -> None:
    edited, original = structure_of(context, turn, plan), context.program.structure
    if context.program.wired and original and edited.waits != original.waits:
        raise PlanError("A compiled graph keeps its steps and edges. Change only what they say.")


def structure_of(context: Context, turn: int, plan: Plan) -> Structure:
    program = context.program
    if program.structure and plan is program.first_plan:
        return program.structure
    earlier = itertools.chain.from_iterable(map(context.log.nodes.__getitem__, range(turn)))
    return program.check(plan, earlier, complete=program.is_graph)


def begin_turn(context: Context, turn: int) -> Execution:
    plan = context.log.decisions[turn].decision.plan
    return Execution(context, turn, structure_of(context, turn, plan))


async def execute(context: Context, turn: int) -> Ending | None:
    """Run the turn's plan. None means that the policy is to decide again."""
    execution = begin_turn(context, turn)
    await run_plan(execution)
    return conclude(execution)


def conclude(execution: Execution) -> Ending | None:
    """How a plan that has run as far as it can leaves the run."""
    context, turn = execution.context, execution.turn
    decision = context.log.decisions[turn].decision
    results = [result for step in decision.plan.by_id if (result := execution.latest[step])]
    if paused := _first(results, "paused"):
        return Ending("paused", f"{paused.error or ''} {_waiting(context)}".strip())
    if cause := _first(results, "over_budget"):
        return Ending("over_budget", _why(cause))
    if cause := _first(results, "limit"):
        blocked = _first(results, "blocked")
        return Ending("failed", blocked.error) if blocked else Ending("limit", _why(cause))
    if (terminator := decision.plan.terminator) is None:
        return None

    end = execution.latest[terminator.id]
    assert end is not None
    doubt = _first(results, "unverified")
    if end.status == "skipped" and (doubt is None or _first(results, *FAILED)):
        cause = _first(results, *FAILED)
        untaken = "No branch that leads to the terminator was taken. Add one for the other cases."
        return Ending("failed", _why(cause) if cause else untaken)
    if end.status in FAILED:
        return Ending("failed", end.error)
    answer = doubt.output if doubt and end.status == "skipped" else end.output
    if cause := _first(context.log.results.values(), "capped"):
        return Ending("limit", cause.error, answer)
    if decision.forced:
        return Ending("limit", "The policy ran out of turns, and gave its best answer.", answer)
    if doubt and end.status != "done":
        why = doubt.verdict.feedback if doubt.verdict else doubt.error or "it was not verified"
        return Ending("unverified", f"Step {doubt.step!r} did not pass: {why}", answer)
    return Ending("answered", None, answer)


async def close(context: Context, ending: Ending) -> None:
    status, error, answer = ending
    entry = Closed(path=context.path, status=status, answer=answer, error=error, ended=time.time())
    await context.journal.write(entry)


async def abandon(context: Context, ending: Ending) -> None:
    """Close a run whose steps were cancelled, and each child run that was still going."""
    for key, child in list(context.log.children.items()):
        if child.header.status == "running":
            below = context._replace(path=(*context.path, key), log=child)
            await abandon(below, ending._replace(answer=None))
    for key, start in list(context.log.running.items()):
        # A step that had paused keeps that result, since its approval may hold finished work.
        if not ((paused := context.log.results.get(key)) and paused.approval):
            result = Outcome("cancelled").as_result(
                key, start.reads, "", start.started, time.time()
            )
            await context.journal.write(Settled(path=context.path, result=result))
    await close(context, ending)


def _best_so_far(context: Context) -> Any:
    whole = [r for r in context.log.snapshot().results if r.usable and r.key.item is None]
    return whole[-1].output if whole else None


def _first(results: Iterable[StepResult], *statuses: str) -> StepResult | None:
    return next((result for result in results if result.status in statuses), None)


def _why(result: StepResult) -> str | None:
    return result.error if result.status == "blocked" else f"Step {result.step!r}: {result.error}"


def _waiting(context: Context) -> str:
    ids = sorted(context.log.waiting())
    more = f" and {len(ids) - 10} more" if len(ids) > 10 else ""
    return f"Waiting for a reply to {', '.join(map(repr, ids[:10]))}{more}."
