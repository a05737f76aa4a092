"""A run inside a user's LangGraph, as the nodes of one `invoke` or `stream` call share it.

LangGraph saves nothing of a node that interrupts or dies, so entries go straight to the
checkpointer, in a segment for each superstep. The state lists the segments that lead up to it, so
going back to an old checkpoint also goes back in the journal.
"""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.types import interrupt
from pydantic import ValidationError

from topoloom.engine.journal.entries import Marked, Replied
from topoloom.engine.journal.observers import STREAMED, Observer
from topoloom.engine.journal.writer import Journal
from topoloom.engine.langgraph.state import State
from topoloom.engine.langgraph.updates import apply_updates
from topoloom.engine.options import header_from
from topoloom.engine.program import Program
from topoloom.engine.run import loop
from topoloom.engine.run.context import Context
from topoloom.engine.run.execution import Execution
from topoloom.engine.run.outcome import Ending
from topoloom.engine.stores.cache import CacheStore
from topoloom.engine.stores.checkpointer import CheckpointStore
from topoloom.engine.stores.threads import CheckpointThread, turn_of, window
from topoloom.errors import InputError, StoreError
from topoloom.nodes import as_json, as_text
from topoloom.record import Approval, Event, Reply

SAVER = "__pregel_checkpointer"  # LangGraph's own key, for a graph's or an inherited checkpointer
RUNTIME = "__pregel_runtime"

_HOW_TO_REPLY = (
    'Resume with "approve", "reject" or {"action": "edit", "value": ...}. '
    "If several approvals are listed, give a dict of such replies by approval id. "
    "Any other value is what an interrupt() returns."
)


