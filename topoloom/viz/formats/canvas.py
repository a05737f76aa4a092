"""Free drawing in DOT, with every position fixed, for views that are not boxes and arrows.

matplotlib cannot take its place: every view is also offered as DOT, and the viewer needs SVG
with an id on each mark. Graphviz turns this DOT into images just as it does a diagram's.
"""

from typing import Literal

from topoloom.record.topology_trace import Address
from topoloom.viz import style
from topoloom.viz.formats.dot import markup, new_graph, title_rows
from topoloom.viz.style import Heading

Point = tuple[float, float]
Align = Literal["left", "center", "right"]


class Canvas:
    """Marks drawn in order, in points from the top left.

    Attributes:
        tooltips: For some marks, the text shown under the pointer.
        addresses: For some marks, the results that they show.
    """

    def __init__(self) -> None:
        self._graph = new_graph(layout="nop2", splines="false")
        self._graph.attr("node", label="", fixedsize="true", margin="0", style="filled")
        self._marks = 0
        self.tooltips: dict[str, str] = {}
        self.addresses: dict[str, tuple[Address, ...]] = {}

    @property
    def dot(self) -> str:
        return str(self._graph.source)

    def heading(self, heading: Heading) -> float:
        """Write the heading, and return the height at which the chart may start."""
        rows = title_rows(heading)
        for number, (row, text) in enumerate(zip(rows, heading, strict=False)):
            self._label(0, 10 + 21 * number, row, style.text_width(str(text), 22))
        top = 11 + 21 * len(rows)
        for number, line in enumerate(heading.lines):
            self.text(0, top + 17 * number, line, 11.5, style.MUTED)
        return top + 10 + 17 * len(heading.lines)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = 10.5,
        colour: str = style.INK,
        *,
        bold: bool = False,
        align: Align = "left",
    ) -> None:
        width = style.text_width(text, size) * 1.3 + 4
        self._label(x, y, markup(text, size, colour, bold=bold), width, align)

    def caption(self, x: float, y: float, text: str, align: Align = "left") -> None:
        """Small grey text, such as a tick's label."""
        self.text(x, y, text, 9.5, style.MUTED, align=align)

    def grid_line(self, start: Point, end: Point) -> None:
        self.line([start, end], style.RULE, 0.8)

    def box(
        self, x: float, y: float, width: float, height: float, fill: str, stroke: str, **more: str
    ) -> str:
        size = {"width": _inches(width), "height": _inches(height)}
        centre = (x + width / 2, y + height / 2)
        return self._mark(centre, shape="box", fillcolor=fill, color=stroke, **size, **more)

    def circle(self, centre: Point, diameter: float, fill: str, stroke: str) -> str:
        size = _inches(diameter)
        return self._mark(centre, shape="circle", width=size, fillcolor=fill, color=stroke)

    def line(self, points: list[Point], colour: str, width: float) -> None:
        """Straight segments through the points."""
        curve = [points[0]]
        for point in points[1:]:
            curve += [curve[-1], point, point]
        self.curve(curve, colour, width)

    def curve(
        self, controls: list[Point], colour: str, width: float, tip: Point | None = None
    ) -> None:
        """A cubic Bézier curve, with an arrowhead from its end to `tip` if that is given."""
        anchor = self._mark(controls[0], shape="point", width="0", style="invis")
        path = " ".join([*([f"e,{_position(tip)}"] if tip else []), *map(_position, controls)])
        self._graph.edge(
            anchor, anchor, pos=path, color=colour, penwidth=f"{width:g}", arrowsize="0.45"
        )

    def _label(self, x: float, y: float, content: str, width: float, align: str = "left") -> None:
        centre = x + {"left": width / 2, "center": 0, "right": -width / 2}[align]
        cell = f'<td align="{align}" width="{width:.0f}">{content}</td>'
        label = f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{cell}</tr></table>>'
        self._mark((centre, y), shape="plain", label=label, fixedsize="false", style="solid")

    def _mark(self, centre: Point, **attributes: str) -> str:
        name = f"n{self._marks}"
        self._marks += 1
        self._graph.node(name, pos=_position(centre), id=name, **attributes)
        return name


def _position(point: Point) -> str:
    return f"{point[0]:.1f},{-point[1]:.1f}"


def _inches(points: float) -> str:
    return f"{points / 72:.3f}"
