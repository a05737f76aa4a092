"""Deleting runs, and every copy of their text that the database holds."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import batched, pairwise
from typing import Any

from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores import finding, journals
from topoloom.engine.stores.journals import SqlStore, Store
from topoloom.engine.stores.runs import lines_of
from topoloom.engine.stores.sql import Sql
from topoloom.engine.stores.summaries import RunFilter
from topoloom.engine.stores.threads import History, SqlThread, turn_of
from topoloom.errors import InputError, StoreError

logger = logging.getLogger("topoloom")

# Runs in one transaction. Each holds a lease, of which Postgres has a few thousand in all.
CHUNK = 200

_TABLES = ("entries", "runs", "run_tags", "drafts", "threads", "batch_tasks")


async def choose(store: Store, run_ids: list[str] | None, wanted: RunFilter) -> list[str]:
    """The runs that have one of these ids, if any are given, and match the filter. Oldest first."""
    if run_ids is None and wanted == RunFilter():
        raise InputError("That would delete every run. Give ids, or a filter such as before 0d.")
    await finding.catch_up(_in_sql(store))
    for run_id in run_ids or ():
        await lines_of(store, run_id)
    if wanted == RunFilter():
        return list(dict.fromkeys(run_ids or ()))
    found, named = await finding.newest(store, wanted), set(run_ids or ())
    return [run.id for run in reversed(found) if run_ids is None or run.id in named]


def _in_sql(store: Store) -> SqlStore:
    if not isinstance(store, SqlStore):
        raise InputError(
            "Only a SQLite or Postgres store can delete runs. In a LangGraph checkpointer, a run "
            "is the thread of the same id: use its delete_thread."
        )
    return store


async def delete(store: Store, run_ids: Sequence[str]) -> list[str]:
    """Delete these runs, and return their ids. One that is live, or whose thread is, stays."""
    store, deleted = _in_sql(store), list[str]()
    for chunk in batched(run_ids, CHUNK, strict=False):
        deleted += await _delete_chunk(store, chunk)
    await store.database.transact(journals.drop_unused_lines)
    if not store.database.is_postgres:  # SQLite's log still holds the pages as they were
        await store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return deleted


async def _delete_chunk(store: SqlStore, run_ids: Sequence[str]) -> list[str]:
    held, calls = list[str](), list[str]()
    turns: dict[str, list[History]] = defaultdict(list)
    async with AsyncExitStack() as leases:
        for run_id in run_ids:
            log = await _read(store, run_id)
            try:
                if (thread := log.header.thread_id) and thread not in turns:
                    await leases.enter_async_context(SqlThread(store.database, thread).lease())
                    turns[thread] = []
                await leases.enter_async_context(store.lease(run_id))
            except StoreError:
                logger.warning("Run %r was not deleted, since it or its thread is live.", run_id)
                continue
            held.append(run_id)
            calls += [call.id for call in log.all_calls()]
            if thread and (turn := turn_of(log.header)):
                turns[thread].append(turn)
        others = {
            run_id: turns[thread]
            for thread in turns
            for run_id in await _holders(store, thread)
            if run_id not in held
        }
        await store.database.transact(partial(_remove, run_ids=held, calls=calls, others=others))
    return held


async def _holders(store: SqlStore, thread: str) -> list[str]:
    """The runs that may hold a copy of a thread's turns: its own, and their forks."""
    runs = {run.id: None for run in await finding.newest(store, RunFilter(thread_id=thread))}
    unvisited = [*runs]
    while unvisited:
        forks = await finding.newest(store, RunFilter(forked_from=unvisited.pop()))
        unvisited += [fork.id for fork in forks if fork.id not in runs]
        runs |= dict.fromkeys(fork.id for fork in forks)
    return [*runs]


async def _read(store: SqlStore, run_id: str) -> RunLog:
    """As much of a journal as can be read, since a damaged run must be deletable too."""
    journal, lines = Journal(), await store.read(run_id)
    try:
        journal.restore(lines)
    except StoreError:
        logger.debug("Run %r is damaged.", run_id)
    return journal.log


def _remove(
    sql: Sql, run_ids: list[str], calls: list[str], others: dict[str, list[History]]
) -> None:
    for table in _TABLES:
        _delete_where(sql, f"topoloom_{table}", "run_id", run_ids)
    _delete_where(sql, "topoloom_cache", "call", calls)
    # Each later run of a thread has its own copy of the conversation, and so has its planner.
    for run_id, turns in others.items():
        journals.rewrite(sql, run_id, partial(_line_without, turns))


def _delete_where(sql: Sql, table: str, column: str, values: list[str]) -> None:
    if sql.has_table(table):
        for chunk in batched(values, 10_000, strict=False):
            placeholders = ", ".join("?" * len(chunk))
            sql.execute(f"DELETE FROM {table} WHERE {column} IN ({placeholders})", *chunk)


def _line_without(turns: list[History], line: str) -> str:
    if '"role"' not in line:
        return line
    data = json.loads(line)
    kept = _without(turns, data)
    return line if kept == data else json.dumps(kept, ensure_ascii=False)


def _without(turns: list[History], data: Any) -> Any:
    """JSON-shaped data without these turns, wherever it lists their two messages in a row."""
    if isinstance(data, dict):
        return {key: _without(turns, value) for key, value in data.items()}
    if not isinstance(data, list):
        return data
    gone = {at + n for at, pair in enumerate(pairwise(data)) if pair in turns for n in (0, 1)}
    return [_without(turns, each) for at, each in enumerate(data) if at not in gone]
