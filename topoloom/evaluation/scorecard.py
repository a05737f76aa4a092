"""What `score` gives: a team's score, cost and time on tasks, overall and by step."""

from collections import Counter
from pathlib import Path

from pydantic import Field

from topoloom.evaluation.report import Interval, aligned
from topoloom.files import PathLike
from topoloom.nodes import Frozen
from topoloom.record import Run
from topoloom.viz.style import clip, count, dollars, duration, percent

STEPS_SHOWN = 20
WORST_SHOWN = 5


class TaskScore(Frozen):
    """One task's result. Only the worst tasks keep their `run`."""

    id: str
    score: float
    answer: str | None
    expected: str | None
    status: str
    error: str | None
    cost_usd: float
    seconds: float
    run: Run | None = Field(None, exclude=True, repr=False)


class StepScore(Frozen):
    """One step's own calls and time, as means over all the tasks.

    Attributes:
        step: Its id, or `inner/draft` in a child graph. A policy's own calls are `(planner)`.
        ran: The share of tasks in which it ran, and `score` the mean score of those.
        failed: The share of tasks in which an attempt at it failed.
    """

    step: str
    workers: tuple[str, ...]
    ran: float
    failed: float
    score: float
    calls: float
    cost_usd: float
    seconds: float


class Comparison(Frozen):
    """By how much a team's means pass those of the one that it was scored against, task by task."""

    score: Interval
    cost_usd: Interval
    seconds: Interval
    wins: int
    losses: int


class Scorecard(Frozen):
    """A team's results on tasks. Print it, or see `to_json`.

    Attributes:
        score: The mean, from 0 to 1, and `margin` half the width of its 95% interval.
        cost_usd: The mean cost of a task, with cached replies at what they first cost.
        seconds: The mean time of a task. A cached reply takes none.
        spent_usd: What this scoring spent, on both teams and the judge.
        unscored: How many tasks the cap or the judge left with no score.
        worst: The lowest scores, each with its `run`.
        against: The other team's scorecard, and `difference` the paired comparison.
    """

    format_version: int = 1
    name: str
    metric: str
    score: float
    margin: float | None
    cost_usd: float
    seconds: float
    spent_usd: float = 0.0
    unscored: int = 0
    steps: tuple[StepScore, ...]
    worst: tuple[TaskScore, ...]
    tasks: tuple[TaskScore, ...]
    against: Scorecard | None = None
    difference: Comparison | None = None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        statuses = Counter(task.status for task in self.tasks).most_common()
        heading = [
            f"{count(len(self.tasks), 'task')}, scored by {self.metric}: "
            + ", ".join(f"{number:,} {status}" for status, number in statuses)
        ]
        parts = heading, self._totals(), self._verdict(), self._by_step(), self._worst(), self.notes
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def __repr__(self) -> str:
        return f"Scorecard({self.name!r}, score={self.score:.3f}, {dollars(self.cost_usd)} a task)"

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def save_worst(self, folder: PathLike) -> None:
        """Save the worst tasks' runs, as 1.json for the very worst, and so on."""
        for number, task in enumerate(self.worst, 1):
            if task.run:
                task.run.save(Path(folder, f"{number}.json"))

    def _totals(self) -> list[str]:
        rows = [("", "score", "$ per 1,000", "time")]
        for card in filter(None, (self, self.against)):
            name = clip(card.name, 40) if card is self else f"against {clip(card.name, 32)}"
            score = str(Interval(mean=card.score, margin=card.margin)).removeprefix("+")
            rows.append((name, score, per_thousand(card.cost_usd), duration(card.seconds)))
        return aligned(rows)

    def _verdict(self) -> list[str]:
        if not (self.difference and self.against):
            return []
        gain, extra = self.difference.score, self.difference.cost_usd
        score = {1: "It scores more", -1: "It scores less", 0: "The scores are within noise"}
        cost = {1: "It costs more", -1: "It costs less", 0: "The costs are within noise"}
        margin = "?" if extra.margin is None else per_thousand(extra.margin)
        return [
            f"{score[gain.sign]}: {gain} points. It is better on "
            f"{count(self.difference.wins, 'task')}, and worse on {self.difference.losses:,}.",
            f"{cost[extra.sign]}: {'-' if extra.mean < 0 else '+'}{per_thousand(abs(extra.mean))} "
            f"± {margin} dollars per 1,000.",
        ]

    def _by_step(self) -> list[str]:
        shown = sorted(self.steps, key=lambda step: -step.cost_usd)[:STEPS_SHOWN]
        rows = [("step", "workers", "ran", "failed", "score", "calls", "$ per 1,000", "time")]
        rows += [
            (
                clip(step.step, 40),
                clip(", ".join(step.workers), 30),
                percent(step.ran),
                percent(step.failed),
                f"{100 * step.score:.1f}",
                f"{step.calls:.2f}",
                per_thousand(step.cost_usd),
                duration(step.seconds),
            )
            for step in self.steps
            if step in shown
        ]
        more = len(self.steps) - len(shown)
        return aligned(rows, left=2) + ([f"and {count(more, 'cheaper step')}"] if more else [])

    def _worst(self) -> list[str]:
        rows = [
            (
                clip(task.id, 24),
                clip(task.answer or f"({task.status}) {task.error or ''}", 48),
                clip(task.expected or "", 28),
                f"{100 * task.score:.0f}",
            )
            for task in self.worst[:WORST_SHOWN]
        ]
        return aligned([("worst tasks", "answer", "expected", "score"), *rows], 3) if rows else []


def per_thousand(usd: float) -> str:
    """The cost of a thousand tasks, in cents or, for less than a dollar, to three digits."""
    return f"{1000 * usd:,.2f}" if usd >= 1e-3 else f"{1000 * usd:#.3g}"
