"""The table of cached replies. A request may have several, each a sample of its own."""

from typing import Any

from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.sql import Database, Sql
from topoloom.errors import StoreError
from topoloom.files import PathLike
from topoloom.nodes import Frozen
from topoloom.record import Call
from topoloom.versions import check_version

FORMAT_VERSION = 1

CacheLike = PathLike | Database

_ADD = "INSERT INTO topoloom_cache VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


class CachedReply(Frozen):
    """A reply that was paid for.

    Attributes:
        call: The call that paid.
        asked_by: The step that asked, and how often it had asked the same, such as `each[2] 1`.
        reply: A `message`, a function's `verdict`, or any other `value`, under that key.
    """

    call: Call
    asked_by: str = ""
    reply: dict[str, Any]


class CacheStore:
    def __init__(self, place: CacheLike) -> None:
        self.database = open_database(place, "cache")

    async def check(self) -> None:
        """Refuse a place that cannot be used, before anything is spent."""
        await self.database.set_up(_make_tables)

    async def read(self, key: str) -> list[CachedReply]:
        """Oldest first."""
        await self.check()
        query = "SELECT reply FROM topoloom_cache WHERE request = ? ORDER BY paid, call"
        rows = await self.database.execute(query, key)
        return [CachedReply.model_validate_json(text) for (text,) in rows]

    async def add(self, key: str, cached: CachedReply) -> None:
        await self.check()
        row = key, cached.call.id, cached.call.ended, cached.model_dump_json()
        await self.database.write((_ADD, row))


def _make_tables(sql: Sql) -> None:
    sql.execute("CREATE TABLE IF NOT EXISTS topoloom_cache_format (format_version INT)")
    for (version,) in sql.execute("SELECT format_version FROM topoloom_cache_format"):
        check_version(version, FORMAT_VERSION, "The cache", StoreError)
        return
    sql.execute(
        """CREATE TABLE topoloom_cache (
        request TEXT NOT NULL, call TEXT NOT NULL, paid DOUBLE PRECISION NOT NULL,
        reply TEXT NOT NULL, PRIMARY KEY (request, call))"""
    )
    sql.execute("INSERT INTO topoloom_cache_format VALUES (?)", FORMAT_VERSION)
