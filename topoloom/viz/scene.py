"""Picks the view for a source, and writes it as DOT and Mermaid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import networkx as nx

from topoloom.errors import InputError
from topoloom.nodes import Plan
from topoloom.record import Run
from topoloom.record.topology import Network, step_graph, worker_graph
from topoloom.record.topology_trace import Address
from topoloom.viz.diagram import Diagram
from topoloom.viz.formats import images
from topoloom.viz.formats.canvas import Canvas
from topoloom.viz.formats.dot import to_dot
from topoloom.viz.formats.mermaid import to_gantt, to_mermaid
from topoloom.viz.style import Heading, clip, run_heading
from topoloom.viz.views import gallery, progress, timeline
from topoloom.viz.views.plan import plan_diagram, plan_graph, plan_worker_graph
from topoloom.viz.views.steps import run_diagram
from topoloom.viz.views.summary import Summary, summary_heading
from topoloom.viz.views.workers import worker_diagram, worker_facts

VIEWS = ("steps", "workers", "timeline")

Source = Plan | Run | Summary | Diagram


@dataclass(frozen=True)
class Scene:
    """One view as DOT and Mermaid, and what each node and edge in the DOT stands for."""

    dot: str
    mermaid: str
    tooltips: Mapping[str, str]
    addresses: Mapping[str, tuple[Address, ...]]
    workers: Mapping[str, str] = field(default_factory=dict)
    edges: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_diagram(cls, diagram: Diagram) -> Self:
        boxes = diagram.boxes.items()
        return cls(
            dot=to_dot(diagram),
            mermaid=to_mermaid(diagram),
            tooltips={name: box.tooltip for name, box in boxes},
            addresses={name: box.addresses for name, box in boxes if box.addresses},
            workers={name: box.tooltip for name, box in boxes if box.kind == "worker"},
            edges=tuple((arrow.source, arrow.target) for arrow in diagram.arrows),
        )

    @classmethod
    def of_canvas(cls, canvas: Canvas, mermaid: str) -> Self:
        return cls(canvas.dot, mermaid, canvas.tooltips, canvas.addresses)

    def svg(self) -> str:
        return images.to_svg(self.dot, self.tooltips)


def build_scene(
    source: Source, view: str, path: Address = (), cards: int = gallery.MAX_SHAPES
) -> Scene:
    """One view of a source. For a child run, `path` is the address of its step."""
    if isinstance(source, Diagram):
        return Scene.of_diagram(source)
    if view == "workers":
        graph = network(source, view)
        return Scene.of_diagram(worker_diagram(graph, _heading(source, worker_facts(graph))))
    if isinstance(source, Plan):
        return Scene.of_diagram(plan_diagram(source))
    if isinstance(source, Run):
        if view == "steps":
            return Scene.of_diagram(run_diagram(source, path))
        rows = timeline.timeline_rows(source, path)
        canvas = timeline.timeline_canvas(source, rows)
        return Scene.of_canvas(canvas, to_gantt(timeline.gantt_tasks(rows)))
    if view == "steps":
        mermaid = to_mermaid(gallery.gallery_diagram(source))
        return Scene.of_canvas(gallery.gallery_canvas(source, cards), mermaid)
    mermaid = to_mermaid(progress.progress_diagram(source))
    return Scene.of_canvas(progress.progress_canvas(source), mermaid)


def network(source: Source, view: str) -> Network:
    """The graph behind a view, with nothing folded or hidden."""
    if isinstance(source, Diagram):
        graph: Network = nx.DiGraph()
        graph.add_nodes_from((name, {"label": box.title}) for name, box in source.boxes.items())
        graph.add_edges_from((a.source, a.target) for a in source.arrows if a.kind != "beside")
        return graph
    if isinstance(source, Plan):
        return plan_worker_graph(source) if view == "workers" else plan_graph(source)
    if isinstance(source, Run):
        return worker_graph(source) if view == "workers" else step_graph(source)
    if view != "workers":
        raise InputError("Many runs share only their worker graph. Choose the view 'workers'.")
    return source.workers


def _heading(source: Plan | Run | Summary, facts: str) -> Heading:
    if isinstance(source, Plan):
        return Heading(clip(source.name, 60), lines=(facts,))
    if isinstance(source, Run):
        return run_heading(source, facts)
    return summary_heading("Workers", source, facts)
