"""Waiting for a person in the middle of a step: for a tool call, or in LangGraph's `interrupt()`.

The step pauses, and runs again once there is a reply. What it had paid for is saved, so it comes
back to the same place at no cost, and finds the reply there by its scope.
"""

import itertools
import time
from collections.abc import Coroutine, Sequence
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.errors import GraphInterrupt

from topoloom.engine.calls import json_replies
from topoloom.engine.journal.entries import Held, Replied
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Paused, Rejected, rejection
from topoloom.errors import CallError
from topoloom.nodes import as_json
from topoloom.record import Approval

# LangGraph's own keys, which `interrupt()` reads.
_SCRATCHPAD, _SEND = "__pregel_scratchpad", "__pregel_send"
CONFIG_KEYS = frozenset({_SCRATCHPAD, _SEND, "checkpoint_ns"})


async def held(context: Context, scope: str) -> Sequence[Held]:
    """What the step has asked in this scope, in order. A fork takes over the old run's."""
    if context.fork and scope not in context.log.held.get(context.key, ()):
        for old in context.fork.held(scope):
            asked = old.approval
            entry = await hold(context, scope, asked.subject, asked.value, old.state)  # type: ignore[arg-type]
            if reply := context.fork.given.get(asked.id):
                carried = Replied(approval_id=entry.approval.id, reply=reply, time=time.time())
                await context.journal.write(carried)
    return tuple(context.log.held.get(context.key, {}).get(scope, ()))


async def hold(
    context: Context,
    scope: str,
    subject: Literal["tool", "interrupt"],
    value: Any,
    state: dict[str, Any] | None = None,
) -> Held:
    """Note a new question, under an id such as `reply@refund` or `ask@interrupt#2`."""
    if context.journal.append is None:
        raise CallError(
            "It waits for a person, so the run needs somewhere to wait. "
            'Pass store="runs.db", or compile it with a checkpointer.'
        )
    stem = f"{context.address}@{value['name'] if subject == 'tool' else subject}"
    names = itertools.chain([stem], (f"{stem}#{number}" for number in itertools.count(2)))
    free = next(name for name in names if name not in context.log.held_ids[context.key])
    approval = Approval(id=free, subject=subject, value=as_json(value, fallback=str))
    entry = Held(path=context.path, key=context.key, scope=scope, approval=approval, state=state)
    await context.journal.write(entry)
    return entry


def with_reply(context: Context, entry: Held) -> Approval:
    reply = context.journal.log.replies.get(entry.approval.id)
    return entry.approval.model_copy(update={"reply": reply})


def as_data(edit: Any) -> Any:
    """An edit of a tool's arguments. From the command line, it comes as JSON text."""
    return next(json_replies.whole_value(edit), edit) if isinstance(edit, str) else edit


def unusable(entry: Held, why: str) -> Paused:
    """Ask again, since the reply does not fit."""
    return Paused(entry.approval, problem=f"The reply was not used: {why}. Reply again.")


def asked_so_far(context: Context, waiting: Sequence[Approval]) -> tuple[Approval, ...]:
    """For a step's record: its questions that have replies, and those that it waits for."""
    open_ = {approval.id: approval for approval in waiting}
    entries = itertools.chain.from_iterable(context.log.held[context.key].values())
    asked = (open_.get(entry.approval.id) or with_reply(context, entry) for entry in entries)
    return tuple(approval for approval in asked if approval.reply or approval.id in open_)


def returned(approval: Approval) -> Any:
    """What `interrupt()` returns for a reply: the edit's value, or True."""
    if approval.reply is None:
        raise Paused(approval)
    if approval.reply.action == "reject":
        raise Rejected(rejection(approval))
    return approval.reply.value if approval.reply.action == "edit" else True


async def answering[T](context: Context, scope: str, work: Coroutine[Any, Any, T]) -> T:
    """Await user code, in which each `interrupt()` returns its reply or pauses the step."""
    earlier = await held(context, scope) if context.log.held or context.fork else ()
    try:
        values = [returned(with_reply(context, entry)) for entry in earlier]
    except Paused, Rejected:
        work.close()
        raise
    config = var_child_runnable_config.get()
    own = _with_replies(config or {}, values) if config or values else _NO_REPLIES
    outside = var_child_runnable_config.set(own)
    try:
        return await work
    except GraphInterrupt as interrupt:
        value = next((each.value for each in interrupt.args[0]), None)
        raise Paused((await hold(context, scope, "interrupt", value)).approval) from None
    finally:
        var_child_runnable_config.reset(outside)


def _with_replies(config: RunnableConfig, values: list[Any]) -> RunnableConfig:
    around = config.get("configurable", {})
    outer = around.get(_SCRATCHPAD)
    pad = PregelScratchpad(
        step=outer.step if outer else 0,
        stop=outer.stop if outer else 0,
        call_counter=outer.call_counter if outer else lambda: 0,
        interrupt_counter=itertools.count().__next__ if values else lambda: 0,
        get_null_resume=lambda consume: None,
        resume=values,
        # A count would move a graph that the code invokes twice to another checkpoint namespace.
        subgraph_counter=outer.subgraph_counter if outer else lambda: 0,
    )
    # The replies are in our journal, so a graph around the run is not sent them to keep.
    configurable = {"checkpoint_ns": "", **around, _SCRATCHPAD: pad, _SEND: lambda writes: None}
    return {**config, "configurable": configurable}


_NO_REPLIES = _with_replies({}, [])
