"""What `Graph.optimize` returns."""

from dataclasses import dataclass, field

from topoloom.files import PathLike
from topoloom.graph import Graph
from topoloom.optimize.changes import before_and_after
from topoloom.optimize.folder import Tuning
from topoloom.optimize.report import Change, Figures, OptimizationReport
from topoloom.optimize.space import Space
from topoloom.viz import Picture
from topoloom.viz.style import Heading, clip, count, dotted, percent


@dataclass(frozen=True, repr=False)
class Optimization:
    """A search's result. Print it for the report.

    Attributes:
        graph: The tuned graph, or the very same graph if nothing was clearly better.
        spent_usd: What this call spent. The report has the total over restarts.
    """

    graph: Graph
    report: OptimizationReport
    spent_usd: float
    _space: Space = field(compare=False)
    _tuning: Tuning = field(compare=False)

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.report.changes

    def __str__(self) -> str:
        return str(self.report)

    def __repr__(self) -> str:
        return f"Optimization({self.report.verdict[0]!r})"

    def at(self, cost_ratio: float) -> Graph:
        """The best version found at this share of the cost, or less, whatever score it gives up."""
        return self._space.edited(self._tuning.at(cost_ratio)).graph

    def draw(self, path: PathLike | None = None) -> Picture:
        """The graph before and after, also written to `path` in the format of its suffix."""
        report = self.report
        summary = count(len(self.changes), "change") if self.changes else "unchanged"
        tasks = report.before and f"figures on {count(report.held_tasks, 'held-back task')}"
        heading = Heading(clip(report.name, 60), lines=(dotted(summary, tasks),))
        titles = _title("as written", report.before), _title("tuned", report.after)
        picture = before_and_after(self._space, self._tuning.settings, self.graph, heading, titles)
        if path is not None:
            picture.save(path)
        return picture

    def _repr_svg_(self) -> str:
        return self.draw().svg


def _title(name: str, figures: Figures | None) -> str:
    if figures is None:
        return name
    return dotted(name, f"score {100 * figures.score:.1f}", f"cost {percent(figures.cost_ratio)}")
