"""What `optimize` found: the changes, the figures on held-back tasks, and how sure they are."""

from pathlib import Path
from typing import Literal

from topoloom.errors import InputError, needs_extra
from topoloom.evaluation.report import Interval, aligned
from topoloom.evaluation.scorecard import per_thousand
from topoloom.files import PathLike
from topoloom.nodes import Frozen
from topoloom.viz.style import clip, count, dollars, percent


class Change(Frozen):
    """One difference from the graph as written, in words."""

    step: str
    what: Literal["worker", "limit", "prompt", "edge", "retries", "step"]
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.step}, {self.what}: {clip(self.before, 60)} -> {clip(self.after, 60)}"


class Figures(Frozen):
    """One version of the graph, on the held-back tasks.

    Attributes:
        cost_ratio: Its cost as a share of the original's.
        gain: Its score less the original's, task by task, with a 95% interval.
    """

    score: float
    cost_usd: float
    cost_ratio: float
    gain: Interval


class Point(Frozen):
    """The best version that the search found at one cost.

    Attributes:
        cost_ratio: On the search's own tasks, as is `search_gain`, which flatters it.
        held: None if the money did not reach.
    """

    cost_ratio: float
    search_gain: float
    held: Figures | None
    changes: tuple[Change, ...]


class OptimizationReport(Frozen):
    """Print it, or see `to_json` and `draw`.

    Attributes:
        verdict: The conclusions, a sentence each.
        before: The graph as written, and `after` the one that was returned. None with no money.
        calls: The model calls that its runs made, and `paid_calls` those that were not repeats.
        spent_usd: By this search, over all its starts. `distinct_usd` is what its distinct calls
            cost, whoever first paid for them.
    """

    format_version: int = 1
    name: str
    metric: str
    metric_note: str = ""
    verdict: tuple[str, ...]
    changes: tuple[Change, ...] = ()
    before: Figures | None = None
    after: Figures | None = None
    frontier: tuple[Point, ...] = ()
    search_tasks: int = 0
    held_tasks: int = 0
    variants: int = 0
    calls: int = 0
    paid_calls: int = 0
    spent_usd: float = 0.0
    distinct_usd: float = 0.0

    @property
    def changed(self) -> bool:
        return bool(self.changes)

    @property
    def score(self) -> float | None:
        """The returned graph's, on the held-back tasks."""
        return self.after.score if self.after else None

    @property
    def cost_usd(self) -> float | None:
        return self.after.cost_usd if self.after else None

    def __str__(self) -> str:
        effort = (
            f"It tried {count(self.variants, 'version')} on {count(self.search_tasks, 'task')}, "
            f"for {dollars(self.spent_usd)}. The cache answered "
            f"{self.calls - self.paid_calls:,} of {count(self.calls, 'call')}. {self.metric_note}"
        ).strip()
        parts = self.verdict, self._changes(), self._figures(), [effort] if self.calls else []
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def __repr__(self) -> str:
        return f"OptimizationReport({self.verdict[0]!r})"

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def draw(self, path: PathLike) -> Path:
        """Write the frontier of cost and score, as .svg, .png or .pdf."""
        with needs_extra("learn", "The chart"):
            from topoloom.viz.charts.frontier import Panel, draw_chart

        if not (self.before and self.after):
            raise InputError("The search ran out of money before it had figures to draw.")
        held = [each.held for each in self.frontier if each.held]
        panel = Panel(
            f"{clip(self.name, 30)}, on {count(self.held_tasks, 'held-back task')}",
            policies={"tuned": (self.after.cost_ratio, self.after.score)} if self.changed else {},
            baselines={"as written": (1.0, self.before.score)},
            curves={"frontier": [(each.cost_ratio, each.score) for each in held]},
            reference="as written",
            cost_of="the original's",
            score_range=1.0,
            legend_at="best",
            curve_marker=".",
        )
        return draw_chart([panel], path)

    def _changes(self) -> list[str]:
        rows = [
            (clip(each.step, 30), each.what, clip(each.before, 36), clip(each.after, 72))
            for each in self.changes
        ]
        return aligned([("step", "", "before", "after"), *rows], left=4) if rows else []

    def _figures(self) -> list[str]:
        if not self.before:
            return []
        named = [("as written", self.before), *([("tuned", self.after)] * self.changed)]
        named += [(f"at({each.cost_ratio:g})", each.held) for each in self.frontier if each.changes]
        rows = [
            (
                name,
                f"{100 * figures.score:.1f}",
                "" if figures is self.before else str(figures.gain),
                percent(figures.cost_ratio),
                per_thousand(figures.cost_usd),
            )
            for name, figures in named
            if figures
        ]
        title = f"{count(self.held_tasks, 'held-back task')}"
        return aligned([(title, "score", "gain (95%)", "cost", "$ per 1,000"), *rows])
