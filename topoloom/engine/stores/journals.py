"""What a store of journals must do, and the one in SQL."""

import functools
import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol, runtime_checkable

from langgraph.checkpoint.base import BaseCheckpointSaver

from topoloom.engine.journal.entries import FORMAT_VERSION
from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.writer import Append
from topoloom.engine.stores import index
from topoloom.engine.stores.checkpointer import CheckpointStore
from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.sql import Database, Sql, Write
from topoloom.engine.stores.summaries import RunSummary
from topoloom.errors import InputError
from topoloom.files import PathLike


@runtime_checkable
class Store(Protocol):
    """Keeps each run's journal, as lines of text in the order that they were appended."""

    def lease(self, run_id: str) -> AbstractAsyncContextManager[None]: ...

    async def read(self, run_id: str) -> list[str]: ...

    async def append(self, run_id: str, line: str) -> None: ...

    async def run_ids(self) -> list[str]: ...


StoreLike = PathLike | Database | Store | BaseCheckpointSaver[Any]

# A line this long is kept once for all runs, since the runs of a batch share their context.
SHARED_FROM = 16_000

_REFERENCE = '{"kind": "shared", '
_ADD_ENTRY = "INSERT INTO topoloom_entries (run_id, entry) VALUES (?, ?)"
_ADD_SHARED = "INSERT INTO topoloom_shared_lines VALUES (?, ?) ON CONFLICT DO NOTHING"


def open_store(store: StoreLike, *, create: bool = True) -> Store:
    """The store at a SQLite path or a Postgres URL, or in a LangGraph checkpointer."""
    if isinstance(store, str | os.PathLike | Database):
        return SqlStore(open_database(store, "store", create=create))
    if isinstance(store, BaseCheckpointSaver):
        return CheckpointStore(store)
    if not isinstance(store, Store):
        raise InputError(
            f"store= got a {type(store).__name__}. "
            "Give a SQLite file's path, a postgresql:// URL or a LangGraph checkpointer."
        )
    return store


async def read_from(store: Store, run_id: str, start: int) -> list[str]:
    """A run's lines, without the first `start` of them."""
    if isinstance(store, SqlStore):
        return await store.read(run_id, start)
    return (await store.read(run_id))[start:]


def appender(store: Store, run_id: str, log: RunLog) -> Append:
    """How the holder of a run's lease adds lines to it. A SQL store's index keeps up with them."""
    if not isinstance(store, SqlStore):
        return functools.partial(store.append, run_id)
    indexed = log.header

    async def append(line: str) -> None:
        nonlocal indexed
        changed, indexed = log.header is not indexed, log.header
        await store.append(run_id, line, *(index.put(RunSummary.of(log)) if changed else ()))

    return append


