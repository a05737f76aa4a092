"""Names for the functions and types in a plan, the same each time the same code builds a graph."""

from collections.abc import Container
from typing import Any


def own_name(thing: Any) -> str:
    """A function's, a class's or a graph's own name. Empty if it has none."""
    if hasattr(thing, "__origin__"):
        return str(thing)  # list[str] calls itself "list"
    name = getattr(thing, "__name__", None) or getattr(thing, "name", None)
    return name if isinstance(name, str) and name != "<lambda>" else ""


def free_name(thing: Any, step: str, taken: Container[str]) -> str:
    """The thing's own name if it has one that is free, and else the step's."""
    name = own if (own := own_name(thing)) and own not in taken else str(step)
    while name in taken:
        name += "_"
    return name
