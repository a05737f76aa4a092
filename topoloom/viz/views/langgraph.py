"""Any LangGraph app, with its subgraphs open. Its nodes are not called, and no request is made."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import networkx as nx

from topoloom.errors import InputError
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.style import Heading, clip, count, dotted
from topoloom.viz.views.plan import NAME_LENGTH

if TYPE_CHECKING:
    from langchain_core.runnables.graph import Node

START, END = "__start__", "__end__"
MAX_DEPTH = 20


def is_langgraph(source: object) -> bool:
    from langgraph.graph import StateGraph
    from langgraph.pregel import Pregel

    return isinstance(source, Pregel | StateGraph)


def langgraph_diagram(source: Any) -> Diagram:
    """A compiled graph, or a builder that is ready to compile."""
    try:
        app = source.compile() if hasattr(source, "compile") else source
        graph = app.get_graph(xray=MAX_DEPTH)
    except Exception as error:
        raise InputError(f"LangGraph cannot lay out this graph: {error}. Mend it first.") from error
    steps = [name for name in graph.nodes if name.rpartition(":")[2] not in (START, END)]
    dashed = "dashed edges are conditional" * any(edge.conditional for edge in graph.edges)
    lines = dotted(count(len(steps), "node"), dashed), *_unknown_routes(app)
    diagram = Diagram(Heading(clip(app.get_name(), 60), lines=lines), legend=False)

    frames: dict[str, str | None] = {"": None}

    def frame_of(name: str) -> str | None:
        """A subgraph's nodes are named `outer:inner:node`."""
        outer = name.rpartition(":")[0]
        if outer not in frames:
            title = clip(outer.rpartition(":")[2], NAME_LENGTH)
            frames[outer] = diagram.add_group(title, frame_of(outer))
        return frames[outer]

    boxes = {name: diagram.add(_box(node, frame_of(name))) for name, node in graph.nodes.items()}
    edges = [edge for edge in graph.edges if edge.source in boxes and edge.target in boxes]
    back = _back_edges([*boxes], [(edge.source, edge.target) for edge in edges])
    for edge in edges:
        kind, label = "when" if edge.conditional else "read", clip(str(edge.data or ""), 28)
        ends = boxes[edge.source], boxes[edge.target]
        diagram.arrows.append(Arrow(*ends, kind, label, back=(edge.source, edge.target) in back))
    for name, node in graph.nodes.items():
        tools: Mapping[str, Any] = getattr(node.data, "tools_by_name", {})
        diagram.add_tools(
            boxes[name], [Box("tool", clip(each, 28), tooltip=each) for each in tools]
        )
    return diagram


def _box(node: "Node", group: str | None) -> Box:
    name = node.id.rpartition(":")[2]
    if name in (START, END):
        return Box("finish", name.strip("_"), group=group)
    pauses = (node.metadata or {}).get("__interrupt", "")
    detail = pauses and f"interrupt {pauses.replace(',', ' and ')}"
    return Box("call", clip(name, NAME_LENGTH), detail, tooltip=node.id, group=group)


def _unknown_routes(app: Any) -> list[str]:
    """LangGraph draws a router whose targets are not declared as if it led to the end."""
    branches = getattr(getattr(app, "builder", None), "branches", {})
    unknown = [name for name, own in branches.items() if any(b.ends is None for b in own.values())]
    said = f"Routes from {clip(', '.join(unknown), 60)} are not known. Give them a path_map."
    return [said] if unknown else []


def _back_edges(nodes: list[str], edges: list[tuple[str, str]]) -> set[tuple[str, str]]:
    """The edges that close a loop, on a walk from the start."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(sorted(nodes, key=lambda name: name != START))
    graph.add_edges_from(edges)
    finished = {name: at for at, name in enumerate(nx.dfs_postorder_nodes(graph))}
    return {(source, target) for source, target in edges if finished[source] <= finished[target]}
