"""Mermaid text: a flowchart for a diagram, and a Gantt chart for a timeline."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.style import INK, PANEL, RULE, TONES

_BRACKETS = {
    "subtask": ("[/", "/]"),
    "verify": ("{{", "}}"),
    "recurse": ("[[", "]]"),
    "repeat": ("[[", "]]"),
    "either": ("[\\", "/]"),
    "pick": ("[", "]"),
    "tool": ("[(", ")]"),
    "finish": ("([", "])"),
    "decide": (">", "]"),
}
# Mermaid reads HTML, Markdown, maths, icons and directives inside labels.
_MARKUP = re.compile(
    r"""
      [^\w\ ,.?'·×…≤-]
    | (?<![^\W_])[_.-] | [_.-](?![^\W_])  # these are safe only inside a word
    | (?<=www)\.                          # which would make a link
    | (?<=direction)\                     # a keyword even inside quotes
    """,
    re.VERBOSE,
)


def escape(text: str) -> str:
    """Text that Mermaid shows as it is: punctuation becomes entity codes."""
    return _MARKUP.sub(lambda match: f"#{ord(match[0])};", text)


def to_mermaid(diagram: Diagram) -> str:
    lines = ["flowchart TD"]
    members = diagram.members()

    def fill(group: str | None, indent: str) -> None:
        for name in members[group]:
            if box := diagram.boxes.get(name):
                lines.append(f"{indent}{name}{_box(box)}")
                continue
            lines.append(f'{indent}subgraph {name}["{escape(diagram.groups[name].title) or " "}"]')
            fill(name, indent + "  ")
            lines.append(f"{indent}end")

    fill(None, "  ")
    lines += [f"  {arrow.source} {_link(arrow)} {arrow.target}" for arrow in diagram.arrows]
    for number, arrow in enumerate(diagram.arrows):
        if arrow.kind == "weighted":
            lines.append(f"  linkStyle {number} stroke-width:{1 + 4 * arrow.weight:.1f}px")
    lines += [f"  style {name} fill:{PANEL},stroke:{RULE},color:{INK}" for name in diagram.groups]
    used = {box.tone for box in diagram.boxes.values()}
    for name, tone in TONES.items():
        if name in used:
            lines.append(f"  classDef {name} fill:{tone.fill},stroke:{tone.stroke},color:{INK}")
    return "\n".join(lines) + "\n"


class GanttTask(NamedTuple):
    """One bar. Times are in seconds, and `depth` counts the child runs that it is inside."""

    title: str
    depth: int
    start: float
    end: float
    critical: bool


def to_gantt(tasks: Iterable[GanttTask]) -> str:
    """A Gantt chart in milliseconds, with the critical path as Mermaid's `crit` tasks."""
    lines = ["gantt", "  dateFormat x", "  axisFormat %M:%S.%L", "  todayMarker off"]
    for task in tasks:
        # The leading mark keeps a name such as `section` from being read as a keyword.
        label = "▸" * (task.depth + 1) + " " + escape(task.title)
        start = round(task.start * 1000)
        times = f"t{len(lines)}, {start}, {max(start + 1, round(task.end * 1000))}"
        lines.append(f"  {label} :{'crit' if task.critical else 'done'}, {times}")
    return "\n".join(lines) + "\n"


def _box(box: Box) -> str:
    opening, closing = _BRACKETS.get(box.kind, ("(", ")"))
    lines = [f"<b>{escape(box.title)}</b>", *map(escape, filter(None, (box.detail, box.note)))]
    return f'{opening}"{"<br/>".join(lines)}"{closing}:::{box.tone}'


def _link(arrow: Arrow) -> str:
    if arrow.kind == "beside":
        return "~~~"
    line = "-->" if arrow.kind in ("read", "weighted") and not arrow.faint else "-.->"
    label = "<br/>".join(escape(text) for text in (arrow.label, arrow.note) if text)
    return f'{line}|"{label}"|' if label else line
