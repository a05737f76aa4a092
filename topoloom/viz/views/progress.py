"""The timeline view of many runs: their score, cost and shape over training."""

from collections import defaultdict
from collections.abc import Callable
from itertools import batched
from math import ceil

from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.formats.axis import Axis
from topoloom.viz.formats.canvas import Canvas, Point
from topoloom.viz.style import TONES, dollars
from topoloom.viz.views.summary import RunStats, Summary, mean, score_and_cost, summary_heading

# Beyond these, neighbours are averaged. Single runs are noisier than training steps.
MAX_STEP_POINTS, MAX_RUN_POINTS = 40, 20
PLOT_WIDTH, PLOT_HEIGHT = 330, 130
ACCENT = TONES["plain"].stroke

MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "score": ("Score", "{:.3g}".format),
    "cost_usd": ("Cost of a run", dollars),
    "density": ("Density of the agent graph", "{:.2g}".format),
    "cycles": ("Cycles in the agent graph", "{:.3g}".format),
}


def progress(runs: list[RunStats]) -> tuple[str, list[RunStats]]:
    """The name of the axis, and the means along it: by training step, or else by order."""
    groups: dict[float, list[RunStats]] = defaultdict(list)
    for run in runs:
        if run.step is not None:
            groups[run.step].append(run)
    axis, most = ("training step", MAX_STEP_POINTS) if groups else ("run", MAX_RUN_POINTS)
    for number, run in enumerate([] if groups else runs, 1):
        groups[number].append(RunStats(number, run.density, run.cycles, run.cost_usd, run.score))
    steps = sorted(groups)
    size = ceil(len(steps) / most)
    batches = batched(steps, size, strict=False)
    return axis, [mean([run for step in batch for run in groups[step]]) for batch in batches]


def _series(points: list[RunStats], measure: str) -> list[Point]:
    pairs = ((point.step, getattr(point, measure)) for point in points)
    return [(step, value) for step, value in pairs if step is not None and value is not None]


def progress_canvas(summary: Summary) -> Canvas:
    axis, points = progress(summary.runs)
    canvas = Canvas()
    top = canvas.heading(summary_heading(f"By {axis}", summary))
    plots = [(measure, series) for measure in MEASURES if (series := _series(points, measure))]
    if not any(run.cost_usd for run in summary.runs):
        plots = [plot for plot in plots if plot[0] != "cost_usd"]
    for number, (measure, series) in enumerate(plots):
        row, column = divmod(number, 2)
        corner = (column * (PLOT_WIDTH + 90), top + row * (PLOT_HEIGHT + 78))
        _plot(canvas, corner, series, axis, *MEASURES[measure])
    return canvas


def _plot(
    canvas: Canvas,
    corner: Point,
    series: list[Point],
    axis: str,
    title: str,
    show: Callable[[float], str],
) -> None:
    left, bottom = corner[0] + 52, corner[1] + 30 + PLOT_HEIGHT
    steps, values = zip(*series, strict=True)
    first = min(0.0, steps[0])
    across = Axis.exact(first, max(steps[-1], first + 1), left, left + PLOT_WIDTH, 6)
    up = Axis.rounded(min(values), max(values), bottom, bottom - PLOT_HEIGHT, 5)

    canvas.text(corner[0], corner[1] + 8, title, 12, bold=True)
    change = f"{show(values[0])} → {show(values[-1])}"
    canvas.text(across.end, corner[1] + 8, change, 11, ACCENT, align="right")
    for tick in up.ticks:
        y = up.position(tick)
        canvas.grid_line((left, y), (across.end, y))
        canvas.caption(left - 6, y, show(tick), "right")
    for tick in across.ticks:
        if tick <= steps[-1] and tick == int(tick):
            canvas.caption(across.position(tick), bottom + 11, f"{tick:,.0f}", "center")
    canvas.caption(left + PLOT_WIDTH / 2, bottom + 26, axis, "center")
    points = [(across.position(step), up.position(value)) for step, value in series]
    if len(points) > 1:
        canvas.line(points, ACCENT, 1.8)
    for point, (step, value) in zip(points, series, strict=True):
        canvas.tooltips[canvas.circle(point, 4, ACCENT, ACCENT)] = f"{axis} {step:g}: {show(value)}"


def progress_diagram(summary: Summary) -> Diagram:
    """The same figures as a row of boxes, since a Mermaid chart has only one scale."""
    axis, points = progress(summary.runs)
    diagram = Diagram(summary_heading(f"By {axis}", summary))
    for number, point in enumerate(points):
        shape = f"density {point.density:.2f} · cycles {point.cycles:.3g}"
        name = diagram.add(Box("call", f"{axis} {point.step:g}", score_and_cost([point]), shape))
        if number:
            diagram.arrows.append(Arrow(f"n{number - 1}", name))
    return diagram
