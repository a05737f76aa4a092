"""Running a team on tasks and scoring its answers, under one cap and through one cache."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from itertools import takewhile
from typing import Any, NamedTuple

from topoloom.engine import Account, OverBudget, Team
from topoloom.engine.journal.writer import Journal
from topoloom.engine.options import read_input
from topoloom.engine.run.context import Context, current
from topoloom.engine.stores.cache import CacheLike, CacheStore
from topoloom.errors import CallError, InputError
from topoloom.evaluation.metrics import Metric
from topoloom.evaluation.recorder import CONCURRENCY, for_each
from topoloom.evaluation.tasks import Task
from topoloom.nodes import as_text
from topoloom.nodes.base import digest
from topoloom.record import Call, Limits, Run, StepResult

StepPath = tuple[str, ...]
"""A step's id, after those of the steps whose child runs it is inside."""

MAX_CONCURRENCY = 10_000


class Scored(NamedTuple):
    """One run of one task.

    Attributes:
        score: From 0 to 1. None if the judge gave no ruling.
        judging: The calls that the metric made.
    """

    run: Run
    score: float | None
    judging: Sequence[Call] = ()


class TaskRunner:
    """Runs and scores tasks, many at once. No approval is ever given.

    Attributes:
        refusal: Why the cap stopped the work, once it has.
    """

    def __init__(
        self,
        metric: Metric,
        account: Account,
        cache: CacheLike | None = None,
        concurrency: int = CONCURRENCY,
        deps: Any = None,
    ) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise InputError(
                f"The concurrency is {concurrency!r:.40}. Give a number from 1 to "
                f"{MAX_CONCURRENCY:,}."
            )
        self.metric, self.concurrency, self.deps = metric, concurrency, deps
        self.refusal: str | None = None
        self._cap = _Watched(account)
        self._cache = None if cache is None else CacheStore(cache)
        # So that one answer has one score, even from a judge that samples.
        self._scores: dict[str, float] = {}

    def check(self, team: Team, tasks: Iterable[Task]) -> None:
        """Refuse now what would fail only after money had been spent."""
        program = team.program()
        if program.approve_plans:
            raise InputError(
                f"{program.name!r} waits for its plan to be approved, so no task would run. "
                "Score it without approve_plans."
            )
        program.prepare(capped=self._cap.cap_usd is not None, durable=True)
        for task in tasks:
            self.metric.check(task)
            try:
                read_input(task.prompt, program.input_type)
            except InputError as error:
                raise InputError(f"Task {task.id!r}: {error}") from None

    async def each[T](self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """Work through the items until the cap is met. Calls in flight then still finish."""

        async def until_refused(item: T) -> None:
            with suppress(OverBudget):
                await work(item)

        await for_each(
            takewhile(lambda _: not self.refusal, items), until_refused, self.concurrency
        )

    async def run(self, team: Team, task: Task) -> Scored:
        """Raises `OverBudget` at the job's cap. A run that meets a cap of its own scores 0."""
        run = await team.arun(
            task.prompt,
            context=task.context,
            account=self._cap,
            cache=self._cache.database if self._cache else None,
            store=_Forgetful(),
            deps=self.deps,
        )
        if run.status == "over_budget" and self._cap.refused:
            self.refusal = run.error
            raise OverBudget(run.error)
        if (answer := answer_of(run)) is None:
            return Scored(run, 0.0)
        if (case := digest(task.id, answer)) in self._scores:
            return Scored(run, self._scores[case])
        score, calls = await self.aside(team, self.metric.score(answer, task))
        return Scored(run, None if score is None else self._scores.setdefault(case, score), calls)

    async def aside[T](self, team: Team, work: Awaitable[T]) -> tuple[T | None, list[Call]]:
        """Work that may `ask` a model for the job, and its calls. None if the model failed."""
        context = Context.of_top_run(
            Journal(), team.program(), Limits(), account=self._cap, cache=self._cache
        )
        inside, result = current.set(context), None
        try:
            result = await work
        except CallError:
            pass
        except OverBudget as error:
            self.refusal = str(error)
            raise
        finally:
            current.reset(inside)
        return result, context.log.all_calls()


def answer_of(run: Run) -> str | None:
    """The text to score. For a run that waits for a person, it is what they would be shown."""
    answer = run.approvals[0].value if run.status == "paused" else run.answer
    return None if answer is None else as_text(answer)


def full_cost(calls: Iterable[Call]) -> float:
    """What the calls would cost with no cache."""
    return sum(call.cost_usd + call.saved_usd for call in calls)


def steps_of(run: Run, within: StepPath = ()) -> Iterator[tuple[StepPath, StepResult]]:
    """Every result at every depth. A self-call's steps are the graph's own, and so named."""
    for turn in run.turns:
        self_calls = {node.id for node in turn.plan.nodes if node.kind == "recurse"}
        for result in turn.results:
            yield (path := (*within, result.step)), result
            if result.child:
                yield from steps_of(result.child, within if result.step in self_calls else path)


class _Watched:
    """An account that remembers whether it has refused a call."""

    def __init__(self, account: Account) -> None:
        self.cap_usd, self.settle, self._account = account.cap_usd, account.settle, account
        self.refused = False

    async def reserve(self, usd: float) -> None:
        try:
            await self._account.reserve(usd)
        except OverBudget:
            self.refused = True
            raise


class _Forgetful:
    """A store that keeps nothing. A run needs one to pause in, and these are never carried on."""

    def lease(self, run_id: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def read(self, run_id: str) -> list[str]:
        return []

    async def append(self, run_id: str, line: str) -> None:
        pass

    async def run_ids(self) -> list[str]:
        return []
