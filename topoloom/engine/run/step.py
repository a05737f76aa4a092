"""One attempt at a step, from its inputs to its saved result."""

import functools
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from topoloom.engine.calls import interrupts, replies
from topoloom.engine.calls.stored_digests import find_stored_digest
from topoloom.engine.journal.definitions import matches_digest, may_be_recompiled, tag_definition
from topoloom.engine.journal.entries import Settled, Started
from topoloom.engine.run import approvals, prompts, work
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Outcome, outcome_of_error
from topoloom.engine.run.prompts import Given
from topoloom.errors import CallError, StoreError
from topoloom.loops import gather
from topoloom.nodes import ActiveNode, as_json, as_text
from topoloom.nodes.base import digest
from topoloom.nodes.steps import Work
from topoloom.record import StepKey, StepResult, StepStatus
from topoloom.record.run import FAILED
from topoloom.workers import Request, Worker

# Of a fan-out's items, the first status here that any has is the whole step's.
_WORST_FIRST: tuple[StepStatus, ...] = (
    "paused",
    "over_budget",
    "limit",
    "failed",
    "rejected",
    "capped",
    "unverified",
)


async def attempt(
    context: Context,
    node: ActiveNode,
    read: Mapping[str, StepResult],
    given: Given,
    *,
    last_try: bool = False,
) -> StepResult:
    """Do the step, or one item of it, and save the result.

    Args:
        read: The results that it waited for, by step id.
        last_try: It is a verifier with no retries left, whose fail is `unverified`.
    """
    key, started, prompt, worker = context.key, time.time(), "", None
    reads = tuple([parent.key for parent in read.values()])
    earlier = context.log.results.get(key)
    await context.journal.write(Started(path=context.path, key=key, reads=reads, started=started))
    try:
        if node.kind != "verify" and node.over and key.item is None:
            outcome = await _fan_out(context, node, node.over, read, given)
        else:
            if node.kind == "repeat":  # its instruction and its needs are for each round
                shown = node.model_copy(update={"instruction": "", "needs": ()})
                request = prompts.compose(context, shown, read, given)
            else:
                request = prompts.compose(context, node, read, given)
            prompt, worker = request.prompt, work.assigned_worker(context, node)
            if drafts := context.journal.drafts:
                drafts.begin((*context.path, key), prompt)
            if context.fork:
                context = _with_twin(context, node, worker, request, reads)
            if node.kind != "verify" and node.approve:
                outcome = await approvals.perform_approved(context, node, worker, request)
            else:
                outcome = await work.perform(context, node, worker, request)
    except StoreError:
        raise
    except Exception as error:
        outcome = outcome_of_error(error)

    if outcome.worker is None and (node.kind == "call" or node.kind == "verify"):
        outcome = outcome._replace(worker=node.worker)
    if last_try and outcome.verdict and not outcome.verdict.passed:
        outcome = outcome._replace(status="unverified")
    asked, ended, definition = outcome.approval, time.time(), None
    if asked and asked.subject == "prompt" and asked.reply and asked.reply.action == "edit":
        prompt = as_text(asked.reply.value)
    if asked and asked.subject == "result" and earlier and earlier.approval:
        started, ended = earlier.started, earlier.ended  # the work was done before the pause
    elif context.journal.append:
        definition = _definition(context, node, worker, outcome)
    if key in context.log.held:
        outcome = outcome._replace(asked=interrupts.asked_so_far(context, outcome.asked))
    result = outcome.as_result(key, reads, prompt, started, ended)
    await context.journal.write(Settled(path=context.path, result=result, definition=definition))
    for approval in (asked, *outcome.asked) if asked else outcome.asked:
        await approvals.announce(context, approval)
    return result


async def _fan_out(
    context: Context,
    node: Work,
    over: str,
    read: Mapping[str, StepResult],
    given: Given,
) -> Outcome:
    log, source = context.log, context.typed(over, read[over].output)
    items = replies.read_list(dict(source) if isinstance(source, BaseModel) else source)
    if len(items) > node.max_items:
        raise CallError(
            f"{over!r} gave {len(items):,} items, and the limit is {node.max_items:,}. "
            "Raise max_items."
        )
    rejected = given.rejected
    same_length = isinstance(rejected, list) and len(rejected) == len(items)

    async def one(index: int) -> StepResult:
        key = context.key._replace(item=index)
        if key in log.final:
            return log.results[key]
        own = given._replace(item=items[index], rejected=rejected[index] if same_length else None)
        return await attempt(context.at(key), node, read, own)

    results = await gather(map(one, range(len(items))), context.journal.catch_up)
    if node.on_error == "skip":  # if every item failed, so does the step
        results = [result for result in results if result.status not in FAILED] or results
    worst = next((r for status in _WORST_FIRST for r in results if r.status == status), None)
    outputs = [result.output for result in results]
    if worst is None:
        return Outcome("done", outputs, reused=bool(results) and all(r.reused for r in results))
    status = "failed" if worst.status == "rejected" else worst.status
    error = worst.error and f"Item {worst.key.item}: {worst.error}"
    return Outcome(status, outputs if worst.usable else None, error)


