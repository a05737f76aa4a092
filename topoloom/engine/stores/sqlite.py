"""A database in one file."""

import os
import sqlite3
import sys
import threading
import time
import weakref
from pathlib import Path

from topoloom.engine.stores.sql import Database

# Every open connection. The garbage collector closes one on whichever thread it happens to run.
_connections: set[sqlite3.Connection] = set()
closing = threading.RLock()


def close_all() -> None:
    """Before a fork. SQLite notes its locks in memory, and a child would think it held them too."""
    for connection in list(_connections):
        _close(connection)


def _close(connection: sqlite3.Connection) -> None:
    with closing:
        connection.close()
        _connections.discard(connection)


class Sqlite(Database):
    """Leases are locks on single bytes of a file beside the database."""

    is_postgres = False

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path, self._writes = path, False
        self._lock_file: int | None = None

    def _connect(self) -> None:
        if self._connection in _connections:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # On closing, SQLite would move what a crashed writer left in the log into the file.
        only_reads = not self._writes and self._path.exists() and Path(f"{self._path}-wal").exists()
        self._connection = sqlite3.connect(
            self._path.as_uri() + "?mode=ro" * only_reads,
            uri=True,
            timeout=60,
            check_same_thread=False,
            isolation_level=None,
        )
        _connections.add(self._connection)
        weakref.finalize(self, _close, self._connection)
        if self._writes:
            # Without the last, the text of a deleted run would stay in the file's free pages.
            for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
                self._connection.execute(f"PRAGMA {setting}")

    def _prepare_to_write(self) -> None:
        if not self._writes:
            self._writes = True
            _close(self._connection)

    def _try_lock(self, number: int) -> bool:
        for _ in range(5):  # one who only asks about the lease holds its byte for a moment
            if self._take(number):
                return True
            time.sleep(0.01)
        return False

    def _is_locked(self, number: int) -> bool:
        if not Path(f"{self._path}-leases").exists():
            return False
        if taken := self._take(number):
            self._unlock(number)
        return not taken

    def _take(self, number: int) -> bool:
        if self._lock_file is None:
            self._lock_file = os.open(f"{self._path}-leases", os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._lock_file)
        try:
            _lock_byte(self._lock_file, number, take=True)
        except BlockingIOError, PermissionError:
            return False
        return True

    def _unlock(self, number: int) -> None:
        assert self._lock_file is not None
        _lock_byte(self._lock_file, number, take=False)


def _lock_byte(file: int, offset: int, *, take: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(file, offset % 2**31, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_NBLCK if take else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if take else fcntl.LOCK_UN, 1, offset)