class Invocation:
    """The run is restored by the first node that is called, and stays in memory for the rest."""

    context: Context

    def __init__(
        self,
        program: Program,
        cache: CacheStore | None,
        observers: Sequence[Observer],
        max_concurrency: int | None,
        deps: Any,
    ) -> None:
        self._program, self._cache, self._observers = program, cache, observers
        self._max_concurrency, self._deps = max_concurrency, deps
        self._conversation: CheckpointThread | None = None
        self._checkpoint = ""
        self._restored: asyncio.Future[None] | None = None

    async def enter(self, state: State, config: RunnableConfig, *, new_run: bool = False) -> None:
        """Called by each node first, so that entries go to its superstep's segment."""
        here = config["configurable"]
        checkpoint = here["checkpoint_map"][here["checkpoint_ns"].rpartition("|")[0]]
        if self._restored is None or new_run:
            self._checkpoint = checkpoint
            self._restored = asyncio.ensure_future(self._restore(state, here, new_run))
        await asyncio.shield(self._restored)
        if checkpoint != self._checkpoint:
            self._checkpoint = checkpoint
            self.context.log.questions.clear()
            if store := _segment(here, checkpoint):
                self.context.journal.append = functools.partial(store.append, _thread(here))

    async def _restore(self, state: State, here: dict[str, Any], new_run: bool) -> None:
        journal, thread = Journal(), _thread(here)
        if not new_run:
            old = state["topoloom_journal"]
            journal.restore(old[place] for place in sorted(old))
            for checkpoint in state["topoloom_segments"]:
                if checkpoint != self._checkpoint and (store := _segment(here, checkpoint)):
                    journal.restore(await store.read(thread))
            journal.log.questions.clear()  # LangGraph counts interrupts anew in each superstep
        if store := _segment(here, self._checkpoint):
            journal.restore(await store.read(thread))
            journal.append = functools.partial(store.append, thread)
        if journal.log.header.id and not self._program.carries_on(journal.log):
            raise StoreError(
                f"The run in thread {thread!r} was started with another graph, policy or pool. "
                "Give the same one to carry on, or use a new thread_id."
            )
        if self._cache:
            await self._cache.check()
        self.context = Context.of_top_run(
            journal,
            self._program,
            self._program.limits,
            cache=self._cache,
            max_concurrency=self._max_concurrency,
        )
        journal.observers = self._observers
        # A graph inside another has a new state each time, so its turns are kept beside it.
        if self._program.reads_history and here.get(SAVER) and (outer := outer_nodes(here)[:-1]):
            self._conversation = CheckpointThread(here[SAVER], thread, "/".join(outer))
        if not journal.log.header.id:
            await self._open(state, decide=not new_run)
        given = self._deps, getattr(here.get(RUNTIME), "context", None), self.context.deps
        deps = next((each for each in given if each is not None), None)
        self.context = self.context._replace(history=journal.log.header.history, deps=deps)
        if not new_run:
            await apply_updates(self.context, state)
        journal.observers = (*self._observers, _to_custom_stream)

    async def _open(self, state: State, decide: bool) -> None:
        if "input" not in state:
            raise InputError('The state has no "input". Invoke the graph with {"input": ...}.')
        context = self.context
        self._program.prepare(capped=context.capped, durable=context.journal.append is not None)
        passage = as_text(state.get("context") or "")
        header = header_from(state["input"], {"context": passage}, self._program.input_type)
        turns = self._program.max_history
        history: Sequence[dict[str, str]] = state.get("topoloom_history", ())
        if self._conversation:
            history = await self._conversation.history(turns)
        await loop.open_run(context, header.model_copy(update={"history": window(history, turns)}))
        if decide and self._program.structure:  # `update_state` has begun it past its first node
            unheld = dataclasses.replace(self._program, approve_plans=False)
            await loop.decide(context._replace(program=unheld), 0)

    @functools.cached_property
    def execution(self) -> asyncio.Future[Execution]:
        """A graph's one plan in progress."""

        async def restore() -> Execution:
            # LangGraph does not call a finished node again, so those are replayed from the journal.
            execution = loop.begin_turn(self.context, 0)
            for step in execution.structure.nodes:
                if step in self.context.log.finished:
                    await execution.settle(step)
            return execution

        return asyncio.ensure_future(restore())

    def update(self, **shown: Any) -> dict[str, Any]:
        """A node's update, which also adds this superstep's segment to the journal."""
        return {**shown, "topoloom_segments": {self._checkpoint: True}}

    async def close(self, ending: Ending) -> dict[str, Any]:
        """End the run, and give the graph's output."""
        await loop.close(self.context, ending)
        run = self.context.log.snapshot().model_dump(mode="json")
        output = {"answer": run["answer"], "status": run["status"], "run": run}
        header = self.context.log.header
        if self._conversation:
            await self._conversation.add(header)
        elif self._program.converses:
            output["topoloom_history"] = [*header.history, *turn_of(header)]
        return output

    async def pause(self, node: str, approval_ids: Collection[str]) -> NoReturn:
        """Interrupt the graph to ask for these approvals."""
        waiting = self.context.log.waiting()
        asked = [waiting[each].model_dump(mode="json", exclude={"reply"}) for each in approval_ids]
        question = {"approvals": asked, "how": _HOW_TO_REPLY}
        await self.context.journal.write(Marked(node=node, question=question))
        interrupt(question)
        raise AssertionError("LangGraph answered an interrupt that had not been raised")

    async def take_replies(self, node: str) -> None:
        """Repeat a node's interrupts in order, as LangGraph requires, and store their replies.

        A reply that cannot be read changes nothing, so the node asks again.
        """
        log = self.context.log
        for question in log.questions.get(node, ()):
            ids = [approval["id"] for approval in question["approvals"]]
            given, waiting = interrupt(question), log.waiting()
            by_id = given if isinstance(given, dict) and given.keys() <= set(ids) else {}
            for key, value in (by_id or dict.fromkeys(ids if len(ids) == 1 else (), given)).items():
                if key in waiting and (reply := _read_reply(value, waiting[key])):
                    entry = Replied(approval_id=key, reply=reply, time=time.time())
                    await self.context.journal.write(entry)


def _segment(here: dict[str, Any], checkpoint: str) -> CheckpointStore | None:
    return CheckpointStore(here[SAVER], f"topoloom-{checkpoint}") if here.get(SAVER) else None


def _thread(here: dict[str, Any]) -> str:
    return str(here.get("thread_id"))


def outer_nodes(here: dict[str, Any]) -> list[str]:
    """The names of the nodes that a config is inside, without the ids of their tasks."""
    return [part.partition(":")[0] for part in here.get("checkpoint_ns", "").split("|") if part]


def _read_reply(value: Any, approval: Approval) -> Reply | None:
    is_interrupt = approval.subject == "interrupt"
    if isinstance(value, bool) and not is_interrupt:
        value = "approve" if value else "reject"
    try:
        fields = {"action": value.strip().lower()} if isinstance(value, str) else as_json(value)
        return Reply.model_validate(fields)
    except ValidationError, ValueError:
        with suppress(ValueError):
            return Reply.edit(value) if is_interrupt else None
        return None


def _to_custom_stream(event: Event) -> None:
    if event.kind in STREAMED:
        get_stream_writer()(event)
