"""Taking edges out of a plan, with the steps that nothing then reads."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from topoloom.nodes.steps import Node

Edge = tuple[str, str]
"""A step, and one that reads it."""


def with_edges(nodes: Mapping[str, Node], edges: Iterable[Edge]) -> dict[str, Node]:
    """The steps, with each of these edges after its reader's own needs."""
    joined = dict(nodes)
    for source, reader in edges:
        needs = tuple(dict.fromkeys([*joined[reader].needs, source]))
        joined[reader] = joined[reader].model_copy(update={"needs": needs})
    return joined


def without_edges(nodes: Mapping[str, Node], edges: Collection[Edge]) -> dict[str, Node]:
    kept = dict(nodes)
    for source, reader in edges:
        needs = tuple(step for step in kept[reader].needs if step != source)
        kept[reader] = kept[reader].model_copy(update={"needs": needs})
    return without_unread(kept, (source for source, _ in edges))


def without_unread(nodes: Mapping[str, Node], loose: Iterable[str]) -> dict[str, Node]:
    """Drop each of the `loose` steps that nothing reads, and then those that only they read."""
    kept, pending = dict(nodes), list(loose)
    readers = Counter(parent for node in nodes.values() for parent in node.parents)
    while pending:
        if (step := pending.pop()) in kept and not readers[step]:
            pending += (parents := kept.pop(step).parents)
            readers.subtract(parents)
    return kept
