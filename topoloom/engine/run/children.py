"""Child runs: a graph or an orchestrator as a worker, a router's answer, and a self-call.

A child run writes to its parent's journal, under the key of the step that started it. It spends
from its parent's budget, and is held by its own limits as well.
"""

import asyncio
import dataclasses
from typing import Any

from pydantic import TypeAdapter

from topoloom.engine.calls import replies
from topoloom.engine.journal.entries import planner_key
from topoloom.engine.options import limits_within
from topoloom.engine.program import Program
from topoloom.engine.run import prompts
from topoloom.engine.run.context import Context, ledger_of
from topoloom.engine.run.outcome import Ending, Outcome
from topoloom.errors import CallError
from topoloom.nodes import ActiveNode, SelfCall, Subtask, as_json, as_text
from topoloom.record import Run
from topoloom.workers import Request, Worker

Output = TypeAdapter[Any] | None


async def delegate(
    context: Context, node: ActiveNode, team: Worker, request: Request, output: Output
) -> Outcome:
    """Have a graph or an orchestrator answer the prompt, under the worker's limits and its own."""
    from topoloom.engine.run.loop import abandon  # which runs the steps that come here

    child = _with_own_limits(below(context, team.client.program(), request))
    async with team.limiter.slot():
        await team.limiter.wait_turn()
        try:
            async with asyncio.timeout(team.timeout):
                if child.program.input_type or context.program.in_rounds:
                    outcome = await _answer_data(context, child, node, request, output)
                else:
                    outcome = await _answer_prompt(context, child, request, output)
        except TimeoutError:
            error = f"Worker {team.name!r} timed out; its limit is {team.timeout:g} s."
            await abandon(child, Ending("limit", error))
            return Outcome("failed", error=f"{error} Raise its timeout=.")
    own_limit = child.ledgers is not context.ledgers and child.ledgers[0].refused
    if team.fallback and own_limit and outcome.status in ("over_budget", "limit"):
        return outcome._replace(status="failed")
    return outcome


async def route(context: Context, node: Subtask, request: Request, output: Output) -> Outcome:
    """Have the router answer a subtask, with the workers that are capable of it."""
    child = below(context, context.program.routed(node.capabilities), request)
    return await _answer_prompt(context, child, request, output)


async def recurse(context: Context, node: SelfCall, request: Request, output: Output) -> Outcome:
    """Run the same graph or policy on a smaller input. Only this counts toward the depth."""
    subject: Any = request.prompt
    # With nothing to word it, the smaller input keeps its shape: a list stays a list.
    if not node.instruction and node.over:
        subject = as_json(request.item)
    elif not node.instruction and len(request.inputs) == 1:
        (subject,) = request.inputs.values()
    depth, program = context.log.header.depth, context.program
    if depth >= context.limits.max_depth:
        error = (
            f"Recursion reached its limit, at depth {depth}. Raise max_depth, or stop it sooner."
        )
        return Outcome("limit", error=error) if output else Outcome("capped", subject, error)
    if program.structure is None:
        program = dataclasses.replace(program, first_plan=None)
    if program.input_type:
        subject = _fitted(subject, program)
    header = Run(input=subject, context=request.context, depth=depth + 1)
    return await _run(context, below(context, program, request), header, output)


def below(context: Context, program: Program, request: Request) -> Context:
    """The context of a step's child run."""
    return context._replace(
        # A graph's steps say for themselves whether they read the conversation.
        history=context.history if program.is_graph or request.history else (),
        key=planner_key(0),
        final=False,
        fork=context.fork and context.fork.below(context.key),
        path=(*context.path, context.key),
        log=context.log.children[context.key],
        program=program,
    )


def _with_own_limits(child: Context) -> Context:
    own, depth = child.program.limits, child.journal.log.at(child.path[:-1]).header.depth
    child = child._replace(limits=limits_within(child.limits, own, depth))
    if not own.model_fields_set & {"budget_usd", "max_calls"}:
        return child
    ledger = ledger_of(child.log, own, owner=f'the child run "{child.program.name}"')
    return child._replace(
        ledgers=(ledger, *child.ledgers),
        accounts=(ledger, *child.accounts),
        capped=child.capped or ledger.cap_usd is not None,
    )


async def _answer_prompt(
    context: Context, child: Context, request: Request, output: Output
) -> Outcome:
    # The run's context stays a context, if the prompt began with it.
    prompt = request.prompt.removeprefix(f"{request.context}\n\n")
    passage = request.context if prompt != request.prompt else ""
    if output is not None:
        prompt = f"{prompt}\n\n{prompts.format_request(output)}"
    header = Run(input=prompt, context=passage, depth=context.log.header.depth)
    return await _run(context, child, header, output)


async def _answer_data(
    context: Context, child: Context, node: ActiveNode, request: Request, output: Output
) -> Outcome:
    """Give a graph what the step reads, as data. The rest of what it was given is its context."""
    over, others = getattr(node, "over", None), dict(request.inputs)
    subject: Any
    if request.instruction:
        subject, others = request.prompt.removeprefix(f"{request.context}\n\n"), {}
    elif over:
        subject = as_json(request.item)
    elif node.kind == "verify":
        subject = others.pop(node.of)
    elif context.program.in_rounds or not node.inputs:
        subject = request.input
    else:
        subject, others = others.popitem()[1] if len(node.inputs) == 1 and others else others, {}
    if request.feedback and not request.instruction:
        others[prompts.SENT_BACK] = request.feedback
    sections = (prompts.section(title, as_text(each)) for title, each in others.items())
    header = Run(
        input=_fitted(subject, child.program),
        context="\n\n".join(filter(None, [request.context, *sections])),
        depth=context.log.header.depth,
    )
    return await _run(context, child, header, output)


def _fitted(subject: Any, program: Program) -> Any:
    try:
        return replies.read_output(subject, program.input_type)
    except CallError as error:
        raise CallError(f"Graph {program.name!r} cannot take this input. {error}") from None


def child_header(context: Context, child: Context, header: Run) -> Run:
    run_id = f"{context.journal.log.header.id}/{context.address}"
    # Only a policy reads the conversation from its record, so no other child keeps a copy.
    history = () if child.program.is_graph else child.history
    return header.model_copy(update={"id": run_id, "history": history})


async def _run(context: Context, child: Context, header: Run, output: Output) -> Outcome:
    from topoloom.engine.run.loop import drive  # which runs the steps that come here

    return outcome_of_run(await drive(child, child_header(context, child, header)), output)


def outcome_of_run(run: Run, output: Output) -> Outcome:
    if run.status == "limit" and run.answer is not None:
        return Outcome("capped", replies.read_output(run.answer, output), run.error)
    if run.status == "answered" or run.status == "unverified":
        answer = replies.read_output(run.answer, output)
        return Outcome("done" if run.status == "answered" else "unverified", answer, run.error)
    return Outcome(run.status, error=run.error)
