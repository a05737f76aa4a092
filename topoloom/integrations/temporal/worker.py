"""A process that takes tasks from Temporal and runs them."""

import asyncio
import logging
from collections.abc import Iterator
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker as TemporalWorker

from topoloom.engine import Team
from topoloom.engine.program import Program
from topoloom.engine.stores.cache import CacheLike, CacheStore
from topoloom.engine.stores.journals import StoreLike
from topoloom.engine.stores.sql import Database
from topoloom.errors import InputError
from topoloom.integrations.batch.driver import DEFAULT_CONCURRENCY, checked_concurrency
from topoloom.integrations.batch.stored import StoredBatch
from topoloom.integrations.batch.tables import database_id, open_tables
from topoloom.integrations.temporal.connection import connect, task_queue
from topoloom.integrations.temporal.rates import shared_rates
from topoloom.integrations.temporal.workflows import BatchWorkflow, Lane, LaneWorkflow, Ticket
from topoloom.workers import Worker

logger = logging.getLogger("topoloom")

BEAT_SECONDS = 1.0
GRACE_SECONDS = 25.0
BATCHES_KEPT = 8


async def serve_batches(
    team: Team,
    *,
    temporal: str,
    store: StoreLike,
    concurrency: int | None = None,
    cache: CacheLike | None = None,
) -> None:
    """Run tasks for every batch that has this team and this store, until cancelled.

    Tasks in flight then get 25 seconds to finish. Other workers carry on with those that do not.

    Args:
        temporal: The server's `host:port`.
        store: A Postgres URL.
        concurrency: Tasks in flight in this process; 16 by default.
        cache: Where model replies are kept, so that none is paid for twice.
    """
    slots = checked_concurrency(concurrency, DEFAULT_CONCURRENCY)
    program = team.program()
    program.prepare(capped=False, durable=True)
    database = await open_tables(store, shared=True)
    activities = _Activities(team, database, None if cache is None else CacheStore(cache))
    queue = task_queue(await database_id(database), program.fingerprint)
    worker = TemporalWorker(
        await connect(temporal),
        task_queue=queue,
        workflows=[BatchWorkflow, LaneWorkflow],
        activities=[activities.next_page, activities.run_task, activities.give_up],
        max_concurrent_activities=slots,
        # Word that the batch was stopped comes back with a heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=BEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(seconds=GRACE_SECONDS),
    )
    with shared_rates(database, _workers(program)):
        async with worker:
            logger.info("Taking tasks for %r from the queue %s.", program.name, queue)
            await asyncio.Event().wait()


def _workers(program: Program) -> Iterator[Worker]:
    for worker in program.reachable_workers:
        yield worker
        yield from _workers(worker.client.program()) if worker.kind == "team" else ()


class _Activities:
    def __init__(self, team: Team, database: Database, cache: CacheStore | None) -> None:
        self._team, self._database, self._cache = team, database, cache
        self._batches: dict[tuple[str, str], StoredBatch] = {}

    @activity.defn(name="topoloom.next_page")
    async def next_page(self, lane: Lane) -> list[int]:
        batch = await self._batch(lane)
        return await batch.pending(lane.start, lane=lane.index, lanes=lane.count)

    @activity.defn(name="topoloom.run_task")
    async def run_task(self, ticket: Ticket) -> None:
        async def beat() -> None:
            while True:
                await asyncio.sleep(BEAT_SECONDS)
                activity.heartbeat()

        beating = asyncio.ensure_future(beat())
        try:
            await (await self._batch(ticket)).run_task(self._team, ticket.position, self._cache)
        finally:
            beating.cancel()

    @activity.defn(name="topoloom.give_up")
    async def give_up(self, ticket: Ticket) -> None:
        await (await self._batch(ticket)).fail_task(ticket.position, ticket.error)

    async def _batch(self, wanted: Lane | Ticket) -> StoredBatch:
        key = wanted.batch, wanted.revision
        if key not in self._batches:
            batch = await StoredBatch.find(self._database, wanted.batch)
            if batch is None or batch.revision != wanted.revision:
                raise ApplicationError("It has changed in the store.", non_retryable=True)
            try:
                batch.check(self._team)
            except InputError as error:
                raise ApplicationError(str(error), non_retryable=True) from None
            self._batches = dict([*self._batches.items(), (key, batch)][-BATCHES_KEPT:])
        return self._batches[key]