class SqlStore:
    """Journals in one table. Nothing is made or changed until a run is written."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # For each run that is leased, how many lines it has if nobody else has written to it.
        self._lengths: dict[str, int] = {}

    async def set_up(self) -> None:
        await self.database.set_up(_make_tables)

    async def is_indexed(self) -> bool:
        return await self.database.use(lambda sql: sql.has_table("topoloom_runs"))

    @asynccontextmanager
    async def lease(self, run_id: str) -> AsyncIterator[None]:
        """Be the only one who runs `run_id`, or be refused at once."""
        await self.set_up()
        refusal = (
            f"Run {run_id!r} is live in another process or thread. "
            "Wait for it to stop, or use another run_id."
        )

        def length(sql: Sql) -> int:
            query = "SELECT COUNT(*) FROM topoloom_entries WHERE run_id = ?"
            return int(sql.execute(query, run_id)[0][0])

        def is_untouched(sql: Sql) -> bool:
            return run_id not in self._lengths or length(sql) == self._lengths[run_id]

        async with self.database.lease(run_id, refusal, is_untouched):
            if self.database.is_postgres:
                self._lengths[run_id] = await self.database.use(length)
            try:
                yield
            finally:
                self._lengths.pop(run_id, None)

    async def append(self, run_id: str, line: str, *also: Write) -> None:
        """Add a line, and make any other writes in the same transaction."""
        await self.set_up()
        lines = line.split("\n")
        await self.database.write(
            *(w for each in lines for w in _writes(run_id, each)), *also, lease=run_id
        )
        if run_id in self._lengths:
            self._lengths[run_id] += len(lines)

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        def read(sql: Sql) -> list[str]:
            if not sql.has_table("topoloom_entries"):
                return []
            query = "SELECT entry FROM topoloom_entries WHERE run_id = ? ORDER BY seq"
            rows = sql.execute(f"{query} LIMIT {2**62} OFFSET ?", run_id, start)
            return [_whole(sql, line) for (line,) in rows]

        return await self.database.use(read)

    async def run_ids(self) -> list[str]:
        """Oldest first."""

        def read(sql: Sql) -> list[str]:
            query = "SELECT run_id FROM topoloom_entries GROUP BY run_id ORDER BY MIN(seq)"
            return [id for (id,) in sql.execute(query)] if sql.has_table("topoloom_entries") else []

        return await self.database.use(read)


def rewrite(sql: Sql, run_id: str, change: Callable[[str], str]) -> None:
    """Change a run's lines where they stand. Only deleting another run's text has cause to."""
    query = "SELECT seq, entry FROM topoloom_entries WHERE run_id = ?"
    for seq, stored in sql.execute(query, run_id):
        if (changed := change(line := _whole(sql, stored))) != line:
            *shared, (_, (_, entry)) = _writes(run_id, changed)
            for statement, values in shared:
                sql.execute(statement, *values)
            update = "UPDATE topoloom_entries SET entry = ? WHERE run_id = ? AND seq = ?"
            sql.execute(update, entry, run_id, seq)


def drop_unused_lines(sql: Sql) -> None:
    """Remove the shared lines that no run refers to any more."""
    if not sql.execute("SELECT 1 FROM topoloom_shared_lines LIMIT 1"):
        return
    if sql.is_postgres:  # a writer may have found a line there, and not yet have committed its use
        sql.execute("LOCK TABLE topoloom_shared_lines IN SHARE ROW EXCLUSIVE MODE")
    used = "SELECT entry FROM topoloom_entries WHERE entry LIKE ?"
    unused = f"SELECT reference FROM topoloom_shared_lines EXCEPT {used}"
    sql.execute(
        f"DELETE FROM topoloom_shared_lines WHERE reference IN ({unused})", f"{_REFERENCE}%"
    )


def _writes(run_id: str, line: str) -> list[Write]:
    if len(line) < SHARED_FROM:
        return [(_ADD_ENTRY, (run_id, line))]
    sha256 = hashlib.sha256(line.encode()).hexdigest()
    reference = json.dumps({"kind": "shared", "format_version": FORMAT_VERSION, "sha256": sha256})
    return [(_ADD_SHARED, (reference, line)), (_ADD_ENTRY, (run_id, reference))]


def _whole(sql: Sql, stored: str) -> str:
    if not stored.startswith(_REFERENCE):
        return stored
    [(line,)] = sql.execute("SELECT line FROM topoloom_shared_lines WHERE reference = ?", stored)
    return str(line)


def _make_tables(sql: Sql) -> None:
    if sql.is_postgres:
        sql.execute(
            """CREATE TABLE IF NOT EXISTS topoloom_entries (
            seq BIGINT GENERATED ALWAYS AS IDENTITY,
            run_id TEXT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (run_id, seq))"""
        )
    else:
        sql.execute(
            """CREATE TABLE IF NOT EXISTS topoloom_entries (
            seq INTEGER PRIMARY KEY, run_id TEXT NOT NULL, entry TEXT NOT NULL)"""
        )
        sql.execute(
            "CREATE INDEX IF NOT EXISTS topoloom_entries_by_run ON topoloom_entries (run_id, seq)"
        )
    sql.execute(
        """CREATE TABLE IF NOT EXISTS topoloom_shared_lines (
        reference TEXT PRIMARY KEY, line TEXT NOT NULL)"""
    )
    sql.execute(
        """CREATE TABLE IF NOT EXISTS topoloom_drafts (
        run_id TEXT NOT NULL, step TEXT NOT NULL, draft TEXT NOT NULL,
        PRIMARY KEY (run_id, step))"""
    )
    index.make_tables(sql)
