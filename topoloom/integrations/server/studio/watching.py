"""Following runs for the pages that show them. The pages on one run share the work."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

from topoloom.engine import Store
from topoloom.engine.journal.drafts import Draft
from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores.drafts import read_drafts
from topoloom.engine.stores.finding import is_dead
from topoloom.engine.stores.journals import read_from
from topoloom.engine.stores.unfinished import as_it_stands
from topoloom.integrations.server.errors import ApiError
from topoloom.integrations.server.studio.actions import Actions
from topoloom.loops import in_thread
from topoloom.record import Run
from topoloom.record.parts import address
from topoloom.viz.viewer.data import scene_data, viewer_data
from topoloom.viz.views.traversal import runs_within

READ_SECONDS = 0.2
# A run is read afresh this often, so one that was deleted is soon forgotten.
KEEP_SECONDS = 20
MAX_WATCHED = 64
# After a drawing, the next waits this many times as long as it took, so a large run stays cheap.
REST = 10


@dataclass
class _Watched:
    """One run, as far as it has been read.

    Attributes:
        drawn: For each page and view, its version, its JSON, and when it may be drawn again.
    """

    journal: Journal = field(default_factory=Journal)
    lines: int = 0
    dead: bool = False
    drafts: dict[str, Draft] = field(default_factory=dict)
    read_at: float = -READ_SECONDS
    drawn: dict[tuple[str, str], tuple[str, str, float]] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def run(self) -> Run:
        return as_it_stands(self.journal.log.snapshot(), dead=self.dead)


class Watcher:
    def __init__(self, store: Store, actions: Actions) -> None:
        self._store, self._actions = store, actions
        self._watched: TTLCache[str, _Watched] = TTLCache(MAX_WATCHED, KEEP_SECONDS)

    def forget(self, run_id: str) -> None:
        self._watched.pop(run_id, None)

    async def record(self, run_id: str) -> Run:
        """The run's record, as it is stored now."""
        return await in_thread((await self._afresh(run_id)).journal.log.snapshot)

    async def shown(self, run_id: str) -> Run:
        """The same, as pages show it."""
        return await in_thread((await self._afresh(run_id)).run)

    def data(self, run: Run, view: str = "steps") -> dict[str, Any]:
        return viewer_data(run, view) | {"studio": self._actions.offered(run)}

    async def news(self, run_id: str, at: str, view: str, seen: str) -> str:
        """JSON for a page: the drafts and, unless it has `seen` this version, the whole view."""
        watched = self._watched.setdefault(run_id, _Watched())
        async with watched.lock:
            if time.monotonic() > watched.read_at + READ_SECONDS:
                await self._read(run_id, watched)
            header, now = watched.journal.log.header, time.time()
            grows = view == "timeline" and header.status == "running" and not watched.dead
            version, whole = f"{watched.lines} {watched.dead} {int(now) * grows}", "null"
            if seen != version:
                version, whole = await self._drawn(watched, version, at, view)
        news = {"version": version, "elapsed": now - header.started, "drafts": watched.drafts}
        return f'{json.dumps(news)[:-1]}, "whole": {"null" if seen == version else whole}}}'

    async def _afresh(self, run_id: str) -> _Watched:
        self.forget(run_id)
        await self._read(run_id, watched := _Watched())
        return watched

    async def _read(self, run_id: str, watched: _Watched) -> None:
        lines = await read_from(self._store, run_id, watched.lines) if run_id.isprintable() else []
        if lines:
            await in_thread(watched.journal.restore, lines)
            watched.lines += len(lines)
        if not (header := watched.journal.log.header).id:
            raise ApiError(404, "run_not_found", "There is no such run. It may have been deleted.")
        running = header.status == "running"
        watched.dead = running and await is_dead(self._store, run_id, watched.lines)
        watched.drafts = await read_drafts(self._store, run_id) if running else {}
        watched.read_at = time.monotonic()

    async def _drawn(self, watched: _Watched, version: str, at: str, view: str) -> tuple[str, str]:
        last, whole, rested = watched.drawn.get((at, view), ("", "", 0.0))
        if last == version or time.monotonic() < rested:
            return last, whole
        whole, seconds = await in_thread(self._draw, watched, at, view)
        watched.drawn[at, view] = version, whole, time.monotonic() + REST * seconds
        return version, whole

    def _draw(self, watched: _Watched, at: str, view: str) -> tuple[str, float]:
        started, run = time.thread_time(), watched.run()
        data = self.data(run)
        found = [(path, each) for path, each in runs_within(run) if address(path) == at]
        if not found or view not in data["views"]:
            raise ApiError(404, "view_not_found", "The run has no such view. Open its first page.")
        whole = json.dumps({"data": data, "scene": scene_data(found[0][1], view, found[0][0])})
        return whole, time.thread_time() - started
