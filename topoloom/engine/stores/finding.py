"""Finding runs, and adding up what they cost. A SQL store uses its index; any other is read."""

from collections import Counter, defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from topoloom.engine.journal.writer import Journal
from topoloom.engine.stores import index
from topoloom.engine.stores.journals import SqlStore, Store, read_from
from topoloom.engine.stores.summaries import RunFilter, RunSummary, Spend
from topoloom.errors import StoreError
from topoloom.loops import in_thread
from topoloom.nodes import as_text

Summaries = AsyncGenerator[RunSummary]

NO_VALUE = "(none)"


async def is_dead(store: Store, run_id: str, lines: int) -> bool:
    """Whether a run that was `running` after so many lines has lost its process."""
    if not isinstance(store, SqlStore) or await store.database.is_leased(run_id):
        return False
    return not await read_from(store, run_id, lines)  # or it has just ended


async def summary_of(store: Store, run_id: str) -> RunSummary | None:
    """From its journal. None if it has been deleted."""
    if not (lines := await store.read(run_id)):
        return None
    log = (await in_thread(Journal, lines)).log
    dead = log.header.status == "running" and await is_dead(store, run_id, len(lines))
    return RunSummary.of(log, dead=dead)


async def find(store: Store, wanted: RunFilter) -> Summaries:
    """The runs that match, newest first. It changes nothing in the store."""
    async with aclosing(_candidates(store, wanted)) as candidates:
        async for run in candidates:
            if wanted.matches(run):
                yield run


async def newest(store: Store, wanted: RunFilter, count: int | None = None) -> list[RunSummary]:
    found: list[RunSummary] = []
    async with aclosing(find(store, wanted)) as runs:
        while len(found) != count and (run := await anext(runs, None)):
            found.append(run)
    return found


async def _candidates(store: Store, wanted: RunFilter) -> Summaries:
    if not (isinstance(store, SqlStore) and await store.is_indexed()):
        async for run in _read(store, reversed(await store.run_ids())):
            yield run
        return
    use = store.database.use
    doubted, after = deque(await use(partial(index.in_doubt, wanted=wanted))), None
    seen = {run.id for run in doubted}
    while True:
        rows = await use(partial(index.page, wanted=wanted, after=after))
        for run in rows:
            while doubted and doubted[0].started >= run.started:
                if fresh := await summary_of(store, doubted.popleft().id):
                    yield fresh
            if run.id not in seen:
                yield run
        if len(rows) < index.PAGE:
            break
        after = rows[-1].started, rows[-1].id
    async for run in _read(store, [*(run.id for run in doubted), *await use(index.unread)]):
        yield run


async def _read(store: Store, run_ids: Iterable[str]) -> Summaries:
    for run_id in run_ids:
        if run := await summary_of(store, run_id):
            yield run


async def catch_up(store: SqlStore) -> None:
    """Index the runs that an earlier release wrote."""
    await store.set_up()
    await store.database.transact(index.add_missing)
    for run_id in await store.database.use(index.unread):
        # A run that is live writes its own row, and one that is damaged can have none.
        with suppress(StoreError):
            async with store.lease(run_id):
                log = (await in_thread(Journal, await store.read(run_id))).log
                if log.header.id:
                    await store.database.write(*index.put(RunSummary.of(log)))


class Total(NamedTuple):
    """What some runs have spent. If not `priced`, some of their calls have no known price."""

    group: str
    runs: int
    calls: int
    tokens: int
    cost_usd: float
    priced: bool


async def totals(runs: AsyncIterable[RunSummary], by: str | None) -> tuple[list[Total], Total]:
    """The spend by `worker`, `day` or a key of the metadata, and the whole.

    Days are in order, and other groups dearest first.
    """
    sums: dict[str | None, Counter[str]] = defaultdict(Counter)
    async for run in _each_call_once(runs):
        for group, spends in [(None, run.spend), *_grouped(run, by)]:
            tally = sums[group]
            tally["runs"] += 1
            for each in spends:
                tally["calls"] += each.calls
                tally["tokens"] += each.tokens
                tally["picodollars"] += round(each.cost_usd * 1e12)
                tally["unpriced"] += not each.priced

    def total(group: str | None) -> Total:
        tally = sums[group]
        counts = tally["runs"], tally["calls"], tally["tokens"]
        name = "total" if group is None else group
        return Total(name, *counts, tally["picodollars"] / 1e12, not tally["unpriced"])

    groups = sorted(total(group) for group in list(sums) if group is not None)
    return groups if by == "day" else sorted(groups, key=lambda g: -g.cost_usd), total(None)


async def _each_call_once(runs: AsyncIterable[RunSummary]) -> Summaries:
    """A call that several of these runs hold stays with the outermost."""
    seen, inner = set(), []
    async for run in runs:
        seen.add((run.id, run.started))
        if any(each.within for each in run.spend):
            inner.append(run)
        else:
            yield run
    for run in inner:
        own = tuple(each for each in run.spend if seen.isdisjoint(each.within))
        yield run.model_copy(update={"spend": own})


def _grouped(run: RunSummary, by: str | None) -> Iterable[tuple[str | None, Iterable[Spend]]]:
    if by is None:
        return []
    if by not in ("worker", "day"):
        key = by.removeprefix("metadata.")
        return [(as_text(run.metadata.get(key, NO_VALUE)), run.spend)]
    groups = defaultdict(list)
    for each in run.spend:
        groups[getattr(each, by)].append(each)
    return groups.items()