def _with_twin(
    context: Context,
    node: ActiveNode,
    worker: Worker | None,
    request: Request,
    reads: tuple[StepKey, ...],
) -> Context:
    """In a fork, find the old run's attempt at the same work, and see if anything has changed."""
    assert context.fork is not None
    old, log = context.fork.old, context.log
    twin = old.find(log, context.key, request.prompt, as_json(request.item))
    unchanged = bool(twin and old.same_attachments(log) and old.has_same_output_type(twin, node))
    if getattr(node, "history", False) or request.history:
        unchanged &= context.history == context.fork.history
    if twin and worker and worker.kind != "team":
        if any(each.kind == "function" for each in worker.with_fallbacks()):
            unchanged &= old.same_data(twin, log, reads)
        unchanged = unchanged and _is_same_worker(context, node, worker, request, twin)
    return context._replace(fork=context.fork.at_step(node.id, twin, unchanged))


def _is_same_worker(
    context: Context, node: ActiveNode, worker: Worker, request: Request, old_attempt: StepResult
) -> bool:
    """Return whether `worker` counts as the one that made `old_attempt`."""
    assert context.fork is not None
    old_log, definitions = context.fork.old.log, _definitions(context, node, worker)
    has_same_name = old_attempt.worker in definitions and old_attempt.key not in old_log.children
    if (stored := old_log.definitions.get(old_attempt.key)) is None:  # version 1 has only names
        return has_same_name
    digests = [*definitions.values()]
    if matches_digest(stored, digests[-1:] if old_attempt.status == "failed" else digests):
        return True
    calls = old_log.calls.get(old_attempt.key, {}).values()
    if not (has_same_name and may_be_recompiled(stored, [*worker.with_fallbacks()], calls)):
        return False
    if _has_changed_request(context, node, worker, request, old_attempt):
        return False
    # Running unchanged code again would repeat its side effects, which cannot be undone.
    if context.fork.at_step(node.id, old_attempt, unchanged=True).work():
        warnings.warn(
            f"The fork reuses step {node.id!r} without comparing its code, since the old run may "
            "come from another version of Python. If the code has changed, name the step in redo=.",
            stacklevel=1,
        )
    return True


def _has_changed_request(
    context: Context, node: ActiveNode, worker: Worker, request: Request, old_attempt: StepResult
) -> bool:
    """Return whether a model is now sent another role or other tools than in `old_attempt`."""
    assert context.fork is not None
    digests = context.fork.old.log.saved_replies.get(old_attempt.key)
    # A function's request is not stored, and an edited prompt is not the one in `request`.
    if not digests or worker.kind != "chat" or old_attempt.prompt != request.prompt:
        return False
    output, tools = work.output_type(context, node), prompts.tools_of(worker, node)
    return not any(
        find_stored_digest(prompts.addressed_to(candidate, request, node, output, tools), digests)
        for candidate in worker.with_fallbacks()
    )


def _definition(context: Context, node: ActiveNode, worker: Worker | None, outcome: Outcome) -> str:
    if worker is None or worker.kind == "team":
        return "several"  # its items, or the steps of its child run, have their own
    definitions = _definitions(context, node, worker)
    # A failure was the work of every fallback.
    last = [*definitions][-1] if outcome.status == "failed" else outcome.worker
    return tag_definition(definitions.get(last or worker.name, definitions[worker.name]))


def _definitions(context: Context, node: ActiveNode, worker: Worker) -> dict[str, str]:
    """For the worker and each fallback, a digest of it, those before it, and the output type."""
    so_far, definitions = _schema(work.output_type(context, node)), {}
    for each in worker.with_fallbacks():
        so_far = definitions[each.name] = digest(so_far, each.definition)
    return definitions


@functools.lru_cache(maxsize=1_024)
def _schema(output: TypeAdapter[Any] | None) -> str:
    with suppress(PydanticUserError):  # a type for functions alone may have no JSON schema
        return digest(output and output.json_schema())
    return ""
