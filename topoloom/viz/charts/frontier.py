"""The cost-quality chart: score against cost, for a policy and its baselines."""

import io
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from topoloom.errors import InputError
from topoloom.files import PathLike, write_atomically
from topoloom.viz.style import INK, LINE, MUTED, RULE, TONES

Point = tuple[float, float]

# A log axis has no zero, so free methods are drawn here.
LEAST_COST = 0.003
# Baselines this far below the policy are listed under the chart, so that its scale stays useful.
SCORE_RANGE = 0.06

_POLICY, _RIVAL = TONES["plain"].stroke, TONES["warn"].stroke
_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "topoloom", "font.size": 10}
_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


class Panel(NamedTuple):
    """One chart. A point is (cost as a share of `cost_of`, score from 0 to 1).

    Attributes:
        reference: The baseline whose score is drawn as a horizontal line.
        dashed: The curves that belong to baselines.
        off_chart: Baselines whose scores are only written under the chart.
        score_range: Points further than this below the policies are left off too.
    """

    title: str
    policies: Mapping[str, Point]
    baselines: Mapping[str, Point]
    curves: Mapping[str, Sequence[Point]]
    reference: str
    dashed: Collection[str] = ()
    off_chart: Collection[str] = ()
    cost_of: str = "the best single worker's"
    score_range: float = SCORE_RANGE
    legend_at: Any = "lower right"
    curve_marker: str = ""


def chart_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _NO_DATE:
        raise InputError(
            f"Cannot tell a chart's format from {path}. End it with .svg, .png or .pdf."
        )
    return suffix


def draw_chart(panels: Sequence[Panel], path: PathLike) -> Path:
    """Draw the panels side by side."""
    suffix, image = chart_format(path), io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(1 + 5.4 * len(panels), 4.6), dpi=130, layout="constrained")
        for axes, panel in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            _draw_panel(axes, panel)
        figure.savefig(image, format=suffix, metadata=_NO_DATE[suffix])
    return write_atomically(path, image.getvalue())


def _draw_panel(axes: Axes, panel: Panel) -> None:
    best = panel.baselines[panel.reference][1]
    scores = [best, *(score for _, score in panel.policies.values())]
    floor = min(scores) - panel.score_range
    shown = {n: p for n, p in panel.baselines.items() if n not in panel.off_chart and p[1] >= floor}
    axes.axhline(100 * best, color=LINE, linewidth=0.8, linestyle=":")

    handles: list[Line2D] = []
    rival_styles = cycle([(_RIVAL, "--"), (MUTED, "-.")])
    for name, curve in panel.curves.items():
        colour, dashes = next(rival_styles) if name in panel.dashed else (_POLICY, "-")
        dashes = panel.curve_marker + dashes
        if len(points := [_placed(point) for point in sorted(curve) if point[1] >= floor]) > 1:
            handles += axes.plot(*zip(*points, strict=True), dashes, color=colour, label=name)
            shown.pop(name, None)
    _mark(axes, shown, MUTED, "s", above=False)
    _mark(axes, panel.policies, _POLICY, "o", above=True)
    if handles:
        axes.legend(handles=handles, loc=panel.legend_at, frameon=False)

    drawn = {*shown, *(handle.get_label() for handle in handles)}
    hidden = [f"{n} {100 * p[1]:.0f}" for n, p in panel.baselines.items() if n not in drawn]
    axes.set_xscale("log")
    axes.margins(x=0.26, y=0.12)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cost, _: f"{100 * cost:,g}%"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    note = f"\nScores off the chart: {', '.join(hidden)}" if hidden else ""
    axes.set_xlabel(f"Cost, as a share of {panel.cost_of}{note}", color=MUTED)
    axes.set_ylabel("Score", color=MUTED)
    axes.set_title(panel.title, loc="left", color=INK, fontweight="bold")
    axes.grid(color=RULE, linewidth=0.5)
    axes.tick_params(which="both", colors=MUTED, length=0)
    axes.spines[:].set_visible(False)


def _mark(axes: Axes, points: Mapping[str, Point], colour: str, marker: str, above: bool) -> None:
    """Curves rise to the right, so labels go up and left, or else below, away from a neighbour."""
    placed = {name: _placed(point) for name, point in points.items()}
    for name, (cost, score) in placed.items():
        near = [x for x, y in placed.values() if 0.5 < cost / x < 2 and abs(score - y) < 0.4]
        offset, side = ((-6, 7), "right") if above else ((0, -13), "center")
        if min(near) < cost:
            offset, side = (8, 2), "left"
        elif not above and max(near) > cost:
            offset, side = (-7, -6), "right"
        axes.plot(cost, score, marker, color=colour, markersize=7 if above else 5)
        axes.annotate(
            name,
            (cost, score),
            xytext=offset,
            textcoords="offset points",
            ha=side,
            color=colour,
            fontweight="bold" if above else "normal",
            fontsize=9,
        )


def _placed(point: Point) -> Point:
    return max(point[0], LEAST_COST), 100 * point[1]
