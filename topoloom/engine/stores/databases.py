"""Opening the database that a path or a URL names."""

import os
import re
import threading
import weakref
from pathlib import Path

from topoloom.engine.stores import sqlite
from topoloom.engine.stores.postgres import Postgres
from topoloom.engine.stores.sql import Database
from topoloom.errors import InputError
from topoloom.files import PathLike

# A `Path` turns the two slashes of a URL into one.
_POSTGRES_URL = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?:/{1,2}", re.IGNORECASE)
_POSTGRES_KEYWORDS = re.compile(r"\s*(?:host|hostaddr|port|dbname|user|password|service)\s*=")
_OTHER_ADDRESS = re.compile(r"://|^[^/\\]+:/?[^/\\]+@|password\s*=", re.IGNORECASE)

# One connection for each place, for as long as anything uses it. Leases rely on there being one.
_open: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()
_paused: list[Database] = []


def open_database(given: PathLike | Database, option: str, *, create: bool = True) -> Database:
    """The database at a SQLite path or a Postgres URL. `option` is the argument that gave it."""
    if isinstance(given, Database):
        return given
    choices = "Give a SQLite file's path or a postgresql:// URL."
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{option}= got a {type(given).__name__}. {choices}")
    place = os.fspath(given).removeprefix("sqlite:///")
    if scheme := _POSTGRES_URL.match(place):
        place = f"postgresql://{place[scheme.end() :]}"
    is_postgres = bool(scheme or _POSTGRES_KEYWORDS.match(place))
    if not is_postgres:
        if _OTHER_ADDRESS.search(place) or place in ("", ":memory:"):
            # Only the first word is shown, since the rest may hold a password.
            start = re.split(r"(?<=\w)[:=]", place)[0]
            raise InputError(f"{option}= cannot use {start!r}. {choices}")
        place = str(Path(place).expanduser().resolve())
        if not create and not Path(place).is_file():
            raise InputError(f"There is no {option} at {given}. Check the path.")
    with _opening:
        return _open.setdefault(
            place, Postgres(place) if is_postgres else sqlite.Sqlite(Path(place))
        )


def _pause() -> None:
    _opening.acquire()
    for database in list(_open.values()):
        database.busy.acquire()
        _paused.append(database)
    sqlite.closing.acquire()
    sqlite.close_all()


def _go_on(*, in_child: bool) -> None:
    sqlite.closing.release()
    while _paused:
        database = _paused.pop()
        if in_child:
            database.start_afresh()
        else:
            database.busy.release()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause,
        after_in_parent=lambda: _go_on(in_child=False),
        after_in_child=lambda: _go_on(in_child=True),
    )
