"""A diagram as DOT text. Graphviz itself is not needed for this."""

import html
from typing import NamedTuple

import graphviz

from topoloom.viz import style
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.formats.layout import arrange
from topoloom.viz.style import TONES, Heading, text_width, tone_of

TITLE_SIZE = 13
TEXT_SIZE = 11


class Outline(NamedTuple):
    """A kind of box: how Graphviz draws it, the room it needs beside its text, and its legend."""

    attributes: dict[str, str]
    stretch: float = 1.0
    legend: str = ""


OUTLINES = {
    "call": Outline({"shape": "box", "style": "rounded"}, legend="▢ call"),
    "subtask": Outline({"shape": "polygon", "sides": "4", "skew": "0.1"}, 1.2, "▱ subtask"),
    "verify": Outline({"shape": "hexagon"}, 1.4, "⬡ verifier"),
    "recurse": Outline({"shape": "box", "peripheries": "2"}, legend="▣ self-call"),
    "repeat": Outline({"shape": "box", "style": "rounded", "peripheries": "2"}, legend="↻ repeat"),
    "either": Outline({"shape": "invtrapezium"}, 1.4, "▽ either"),
    "pick": Outline({"shape": "box"}, legend="▭ field"),
    "finish": Outline({"shape": "ellipse"}, 1.2, "◯ finish"),
    "decide": Outline({"shape": "note"}, legend="◳ decision"),
    "worker": Outline({"shape": "box", "style": "rounded"}),
    "tool": Outline({"shape": "component"}, legend="⊞ tool"),
    "option": Outline({"shape": "box", "style": "rounded"}),
}


def to_dot(diagram: Diagram) -> str:
    sizes = {name: _size(box) for name, box in diagram.boxes.items()}
    layout = arrange(diagram, sizes)
    kinds = {box.kind for box in diagram.boxes.values()}
    legend = "   ".join(o.legend for kind, o in OUTLINES.items() if kind in kinds and o.legend)
    graph = new_graph(
        label=_heading_label(diagram.heading, legend * diagram.legend),
        labelloc="t",
        labeljust="l",
        nodesep="0.5" if "worker" in kinds else "0.3",
        ranksep="0.9" if "worker" in kinds else "0.42",
        newrank="true",
        **layout.attributes,
    )
    graph.attr("node", penwidth="1.3", margin="0")
    graph.attr("edge", fontsize="10", arrowsize="0.7")
    members = diagram.members()

    def fill(frame: graphviz.Digraph, group: str | None, depth: int) -> None:
        # Graphviz places the outermost frames from last to first. Across the page, it does the
        # same with all that is inside a frame.
        backwards = bool(group) and layout.attributes.get("rankdir") == "LR"
        boxes = [name for name in members[group] if name in diagram.boxes]
        frames = [name for name in members[group] if name in diagram.groups]
        boxes, frames = (
            boxes[:: -1 if backwards else 1],
            frames[:: -1 if backwards or not group else 1],
        )
        for name in [*boxes, *frames]:
            if box := diagram.boxes.get(name):
                place = {"pos": layout.positions[name]} if layout.positions else {}
                frame.node(name, **_box_attributes(box, sizes[name]), id=name, **place)
            elif layout.positions:
                fill(frame, name, depth)
            else:
                with frame.subgraph(name=name) as inner:
                    inner.attr(**_group_attributes(diagram.groups[name].title, depth))
                    fill(inner, name, depth + 1)

    fill(graph, None, 0)
    for number, arrow in enumerate(diagram.arrows):
        graph.edge(arrow.source, arrow.target, **_arrow_attributes(arrow), id=f"e{number}")
    return str(graph.source)


def new_graph(**attributes: str) -> graphviz.Digraph:
    font = {"fontname": style.FONT, "fontcolor": style.INK}
    return graphviz.Digraph(
        "topoloom",
        graph_attr={**font, "bgcolor": style.PAPER, "pad": "0.25", **attributes},
        node_attr=font,
        edge_attr=font,
    )


def markup(text: str, size: float, colour: str = style.INK, *, bold: bool = False) -> str:
    """Text as part of an HTML-like label, in which Graphviz still expands backslash escapes."""
    escaped = html.escape(text).replace("\\", "\\\\") or " "
    escaped = f"<b>{escaped}</b>" if bold else escaped
    return f'<font point-size="{size:g}" color="{colour}">{escaped}</font>'


