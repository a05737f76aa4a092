"""Copying a batch's results from the database to its file, in order, as they come."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from topoloom.integrations.batch.results import BatchSummary, ResultFile
from topoloom.integrations.batch.stored import PAGE, StoredBatch

POLL_SECONDS = 0.25

Progress = Callable[[BatchSummary], object]


class Follower:
    """A result that is ahead of its turn waits in the database, so a slow task costs no memory."""

    def __init__(self, batch: StoredBatch, total: int, progress: Progress | None) -> None:
        self._batch, self._total, self._progress = batch, total, progress
        self._next = self._reused = 0
        self._written: Counter[str] = Counter()

    async def follow(self, work: Callable[[], Awaitable[None]], out: Path) -> BatchSummary:
        """Write the file afresh while `work` runs. If it stops early, write what there is."""
        file = ResultFile(out)
        self._reused = (await self._batch.statuses()).get("answered", 0)
        running = asyncio.ensure_future(work())
        try:
            while not running.done():
                await self._copy(file, past_gaps=False)
                if self._progress:
                    self._progress(await self._summary())
                await asyncio.wait([running], timeout=POLL_SECONDS)
        finally:
            running.cancel()
            await asyncio.wait([running])
            failure = None if running.cancelled() else running.exception()
            await self._copy(file, past_gaps=True)
        if failure:
            raise failure
        summary = await self._summary()
        if self._progress:
            self._progress(summary)
        return summary

    async def _copy(self, file: ResultFile, *, past_gaps: bool) -> None:
        while self._next < self._total:
            stop = min(self._next + PAGE, self._total)
            rows = await self._batch.results(self._next, stop)
            if not past_gaps:
                rows = [row for due, row in enumerate(rows, self._next) if row[0] == due]
            file.append([result for _, _, result in rows])
            self._written.update(status for _, status, _ in rows)
            self._next = stop if past_gaps else self._next + len(rows)
            if self._next < stop:
                return

    async def _summary(self) -> BatchSummary:
        batch = self._batch
        return BatchSummary(
            name=batch.name,
            total=self._total,
            statuses=self._written + Counter(await batch.statuses(self._next)),
            reused=self._reused,
            cost_usd=await batch.account.spent_usd(),
        )
