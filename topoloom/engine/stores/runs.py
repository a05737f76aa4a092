"""Reading the runs in a store, following their events, and replying to their approvals."""

import functools
import time
from collections.abc import Iterator, Mapping

from topoloom.engine.journal.entries import Replied
from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores import index
from topoloom.engine.stores.journals import SqlStore, Store, StoreLike, open_store, read_from
from topoloom.errors import InputError, StoreError, suggest
from topoloom.loops import run_sync
from topoloom.record import Event, Reply, Run

Replies = Reply | Mapping[str, Reply]

POLL_SECONDS = 0.1


def load_run(store: StoreLike, run_id: str) -> Run:
    """The record of a stored run as it stands, whether it has finished or not."""
    return Journal(run_sync(lines_of(open_store(store, create=False), run_id))).log.snapshot()


def stored_events(
    store: StoreLike, run_id: str, *, after: int = 0, follow: bool = False
) -> Iterator[Event]:
    """A stored run's events, from any process. Tokens and retries are not stored.

    Args:
        after: The `cursor` of the last event that was seen.
        follow: Wait for more events for as long as the run's status is `running`.
    """
    if not isinstance(after, int) or after < 0:
        raise InputError(f"after={after!r:.40} is no cursor. Give an event's cursor, or 0.")
    opened, journal, read = open_store(store, create=False), Journal(), 0
    lines = run_sync(lines_of(opened, run_id))
    while True:
        yield from journal.replay(lines, after)
        if not follow or (journal.log.header.id and journal.log.header.status != "running"):
            return
        read += len(lines)
        time.sleep(POLL_SECONDS)
        lines = run_sync(read_from(opened, run_id, read))


def reply(store: StoreLike, run_id: str, replies: Replies) -> None:
    """Store replies to a paused run's approvals. They take effect when it is run again."""
    run_sync(areply(open_store(store, create=False), run_id, replies))


async def areply(store: Store, run_id: str, replies: Replies) -> None:
    journal = Journal(await lines_of(store, run_id))
    journal.append = functools.partial(store.append, run_id)
    for entry in (entries := reply_entries(journal.log, replies)):
        await journal.write(entry)
    if entries and isinstance(store, SqlStore):
        await store.database.write(index.distrust(run_id))


def reply_entries(log: RunLog, replies: Replies) -> list[Replied]:
    """Match replies to approvals, or refuse them all. A reply with no id needs just one waiting."""
    waiting = log.waiting()
    if isinstance(replies, Reply):
        if len(waiting) != 1:
            raise InputError(
                f"{len(waiting)} approvals are waiting, and the reply names none. "
                f"Reply by id. {suggest('', sorted(waiting))}"
            )
        replies = dict.fromkeys(waiting, replies)
    if not isinstance(replies, Mapping) or not all(isinstance(r, Reply) for r in replies.values()):
        raise InputError("A reply is Reply.approve(), Reply.edit(value) or Reply.reject(reason).")
    # Sending a reply again, as a script that is run twice does, changes nothing.
    fresh = {key: each for key, each in replies.items() if not _same(log.replies.get(key), each)}
    for key in fresh.keys() - waiting.keys():
        raise InputError(f"No approval {key!r} is waiting. {suggest(str(key), sorted(waiting))}")
    return [Replied(approval_id=key, reply=each, time=time.time()) for key, each in fresh.items()]


def _same(stored: Reply | None, given: Reply) -> bool:
    return stored is not None and (stored.action, stored.value) == (given.action, given.value)


async def lines_of(store: Store, run_id: str) -> list[str]:
    """The journal of a run that must be there."""
    if lines := await store.read(run_id):
        return lines
    raise StoreError(f"The store has no run {run_id!r}. {suggest(run_id, await store.run_ids())}")
