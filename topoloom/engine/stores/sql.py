"""The one SQL layer, for SQLite and Postgres. Runs, the cache, budgets and batches all use it."""

import asyncio
import concurrent.futures
import hashlib
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from topoloom.engine.calls import faults
from topoloom.errors import StoreError, TopoloomError
from topoloom.loops import OwnThread

# A statement and its values.
Write = tuple[str, Sequence[Any]]


@dataclass(frozen=True)
class Sql:
    """A connection, in queries to which `?` stands for a value."""

    connection: Any
    is_postgres: bool

    def execute(self, query: str, *values: Any) -> list[Any]:
        cursor = self.connection.execute(self._spelt(query), values)
        return list(cursor) if cursor.description else []

    def execute_many(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        self.connection.cursor().executemany(self._spelt(query), rows)

    def has_table(self, name: str) -> bool:
        if self.is_postgres:
            return self.execute("SELECT to_regclass(?)", name) != [(None,)]
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def take_turns(self, name: str) -> None:
        """Wait for any other transaction that has said this name. SQLite's always take turns."""
        if self.is_postgres:
            self.execute("SELECT pg_advisory_xact_lock(hashtext(?), 0)", name)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection.transaction() if self.is_postgres else self.connection:
            if not self.is_postgres:
                self.connection.execute("BEGIN IMMEDIATE")
            yield

    def _spelt(self, query: str) -> str:
        return query.replace("%", "%%").replace("?", "%s") if self.is_postgres else query


class Database(ABC):
    """One connection. All its work is done in order, on one thread.

    Attributes:
        busy: Held while the connection is in use.
        is_pooled: Other processes use the same session on the server, between our transactions.
    """

    is_postgres: bool
    is_pooled = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._thread = OwnThread("topoloom-store")
        self._set_up: dict[Callable[[Sql], Any], Any] = {}
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the connection, the leases and the queue, as a forked child must."""
        self._connection: Any = None
        # Each lease, and how to tell after a lost connection that nobody else has used it.
        self._leased: dict[str, Callable[[Sql], bool]] = {}
        self._lost: set[str] = set()
        self._queue: list[tuple[str | None, Write]] = []
        self._commit: concurrent.futures.Future[None] | None = None
        self._queueing, self.busy = threading.Lock(), threading.Lock()

    @abstractmethod
    def _connect(self) -> None:
        """See that `_connection` works, by opening it if need be."""

    @abstractmethod
    def _prepare_to_write(self) -> None: ...

    @abstractmethod
    def _try_lock(self, number: int) -> bool: ...

    @abstractmethod
    def _unlock(self, number: int) -> None: ...

    @abstractmethod
    def _is_locked(self, number: int) -> bool: ...

    async def set_up[T](self, make_tables: Callable[[Sql], T]) -> T:
        """Call `make_tables` once in this process, before the first write to them."""

        def first_time(sql: Sql) -> None:
            with sql.transaction():
                sql.take_turns("topoloom_entries")  # processes that start together would race
                made = make_tables(sql)
            self._set_up[make_tables] = made

        if make_tables not in self._set_up:
            await self.use(lambda _: self._prepare_to_write())
            await self.use(first_time)
        made: T = self._set_up[make_tables]
        return made

    async def use[T](self, work: Callable[[Sql], T]) -> T:
        """Call `work` on the database's thread. It finishes even if the caller is cancelled."""
        return await _wait(self._submit(work))

    async def execute(self, query: str, *values: Any) -> list[Any]:
        """Run one statement, and return its rows."""
        return await self.use(lambda sql: sql.execute(query, *values))

    async def transact[T](self, work: Callable[[Sql], T]) -> T:
        """Like `use`, in one transaction."""

        def whole(sql: Sql) -> T:
            with sql.transaction():
                return work(sql)

        return await self.use(whole)

    async def write(self, *writes: Write, lease: str | None = None) -> None:
        """Commit these in order, unless `lease` was lost. Writes that queue up share a commit."""
        with self._queueing:
            if self._commit is None or self._commit.done():  # it failed before it took its rows
                self._queue, self._commit = [], self._submit(self._flush)
            self._queue += [(lease, write) for write in writes]
            commit = self._commit
        await _wait(commit)
        if lease in self._lost:
            raise StoreError(
                f"The connection to the store {self.name} was lost, and another process took "
                f"{lease!r} meanwhile. Leave it to that one, or run it again to carry on."
            )

    @asynccontextmanager
    async def lease(
        self, name: str, refusal: str, is_untouched: Callable[[Sql], bool] = lambda sql: True
    ) -> AsyncIterator[None]:
        """Be the only holder of `name`, or be refused at once. A lease ends with its process.

        Args:
            is_untouched: A lease also ends with its connection. It is taken again if it is free,
                and this says that nobody has used it meanwhile.
        """
        number = lock_number(name)

        def acquire(_: Sql) -> None:
            if name in self._leased or name in self._lost or not self._try_lock(number):
                raise StoreError(refusal)
            self._leased[name] = is_untouched

        def release() -> None:
            # With no new connection: a lock that was on a lost one is gone already.
            with self.busy:
                if acquired.exception() is None:
                    self._lost.discard(name)
                    if self._leased.pop(name, None):
                        self._unlock(number)

        acquired = self._submit(acquire)
        try:
            await _wait(acquired)
            yield
        finally:
            await _wait(self._thread.submit(release))

    async def is_leased(self, name: str) -> bool:
        """Whether any process holds the lease. Asking makes no file, and refuses nobody."""
        return await self.use(lambda _: name in self._leased or self._is_locked(lock_number(name)))

    def _flush(self, sql: Sql) -> None:
        with self._queueing:
            queued, self._queue, self._commit = self._queue, [], None
        writes = [write for lease, write in queued if lease not in self._lost]
        with sql.transaction():
            for query, alike in itertools.groupby(writes, key=lambda write: write[0]):
                sql.execute_many(query, [values for _, values in alike])

    def _submit[T](self, work: Callable[[Sql], T]) -> concurrent.futures.Future[T]:
        def connected() -> T:
            try:
                with self.busy:
                    self._connect()
                    return work(Sql(self._connection, self.is_postgres))
            except TopoloomError:
                raise
            except Exception as error:
                raise StoreError(
                    f"Cannot use the store {self.name}: {self._describe(error)}. "
                    "Check that it is reachable, writable, and a Topoloom store or a new one."
                ) from None

        return self._thread.submit(connected)

    def _describe(self, error: Exception) -> str:
        return faults.describe(error).strip()


def lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


async def _wait[T](future: concurrent.futures.Future[T]) -> T:
    # Shielded: a cancelled step must not withdraw a write that others share.
    return await asyncio.shield(asyncio.wrap_future(future))
