"""A run in brief, as lists and totals read it, and the filters that pick runs."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple, Self, get_args

from topoloom.engine.journal.entries import RunKey
from topoloom.engine.journal.fold import RunLog
from topoloom.errors import InputError, suggest
from topoloom.nodes import Frozen, as_text
from topoloom.record import Call, RunStatus
from topoloom.record.parts import total_cost

# A run whose record says `running`, though no process runs it.
DEAD = "dead"
STATUSES = (*get_args(RunStatus), DEAD)

# A summary keeps this much of the input and of the outcome, and a search sees no more.
MAX_CHARACTERS = 500

Moment = datetime | date | timedelta | float | str
"""A time, an age such as `timedelta(days=7)` or `"7d"`, epoch seconds, or ISO text."""

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d|w|seconds?|minutes?|hours?|days?|weeks?)")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


class Spend(NamedTuple):
    """One worker's calls on one day, in UTC. The runs in `within` hold the same calls."""

    worker: str
    day: str
    calls: int
    tokens: int
    cost_usd: float
    priced: bool
    within: tuple[RunKey, ...] = ()


class RunSummary(Frozen):
    """What a list shows of one run.

    Attributes:
        outcome: The start of the answer or, if the run was not answered, of its error.
        reserved_usd: The worst case of the calls in flight, which is no part of `spend`.
    """

    id: str
    name: str
    status: str
    started: float
    ended: float
    input: str
    outcome: str
    metadata: dict[str, Any]
    thread_id: str | None
    forked_from: str | None
    rating: float | None
    spend: tuple[Spend, ...]
    reserved_usd: float

    @classmethod
    def of(cls, log: RunLog, *, dead: bool = False) -> Self:
        """A dead run's calls in flight are charged, as they will be when it is carried on."""
        run, groups, in_flight = log.standing_header(), defaultdict(list), []
        for call in log.all_calls():
            if call.status == "running" and not dead:
                in_flight.append(call)
            else:
                day = (call.started or call.ended) // _SECONDS["d"]
                groups[call.worker, day, log.within.get(call.id, ())].append(call)
        outcome = run.answer if run.status == "answered" else run.error or ""
        return cls(
            **run.model_dump(include={"id", "name", "started", "ended", "metadata"}),
            thread_id=run.thread_id,
            forked_from=run.forked_from,
            status=DEAD if dead else run.status,
            input=as_text(run.input)[:MAX_CHARACTERS],
            outcome=as_text(outcome)[:MAX_CHARACTERS],
            rating=run.rating and run.rating.score,
            spend=tuple(_spend(*group, calls) for group, calls in groups.items()),
            reserved_usd=total_cost(in_flight),
        )

    @property
    def cost_usd(self) -> float:
        return round(sum((each.cost_usd for each in self.spend), 0.0), 12)

    @property
    def priced(self) -> bool:
        return all(each.priced for each in self.spend)

    @property
    def searched(self) -> str:
        """The text that a search looks in."""
        return searchable("\n".join([self.id, self.name, self.input, self.outcome]))


def _spend(worker: str, day: float, within: tuple[RunKey, ...], calls: list[Call]) -> Spend:
    when = datetime.fromtimestamp(day * _SECONDS["d"], UTC).date().isoformat()
    tokens = sum(call.input_tokens + call.output_tokens for call in calls)
    priced = all(call.priced for call in calls)
    return Spend(worker, when, len(calls), tokens, total_cost(calls), priced, within)


def searchable(text: str) -> str:
    return text.casefold().replace("\0", " ")  # Postgres holds no NUL


@dataclass(frozen=True)
class RunFilter:
    """Which runs are meant. Metadata is compared as text, so `"42"` finds 42."""

    statuses: frozenset[str] = frozenset()
    metadata: Mapping[str, str] = field(default_factory=dict)
    since: float = -math.inf
    before: float = math.inf
    search: str = ""
    thread_id: str | None = None
    forked_from: str | None = None

    @classmethod
    def of(
        cls,
        status: str | Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        search: str | None = None,
    ) -> Self:
        """The filter that a user's arguments mean."""
        given = [status] if isinstance(status, str) else status or ()
        statuses = frozenset(str(each).strip().lower() for each in given)
        for unknown in statuses - set(STATUSES):
            raise InputError(f"There is no status {unknown!r}. {suggest(unknown, STATUSES)}")
        if not isinstance(metadata or {}, Mapping):
            raise InputError('metadata= takes a dict, such as {"customer": "c1"}.')
        if len(search or "") > MAX_CHARACTERS:
            raise InputError(f"The search is over {MAX_CHARACTERS} characters. Shorten it.")
        return cls(
            statuses,
            {str(key): as_text(value) for key, value in (metadata or {}).items()},
            -math.inf if since is None else read_moment(since),
            math.inf if before is None else read_moment(before),
            searchable((search or "").strip()),
        )

    def matches(self, run: RunSummary) -> bool:
        return (
            (not self.statuses or run.status in self.statuses)
            and self.since <= run.started < self.before
            and self.thread_id in (None, run.thread_id)
            and self.forked_from in (None, run.forked_from)
            and all(
                key in run.metadata and as_text(run.metadata[key]) == value
                for key, value in self.metadata.items()
            )
            and (not self.search or self.search in run.searched)
        )


def read_moment(given: Moment) -> float:
    """Seconds since the Unix epoch. A time with no zone is local."""
    if isinstance(given, timedelta):
        return time.time() - given.total_seconds()
    if isinstance(given, int | float) and not math.isnan(given):
        return float(given)
    if age := _AGE.fullmatch(text := str(given).strip().lower()):
        return time.time() - float(age[1]) * _SECONDS[age[2][0]]
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except ValueError, OverflowError:
        raise InputError(
            f"{given!r:.60} is not a time. Give an age such as 30d or 12h, or a date such as "
            "2026-01-31."
        ) from None


def read_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Metadata as it is typed: `customer=c1`."""
    metadata: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals):
            raise InputError(f"{pair!r:.60} is not KEY=VALUE. Write it as customer=c1.")
        if metadata.setdefault(key, value) != value:
            raise InputError(f"No run has two values of {key!r:.60}. Give one.")
    return metadata
