"""The steps view of many runs: a card for each of their most common shapes."""

from math import dist

from topoloom.record import StepKey
from topoloom.record.topology import Network
from topoloom.viz import style
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.formats.canvas import Canvas, Point
from topoloom.viz.formats.layout import levels_of
from topoloom.viz.style import TONES, clip, count, dotted, percent
from topoloom.viz.views.summary import ShapeGroup, Summary, score_and_cost, summary_heading

MAX_SHAPES = 8
CARDS_ACROSS = 4
CARD_WIDTH, CARD_HEIGHT, GAP = 196, 222, 14
MAX_SKETCH_LEVELS, MAX_SKETCH_WIDTH = 12, 7

ACCENT = TONES["plain"]


def gallery_canvas(summary: Summary, cards: int) -> Canvas:
    shown = summary.shapes[:cards]
    caption = count(len(summary.shapes), "shape")
    if len(shown) < len(summary.shapes):
        caption = f"the {len(shown)} most common of {caption}"
    canvas = Canvas()
    top = canvas.heading(summary_heading("Shapes", summary, caption))
    for number, same_shape in enumerate(shown):
        row, column = divmod(number, CARDS_ACROSS)
        x, y = column * (CARD_WIDTH + GAP), top + row * (CARD_HEIGHT + GAP)
        share, inner = len(same_shape.runs) / len(summary.runs), CARD_WIDTH - 28
        size = CARD_WIDTH, CARD_HEIGHT
        card = canvas.box(x, y, *size, style.PANEL, style.RULE, style="rounded,filled")
        canvas.addresses[card] = ((StepKey(0, same_shape.key),),)
        _sketch(canvas, same_shape.shape, (x + CARD_WIDTH / 2, y + 54))
        canvas.text(x + 14, y + 118, shape_name(same_shape), 12, bold=True)
        canvas.text(
            x + 14 + inner, y + 118, percent(share), 13, ACCENT.stroke, bold=True, align="right"
        )
        canvas.box(x + 14, y + 131, inner, 3, style.RULE, style.RULE)
        canvas.box(x + 14, y + 131, inner * share, 3, ACCENT.stroke, ACCENT.stroke)
        runs = len(same_shape.runs)
        others = runs - same_shape.statuses["answered"]
        canvas.text(
            x + 14, y + 150, dotted(count(runs, "run"), others and f"{others:,} not answered")
        )
        canvas.text(x + 14, y + 167, score_and_cost(same_shape.runs))
        best = max(same_shape.listed, key=lambda run: (run.score or 0, run.status == "answered"))
        workers = ", ".join(worker for worker, _ in same_shape.workers.most_common(4))
        canvas.text(x + 14, y + 186, clip(workers, 34), 10, style.MUTED)
        canvas.text(x + 14, y + 203, f"“{clip(best.input, 28)}”", 10, style.MUTED)
    return canvas


def gallery_diagram(summary: Summary) -> Diagram:
    """The gallery as boxes and arrows, since Mermaid cannot draw at fixed positions."""
    diagram = Diagram(summary_heading("Shapes", summary))
    for same_shape in summary.shapes[:MAX_SHAPES]:
        share = percent(len(same_shape.runs) / len(summary.runs))
        title = dotted(shape_name(same_shape), share, score_and_cost(same_shape.runs))
        group = diagram.add_group(title, None)
        steps = [step for level in _sketch_levels(same_shape.shape) for step in level]
        names = {
            step: diagram.add(Box("call", str(number), group=group))
            for number, step in enumerate(steps, 1)
        }
        for a, b, edge in same_shape.shape.edges(data=True):
            if a in names and b in names:
                diagram.arrows.append(
                    Arrow(
                        names[a],
                        names[b],
                        edge.get("kind", "read"),
                        back=steps.index(b) <= steps.index(a),
                    )
                )
    return diagram


def shape_name(same_shape: ShapeGroup) -> str:
    kinds = [data.get("kind") for _, data in same_shape.shape.nodes(data=True)]
    noun = "agent" if None in kinds else "step"
    return dotted(same_shape.name, count(len(kinds) - kinds.count("join"), noun))


def _sketch_levels(shape: Network) -> list[list[str]]:
    return [level[:MAX_SKETCH_WIDTH] for level in levels_of(shape)[:MAX_SKETCH_LEVELS]]


def _sketch(canvas: Canvas, shape: Network, centre: Point) -> None:
    """A shape as dots, flowing left to right. A hollow dot is a vote."""
    levels = _sketch_levels(shape)
    across = min(48.0, (CARD_WIDTH - 44) / max(1, len(levels) - 1))
    down = min(28.0, 72 / max([1, *(len(level) - 1 for level in levels)]))
    radius = min(7.0, across / 4, down / 2.6)
    places = {
        node: (
            centre[0] + (column - (len(levels) - 1) / 2) * across,
            centre[1] + (row - (len(level) - 1) / 2) * down,
        )
        for column, level in enumerate(levels)
        for row, node in enumerate(level)
    }
    for source, target in shape.edges:
        if source in places and target in places:
            start, end = places[source], places[target]
            back = end[0] <= start[0]
            lift = 34 if back else 0
            bends = [(x, y - lift) for x, y in (_towards(start, end, 8), _towards(end, start, 14))]
            controls = [start, *bends, _towards(end, bends[1], radius + 5)]
            colour = TONES["warn"].stroke if back else style.LINE
            canvas.curve(controls, colour, 1.2, tip=_towards(end, bends[1], radius))
    for node, place in places.items():
        fill = style.PAPER if shape.nodes[node].get("kind") == "join" else ACCENT.stroke
        canvas.circle(place, 2 * radius, fill, ACCENT.stroke)
    if hidden := len(shape) - len(places):
        corner = (centre[0] + CARD_WIDTH / 2 - 14, centre[1] + 44)
        canvas.text(*corner, f"+{hidden:,} more", 9, style.MUTED, align="right")


def _towards(start: Point, end: Point, length: float) -> Point:
    share = length / (dist(start, end) or 1)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share
