"""The event that each entry stands for, and the functions that are told of it."""

import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from topoloom.engine.journal.entries import Entry, planner_key
from topoloom.engine.journal.fold import RunLog
from topoloom.errors import InputError
from topoloom.record import Approval, Event

logger = logging.getLogger("topoloom")

Observer = Callable[[Event], object]

# What `stream` yields before its last event. An observer is told of every kind.
STREAMED = frozenset({"decided", "started", "token", "retry", "settled"})


def check_observers(given: Iterable[Observer] | None) -> tuple[Observer, ...]:
    if given is not None and not isinstance(given, Iterable):
        raise InputError("observers= takes a list of functions. Put this one in a list.")
    observers = tuple(given or ())
    for observer in observers:
        if not callable(observer) or inspect.iscoroutinefunction(observer):
            raise InputError(
                f"{observer!r:.80} cannot observe a run. Give a plain function of one Event; "
                "to reach async code, give a queue's put_nowait."
            )
    return observers


def tell(observers: Sequence[Observer], event: Event) -> None:
    """An observer that raises is logged, and costs neither the run nor the others anything."""
    for observer in observers:
        try:
            observer(event)
        except Exception:
            logger.exception("An observer raised on the event %r", event.kind)


def event_of(entry: Entry, root: RunLog, cursor: int) -> Event | None:
    """The event for an entry that `root` has just applied."""
    log, path = root.at(entry.path), entry.path
    details: dict[str, Any]
    if entry.kind == "started":
        details = {"kind": "started", "key": entry.key, "time": entry.started}
    elif entry.kind == "settled":
        result = log.complete(entry.result)
        details = {"kind": "settled", "key": result.key, "result": result, "time": result.ended}
    elif entry.kind == "charged":
        kind = "reserved" if entry.call.status == "running" else "call"
        details = {"kind": kind, "key": entry.key, "call": entry.call, "time": entry.call.ended}
    elif entry.kind == "tool":
        used = entry.tool_call
        details = {"kind": "tool", "key": entry.key, "tool_call": used, "time": used.ended}
    elif entry.kind == "opened":
        details = {"kind": "opened", "run": log.header, "time": entry.run.started}
    elif entry.kind == "closed":
        kind = "closed" if path else "finished"
        details = {"kind": kind, "run": log.snapshot(), "time": entry.ended}
    elif entry.kind == "decided" and (not entry.approval or _is_edit(entry.approval)):
        key = planner_key(entry.turn)
        details = {"kind": "decided", "key": key, "decision": entry.decision, "time": entry.decided}
    elif entry.kind == "asked":
        approval = entry.approval
        details = {"kind": "approval", "key": entry.key, "approval": approval, "time": entry.time}
    elif entry.kind == "replied" and (asked := root.asked.get(entry.approval_id)):
        path, approval = asked.path, asked.approval.model_copy(update={"reply": entry.reply})
        details = {"kind": "replied", "key": asked.key, "approval": approval, "time": entry.time}
    else:
        return None
    spent = round(root.spent_usd, 12)
    return Event(path=path, cost_usd=spent, run_id=root.header.id, cursor=cursor, **details)


def _is_edit(approval: Approval) -> bool:
    return approval.reply is not None and approval.reply.action == "edit"
