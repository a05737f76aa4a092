"""Where a run's drafts are kept: in a SQL store's own table, or else in this process."""

import functools
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from topoloom.engine.journal.drafts import Draft, Drafts
from topoloom.engine.stores.journals import SqlStore, Store
from topoloom.engine.stores.sql import Sql

_PUT = """INSERT INTO topoloom_drafts VALUES (?, ?, ?)
    ON CONFLICT (run_id, step) DO UPDATE SET draft = excluded.draft"""
_REMOVE = "DELETE FROM topoloom_drafts WHERE run_id = ? AND step = ?"

_in_memory: dict[tuple[int, str], dict[str, Draft | None]] = {}


@asynccontextmanager
async def keeping_drafts(store: Store, run_id: str, *, resumed: bool) -> AsyncIterator[Drafts]:
    if resumed and isinstance(store, SqlStore):  # a process that died has left its own
        await store.database.write(("DELETE FROM topoloom_drafts WHERE run_id = ?", (run_id,)))
    drafts = Drafts(functools.partial(_save, store, run_id))
    try:
        yield drafts
    finally:
        await drafts.close()
        _in_memory.pop((id(store), run_id), None)


async def read_drafts(store: Store, run_id: str) -> dict[str, Draft]:
    """A run's drafts, by their steps' addresses."""

    def read(sql: Sql) -> dict[str, Draft]:
        query = "SELECT step, draft FROM topoloom_drafts WHERE run_id = ?"
        rows = sql.execute(query, run_id) if sql.has_table("topoloom_drafts") else []
        return {step: Draft(*json.loads(draft)) for step, draft in rows}

    if isinstance(store, SqlStore):
        return await store.database.use(read)
    return {step: each for step, each in _in_memory.get((id(store), run_id), {}).items() if each}


async def _save(store: Store, run_id: str, changes: Mapping[str, Draft | None]) -> None:
    if not isinstance(store, SqlStore):
        _in_memory[id(store), run_id] = _in_memory.get((id(store), run_id), {}) | dict(changes)
        return
    writes = [
        (_PUT, (run_id, step, json.dumps(draft))) if draft else (_REMOVE, (run_id, step))
        for step, draft in changes.items()
    ]
    await store.database.write(*writes, lease=run_id)
