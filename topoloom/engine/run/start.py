"""Starting a top run: a new one, a stored one again, or a fork of one."""

import asyncio
import dataclasses
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda, ensure_config

from topoloom.engine.journal.entries import Replied, planner_key
from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.forks import Fork, step_names
from topoloom.engine.journal.observers import Observer, check_observers
from topoloom.engine.journal.reporting import reporters
from topoloom.engine.journal.writer import Journal
from topoloom.engine.options import (
    RunOptions,
    check_names,
    header_from,
    limits_from,
    read_input,
    redo_from,
)
from topoloom.engine.program import Program
from topoloom.engine.run import loop
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Ending
from topoloom.engine.stores.cache import CacheStore
from topoloom.engine.stores.drafts import keeping_drafts
from topoloom.engine.stores.journals import Store, appender, open_store
from topoloom.engine.stores.runs import Replies, lines_of, reply_entries
from topoloom.engine.stores.threads import Thread, open_thread, window
from topoloom.errors import InputError, StoreError, suggest
from topoloom.nodes import Plan
from topoloom.record import Limits, Reply, Run

# What a run keeps from its first start, whatever a later one is given.
_KEPT = ("forked_from", "thread_id", "history")


async def launch(
    program: Program, input: Any, options: RunOptions, stream: Observer | None = None
) -> Run:
    """Check everything that can be checked, then run until the run ends or stops."""
    check_names(options, RunOptions)
    header = header_from(input, options, program.input_type)
    limits = limits_from(program.limits, options)
    observers, redo = check_observers(options.get("observers")), redo_from(options)
    if (plan := options.get("plan")) is not None:
        if program.is_graph:
            raise InputError("A Graph runs its own plan. Use Graph.from_plan for another.")
        program.check(plan)
        program = dataclasses.replace(program, first_plan=plan)
    store = None if (place := options.get("store")) is None else open_store(place)

    async with AsyncExitStack() as leases:
        if store:
            await leases.enter_async_context(store.lease(header.id))
        journal = Journal(await store.read(header.id) if store else ())
        journal.append = appender(store, header.id, journal.log) if store else None
        journal.observers = (*observers, stream) if stream else observers
        journal.streams_tokens = stream is not None
        log = journal.log
        if log.header.id:
            if kind := program.input_type:
                header = _with_first_defaults(header, log.header, read_input(input, kind))
            _check_same_run(log, program, header, redo, plan_given=plan is not None)
            limits = limits_from(_kept(log.header.limits, program.limits), options)
            metadata = log.header.metadata | header.metadata
            kept = {name: getattr(log.header, name) for name in _KEPT} | {"metadata": metadata}
            header, redo = header.model_copy(update=kept), log.redo
        context = await _context(journal, program, limits, header, options)
        if store and header.forked_from:
            context = context._replace(fork=await _fork(store, header, redo, context))
        thread = open_thread(store, header.thread_id) if store and header.thread_id else None
        if thread:
            await leases.enter_async_context(thread.turn(limits.max_seconds))
        if not log.header.id and (thread or header.history or context.fork):
            header = await _with_history(context, header, thread)
        context = context._replace(history=header.history)
        replies = _match_replies(context, given) if (given := options.get("replies")) else []
        if log.header.status in ("answered", "unverified"):
            journal.notify("finished", (), None, run=log.snapshot())
        else:
            program.prepare(capped=context.capped, durable=store is not None)
            journal.observers = (*journal.observers, *leases.enter_context(reporters()))
            for entry in replies:
                await journal.write(entry)
            if store:
                drafts = keeping_drafts(store, header.id, resumed=bool(log.header.id))
                journal.drafts = await leases.enter_async_context(drafts)
            await _traced(context, header, redo, options.get("config"))
        if thread:
            await thread.add(log.header)
        return _with_typed_answer(context)


async def _with_history(context: Context, header: Run, thread: Thread | None) -> Run:
    """A new run's record, with as much of its conversation as the window holds."""
    history, turns = header.history, context.program.max_history
    old = context.fork.old.log.header if context.fork else None
    if old and not history and header.thread_id in (None, old.thread_id):
        history = old.history  # the thread has since gained the old run's own turn
    elif thread:
        history = await thread.history(turns)
    return header.model_copy(update={"history": window(history, turns)})


async def first_plan(program: Program, input: Any, options: RunOptions) -> Plan:
    """Ask the policy for its first plan, and run none of it."""
    check_names(options, RunOptions)
    header, limits = header_from(input, options), limits_from(program.limits, options)
    program = dataclasses.replace(program, approve_plans=False)
    context = await _context(Journal(), program, limits, header, options)
    program.prepare(capped=context.capped, durable=True)
    store = open_store(options["store"]) if header.thread_id and options["store"] else None
    thread = open_thread(store, header.thread_id) if store and header.thread_id else None
    header = await _with_history(context, header, thread)
    await loop.open_run(context, header)
    if ending := await loop.decide(context, 0):
        await loop.close(context, ending)
        context.log.snapshot().raise_for_status()
    return context.log.decisions[0].decision.plan


