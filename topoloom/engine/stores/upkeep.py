"""Looking after a store: finding runs, rating them, and deleting them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from topoloom.engine.journal.entries import Rated
from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores import deleting, finding
from topoloom.engine.stores.journals import Store, StoreLike, appender, open_store
from topoloom.engine.stores.runs import lines_of
from topoloom.engine.stores.summaries import Moment, RunFilter
from topoloom.errors import InputError, StoreError
from topoloom.loops import run_sync
from topoloom.nodes import as_json
from topoloom.record import Rating, Run


def stored_runs(
    store: StoreLike,
    *,
    last: int | None = None,
    status: str | Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    since: Moment | None = None,
    before: Moment | None = None,
) -> Iterator[Run]:
    """The runs in a store that match every filter, oldest first and one at a time.

    Args:
        last: Only the newest so many of them.
        status: One or several. `dead` finds runs that say `running`, and have lost their process.
        metadata: Pairs that a run's own metadata must have.
        since: Runs that started then or later, and `before` those that started earlier. Each is a
            time, or an age such as `timedelta(days=30)` or `"30d"`.
    """
    opened, wanted = open_store(store, create=False), RunFilter.of(status, metadata, since, before)
    if wanted == RunFilter():
        run_ids = run_sync(opened.run_ids())[-last if last else 0 :]
    else:
        run_ids = [run.id for run in run_sync(finding.newest(opened, wanted, last or None))][::-1]
    for run_id in run_ids:
        if lines := run_sync(opened.read(run_id)):  # unless it was deleted meanwhile
            yield Journal(lines).log.snapshot()


def delete_runs(
    store: StoreLike,
    *,
    run_ids: Iterable[str] | None = None,
    status: str | Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    since: Moment | None = None,
    before: Moment | None = None,
) -> list[str]:
    """Delete the runs that match every filter, as `stored_runs` takes them. Returns their ids.

    Their turns leave their threads too. A run that is live stays, with a warning in the log.
    """
    opened, wanted = open_store(store, create=False), RunFilter.of(status, metadata, since, before)
    named = None if run_ids is None else [run_ids] if isinstance(run_ids, str) else [*run_ids]
    return run_sync(deleting.delete(opened, run_sync(deleting.choose(opened, named, wanted))))


def rate(store: StoreLike, run_id: str, score: float, answer: Any = None, *, by: str = "") -> None:
    """Keep a person's verdict on a run as its `rating`, in place of any earlier one.

    Args:
        score: From 0, for wrong, to 1.
        answer: What the answer should have been.
        by: Who says so.
    """
    run_sync(arate(open_store(store, create=False), run_id, score, answer, by))


async def arate(store: Store, run_id: str, score: float, answer: Any, by: str) -> None:
    try:
        rating = Rating(score=score, answer=as_json(answer), by=as_json(by), time=time.time())
    except ValidationError:
        raise InputError(f"{score!r:.40} is not a score. Give a number from 0 to 1.") from None
    except ValueError as error:
        raise InputError(f"The answer cannot be kept: {error}. Give text or plain data.") from None
    await lines_of(store, run_id)
    async with store.lease(run_id):
        journal = Journal(await lines_of(store, run_id))
        if journal.log.header.status == "running":
            raise StoreError(f"Run {run_id!r} has not stopped. Carry it on, and then rate it.")
        journal.append = appender(store, run_id, journal.log)
        await journal.write(Rated(rating=rating))
