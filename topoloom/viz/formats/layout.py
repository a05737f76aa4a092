"""Which way a diagram flows, and fixed positions for long chains and very large diagrams."""

from collections.abc import Mapping
from typing import NamedTuple

import networkx as nx

from topoloom.record.topology import Network, without_back_edges
from topoloom.viz.diagram import Diagram

# A diagram that would be wider than this flows downwards.
MAX_ACROSS_POINTS = 1_000
# Graphviz adds a hidden node wherever an edge crosses a level, and slows steeply with them.
# Effort counts nodes, hidden ones too. Above the first limit we place the boxes ourselves, and
# above the second Graphviz makes fewer passes.
MAX_EFFORT = 2_500
MAX_FULL_QUALITY_EFFORT = 400
MIN_WRAPPED_CHAIN = 16
GAP = 36

Size = tuple[float, float]


class Layout(NamedTuple):
    """Graph attributes and, if Graphviz is not to choose them, the places of the boxes."""

    attributes: dict[str, str]
    positions: dict[str, str]


def levels_of(graph: Network) -> list[list[str]]:
    """The nodes by depth, in their own order, with edges that close a loop left out."""
    index = {node: position for position, node in enumerate(graph)}
    levels = nx.topological_generations(without_back_edges(graph))
    return [sorted(level, key=index.__getitem__) for level in levels]


def arrange(diagram: Diagram, sizes: Mapping[str, Size]) -> Layout:
    flow = diagram.flow()
    levels = levels_of(flow)
    depth = {name: number for number, level in enumerate(levels) for name in level}
    effort = len(sizes) + sum(abs(depth[a.target] - depth[a.source]) for a in diagram.arrows)
    if len(sizes) == len(levels) >= MIN_WRAPPED_CHAIN and len(diagram.arrows) < len(sizes):
        return _placed(_snake([level[0] for level in levels]), sizes)
    if effort > MAX_EFFORT:
        return _placed(_under_parents(flow, levels), sizes)
    across = sum(max(sizes[name][0] for name in level) + GAP for level in levels)
    attributes = {"rankdir": "LR" if across <= MAX_ACROSS_POINTS else "TB"}
    if effort > MAX_FULL_QUALITY_EFFORT:
        attributes |= {"nslimit": "2", "mclimit": "0.3"}
    return Layout(attributes, {})


def _snake(chain: list[str]) -> dict[str, tuple[float, int]]:
    """A long chain in rows that run back and forth."""
    columns = max(4, round((len(chain) / 2) ** 0.5))
    cells: dict[str, tuple[float, int]] = {}
    for number, name in enumerate(chain):
        row, column = divmod(number, columns)
        cells[name] = (columns - 1 - column if row % 2 else column, row)
    return cells


def _under_parents(flow: Network, levels: list[list[str]]) -> dict[str, tuple[float, int]]:
    """A row for each level, ordered so that each box is near its parents."""
    cells: dict[str, tuple[float, int]] = {}

    def mean_parent_column(name: str) -> float:
        columns = [cells[parent][0] for parent in flow.pred[name] if parent in cells]
        return sum(columns) / len(columns) if columns else 0.0

    for row, level in enumerate(levels):
        for column, name in enumerate(sorted(level, key=mean_parent_column)):
            cells[name] = (column - len(level) / 2, row)
    return cells


def _placed(cells: Mapping[str, tuple[float, int]], sizes: Mapping[str, Size]) -> Layout:
    width, height = (max(size[axis] for size in sizes.values()) + GAP for axis in (0, 1))
    positions = {name: f"{x * width:.0f},{-y * height:.0f}" for name, (x, y) in cells.items()}
    return Layout({"layout": "nop", "splines": "false"}, positions)
