"""`score`: run a team on tasks, and add up how it did."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

from topoloom.engine import OverBudget, Team
from topoloom.engine.stores.cache import CacheLike
from topoloom.errors import CallError, InputError
from topoloom.evaluation.metrics import Metric, Scorer, resolve_metric
from topoloom.evaluation.recorder import make_ledger
from topoloom.evaluation.report import Interval
from topoloom.evaluation.scorecard import Comparison, Scorecard, StepScore, TaskScore
from topoloom.evaluation.task_runs import Scored, TaskRunner, answer_of, full_cost, steps_of
from topoloom.evaluation.tasks import Task, Tasks, task_list
from topoloom.loops import run_sync
from topoloom.progress import progress_bar
from topoloom.record import Run

PLANNER = "(planner)"
# Runs are large, so only this many of the worst are kept.
RUNS_KEPT = 10


def score(
    team: Team,
    tasks: Tasks,
    *,
    metric: str | Metric | Scorer | None,
    against: Team | None,
    cache: CacheLike | None,
    budget_usd: float | None,
    concurrency: int,
    deps: Any,
    progress: bool,
) -> Scorecard:
    """See `Team.score`."""
    if not isinstance(against, Team | None):
        raise InputError(f"against= got {against!r:.60}. Give a Graph or an Orchestrator.")
    listed = task_list(tasks)
    scorer = resolve_metric(metric, listed)
    ledger = make_ledger(budget_usd, scorer.judge)
    runner = TaskRunner(scorer, ledger, cache, concurrency, deps)
    tallies = [_Tally(each) for each in (team, against) if each]
    for tally in tallies:
        runner.check(tally.team, listed)

    async def one(task: Task) -> None:
        # One after the other, so that the second takes the first's replies from the cache.
        results = [await runner.run(tally.team, task) for tally in tallies]
        if all(result.score is not None for result in results):
            for tally, result in zip(tallies, results, strict=True):
                tally.add(task, result)
        done(1)

    with progress_bar("Scoring", len(listed), progress) as done:
        run_sync(runner.each(listed, one))
    if not tallies[0].tasks:
        if runner.refusal:
            raise OverBudget(f"No task was scored. {runner.refusal}")
        raise CallError("The judge gave no ruling on any task. Check that it works.")
    card, *others = (tally.scorecard(listed, scorer.name) for tally in tallies)
    notes = (*_notes(card, tallies, runner.refusal), *filter(None, [scorer.note]))
    whole = {"spent_usd": ledger.spent_usd, "notes": notes}
    paired = {"against": others[0], "difference": _compare(card, others[0])} if others else {}
    return card.model_copy(update={**whole, **paired})


@dataclass
class _StepTally:
    workers: dict[str, None] = field(default_factory=dict)
    ran: int = 0
    failed: int = 0
    score: float = 0.0
    calls: int = 0
    cost_usd: float = 0.0
    seconds: float = 0.0

    def add(self, other: Self, score: float) -> None:
        self.workers |= other.workers
        self.ran, self.failed = self.ran + 1, self.failed + bool(other.failed)
        self.score, self.calls = self.score + score, self.calls + other.calls
        self.cost_usd, self.seconds = self.cost_usd + other.cost_usd, self.seconds + other.seconds

    def means(self, step: str, tasks: int) -> StepScore:
        sums = ("ran", "failed", "calls", "cost_usd", "seconds")
        means = {name: getattr(self, name) / tasks for name in sums}
        return StepScore(step=step, workers=(*self.workers,), score=self.score / self.ran, **means)


@dataclass
class _Tally:
    """One team's results, added up as they come."""

    team: Team
    tasks: dict[str, TaskScore] = field(default_factory=dict)
    worst: list[TaskScore] = field(default_factory=list)
    steps: defaultdict[str, _StepTally] = field(default_factory=lambda: defaultdict(_StepTally))
    cached: bool = False
    unpriced: bool = False

    def add(self, task: Task, result: Scored) -> None:
        run, score, calls = result.run, result.score or 0.0, result.run.calls
        self.tasks[task.id] = scored = TaskScore(
            id=task.id,
            score=score,
            answer=answer_of(run),
            expected=task.answer,
            status=run.status,
            error=run.error,
            cost_usd=full_cost(calls),
            seconds=run.seconds,
        )
        if score < 1:
            noted = run.model_copy(update={"metadata": {"task": task.id, "score": score}})
            worst = [*self.worst, scored.model_copy(update={"run": noted})]
            self.worst = sorted(worst, key=lambda each: (each.score, each.id))[:RUNS_KEPT]
        for step, tally in _by_step(run).items():
            self.steps[step].add(tally, score)
        self.cached |= any(call.cached for call in calls)
        self.unpriced |= not all(call.priced for call in calls)

    def scorecard(self, listed: Sequence[Task], metric: str) -> Scorecard:
        tasks = tuple(self.tasks[task.id] for task in listed if task.id in self.tasks)
        score = Interval.of_scores([task.score for task in tasks])
        program = self.team.program()
        written = itertools.chain([PLANNER], program.step_names(), sorted(self.steps))
        order = [step for step in dict.fromkeys(written) if step in self.steps]
        return Scorecard(
            name=program.name,
            metric=metric,
            score=score.mean,
            margin=score.margin,
            cost_usd=fmean(task.cost_usd for task in tasks),
            seconds=fmean(task.seconds for task in tasks),
            unscored=len(listed) - len(tasks),
            steps=tuple(self.steps[step].means(step, len(tasks)) for step in order),
            worst=tuple(self.worst),
            tasks=tasks,
        )


def _by_step(run: Run) -> dict[str, _StepTally]:
    """What each step did in one run. The steps of a child run count for themselves."""
    steps: dict[str, _StepTally] = defaultdict(_StepTally)
    work = [
        ("/".join(path), result.calls, result.ended - result.started, result.status == "failed")
        for path, result in steps_of(run)
        if result.calls
    ]
    turns = (turn for each in run.walk() for turn in each.turns if turn.calls)
    work += [(PLANNER, turn.calls, max(0.0, turn.decided - turn.started), False) for turn in turns]
    for step, calls, seconds, failed in work:
        tally = steps[step]
        tally.workers |= dict.fromkeys(call.worker for call in calls)
        tally.calls, tally.failed = tally.calls + len(calls), tally.failed + failed
        tally.cost_usd, tally.seconds = tally.cost_usd + full_cost(calls), tally.seconds + seconds
    return steps


def _compare(card: Scorecard, other: Scorecard) -> Comparison:
    pairs = [*zip(card.tasks, other.tasks, strict=True)]
    gains = [ours.score - theirs.score for ours, theirs in pairs]
    return Comparison(
        score=Interval.of_scores(gains),
        cost_usd=Interval.of([ours.cost_usd - theirs.cost_usd for ours, theirs in pairs]),
        seconds=Interval.of([ours.seconds - theirs.seconds for ours, theirs in pairs]),
        wins=sum(gain > 0 for gain in gains),
        losses=sum(gain < 0 for gain in gains),
    )


def _notes(card: Scorecard, tallies: Sequence[_Tally], refusal: str | None) -> Iterator[str]:
    if card.unscored:
        why = refusal or "The judge gave no ruling on them."
        yield f"{card.unscored:,} more tasks have no score, and are left out. {why}"
    if any(task.status == "paused" for task in card.tasks):
        yield "A run that waits for approval stops there, and is scored on what it shows."
    if any(tally.cached for tally in tallies):
        yield "Cached replies count at what they first cost, and take no time."
    if any(tally.unpriced for tally in tallies):
        yield "Some calls have no known price, and count as free."
