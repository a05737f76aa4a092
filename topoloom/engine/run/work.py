"""What each kind of step does, once its request is ready."""

from typing import Any

from pydantic import TypeAdapter

from topoloom.engine.calls import replies, tool_loop, typed_reply
from topoloom.engine.run import children, prompts, rounds
from topoloom.engine.run.context import Context, current
from topoloom.engine.run.outcome import Outcome, outcome_of_error
from topoloom.errors import CallError, StoreError
from topoloom.nodes import ActiveNode, Subtask, Verifier
from topoloom.record import Choice, StepStatus
from topoloom.workers import Request, Worker


def assigned_worker(context: Context, node: ActiveNode) -> Worker | None:
    """Who does a step. None for a self-call, a repeat, and for a subtask that a router answers."""
    program = context.program
    if node.kind == "call" or node.kind == "verify":
        return program.workers[node.worker]
    if node.kind != "subtask" or program.router is not None:
        return None
    # Of the capable, prefer one that can also take in the run's attachments.
    media = {each.modality for each in context.attachments}
    able = program.capable(node.capabilities)
    return min(able, key=lambda each: len(media - set(each.info.capabilities)))


def output_type(context: Context, node: ActiveNode) -> TypeAdapter[Any] | None:
    return context.program.types[node.output] if node.kind != "verify" and node.output else None


async def perform(
    context: Context, node: ActiveNode, worker: Worker | None, request: Request
) -> Outcome:
    """Do the work. Whatever it asks, and any run that it starts, is charged to this step."""
    inside = current.set(context)
    try:
        if node.kind == "recurse":
            return await children.recurse(context, node, request, output_type(context, node))
        if node.kind == "repeat":
            return await rounds.repeat(context, node, request)
        if worker is None:
            assert isinstance(node, Subtask)
            return await children.route(context, node, request, output_type(context, node))
        outcome = _from_fork(context, worker) or await _by(worker, context, node, request)
        if node.kind == "subtask":
            return outcome._replace(choice=Choice(chosen=(worker.name,)))
        return outcome
    except StoreError:
        raise
    except Exception as error:
        return outcome_of_error(error)
    finally:
        current.reset(inside)


def _from_fork(context: Context, worker: Worker) -> Outcome | None:
    # A child run is forked in its turn, so that an edit inside it is seen.
    old = context.fork.work() if context.fork and worker.kind != "team" else None
    if old is None:
        return None
    names = [each.name for each in worker.with_fallbacks()]
    name = old.worker if old.worker in names else worker.name
    status: StepStatus = "failed" if old.status == "failed" else "done"
    return Outcome(status, old.output, old.error, name, old.verdict, reused=True)


async def _by(worker: Worker, context: Context, node: ActiveNode, request: Request) -> Outcome:
    if worker.kind == "team":
        return await _by_team(worker, context, node, request)
    output = output_type(context, node)
    tools = prompts.tools_of(worker, node)  # a fallback carries on with the same
    talk = tool_loop.Conversation(
        lambda each: prompts.addressed_to(each, request, node, output, tools)
    )
    if node.kind == "verify":
        response = await tool_loop.converse(context, worker, talk)
        return _ruling(response.worker, response.reply, node, request)
    name, result = await typed_reply.obtain(context, worker, talk, output)
    return Outcome("done", result, None, name)


async def _by_team(team: Worker, context: Context, node: ActiveNode, request: Request) -> Outcome:
    outcome = await children.delegate(context, node, team, request, output_type(context, node))
    if node.kind == "verify" and outcome.status in ("unverified", "capped"):
        outcome = Outcome("failed", error=outcome.error)
    if outcome.status == "failed" and team.fallback:
        context.notify("retry", text=outcome.error or "")
        try:
            return await _by(team.fallback, context, node, request)
        except CallError as error:
            raise CallError(f"{outcome.error} Then: {error}") from None
    if node.kind == "verify" and outcome.status == "done":
        return _ruling(team.name, outcome.output, node, request)
    return outcome._replace(worker=team.name)


def _ruling(worker: str, reply: Any, node: Verifier, request: Request) -> Outcome:
    verdict = replies.read_verdict(reply)
    return Outcome("done", request.inputs[node.of], worker=worker, verdict=verdict)
