"""A budget that is kept in a database, so that it holds across processes and restarts."""

import asyncio
import math
import os
import uuid
from collections.abc import Callable

from topoloom.engine.calls.budget import Balance, inside_paid_call, picodollars
from topoloom.engine.stores.sql import Database, Sql
from topoloom.workers.limiter import Limiter

POLL_SECONDS = 0.02

# A server's process ids are used again, and so do not name a connection by themselves.
_CONNECTIONS = """
    SELECT pid || ' ' || EXTRACT(EPOCH FROM backend_start), pid = pg_backend_pid()
    FROM pg_stat_get_activity(NULL) WHERE backend_start IS NOT NULL
"""
_CHARGE = """
    INSERT INTO topoloom_batch_charges AS charges VALUES (?, ?, ?, ?)
    ON CONFLICT (batch, holder) DO UPDATE
    SET spent = charges.spent + excluded.spent, held = charges.held + excluded.held
"""


def make_table(sql: Sql) -> None:
    # In picodollars, with a row for each process. `batch` is the budget's name.
    sql.execute(
        """CREATE TABLE IF NOT EXISTS topoloom_batch_charges (
        batch TEXT NOT NULL, holder TEXT NOT NULL, spent BIGINT NOT NULL, held BIGINT NOT NULL,
        PRIMARY KEY (batch, holder))"""
    )


class StoredLedger:
    """An `Account` shared by all who give the same database and name.

    What a dead process held counts as spent, since its calls may have been billed. With SQLite,
    or behind a pooler, there is no telling who is alive, so every other holder's reservations
    count as spent.

    Args:
        owner: Whose budget it is, as a refusal says it, such as "the batch".
    """

    def __init__(
        self, database: Database, name: str, cap_usd: float | None, owner: str = ""
    ) -> None:
        self.cap_usd = None if cap_usd == math.inf else cap_usd
        self._database, self._name, self._owner = database, name, owner
        self._holder_by_process: dict[int, str] = {}
        self._front = Limiter(max_concurrency=1)

    async def spent_usd(self) -> float:
        balance = await self._transact(lambda sql: self._balance(sql)[1])
        return balance.spent / 1e12

    async def reserve(self, usd: float) -> None:
        if await self._try_to_reserve(usd):
            return
        async with self._front.slot():  # so that only one of this process's waiters polls
            while not await self._try_to_reserve(usd):
                await asyncio.sleep(POLL_SECONDS)

    async def settle(self, reserved_usd: float, spent_usd: float) -> None:
        change = picodollars(spent_usd), -picodollars(reserved_usd)
        await self._transact(
            lambda sql: sql.execute(_CHARGE, self._name, self._holders(sql)[0], *change)
        )

    async def _try_to_reserve(self, usd: float) -> bool:
        may_wait = not inside_paid_call.get()
        held = asyncio.ensure_future(self._transact(lambda sql: self._hold(sql, usd, may_wait)))
        try:
            return await asyncio.shield(held)
        except asyncio.CancelledError:
            await asyncio.wait([held])
            if held.exception() is None and held.result():
                await self.settle(usd, 0.0)
            raise

    def _hold(self, sql: Sql, usd: float, may_wait: bool) -> bool:
        """Hold `usd` if it fits now. False means that it may once the calls in flight settle."""
        amount = picodollars(usd)
        if self.cap_usd is None:
            holder, _ = self._holders(sql)
        else:
            sql.take_turns(f"topoloom budget {self._name}")
            holder, balance = self._balance(sql)
            if not balance.admits(amount, may_wait=may_wait, owner=self._owner):
                return False
        sql.execute(_CHARGE, self._name, holder, 0, amount)
        return True

    async def _transact[T](self, work: Callable[[Sql], T]) -> T:
        await self._database.set_up(make_table)
        return await self._database.transact(work)

    def _balance(self, sql: Sql) -> tuple[str, Balance]:
        query = "SELECT holder, spent, held FROM topoloom_batch_charges WHERE batch = ?"
        rows = sql.execute(query, self._name)
        own, live = self._holders(sql)
        in_flight = sum(held for holder, _, held in rows if holder in live)
        spent = sum(spent + held for _, spent, held in rows) - in_flight
        return own, Balance(self.cap_usd, spent, in_flight)

    def _holders(self, sql: Sql) -> tuple[str, set[str]]:
        """What this process's charges are filed under, and who else can still settle theirs."""
        can_tell = sql.is_postgres and not self._database.is_pooled
        connections = dict(sql.execute(_CONNECTIONS)) if can_tell else {uuid.uuid4().hex: True}
        # The first name is kept, so that a call is settled where it was reserved.
        now = next(name for name, is_own in connections.items() if is_own)
        own = self._holder_by_process.setdefault(os.getpid(), now)
        return own, {own, *connections}
