"""Starting a batch, here or on Temporal, and following it into its results file."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from topoloom.engine import Team
from topoloom.engine.options import LimitOptions, check_names, header_from, limits_from
from topoloom.engine.stores.cache import CacheLike, CacheStore
from topoloom.engine.stores.journals import StoreLike
from topoloom.engine.stores.sql import Database
from topoloom.errors import InputError
from topoloom.files import PathLike
from topoloom.integrations.batch.follower import Follower, Progress
from topoloom.integrations.batch.inputs import Settings, SpooledTasks, Tasks, packed, spool_tasks
from topoloom.integrations.batch.results import SUFFIXES, BatchSummary
from topoloom.integrations.batch.stored import StoredBatch
from topoloom.integrations.batch.tables import open_tables
from topoloom.loops import gather, in_thread, run_sync
from topoloom.record import Attachment
from topoloom.tasks import read_tasks

DEFAULT_CONCURRENCY = 16
DEFAULT_TEMPORAL_CONCURRENCY = 256
MAX_CONCURRENCY = 10_000
MAX_NAME = 100


class BatchOptions(LimitOptions, total=False):
    """The keyword arguments of `run_batch`. The limits, such as `budget_usd`, are for each task.

    Attributes:
        batch_budget_usd: A hard cap on the whole batch, across starts. `math.inf` lifts it.
        concurrency: Tasks in flight at once: 16, or 256 over all the workers on Temporal.
        store: A SQLite path or a Postgres URL. By default, the results' path with `.db` added.
        cache: Where model replies are kept. On Temporal, give it to each worker instead.
        name: What the batch is known by in the store. By default, the results' path.
        temporal: A Temporal server's `host:port`. The tasks then run on `topoloom worker`s.
        context: Text that comes with every task, ahead of the task's own.
        attachments: Files that come with every task.
        max_seconds: Wall time for each task.
        progress: Called with the summary so far, a few times a second.
        columns: A task file's own names for the fields, as for `read_tasks`.
    """

    batch_budget_usd: float | None
    concurrency: int | None
    store: StoreLike | None
    cache: CacheLike | None
    name: str | None
    temporal: str | None
    context: str
    attachments: Sequence[PathLike | Attachment]
    max_seconds: float | None
    progress: Progress | None
    columns: Mapping[str, str] | str | None


def run_batch(
    team: Team, tasks: Tasks, out: PathLike, **options: Unpack[BatchOptions]
) -> BatchSummary:
    """Run every task that has no answer yet, and write all the results in the tasks' order.

    Args:
        team: A `Graph` or an `Orchestrator`.
        tasks: A task file's path, or any iterable of `Task`s or questions.
        out: The results file, ending in `.jsonl` or `.csv`.

    Raises:
        InputError: Before anything is spent, if a task, the team or an option cannot be used.
        StoreError: The store failed. Run the batch again to carry on.
    """
    return run_sync(arun_batch(team, tasks, out, **options))


async def arun_batch(
    team: Team, tasks: Tasks, out: PathLike, **options: Unpack[BatchOptions]
) -> BatchSummary:
    """Like `run_batch`, from async code."""
    check_names(options, BatchOptions)
    out, address = Path(out), options.get("temporal")
    _check_out(out, tasks)
    if isinstance(tasks, str | os.PathLike):
        tasks = read_tasks(tasks, options.get("columns"))
    cache = None if (place := options.get("cache")) is None else CacheStore(place)
    if cache and address:
        raise InputError("On Temporal the workers make the calls. Give --cache to each of them.")
    if cache:
        await cache.check()
    concurrency = checked_concurrency(
        options.get("concurrency"), DEFAULT_TEMPORAL_CONCURRENCY if address else DEFAULT_CONCURRENCY
    )
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
        spooled = await in_thread(spool_tasks, tasks, _settings(team, options), spool)
        database = await open_tables(options.get("store") or f"{out}.db", shared=bool(address))
        name = _name(options.get("name"), out, database)
        busy = f"The batch {name!r} is live in another process or thread. Wait for it to stop."
        async with database.lease(f"batch {name}", busy):
            earlier = await StoredBatch.find(database, name)
            batch = _next_start(team, spooled, out, database, name, earlier)
            follower = Follower(batch, spooled.total, options.get("progress"))
            if not address:
                batch.check(team)  # on Temporal it is the workers that need the keys
                await batch.save(spooled)
                return await follower.follow(
                    lambda: _run_here(team, batch, concurrency, cache), out
                )

            from topoloom.integrations.temporal.dispatch import Dispatch

            dispatch = await Dispatch.connect(address, batch, concurrency)
            if not await dispatch.join(earlier):
                await batch.save(spooled)
            return await follower.follow(dispatch.run, out)


def checked_concurrency(given: int | None, default: int) -> int:
    if given is not None and not (isinstance(given, int) and 1 <= given <= MAX_CONCURRENCY):
        raise InputError(f"The concurrency is {given!r}. Give 1 to {MAX_CONCURRENCY:,}.")
    return given or default


def _check_out(out: Path, tasks: Tasks) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot write results as {out.name!r}. End the name in .jsonl or .csv.")
    if isinstance(tasks, str | os.PathLike) and Path(tasks).resolve() == out.resolve():
        raise InputError(f"The results would overwrite the tasks in {out}. Choose another path.")


def _settings(team: Team, options: BatchOptions) -> Settings:
    given: dict[str, Any] = {**options}
    limits = {name: given[name] for name, _ in team.limits if given.get(name) is not None}
    limits_from(team.limits, limits)
    budget = options.get("batch_budget_usd")
    if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
        raise InputError(f"The batch's budget is {budget!r}. Give dollars, from 0.")
    shared = header_from(
        "", {"context": given.get("context", ""), "attachments": given.get("attachments", ())}
    )
    return Settings(
        batch_budget_usd=budget,
        limits=limits,
        context=shared.context,
        files=packed(shared.attachments),
    )


def _name(given: str | None, out: Path, database: Database) -> str:
    if given is not None:
        if not (0 < len(given) <= MAX_NAME and given.isprintable() and given == given.strip()):
            raise InputError(f"Cannot name a batch {given!r:.120}. Use 1 to {MAX_NAME} letters.")
        return given
    # Beside its store, a batch is known by its file's name alone, so the two can move together.
    path = out.absolute().parent.resolve() / out.name
    beside = not database.is_postgres and path.parent == Path(database.name).parent
    digest = hashlib.sha256(os.fsencode(path.name if beside else path)).hexdigest()
    readable = "".join(letter if letter.isalnum() else "-" for letter in out.stem[:40])
    return f"{readable}-{digest[:8]}"


def _next_start(
    team: Team,
    spooled: SpooledTasks,
    out: Path,
    database: Database,
    name: str,
    earlier: StoredBatch | None,
) -> StoredBatch:
    """The batch as it will be saved, unless starting it would lose or mix up results."""
    program = team.program()
    if earlier is None and out.is_file() and out.stat().st_size:
        raise InputError(
            f"{out} exists, and the store has no batch that wrote it. "
            "Delete it, choose another path, or give the store that it was run with."
        )
    if earlier and earlier.fingerprint not in (program.fingerprint, program.own_fingerprint):
        raise InputError(
            f"The batch for {out} was started with another graph, policy or pool. "
            "Give the same one to carry on, or choose another path for the results."
        )
    settings = spooled.settings.after(earlier.settings) if earlier else spooled.settings
    return StoredBatch(database, name, program.fingerprint, spooled.revision, settings)


async def _run_here(
    team: Team, batch: StoredBatch, concurrency: int, cache: CacheStore | None
) -> None:
    queue: asyncio.Queue[int | None] = asyncio.Queue(concurrency)

    async def feed() -> None:
        start = 0
        while positions := await batch.pending(start):
            for position in positions:
                await queue.put(position)
            start = positions[-1] + 1
        for _ in range(concurrency):
            await queue.put(None)

    async def work() -> None:
        while (position := await queue.get()) is not None:
            await batch.run_task(team, position, cache)

    await gather([feed(), *(work() for _ in range(concurrency))])
