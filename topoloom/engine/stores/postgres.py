"""A database on a Postgres server, reached directly or through a pooler such as PgBouncer."""

import os
import re
import selectors
import time
import weakref
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from topoloom.engine.stores.sql import Database, Sql, lock_number
from topoloom.errors import needs_extra

# A firewall drops an idle connection without a word, so one this idle is tried before it is used.
IDLE_SECONDS = 10

_PASSWORDS = re.compile(r"^\w+://[^:/@]*:(.*)@|password\s*=\s*('(?:\\.|[^'])*'|[^\s&]*)", re.S)

# A forked child keeps its parent's connections here, so that it never says goodbye on them.
_inherited: list[Any] = []


class Postgres(Database):
    """Leases are advisory locks, which the server frees when their connection ends.

    They are on the connection that writes, so that a holder who has lost one cannot write. A
    pooler lends that connection to others between transactions, so behind one they get a second
    connection, which stays in a transaction for as long as it has any.
    """

    is_postgres = True

    def __init__(self, address: str) -> None:
        self._address, self._last_used = address, 0.0
        self._open: list[Any] = []
        self._locks: Any = None
        weakref.finalize(self, _close, self._open)
        super().__init__("at the Postgres URL")  # the URL may hold a password

    def start_afresh(self) -> None:
        # An open copy of the socket would keep the parent's leases alive after its death.
        for connection in (each for each in self._open if not each.closed):
            os.close(connection.fileno())
            _inherited.append(connection)
        self._open.clear()
        super().start_afresh()

    def _connect(self) -> None:
        was_idle = time.monotonic() - self._last_used > IDLE_SECONDS
        self._last_used = time.monotonic()
        if self._open and all(_is_alive(each, was_idle) for each in self._open):
            return
        _close(self._open)
        try:
            self._connection = self._locks = self._new_connection()
            [(pid,)] = self._connection.execute("SELECT pg_backend_pid()")
            self.is_pooled = pid != self._connection.info.backend_pid
            if self.is_pooled:
                self._locks = self._new_connection()
            else:  # if this machine vanishes, its leases end in about a minute
                self._locks.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")
            self._take_leases_again()
        except BaseException:
            _close(self._open)
            raise

    def _new_connection(self) -> Any:
        with needs_extra("postgres", "A Postgres store"):
            import psycopg

        # Nothing is prepared, since behind a pooler the next query may reach another session.
        connection = psycopg.connect(
            self._address, autocommit=True, connect_timeout=15, prepare_threshold=None
        )
        self._open.append(connection)
        return connection

    def _take_leases_again(self) -> None:
        for name, is_untouched in list(self._leased.items()):
            # The server may take a moment to free the old connection's locks.
            taken = self._try_lock(number := lock_number(name))
            if not taken:
                time.sleep(0.1)
                taken = self._try_lock(number)
            if not (taken and is_untouched(Sql(self._connection, is_postgres=True))):
                del self._leased[name]
                self._lost.add(name)
                if taken:
                    self._unlock(number)

    def _prepare_to_write(self) -> None:
        """A connection to Postgres is ready as it is."""

    def _try_lock(self, number: int) -> bool:
        if self.is_pooled and not self._locks.info.transaction_status:
            self._locks.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0")
        [(taken,)] = self._locks.execute("SELECT pg_try_advisory_lock(%s)", [number])
        if not taken:
            self._give_back()
        return bool(taken)

    def _unlock(self, number: int) -> None:
        import psycopg

        with suppress(psycopg.OperationalError):  # the lock has ended with its connection
            self._locks.execute("SELECT pg_advisory_unlock(%s)", [number])
            self._give_back()

    def _give_back(self) -> None:
        if self.is_pooled and not self._leased:
            self._locks.execute("COMMIT")

    def _is_locked(self, number: int) -> bool:
        query = """SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
            WHERE locktype = 'advisory' AND objsubid = 1 AND granted
            AND datname = current_database() AND classid::bigint = %s AND objid::bigint = %s"""
        return bool(self._connection.execute(query, divmod(number, 2**32)).fetchone())

    def _describe(self, error: Exception) -> str:
        """The error without the password. A badly written one comes back in pieces."""
        text = super()._describe(error)
        for in_url, as_keyword in _PASSWORDS.findall(self._address):
            if re.search(r"[@/?#\s]|%(?![0-9a-fA-F]{2})", in_url):
                return "its password has a character that a URL must percent-encode"
            if type(error).__name__ == "ProgrammingError" and not self._open:
                return "its address cannot be read"
            password = in_url or as_keyword.strip("'")
            for spelling in filter(None, (password, unquote(password))):
                text = text.replace(spelling, "[hidden]")
        return text


def _is_alive(connection: Any, was_idle: bool) -> bool:
    import psycopg

    if connection.closed:
        return False
    # A server that has something to say to an idle connection is most likely ending it.
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        is_in_doubt = was_idle or selector.select(0)
    try:
        return not is_in_doubt or bool(connection.execute("SELECT 1"))
    except psycopg.Error:
        return False


def _close(connections: list[Any]) -> None:
    while connections:
        connections.pop().close()
