"""Boxes and arrows: what a view builds, and a format writes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import networkx as nx

from topoloom.record import Call
from topoloom.record.topology import implied_edges
from topoloom.record.topology_trace import Address
from topoloom.viz.style import Heading, clip, count, dotted, spend

MAX_SIDE_BY_SIDE = 8
MAX_TOOLS = 4


@dataclass(frozen=True)
class Box:
    """One node of a diagram.

    Attributes:
        kind: A node type, `decide`, `worker`, `tool`, or `option` for what a router could pick.
        detail: The second line, and `note` the third.
        group: The id of the frame around it.
        stacked: It stands for several steps.
        addresses: The results that it shows, and `calls` what they paid for.
    """

    kind: str
    title: str
    detail: str = ""
    note: str = ""
    tone: str = "plain"
    status: str = ""
    tooltip: str = ""
    group: str | None = None
    stacked: bool = False
    addresses: tuple[Address, ...] = ()
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Arrow:
    """One edge.

    Attributes:
        kind: `read`, `when`, `turn`, `tool`, `retry`, `dropped`, or `weighted` with a `weight`
            from 0 to 1. One that is `beside` is not drawn, and only places its target.
        faint: It was not taken.
        note: A second line under the label.
        back: It closes a loop, as a retry does.
    """

    source: str
    target: str
    kind: str = "read"
    label: str = ""
    weight: float = 0.0
    faint: bool = False
    note: str = ""
    back: bool = False


@dataclass(frozen=True)
class Group:
    title: str
    parent: str | None = None


@dataclass
class Diagram:
    """Boxes, arrows and frames. Ids are counters, so no user's or model's text is an id."""

    heading: Heading
    boxes: dict[str, Box] = field(default_factory=dict)
    arrows: list[Arrow] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    legend: bool = True

    def add(self, box: Box) -> str:
        self.boxes[name := f"n{len(self.boxes)}"] = box
        return name

    def add_group(self, title: str, parent: str | None) -> str:
        self.groups[name := f"cluster_{len(self.groups)}"] = Group(title, parent)
        return name

    def add_tools(self, user: str, tools: Sequence[Box]) -> None:
        """Hang a step's tools beside it. Past a few, the rest share one box."""
        if len(tools) > MAX_TOOLS:
            *tools, _ = tools[:MAX_TOOLS]
            tools.append(Box("tool", "more tools"))
        for tool in tools:
            name = self.add(replace(tool, group=self.boxes[user].group))
            self.arrows.append(Arrow(user, name, "tool"))

    def bypass_fields(self) -> None:
        """Draw a field that is handed on as a label on an arrow, and not as a step."""
        for name, box in list(self.boxes.items()):
            if box.kind != "pick" or box.status == "failed":
                continue
            if not (into := [arrow for arrow in self.arrows if arrow.target == name]):
                continue  # the graph's own input, which has no other box
            field = box.title.partition(".")[2]
            bridged = [
                replace(out, source=each.source, label=out.label or field)
                for out in self.arrows
                if out.source == name
                for each in into
            ]
            self.arrows = [a for a in self.arrows if name not in (a.source, a.target)] + bridged
            del self.boxes[name]

    def members(self) -> dict[str | None, list[str]]:
        """The boxes and groups directly inside each group. None is the whole diagram."""
        inside: dict[str | None, list[str]] = defaultdict(list)
        for name, box in self.boxes.items():
            inside[box.group].append(name)
        for name, group in self.groups.items():
            inside[group.parent].append(name)
        return inside

    def flow(self) -> "nx.DiGraph[str]":
        """The boxes, joined by every arrow but those that close a loop."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self.boxes)
        forward = (arrow for arrow in self.arrows if arrow.kind != "retry" and not arrow.back)
        graph.add_edges_from((arrow.source, arrow.target) for arrow in forward)
        return graph

    def hide_implied(self) -> None:
        """Drop the unlabelled arrows that a longer path covers, and say how many."""
        taken = self.flow()
        # No data passed through a skipped step, so a path through one implies no edge.
        taken.remove_edges_from((a.source, a.target) for a in self.arrows if a.faint)
        implied = set(implied_edges(taken))
        kept = [a for a in self.arrows if a.label or (a.source, a.target) not in implied]
        if hidden := len(self.arrows) - len(kept):
            *lines, last = self.heading.lines
            last = dotted(last, f"{count(hidden, 'implied edge')} hidden")
            self.heading, self.arrows = self.heading._replace(lines=(*lines, last)), kept

    def fold_wide(self) -> None:
        """Stack steps that have the same role and status, where there are too many to read."""
        role_of = _roles(self.flow(), {name: (b.kind, b.group) for name, b in self.boxes.items()})
        sizes = Counter(role_of.values())
        stacks: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name, box in self.boxes.items():
            if sizes[role_of[name]] > MAX_SIDE_BY_SIDE:
                stacks[role_of[name], box.status].append(name)
        folded: dict[str, str] = {}
        for names in stacks.values():
            if len(names) > 1:
                self.boxes[names[0]] = _stack([self.boxes[name] for name in names])
                folded |= dict.fromkeys(names, names[0])
        self.boxes = {name: b for name, b in self.boxes.items() if folded.get(name, name) == name}
        merged: dict[tuple[str, str, str], list[Arrow]] = defaultdict(list)
        for arrow in self.arrows:
            source, target = (folded.get(end, end) for end in (arrow.source, arrow.target))
            merged[source, target, arrow.kind].append(replace(arrow, source=source, target=target))
        self.arrows = [_merge(arrows) for arrows in merged.values()]


def _roles(graph: "nx.DiGraph[str]", labels: dict[str, object]) -> dict[str, int]:
    """Number a DAG's nodes. Two get one number if they, their ancestors and descendants match."""
    numbers: dict[object, int] = {}
    order = list(nx.topological_sort(graph))
    above: dict[str, int] = {}
    for node in order:
        parents = frozenset(above[parent] for parent in graph.pred[node])
        above[node] = numbers.setdefault(("above", labels[node], parents), len(numbers))
    both: dict[str, int] = {}
    for node in reversed(order):
        children = frozenset(both[child] for child in graph.succ[node])
        both[node] = numbers.setdefault(("both", above[node], children), len(numbers))
    return both


def _stack(boxes: list[Box]) -> Box:
    first, last = boxes[0], boxes[-1]
    titles = [box.title for box in boxes]
    stems = {title.rstrip("0123456789 _-[]") for title in titles}
    stem = stems.pop() if len(stems) == 1 else ""
    span = f"{clip(first.title, 16)} … {clip(last.title, 16)}"
    calls = tuple(call for box in boxes for call in box.calls)
    is_alike = all(box.detail == first.detail for box in boxes) and not spend(calls)
    return replace(
        first,
        title=f"{clip(stem, 28) or 'steps'} ×{len(boxes):,}",
        detail=first.detail if is_alike else dotted(first.status, spend(calls)),
        calls=calls,
        note=span,
        tooltip=clip(", ".join(titles), 600),
        stacked=True,
        addresses=tuple(address for box in boxes for address in box.addresses),
    )


def _merge(arrows: list[Arrow]) -> Arrow:
    if len(arrows) == 1:
        return arrows[0]
    shared = arrows[0].label if len({arrow.label for arrow in arrows}) == 1 else ""
    return replace(arrows[0], label=dotted(shared, f"×{len(arrows):,}"), note="")
