"""The evaluation report: figures with confidence intervals, and a verdict in plain words."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from topoloom.errors import needs_extra
from topoloom.files import PathLike
from topoloom.nodes import Frozen

BEST_SINGLE = "best single"
CASCADE = "fixed cascade"
LIMITED_CASCADE = "cascade, one limit"
ORACLE = "oracle"
# How the chart treats those three. The oracle scores so high that it would flatten the rest.
CHART_ROLES: dict[str, Any] = {
    "reference": BEST_SINGLE,
    "dashed": {CASCADE, LIMITED_CASCADE},
    "off_chart": {ORACLE},
}


class Interval(Frozen):
    """A mean, and the half-width of its 95% interval. One task gives no interval."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        mean, freedom = statistics.fmean(values), len(values) - 1
        if not freedom:
            return cls(mean=mean, margin=None)
        # The 97.5% quantile of Student's t, as a series in 1 / freedom, which avoids SciPy.
        t = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
        return cls(mean=mean, margin=t * statistics.stdev(values) / math.sqrt(len(values)))

    @classmethod
    def of_scores(cls, values: Sequence[float]) -> Self:
        """For scores, or their differences. Equal values leave doubt, by the rule of three."""
        plain = cls.of(values)
        if plain.margin is None:
            return plain
        return cls(mean=plain.mean, margin=max(plain.margin, 3 / len(values)))

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of zero, and otherwise 0."""
        clear = self.margin is not None and abs(self.mean) > self.margin + 1e-9
        return int(math.copysign(1, self.mean)) if clear else 0

    def __str__(self) -> str:
        """In percentage points."""
        return f"{100 * self.mean:+.1f} ± " + (
            "?" if self.margin is None else f"{100 * self.margin:.1f}"
        )


class Method(Frozen):
    """One method's means over the held-out tasks.

    Attributes:
        workers: The workers that a fixed method calls.
        cost: Relative to the best single worker. Where that one is free, it counts calls.
        lead: For `score`, `cost`, `calls` and `rounds`, the policy's figure minus this method's,
            paired by task.
    """

    name: str
    workers: tuple[str, ...] = ()
    score: float
    cost: float
    cost_usd: float
    calls: float
    rounds: float
    lead: dict[str, Interval]


class TaskResult(Frozen):
    """What the policy did with one task.

    Attributes:
        answer: As the recording has it.
        limits: The output limit of each of `calls`, or None where it had its worker's own.
    """

    id: str
    answer: Any
    calls: tuple[str, ...]
    limits: tuple[int | None, ...] = ()
    status: str
    score: float
    cost_usd: float
    rounds: int
    confidence: float | None


class Report(Frozen):
    """A policy beside the baselines, on held-out tasks. Print it, or see `to_json` and `draw`.

    Attributes:
        verdict: The conclusions, a sentence each.
        calibration_error: The mean gap between confidence and score, over ten bins of equal count.
        curves: The (cost, score) points that one method reaches at different cost ratios.
    """

    format_version: int = 1
    verdict: tuple[str, ...]
    notes: tuple[str, ...]
    policy: Method
    baselines: tuple[Method, ...]
    calibration_error: float | None
    curves: dict[str, tuple[tuple[float, float], ...]]
    tasks: tuple[TaskResult, ...]

    def baseline(self, name: str = BEST_SINGLE) -> Method:
        return {method.name: method for method in self.baselines}[name]

    def __str__(self) -> str:
        rows = [("", "score", "cost", "$ per 1,000", "calls", "rounds", "policy's lead (95%)")]
        rows += [
            (
                method.name,
                f"{100 * method.score:.1f}",
                f"{method.cost:.0%}",
                f"{1000 * method.cost_usd:.2f}",
                f"{method.calls:.2f}",
                f"{method.rounds:.2f}",
                "" if method is self.policy else str(method.lead["score"]),
            )
            for method in (self.policy, *self.baselines)
        ]
        table = aligned(rows)
        legend = [f"{m.name}: {', '.join(m.workers)}" for m in self.baselines if m.workers]
        if self.calibration_error is not None:
            legend.append(
                f"Confidence is off by {100 * self.calibration_error:.1f} points on average."
            )
        parts = ([f"{len(self.tasks):,} held-out tasks"], table, legend, self.verdict, self.notes)
        return "\n\n".join("\n".join(map(str.rstrip, lines)) for lines in parts if lines)

    def __repr__(self) -> str:
        return f"Report({self.verdict[0]!r})"

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def draw(self, path: PathLike) -> Path:
        """Write the cost-quality chart, as .svg, .png or .pdf."""
        with needs_extra("learn", "The chart"):
            from topoloom.viz.charts.frontier import Panel, draw_chart

        points = {method.name: (method.cost, method.score) for method in self.baselines}
        marked = {self.policy.name: (self.policy.cost, self.policy.score)}
        title = f"{len(self.tasks):,} held-out tasks"
        return draw_chart([Panel(title, marked, points, self.curves, **CHART_ROLES)], path)


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """A table's lines. The first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = [f"{'<' if at < left else '>'}{width}" for at, width in enumerate(widths)]
    return ["  ".join(map(format, row, layout, strict=True)).rstrip() for row in rows]


def verdict(policy: Method, baselines: Sequence[Method]) -> tuple[str, ...]:
    """Whether the policy beats the best single worker, and which baselines it does not beat."""
    best = next(method for method in baselines if method.name == BEST_SINGLE)
    lead, saving = best.lead["score"], best.lead["cost"].sign < 0
    figures = f"{lead} points, at {policy.cost:.0%} of its cost."
    if lead.sign > 0:
        lines = [f"The policy beats the best single worker: {figures}"]
    elif lead.sign < 0:
        lines = [f"The policy does not beat the best single worker; it is worse: {figures}"]
    else:
        how = "the scores are within noise" + (", and it is cheaper" if saving else "")
        lines = [f"The policy does not beat the best single worker on score; {how}: {figures}"]
    rivals = [method for method in baselines if method.name not in (BEST_SINGLE, ORACLE)]
    if level := [method.name for method in rivals if method.lead["score"].sign <= 0]:
        lines.append(f"Its score is not clearly above: {', '.join(level)}.")
    for method in (best, *rivals):
        if method.score >= policy.score and method.cost <= policy.cost:
            lines.append(f"Consider {method.name}: here it scores no less, and costs no more.")
    return tuple(lines)


def calibration_error(tasks: Sequence[TaskResult], bins: int = 10) -> float | None:
    """The expected calibration error over equal-sized bins. None if no task has a confidence."""
    rated = sorted(
        ((task.confidence, task.score) for task in tasks if task.confidence is not None),
        key=lambda pair: pair[0],
    )
    if not rated:
        return None
    gaps = [0.0] * bins
    for rank, (confidence, score) in enumerate(rated):
        gaps[rank * bins // len(rated)] += confidence - score
    return sum(map(abs, gaps)) / len(rated)
