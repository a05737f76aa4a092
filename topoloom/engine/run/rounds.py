"""`repeat`: a loop whose rounds carry a state.

The loop is a child run of one turn. Each round is an attempt at its step `round`, and each ruling
of a judge an attempt at `until`, so rounds pause, resume and fork as any attempts do.
"""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from topoloom.engine.calls import faults, replies
from topoloom.engine.calls.budget import Stop
from topoloom.engine.program import ROUND, FixedPlan, Program
from topoloom.engine.run import children
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Ending, Outcome
from topoloom.engine.run.prompts import Given
from topoloom.errors import CallError, StoreError
from topoloom.loops import in_thread
from topoloom.nodes import ActiveNode, Plan, Repeat, Verifier, WorkerCall
from topoloom.nodes.naming import free_name
from topoloom.nodes.structure import analyze
from topoloom.nodes.typed import INPUT, load
from topoloom.record import Run, StepKey, StepResult, Verdict
from topoloom.workers import Request


def round_plan(node: Repeat) -> Plan:
    """The steps of one round. They may read the steps outside the loop that `node` needs."""
    shared = {"instruction", "needs", "output", "worker", "history", "max_output_tokens"}
    body = WorkerCall(id=free_name(None, ROUND, node.needs), **node.model_dump(include=shared))
    if node.judge is None:
        return Plan(name=node.id, nodes=(body,))
    judge = Verifier(
        id=free_name(None, "until", node.needs),
        worker=node.judge,
        instruction=node.criterion,
        of=body.id,
        needs=node.needs,
        retries=0,
    )
    return Plan(name=node.id, nodes=(body, judge))


async def repeat(context: Context, node: Repeat, request: Request) -> Outcome:
    """Run the rounds, or carry on with them."""
    from topoloom.engine.run import loop  # which runs the steps that come here

    program = _round_program(context.program, node)
    start = request.inputs[node.of] if node.of else request.input
    try:
        state = replies.read_output(request.item if node.over else start, program.input_type)
    except CallError as error:
        raise CallError(f"The loop cannot start from this state. {error}") from None
    results = map(context.log.results.__getitem__, context.log.running[context.key].reads)
    needs = {each.step: each for each in results if each.step in node.needs}
    given = {step: each.output for step, each in needs.items()}
    header = Run(
        input={free_name(None, "start", given): state, **given} if given else state,
        context=request.context,
        depth=context.log.header.depth,
    )
    child = children.below(context, program, request)
    await loop.open_run(child, children.child_header(context, child, header))
    await loop.decide(child, 0)
    await loop.close(child, await _rounds(child, node, needs, state, request.feedback))
    return children.outcome_of_run(child.log.header, None)


def _round_program(outer: Program, node: Repeat) -> Program:
    plan = round_plan(node)
    types = {name: kind for name, kind in outer.types.items() if name != INPUT}
    return dataclasses.replace(
        outer,
        name=node.id,
        policy=FixedPlan(plan),
        first_plan=plan,
        structure=analyze(plan),
        types=types | {INPUT: types[node.output]} if node.output else types,
        approve_plans=False,
        in_rounds=True,
    )


async def _rounds(
    context: Context, node: Repeat, needs: Mapping[str, StepResult], state: Any, feedback: str
) -> Ending:
    body, *judges = context.log.nodes[0].values()
    assert isinstance(body, WorkerCall)
    read, doubt = dict(needs), None
    for number in range(1, node.max_rounds + 1):
        given = Given(feedback, addressed=bool(feedback), state=(state,))
        result = read[body.id] = await _attempt(context, body, number, read, given)
        if not result.usable:
            return _stopped(result)
        state, verdict = result.output, None
        # A round that was cut short or never passed leaves its mark on every later state.
        if result.status != "done" and (doubt is None or result.status == "capped"):
            doubt = result
        for judge in judges:
            assert isinstance(judge, Verifier)
            shown = {**needs, body.id: result}
            ruling = await _attempt(context, judge, number, shown, Given(state=(state,)))
            read[judge.id] = ruling
            if ruling.verdict is None:
                return _stopped(ruling)
            verdict = ruling.verdict
        if node.until:
            try:
                verdict = await _ask_function(context, node.until, result)
            except Stop as stop:
                return Ending(stop.status, str(stop))
            except StoreError:
                raise
            except Exception as error:
                return Ending("failed", f"Round {number}: until= raised {faults.describe(error)}")
        if verdict and verdict.passed:
            break
        feedback = verdict.feedback if verdict else ""
    if verdict and not verdict.passed:
        why = f"Step {node.id!r} used all {node.max_rounds} rounds. Raise max_rounds."
        return Ending("limit", why, state)
    if doubt:
        return Ending("limit" if doubt.status == "capped" else "unverified", doubt.error, state)
    return Ending("answered", None, state)


async def _attempt(
    context: Context, node: ActiveNode, number: int, read: Mapping[str, StepResult], given: Given
) -> StepResult:
    from topoloom.engine.run.step import attempt  # which runs the step that comes here

    key = StepKey(0, node.id, None, number)
    if key in context.log.final:
        return context.log.results[key]
    return await attempt(context.at(key), node, read, given)


async def _ask_function(context: Context, name: str, last: StepResult) -> Verdict:
    function, state = context.program.functions[name], load(last.output, context.program.input_type)
    is_async = inspect.iscoroutinefunction(function)
    ruling = await (function(state) if is_async else in_thread(function, state))
    verdict = ruling if isinstance(ruling, Verdict) else Verdict(bool(ruling))
    # A round that was begun before a stop is finished, whatever the function says now.
    following = last.key._replace(attempt=last.key.attempt + 1)
    begun = following in context.log.results or following in context.log.children
    return Verdict(False) if begun and verdict.passed else verdict


def _stopped(result: StepResult) -> Ending:
    error = result.error and f"Round {result.key.attempt}: {result.error}"
    if result.status == "paused" or result.status == "over_budget" or result.status == "limit":
        return Ending(result.status, error)
    return Ending("failed", error)
