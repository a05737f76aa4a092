"""The tables that batches keep beside their runs' journals, in SQL that both databases speak."""

import uuid

from topoloom.engine.stores.journals import SqlStore, StoreLike, open_store
from topoloom.engine.stores.sql import Database, Sql
from topoloom.errors import InputError, StoreError
from topoloom.versions import check_version

FORMAT_VERSION = 1

_TABLES = (
    """CREATE TABLE topoloom_batches (
        name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, revision TEXT NOT NULL,
        settings TEXT NOT NULL)""",
    # A task with no status is still to do.
    """CREATE TABLE topoloom_batch_tasks (
        batch TEXT NOT NULL, position BIGINT NOT NULL, run_id TEXT NOT NULL,
        status TEXT, result TEXT, task TEXT NOT NULL, PRIMARY KEY (batch, position))""",
    """CREATE INDEX topoloom_batch_tasks_done ON topoloom_batch_tasks (batch, position, status)
        WHERE status IS NOT NULL""",
    "CREATE TABLE topoloom_rates (worker TEXT PRIMARY KEY, next_turn DOUBLE PRECISION NOT NULL)",
)


async def open_tables(place: StoreLike, *, shared: bool = False) -> Database:
    """Connect, and make the tables if they are not there. `shared` means by many machines."""
    store = open_store(place)
    if shared and not (isinstance(store, SqlStore) and store.database.is_postgres):
        raise InputError(
            "A batch on Temporal needs a store that every worker can reach. "
            "Give a postgresql:// URL as the store."
        )
    if not isinstance(store, SqlStore):
        raise InputError("A batch needs a SQL store. Give a file's path or a Postgres URL.")
    await database_id(store.database)
    return store.database


async def database_id(database: Database) -> str:
    """Tells this database from any other, whatever address it is reached by."""
    return await database.set_up(_make_tables)


def _make_tables(sql: Sql) -> str:
    sql.execute("CREATE TABLE IF NOT EXISTS topoloom_batch_format (format_version INT, id TEXT)")
    for version, known_id in sql.execute("SELECT format_version, id FROM topoloom_batch_format"):
        check_version(version, FORMAT_VERSION, "The store's table of batches", StoreError)
        return str(known_id)
    for statement in _TABLES:
        sql.execute(statement)
    new_id = uuid.uuid4().hex
    sql.execute("INSERT INTO topoloom_batch_format VALUES (?, ?)", FORMAT_VERSION, new_id)
    return new_id
