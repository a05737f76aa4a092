"""Conversations: each thread's earlier inputs and answers, and whose turn it is."""

import asyncio
import json
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from topoloom.engine.stores.checkpointer import AsyncSaver, CheckpointStore, Saver
from topoloom.engine.stores.journals import SqlStore, Store
from topoloom.engine.stores.sql import Database, Sql
from topoloom.errors import InputError, StoreError
from topoloom.nodes import as_text
from topoloom.record import Run
from topoloom.versions import check_version

History = tuple[dict[str, str], ...]

FORMAT_VERSION = 1
MAX_HISTORY_CHARACTERS = 200_000
MAX_WAIT_SECONDS = 600.0
POLL_SECONDS = 0.02

_BUSY = "The thread is busy."
_ADD = """INSERT INTO topoloom_threads VALUES (?, ?, ?, ?)
    ON CONFLICT (thread_id, run_id) DO UPDATE SET messages = excluded.messages"""


def window(history: Sequence[dict[str, str]], turns: int) -> History:
    """The latest whole turns, as many as the limits on turns and on characters allow."""
    start, size = len(history), 0
    for place in reversed(range(len(history))):
        size += len(history[place]["content"])
        if size > MAX_HISTORY_CHARACTERS or not turns:
            break
        if history[place]["role"] == "user" or place == 0:
            start, turns = place, turns - 1
    return tuple(history[start:])


def turn_of(run: Run) -> History:
    """A run as two messages. One that has given no answer is no part of the conversation."""
    if run.answer is None:
        return ()
    said = {"user": run.input, "assistant": run.answer}
    return tuple({"role": role, "content": as_text(each)} for role, each in said.items())


def _turn_line(run: Run) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "run": run.id, "messages": turn_of(run)})


def _read_turn(line: str) -> tuple[str, History]:
    """The run's id, and its messages."""
    turn = json.loads(line)
    check_version(turn.get("format_version"), FORMAT_VERSION, "The thread", StoreError)
    return turn["run"], tuple(turn["messages"])


class Thread(ABC):
    """One conversation."""

    def __init__(self, id: str) -> None:
        self.id = id

    @abstractmethod
    async def history(self, turns: int) -> History:
        """The messages of the latest turns, oldest first."""

    @abstractmethod
    async def add(self, run: Run) -> None:
        """Add a run's turn. A run that is added again keeps its place."""

    @abstractmethod
    def lease(self) -> AbstractAsyncContextManager[None]:
        """Be the thread's only user, or be refused with `_BUSY`."""

    @asynccontextmanager
    async def turn(self, max_seconds: float | None) -> AsyncIterator[None]:
        """Wait until no other run is on this thread, and keep them off it."""
        patience = max_seconds or MAX_WAIT_SECONDS
        deadline = time.monotonic() + patience
        async with AsyncExitStack() as stack:
            while not await _enter(stack, self.lease()):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Thread {self.id!r} has been busy with another run for {patience:g} s. "
                        "Send this one again when that has stopped."
                    )
                await asyncio.sleep(POLL_SECONDS)
            yield


async def _enter(stack: AsyncExitStack, lease: AbstractAsyncContextManager[None]) -> bool:
    try:
        await stack.enter_async_context(lease)
    except StoreError as error:
        if str(error) != _BUSY:
            raise
        return False
    return True


class SqlThread(Thread):
    def __init__(self, database: Database, id: str) -> None:
        super().__init__(id)
        self._database = database

    async def history(self, turns: int) -> History:
        await self._database.set_up(_make_tables)
        query = (
            "SELECT messages FROM topoloom_threads WHERE thread_id = ? ORDER BY turn DESC LIMIT ?"
        )
        rows = await self._database.execute(query, self.id, turns)
        return tuple(message for (text,) in reversed(rows) for message in _read_turn(text)[1])

    async def add(self, run: Run) -> None:
        def add(sql: Sql) -> None:
            query = "SELECT COALESCE(MAX(turn), 0) FROM topoloom_threads WHERE thread_id = ?"
            [(last,)] = sql.execute(query, self.id)
            sql.execute(_ADD, self.id, run.id, last + 1, _turn_line(run))

        if turn_of(run):
            await self._database.set_up(_make_tables)
            await self._database.transact(add)

    def lease(self) -> AbstractAsyncContextManager[None]:
        # No run's id holds a line break, so this is no run's lease.
        return self._database.lease(f"thread\n{self.id}", _BUSY)


def _make_tables(sql: Sql) -> None:
    sql.execute(
        """CREATE TABLE IF NOT EXISTS topoloom_threads (
        thread_id TEXT NOT NULL, run_id TEXT NOT NULL, turn BIGINT NOT NULL,
        messages TEXT NOT NULL, PRIMARY KEY (thread_id, run_id))"""
    )
    sql.execute(
        "CREATE INDEX IF NOT EXISTS topoloom_threads_by_turn ON topoloom_threads (thread_id, turn)"
    )


_busy: set[tuple[int, str, str]] = set()
_taking = threading.Lock()


class CheckpointThread(Thread):
    """A checkpointer has no leases, so only the runs of one process take turns.

    Args:
        owner: Tells apart the graphs that keep a conversation in one LangGraph thread.
    """

    def __init__(self, saver: Saver, id_: str, owner: str = "") -> None:
        super().__init__(id_)
        self._store = CheckpointStore(saver, f"topoloom-thread {owner}".strip())
        while isinstance(saver, AsyncSaver):
            saver = saver._saver
        self._key = id(saver), id_, owner

    async def history(self, turns: int) -> History:
        by_run = dict(map(_read_turn, await self._store.read(self.id)))
        return window([message for turn in by_run.values() for message in turn], turns)

    async def add(self, run: Run) -> None:
        line = _turn_line(run)
        if turn_of(run) and line not in await self._store.read(self.id):
            await self._store.append(self.id, line)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        with _taking:
            if self._key in _busy:
                raise StoreError(_BUSY)
            _busy.add(self._key)
        try:
            yield
        finally:
            _busy.discard(self._key)


def open_thread(store: Store, id: str) -> Thread:
    if isinstance(store, SqlStore):
        return SqlThread(store.database, id)
    if isinstance(store, CheckpointStore):
        return CheckpointThread(store._saver, id)
    raise InputError(
        f"A {type(store).__name__} cannot keep threads. Give history=, or as the store a SQLite "
        "file's path, a postgresql:// URL or a LangGraph checkpointer."
    )
