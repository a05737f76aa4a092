"""Rate limits that hold across processes, by booking each request's start time in Postgres."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from topoloom.engine.stores.sql import Database
from topoloom.workers import Worker
from topoloom.workers.limiter import Limiter

# Only the database's clock is read, so the machines' own need not agree.
_BOOK = """
    INSERT INTO topoloom_rates AS rates VALUES (?, EXTRACT(EPOCH FROM clock_timestamp()) + ?)
    ON CONFLICT (worker) DO UPDATE SET next_turn = GREATEST(rates.next_turn + ?, excluded.next_turn)
    RETURNING next_turn - ? - EXTRACT(EPOCH FROM clock_timestamp())
"""


class SharedLimiter(Limiter):
    """Spaces a worker's requests evenly over all processes. `max_concurrency` is for each one."""

    def __init__(self, database: Database, worker: Worker, rate_limit: float) -> None:
        super().__init__(max_concurrency=worker.max_concurrency)
        model = worker.model if isinstance(worker.model, str) else ""
        self._database, self._key, self._gap = database, f"{worker.name} {model}", 1 / rate_limit
        self._booking = Limiter(max_concurrency=1)

    async def wait_turn(self) -> None:
        # With one booking at a time, a process that stops leaves at most one turn unused.
        async with self._booking.slot():
            [(seconds,)] = await self._database.execute(_BOOK, self._key, *[self._gap] * 3)
            await asyncio.sleep(seconds)


@contextmanager
def shared_rates(database: Database, workers: Iterable[Worker]) -> Iterator[None]:
    """Within the block, hold each worker's `rate_limit` across all who use the database."""
    own = {worker: worker.limiter for worker in workers}
    for worker in own:
        if worker.rate_limit:
            worker.limiter = SharedLimiter(database, worker, worker.rate_limit)
    try:
        yield
    finally:
        for worker, limiter in own.items():
            worker.limiter = limiter
