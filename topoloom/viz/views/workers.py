"""The workers view: who worked on whose results, and how often."""

from topoloom.record.topology import Network, measure
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.style import Heading, clip, count, dollars, dotted, percent

MAX_EDGES = 120


def worker_facts(graph: Network) -> str:
    measures = measure(graph)
    return dotted(
        count(measures.nodes, "worker"),
        measures.shape if measures.nodes else "",
        f"density {measures.density:.2f}" if measures.edges else "",
        count(measures.cycles, "cycle") if measures.cycles else "",
        f"hub {clip(measures.hubs[0], 28)}" if len(measures.hubs) == 1 else "",
    )


def worker_diagram(graph: Network, heading: Heading) -> Diagram:
    edges = [(source, target, data["weight"]) for source, target, data in graph.edges(data=True)]
    if len(edges) > MAX_EDGES:
        note = f"the {MAX_EDGES} most used of {len(edges):,} edges"
        heading = heading._replace(lines=(*heading.lines, note))
        edges = sorted(edges, key=lambda edge: -edge[2])[:MAX_EDGES]
    diagram = Diagram(heading)
    total = sum(graph.nodes[worker]["steps"] for worker in graph)
    names = {}
    for worker, data in graph.nodes(data=True):
        steps, failures, cost = data["steps"], data.get("failures", 0), data.get("cost_usd", 0)
        box = Box(
            kind="worker",
            title=clip(worker, 40),
            detail=dotted(count(steps, "step"), percent(steps / total)),
            note=dotted(dollars(cost) if cost else "", f"{failures:,} failed" if failures else ""),
            tone="bad" if failures == steps else "warn" if failures else "plain",
            tooltip=worker,
        )
        names[worker] = diagram.add(box)
    most = max([3, *(weight for *_, weight in edges)])
    diagram.arrows = [
        Arrow(names[source], names[target], "weighted", f"×{weight:,}", weight / most)
        for source, target, weight in edges
    ]
    return diagram
