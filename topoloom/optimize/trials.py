"""Running variants on tasks, and keeping of each run only what the search needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from topoloom.engine import Team
from topoloom.evaluation.task_runs import Scored, StepPath, TaskRunner, full_cost, steps_of
from topoloom.evaluation.tasks import Task
from topoloom.optimize.settings import Variant
from topoloom.optimize.space import Space
from topoloom.optimize.teams import vote_key
from topoloom.record import Call, Run, StepResult


class StepTrace(NamedTuple):
    """What one step did in one run.

    Attributes:
        vote: A hash of what its results would vote for. None if it gave none.
        lengths: The output tokens of each of its calls.
    """

    vote: int | None
    usd: float
    tokens: int
    lengths: tuple[int, ...]
    cut_off: bool


class Trial(NamedTuple):
    """One run of one variant.

    Attributes:
        score: None if the judge gave no ruling.
        usd: Its cost with no cache, and `paid_usd` the part that was new to the search.
        steps: The steps that were asked about, if they ran.
        outage: Why it has no answer, if a provider gave no reply.
    """

    score: float | None
    usd: float
    tokens: int
    paid_usd: float = 0.0
    steps: Mapping[StepPath, StepTrace] = {}
    outage: str | None = None


class Trials:
    """Runs variants, each at most once on a task.

    Money is counted as if the cache had begun empty. A search that is started again then makes the
    same choices as before, and so finds all its calls in the cache.

    Attributes:
        spent_usd: What the distinct calls so far first cost.
        calls: How many model calls the runs have made, and `distinct_calls` how many were new.
        paused: The steps that have waited for a person.
        errors: For each worker that has never answered, its last error.
    """

    def __init__(
        self, space: Space, runner: TaskRunner, show: Callable[[int, int, float], None]
    ) -> None:
        self.space, self.runner, self._show = space, runner, show
        self.spent_usd, self.calls = 0.0, 0
        self.paused: set[StepPath] = set()
        self.errors: dict[str, str] = {}
        self._answered: set[str] = set()
        self._batch = 0
        self._batch_of_call: dict[str, int] = {}
        self._done: dict[Variant | Team, dict[str, Trial]] = defaultdict(dict)
        self._watched: dict[Variant | Team, frozenset[StepPath]] = defaultdict(frozenset)

    @property
    def distinct_calls(self) -> int:
        return len(self._batch_of_call)

    @property
    def variants(self) -> int:
        return len(self._done)

    # A `Team` is a graph with an edge network, which is tried as it is.
    async def run[Tried: Variant | Team](
        self,
        wanted: Mapping[Tried, Collection[StepPath]],
        tasks: Sequence[Task],
        until_usd: float = math.inf,
    ) -> None:
        """Run each variant on the tasks, tracing these steps. Past `until_usd`, no run starts."""
        self._batch += 1
        for variant, paths in wanted.items():
            if not self._watched[variant].issuperset(paths):
                self._watched[variant] |= frozenset(paths)
                self._done[variant].clear()
        todo = [(v, task) for task in tasks for v in wanted if task.id not in self._done[v]]
        finished = 0

        async def one(cell: tuple[Tried, Task]) -> None:
            nonlocal finished
            variant, task = cell
            if self.spent_usd <= until_usd:
                team = variant if isinstance(variant, Team) else self.space.edited(variant).graph
                scored = await self.runner.run(team, task)
                self._done[variant][task.id] = self._trial(scored, self._watched[variant])
            self._show(finished := finished + 1, len(todo), self.spent_usd)

        await self.runner.each(todo, one)

    def of(self, variant: Variant | Team, tasks: Iterable[Task]) -> list[Trial]:
        """The variant's trials on these tasks, as far as the first that it has not run."""
        done, found = self._done.get(variant, {}), []
        for task in tasks:
            if task.id not in done:
                break
            found.append(done[task.id])
        return found

    async def complete(
        self, variant: Variant | Team, tasks: Sequence[Task], until_usd: float = math.inf
    ) -> list[Trial] | None:
        """Its trials on all the tasks, or None if the money runs out."""
        await self.run({variant: ()}, tasks, until_usd)
        return found if len(found := self.of(variant, tasks)) == len(tasks) else None

    def count(self, calls: Iterable[Call]) -> float:
        """Take note of some calls, and return the cost of those that no earlier batch made."""
        new_usd = 0.0
        for call in calls:
            if call.status == "ok" or call.fault:
                self._answered.add(call.worker)
                self.errors.pop(call.worker, None)
            elif call.worker not in self._answered:
                self.errors[call.worker] = call.error or ""
            if not (call.input_tokens or call.output_tokens):
                continue  # a free function, or a request that never arrived
            self.calls += 1
            if (source := call.source or call.id) not in self._batch_of_call:
                self._batch_of_call[source] = self._batch
                self.spent_usd += full_cost([call])
            # Which run of a batch pays for a shared call is a race, so it counts for each of them.
            new_usd += full_cost([call]) * (self._batch_of_call[source] == self._batch)
        return new_usd

    def _trial(self, scored: Scored, watched: Collection[StepPath]) -> Trial:
        run, calls = scored.run, scored.run.calls
        results = defaultdict(list)
        for path, result in steps_of(run):
            self.paused |= {path} if result.status == "paused" else set()
            if path in watched and (result.calls or result.child):
                results[path].append(result)
        return Trial(
            score=scored.score,
            usd=full_cost(calls),
            tokens=_tokens(calls),
            paid_usd=self.count([*calls, *scored.judging]),
            steps={path: self._trace(path, each) for path, each in results.items()},
            outage=_outage(run),
        )

    def _trace(self, path: StepPath, results: Sequence[StepResult]) -> StepTrace:
        kind, output = self.space.vote_kind(path), self.space.sites[path].output
        calls = [c for r in results for c in (*r.calls, *(r.child.calls if r.child else ()))]
        votes = tuple(vote_key(r.output, kind, output) if r.usable else None for r in results)
        return StepTrace(
            vote=None if None in votes else hash(votes),
            usd=full_cost(calls),
            tokens=_tokens(calls),
            lengths=tuple(call.output_tokens for call in calls),
            cut_off=any(call.fault == "cut_off" for call in calls),
        )


def _tokens(calls: Iterable[Call]) -> int:
    return sum(call.input_tokens + call.output_tokens for call in calls)


def _outage(run: Run) -> str | None:
    last_calls = (r.calls[-1] for _, r in steps_of(run) if r.status == "failed" and r.calls)
    unanswered = (c.error for c in last_calls if c.provider and c.status != "ok" and not c.fault)
    return next(unanswered, None) if run.status == "failed" else None