def title_rows(heading: Heading) -> list[str]:
    """The status has its own row, since a reader's font may set the title wider than ours."""
    tone = tone_of(heading.status)
    status = markup(
        heading.status, 13, style.MUTED if tone == "idle" else TONES[tone].stroke, bold=True
    )
    return [markup(heading.title, 17, bold=True), *[status] * bool(heading.status)]


def _table(rows: list[str], align: str = "center", padding: int = 1, height: int = 14) -> str:
    cells = "".join(f'<tr><td align="{align}" height="{height}">{row}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{cells}</table>>'


def _heading_label(heading: Heading, legend: str) -> str:
    rows = [*title_rows(heading), *(markup(line, 11, style.MUTED) for line in heading.lines)]
    if legend:
        rows.append(markup(legend, 10, style.MUTED))
    return _table([*rows, ""], "left", padding=0, height=19)


def _size(box: Box) -> tuple[float, float]:
    if box.kind == "option":
        return text_width(box.title, TEXT_SIZE) + 18, 22
    lines = [line for line in (box.detail, box.note) if line]
    widths = [text_width(box.title, TITLE_SIZE) * 1.08, *(text_width(t, TEXT_SIZE) for t in lines)]
    width, height = max(*widths, 48) * OUTLINES[box.kind].stretch + 30, 30 + 15 * len(lines)
    return width, height * (1.18 if box.kind == "finish" else 1)


def _box_attributes(box: Box, size: tuple[float, float]) -> dict[str, str]:
    tone, outline = TONES[box.tone], OUTLINES[box.kind].attributes
    ink = style.MUTED if box.tone == "idle" else style.INK
    if box.kind == "option":
        rows = [markup(box.title, TEXT_SIZE, ink)]
    else:
        rows = [markup(box.title, TITLE_SIZE, ink, bold=True)]
        rows += [markup(box.detail, TEXT_SIZE, style.MUTED)] if box.detail else []
        rows += [markup(box.note, TEXT_SIZE, ink)] if box.note else []
    if box.stacked and box.kind == "call":
        outline = {"shape": "box3d"}
    styles = ["filled", outline.get("style"), "dashed" if box.tone == "idle" else None]
    return {
        **outline,
        # Otherwise Graphviz makes a slanted or round outline far larger than its text.
        "fixedsize": "true" if OUTLINES[box.kind].stretch > 1 else "false",
        "label": _table(rows),
        "class": "box tool" if box.kind == "tool" else "box",
        "style": ",".join(filter(None, styles)),
        "fillcolor": tone.fill,
        "color": tone.stroke,
        "width": f"{size[0] / 72:.2f}",
        "height": f"{size[1] / 72:.2f}",
    }


def _group_attributes(title: str, depth: int) -> dict[str, str]:
    return {
        "label": f"<{markup(title, TEXT_SIZE, style.MUTED, bold=True)}>",
        "style": "rounded,filled",
        "color": style.RULE,
        "fillcolor": style.PAPER if depth % 2 else style.PANEL,
        "peripheries": "1",
        "margin": "10",
    }


def _arrow_attributes(arrow: Arrow) -> dict[str, str]:
    if arrow.kind == "beside":
        return {"style": "invis"}
    colour, attributes = style.MUTED, {"penwidth": "1.1"}
    if arrow.kind == "retry":
        colour = TONES["warn"].stroke
        attributes = {"penwidth": "1.5", "style": "dashed", "constraint": "false"}
    elif arrow.kind == "weighted":
        colour = TONES["plain"].stroke
        attributes = {"penwidth": f"{0.7 + 3.8 * arrow.weight:.1f}", "arrowsize": "0.6"}
    elif arrow.kind == "dropped":
        colour, attributes["style"] = TONES["bad"].stroke, "dashed"
    elif arrow.kind == "tool":
        attributes |= {"style": "dotted", "dir": "none", "minlen": "0"}
    elif arrow.kind != "read":
        attributes["style"] = "dashed" if arrow.kind == "when" else "dotted"
    if arrow.kind not in ("retry", "tool") and not (arrow.faint or arrow.back):
        attributes["weight"] = "4"  # keeps the path that was taken straight
    if arrow.label:
        ink = style.LINE if arrow.faint else colour
        lines = [markup(line, 10, ink) for line in (arrow.label, arrow.note) if line]
        attributes["label"] = _table(["<br/>".join(lines)], padding=4)
    return {**attributes, "color": TONES["idle"].stroke if arrow.faint else colour}
