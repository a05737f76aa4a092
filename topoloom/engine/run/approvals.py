"""Waiting for a person: before a step runs, before its result is used, or before a plan runs."""

import time
from typing import Any, Literal

from topoloom.engine.calls import replies
from topoloom.engine.journal.entries import Asked, Replied
from topoloom.engine.run import prompts, work
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Outcome, rejection
from topoloom.errors import CallError
from topoloom.nodes.steps import Work
from topoloom.record import Approval
from topoloom.workers import Request, Worker


async def approval_of(
    context: Context, subject: Literal["prompt", "result", "plan"], value: Any
) -> Approval:
    """The approval that this step or plan waits for, with a person's reply if there is one yet."""
    approval = Approval(id=context.address, subject=subject, value=value)
    given = context.journal.log.replies
    carried = context.fork and context.fork.reply(context.key, approval)
    if carried and approval.id not in given:
        await context.journal.write(
            Replied(approval_id=approval.id, reply=carried, time=time.time())
        )
    return approval.model_copy(update={"reply": given.get(approval.id)})


async def announce(context: Context, approval: Approval) -> None:
    """Put an approval that waits in the journal, unless an earlier start of the run did."""
    known = context.journal.log.asked.get(approval.id)
    if approval.reply is None and (known is None or known.approval != approval):
        entry = Asked(path=context.path, key=context.key, approval=approval, time=time.time())
        await context.journal.write(entry)


async def perform_approved(
    context: Context, node: Work, worker: Worker | None, request: Request
) -> Outcome:
    """Do the work of a step that has `approve`, as far as a person has let it go."""
    if node.approve == "before":
        approval = await approval_of(context, "prompt", request.prompt)
        if approval.reply is None or approval.reply.action == "reject":
            return _held(Outcome("paused"), approval)
        if approval.reply.action == "edit":
            request = prompts.with_edit(request, node, approval.reply.value)
        return (await work.perform(context, node, worker, request))._replace(approval=approval)

    outcome = _before_the_pause(context) or await work.perform(context, node, worker, request)
    if outcome.status not in ("done", "unverified"):
        return outcome
    approval = await approval_of(context, "result", outcome.output)
    if approval.reply is None or approval.reply.action == "reject":
        return _held(outcome, approval)
    if approval.reply.action == "approve":
        return outcome._replace(approval=approval)
    try:
        output = replies.read_output(approval.reply.value, work.output_type(context, node))
    except CallError as error:
        waiting = _held(outcome, approval.model_copy(update={"reply": None}))
        return waiting._replace(error=f"The edit was not used. {error} Reply again.")
    return outcome._replace(approval=approval, output=output)


def _before_the_pause(context: Context) -> Outcome | None:
    """The work that a step had done when it paused. Its approval holds the result."""
    earlier = context.log.results.get(context.key)
    if earlier is None or earlier.approval is None:
        return None
    child = context.log.children.get(context.key)
    return Outcome(
        "unverified" if child and child.header.status == "unverified" else "done",
        earlier.approval.value,
        worker=earlier.worker,
        choice=earlier.choice,
        reused=earlier.reused,
    )


def _held(outcome: Outcome, approval: Approval) -> Outcome:
    if approval.reply is None:
        return outcome._replace(status="paused", output=None, approval=approval)
    error = rejection(approval)
    return outcome._replace(status="rejected", output=None, approval=approval, error=error)