async def _context(
    journal: Journal, program: Program, limits: Limits, header: Run, options: RunOptions
) -> Context:
    cache = None if (place := options.get("cache")) is None else CacheStore(place)
    if cache:
        await cache.check()
    context = Context.of_top_run(
        journal,
        program,
        limits,
        attachments=header.attachments,
        account=options.get("account"),
        cache=cache,
        max_concurrency=(options.get("config") or {}).get("max_concurrency"),
    )
    return context if (deps := options.get("deps")) is None else context._replace(deps=deps)


def _kept(stored: Limits, defaults: Limits) -> Limits:
    """The limits that a run had when it stopped. A time limit is for one start alone."""
    given = stored.model_dump(exclude_defaults=True).keys() | defaults.model_fields_set
    return Limits(**{name: getattr(stored, name) for name in given - {"max_seconds"}})


def _with_first_defaults(header: Run, first: Run, read_again: Any) -> Run:
    """A field that comes out new each time, such as a default id, is as it was at the start."""
    given, old = header.input, first.input
    if not all(isinstance(each, dict) for each in (given, old, read_again)):
        return header
    fresh = [name for name in given if name in old and given[name] != read_again.get(name)]
    return header.model_copy(update={"input": given | {name: old[name] for name in fresh}})


def _check_same_run(
    log: RunLog, program: Program, header: Run, redo: Sequence[str], *, plan_given: bool
) -> None:
    old, first = log.header, log.decisions.get(0)
    differences = {
        "graph, policy or pool": not program.carries_on(log),
        "input": old.input != header.input,
        "thread_id": header.thread_id not in (None, old.thread_id),
        "context": old.context != header.context,
        "set of attachments": [(a.name, a.sha256) for a in old.attachments]
        != [(a.name, a.sha256) for a in header.attachments],
        "plan": plan_given
        and first
        and not first.approval
        and first.decision.plan != program.first_plan,
        "fork or redo": header.forked_from
        and (header.forked_from, set(redo)) != (old.forked_from, set(log.redo)),
    }
    for what, differs in differences.items():
        if differs:
            raise StoreError(
                f"Run {header.id!r} was started with another {what}. Give the same one to carry "
                f"on, or use a new run_id. With fork={header.id!r}, the new run takes each step "
                "that has not changed."
            )


async def _fork(store: Store, header: Run, redo: Sequence[str], context: Context) -> Fork:
    assert header.forked_from is not None
    if context.log.header.id:  # a fork that has begun can do without a run that was deleted since
        return Fork.of(Journal(await store.read(header.forked_from)).log, redo)
    old = Journal(await lines_of(store, header.forked_from)).log
    known = dict.fromkeys([*step_names(old), *context.program.step_names()])
    for name in redo:
        if name not in known:
            raise InputError(f"redo= names an unknown step {name!r}. {suggest(name, known)}")
    return Fork.of(old, redo)


def _match_replies(context: Context, given: Replies) -> list[Replied]:
    """The entries for these replies. In a fork, a reply may also be to the old run's approval."""
    log, fork = context.log, context.fork
    if fork is None or not isinstance(given, Reply | dict):
        return reply_entries(log, given)
    waiting = log.waiting()
    own: Replies
    old: Replies
    if isinstance(given, Reply):
        own, old = (given, {}) if waiting else ({}, given)
    else:
        own = {key: each for key, each in given.items() if key in waiting or key in log.replies}
        old = {key: each for key, each in given.items() if key not in own}
    # These hold only for steps that have not changed. The old run itself is left as it is.
    fork.given.update({e.approval_id: e.reply for e in reply_entries(fork.old.log, old)})
    return reply_entries(log, own)


async def _traced(
    context: Context, header: Run, redo: Sequence[str], config: RunnableConfig | None
) -> None:
    """Run under one LangChain run, so that a tracer sees the planner and the steps nested in it."""
    if config is None and not ensure_config().get("callbacks"):
        await _within_time(context, header, redo)
        return

    async def body(_: Any) -> Any:
        await _within_time(context, header, redo)
        return {"status": context.log.header.status, "answer": context.log.header.answer}

    await RunnableLambda(body, name=context.program.name).ainvoke(header.input, config)


async def _within_time(context: Context, header: Run, redo: Sequence[str]) -> None:
    seconds = context.limits.max_seconds
    try:
        async with asyncio.timeout(seconds):
            await loop.drive(context, header, redo)
    except TimeoutError:
        error = f"The run used its {seconds} seconds. Raise max_seconds."
        await loop.abandon(context, Ending("limit", error))
    except asyncio.CancelledError:
        await loop.abandon(context, Ending("cancelled", "It was stopped before it finished."))
        raise


def _with_typed_answer(context: Context) -> Run:
    """The record, with its answer as an object if the step that gave it has an output type."""
    run = context.log.snapshot()
    end = run.turns[-1].plan.terminator if run.turns and context.program.types else None
    if end is None or run.answer is None:
        return run
    context = context.at(planner_key(len(run.turns) - 1))
    for result in run.results:
        if result.step in end.needs and result.usable and result.output == run.answer:
            answer = context.typed(result.step, run.answer, one_item=result.key.item is not None)
            return run.model_copy(update={"answer": answer})
    return run
