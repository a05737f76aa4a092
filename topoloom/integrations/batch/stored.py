"""A batch as the database holds it. One process or many run its tasks through this class."""

import logging
from typing import Any, Self

from topoloom.engine import Team
from topoloom.engine.calls import faults
from topoloom.engine.journal.writer import Journal
from topoloom.engine.options import limits_from
from topoloom.engine.stores.cache import CacheStore
from topoloom.engine.stores.journals import SqlStore
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.engine.stores.sql import Database, Sql
from topoloom.errors import StoreError
from topoloom.integrations.batch.inputs import Settings, SpooledTasks
from topoloom.integrations.batch.results import TaskResult
from topoloom.tasks import Task

logger = logging.getLogger("topoloom")

PAGE = 500

# An answer stands for as long as its task keeps its place and id. Any other result is cleared,
# and its run is handed to the engine again, which knows what there is left to do.
_PLACE_TASK = """
    INSERT INTO topoloom_batch_tasks AS tasks VALUES (?, ?, ?, NULL, NULL, ?)
    ON CONFLICT (batch, position) DO UPDATE
    SET run_id = excluded.run_id, task = excluded.task, status = NULL, result = NULL
    WHERE (tasks.run_id, tasks.task, tasks.status) <> (excluded.run_id, excluded.task, 'answered')
"""
_PLACE_BATCH = """
    INSERT INTO topoloom_batches VALUES (?, ?, ?, ?)
    ON CONFLICT (name) DO UPDATE
    SET fingerprint = excluded.fingerprint, revision = excluded.revision,
        settings = excluded.settings
"""


class StoredBatch:
    """A batch's tasks, results and budget. Tasks are addressed by position, counted from 0."""

    def __init__(
        self, database: Database, name: str, fingerprint: str, revision: str, settings: Settings
    ) -> None:
        self.database, self.name = database, name
        self.fingerprint, self.revision, self.settings = fingerprint, revision, settings
        self.account = StoredLedger(database, name, settings.batch_budget_usd, "the batch")
        self._attachments = settings.attachments()

    @classmethod
    async def find(cls, database: Database, name: str) -> Self | None:
        query = "SELECT fingerprint, revision, settings FROM topoloom_batches WHERE name = ?"
        for fingerprint, revision, text in await database.execute(query, name):
            return cls(database, name, fingerprint, revision, Settings.model_validate_json(text))
        return None

    async def save(self, spooled: SpooledTasks) -> None:
        """Make the stored tasks those of `spooled`, all at once."""

        def write(sql: Sql) -> None:
            settings = self.settings.model_dump_json()
            sql.execute(_PLACE_BATCH, self.name, self.fingerprint, self.revision, settings)
            rows = ((self.name, at, f"{self.name}/{key}", task) for at, key, task in spooled.rows())
            sql.execute_many(_PLACE_TASK, rows)
            trim = "DELETE FROM topoloom_batch_tasks WHERE batch = ? AND position >= ?"
            sql.execute(trim, self.name, spooled.total)

        await self.database.transact(write)

    async def pending(self, start: int, *, lane: int = 0, lanes: int = 1) -> list[int]:
        """A page of the positions from `start` on that have no result, and fall in this lane."""
        rows = await self.database.execute(
            """SELECT position FROM topoloom_batch_tasks
            WHERE batch = ? AND position >= ? AND status IS NULL AND position % ? = ?
            ORDER BY position LIMIT ?""",
            *(self.name, start, lanes, lane, PAGE),
        )
        return [position for (position,) in rows]

    async def results(self, start: int, stop: int) -> list[tuple[int, str, str]]:
        """The position, status and JSON of each result in a range, in order."""
        return await self.database.execute(
            """SELECT position, status, result FROM topoloom_batch_tasks
            WHERE batch = ? AND position >= ? AND position < ? AND status IS NOT NULL
            ORDER BY position""",
            *(self.name, start, stop),
        )

    async def statuses(self, start: int = 0) -> dict[str, int]:
        """How many tasks from `start` on have ended with each status."""
        rows = await self.database.execute(
            """SELECT status, COUNT(*) FROM topoloom_batch_tasks
            WHERE batch = ? AND position >= ? AND status IS NOT NULL GROUP BY status""",
            *(self.name, start),
        )
        return dict(rows)

    def check(self, team: Team) -> None:
        """Refuse a team that would fail every task, as one with a missing key or price would."""
        caps = self.account.cap_usd, limits_from(team.limits, self.settings.limits).budget_usd
        team.program().prepare(capped=any(cap is not None for cap in caps), durable=True)

    async def run_task(self, team: Team, position: int, cache: CacheStore | None = None) -> None:
        """Run one task, or carry it on, unless it has its result. Only a store's fault raises."""
        if not (unfinished := await self._unfinished(position)):
            return
        run_id, task = unfinished
        limits: dict[str, Any] = self.settings.limits
        try:
            run = await team.arun(
                task.question,
                context="\n\n".join(filter(None, [self.settings.context, task.context])),
                attachments=self._attachments,
                store=self.database,
                cache=cache.database if cache else None,
                run_id=run_id,
                account=self.account,
                metadata={"batch": self.name},
                **limits,
            )
        except StoreError:
            raise
        except Exception as error:
            logger.debug("Task %r raised", task.id, exc_info=True)
            await self.fail_task(position, faults.describe(error))
        else:
            await self._finish(position, TaskResult.of(task, run))

    async def fail_task(self, position: int, error: str) -> None:
        """Give a task that could not be run to its end a result, with what it has cost."""
        if unfinished := await self._unfinished(position):
            run_id, task = unfinished
            so_far = Journal(await SqlStore(self.database).read(run_id)).log.snapshot()
            failed = so_far.model_copy(update={"id": run_id, "status": "failed", "error": error})
            await self._finish(position, TaskResult.of(task, failed))

    async def _unfinished(self, position: int) -> tuple[str, Task] | None:
        """The task's run id and the task, unless it has a result."""
        rows = await self.database.execute(
            """SELECT run_id, task FROM topoloom_batch_tasks
            WHERE batch = ? AND position = ? AND status IS NULL""",
            *(self.name, position),
        )
        return next(((run_id, Task.model_validate_json(task)) for run_id, task in rows), None)

    async def _finish(self, position: int, result: TaskResult) -> None:
        # Of two processes that were given the same task, the first to finish has the last word.
        await self.database.execute(
            """UPDATE topoloom_batch_tasks SET status = ?, result = ?
            WHERE batch = ? AND position = ? AND run_id = ? AND status IS NULL""",
            *(result.status, result.model_dump_json(), self.name, position, result.run_id),
        )
