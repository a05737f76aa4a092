"""Where the code is: in which run, at which step, and on whose budget."""

import functools
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from topoloom.engine.calls.budget import Account, Ledger, ambient_accounts
from topoloom.engine.calls.cache import RunCache
from topoloom.engine.journal.entries import Path, RunKey, planner_key
from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.forks import Fork
from topoloom.engine.journal.writer import Journal
from topoloom.engine.program import Program
from topoloom.engine.stores.cache import CacheStore
from topoloom.nodes import Node
from topoloom.nodes.typed import Loader, copy_json, load
from topoloom.record import Attachment, Limits, StepKey
from topoloom.record.events import EventKind
from topoloom.record.parts import address, total_cost
from topoloom.workers import Request
from topoloom.workers.limiter import Limiter
from topoloom.workers.request import on_demand

_MUTABLE = frozenset({list, dict})


class Context(NamedTuple):
    """One run in progress, at one of its steps or decisions. Calls are filed under `key`.

    Attributes:
        log: The state of this run, which lies at `path` in the journal.
        ledgers: The limits on money and calls of this run and those around it, innermost first.
        accounts: Those ledgers, and every other cap that a call is charged to.
        capped: One of the accounts has a cap.
        limiter: The top run's places for requests in flight.
        overshooters: Workers that have cost more than was reserved for them.
        outer: The step of another run inside whose function or tool this one was started.
        deps: The caller's own object, for functions and tools.
        history: The conversation so far.
        final: The reply, as it streams, is the top run's answer.
    """

    key: StepKey
    final: bool
    fork: Fork | None
    path: Path
    log: RunLog
    program: Program
    limits: Limits
    ledgers: tuple[Ledger, ...]
    accounts: tuple[Account, ...]
    capped: bool
    journal: Journal
    cache: RunCache | None
    attachments: tuple[Attachment, ...]
    limiter: Limiter
    overshooters: set[str]
    outer: Context | None
    deps: Any = None
    history: tuple[dict[str, str], ...] = ()

    @classmethod
    def of_top_run(
        cls,
        journal: Journal,
        program: Program,
        limits: Limits,
        *,
        attachments: Iterable[Attachment] = (),
        account: Account | None = None,
        cache: CacheStore | None = None,
        max_concurrency: int | None = None,
    ) -> Self:
        """A run that starts inside a step of another is also on that run's budget and cache."""
        outer, ledger = current.get(), ledger_of(journal.log, limits)
        others = [account, *ambient_accounts.get(), *(outer.accounts if outer else ())]
        accounts = (ledger, *dict.fromkeys(filter(None, others)))
        return cls(
            key=planner_key(0),
            final=False,
            fork=None,
            path=(),
            log=journal.log,
            program=program,
            limits=limits,
            ledgers=(ledger, *(outer.ledgers if outer else ())),
            accounts=accounts,
            capped=any(each.cap_usd is not None for each in accounts),
            journal=journal,
            cache=RunCache(cache, journal.log.all_calls()) if cache else outer and outer.cache,
            attachments=tuple(attachments),
            limiter=Limiter(max_concurrency=max_concurrency),
            overshooters=set(),
            outer=outer,
            deps=outer.deps if outer else None,
        )

    def at(self, key: StepKey, final: bool = False) -> Context:
        """The same run, at another key."""
        return tuple.__new__(Context, (key, final, *self[2:]))  # quicker than `_replace`

    @property
    def address(self) -> str:
        """A short name for this place, such as `again/send[2]`."""
        return address((*self.path, self.key))

    def stored_around(self) -> Iterator[RunKey]:
        """The stored runs inside whose steps this one was started, innermost first."""
        if outer := self.outer:
            if outer.journal.append:
                yield outer.journal.log.header.id, outer.journal.log.header.started
            yield from outer.stored_around()

    def notify(self, kind: EventKind, **details: Any) -> None:
        self.journal.notify(kind, self.path, self.key, **details)

    def token(self, text: str) -> None:
        self.notify("token", text=text, final=self.final)

    def node(self, step: str) -> Node | None:
        """The step with this id, in this turn or the last that had one."""
        turns = (self.log.nodes.get(turn, {}) for turn in range(self.key.turn, -1, -1))
        return next((nodes[step] for nodes in turns if step in nodes), None)

    def typed(self, step: str, value: Any, *, one_item: bool = False) -> Any:
        """A step's result as user code gets it: its own copy, and an object if it is typed."""
        if not self.program.types:
            return copy_json(value)
        if self.path and self.node(step) is None:  # a round reads a step outside its loop
            *path, key = self.path
            above = self._replace(key=key, path=(*path,), log=self.journal.log.at((*path,)))
            return above.typed(step, value, one_item=one_item)
        last = functools.partial(self.log.last_result, before_turn=self.key.turn + 1)
        loader = Loader(self.program.types, self.log.header.input, self.node, last)
        return loader.load(step, value, one_item=one_item)

    def own_copy(self, request: Request) -> Request:
        """The request as a function gets it, which may then change it freely.

        The copies are made only if they are read: one for each item of a fan-out is quadratic.
        """
        values = request.input, *request.inputs.values()
        if _MUTABLE.isdisjoint(map(type, values)) and not self.program.types:
            return request
        # The input of a request from `ask` is its prompt, whatever the graph's type is.
        kind = None if request.input is request.instruction else self.program.input_type
        return on_demand(
            request,
            input=functools.partial(load, request.input, kind),
            inputs=lambda: {step: self.typed(step, each) for step, each in request.inputs.items()},
        )


# The step or decision whose function, tool or policy is running.
current: ContextVar[Context | None] = ContextVar("topoloom_context", default=None)


def ledger_of(log: RunLog, limits: Limits, owner: str = "") -> Ledger:
    """A run's limits on money and calls, less what it used before it last stopped."""
    calls = log.all_calls()
    spent_usd, max_calls = total_cost(calls), limits.max_calls
    return Ledger(limits.budget_usd, spent_usd, owner=owner, max_calls=max_calls, calls=len(calls))
