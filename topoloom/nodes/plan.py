"""A plan: the steps of one graph, as data."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator

from topoloom.errors import PlanError, suggest
from topoloom.files import PathLike, read_text, write_atomically
from topoloom.nodes.base import Frozen, parse_versioned
from topoloom.nodes.steps import Node, Terminator, make_node

if TYPE_CHECKING:
    from topoloom.viz import Picture

FORMAT_VERSION = 2


class Plan(Frozen):
    """Typed steps, joined by their `needs` and `when`. `validate_plan` says if it can run."""

    format_version: int = FORMAT_VERSION
    name: str = "plan"
    nodes: tuple[Node, ...] = ()

    @field_validator("format_version")
    @classmethod
    def _as_current(cls, version: int) -> int:
        return max(version, FORMAT_VERSION)  # version 2 only adds kinds of steps, and fields

    @property
    def by_id(self) -> dict[str, Node]:
        """A new mapping from each step's id to the step, in the plan's order."""
        return {node.id: node for node in self.nodes}

    @property
    def terminator(self) -> Terminator | None:
        """The step that ends the run. A plan with none hands back to its policy."""
        return next((node for node in reversed(self.nodes) if isinstance(node, Terminator)), None)

    @property
    def fingerprint(self) -> str:
        """A hash of the steps. Fields at their defaults do not count, so new ones can be added."""
        steps = (node.kind + node.model_dump_json(exclude_defaults=True) for node in self.nodes)
        return hashlib.sha256("\n".join(steps).encode()).hexdigest()

    def edit(self, step: str, /, **changes: Any) -> Self:
        """A copy with some fields of one step changed."""
        if step not in self.by_id:
            raise PlanError(f"The plan has no step {step!r}. {suggest(step, self.by_id)}")
        nodes = tuple(
            make_node(type(node), **{**dict(node), **changes}) if node.id == step else node
            for node in self.nodes
        )
        return self.model_copy(update={"nodes": nodes})

    def draw(self, path: PathLike | None = None) -> "Picture":
        """A picture of the plan, also written to `path` in the format that its suffix names."""
        from topoloom import viz

        return viz.draw(self, path)

    def _repr_svg_(self) -> str:
        return self.draw()._repr_svg_()

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return parse_versioned(cls, text, "The text", PlanError)

    def save(self, path: PathLike) -> Path:
        return write_atomically(path, self.to_json() + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return parse_versioned(cls, read_text(path), str(path), PlanError)


class Mark(Frozen):
    """How a picture sets one step apart. A `detail` or a `note` replaces that line of its box."""

    tone: str
    detail: str | None = None
    note: str | None = None


class DetailedPlan(Plan):
    """A plan with what a picture shows of its workers, by their names.

    Attributes:
        graphs: The plans of those that are graphs.
        tools: Their tools, and for each whether it waits for approval.
        marks: Steps to set apart, by id.
        optional: A label for each edge that may be left out, by its source and its reader.
    """

    graphs: dict[str, DetailedPlan] = Field(default_factory=dict)
    tools: dict[str, dict[str, bool]] = Field(default_factory=dict)
    marks: dict[str, Mark] = Field(default_factory=dict)
    optional: dict[tuple[str, str], str] = Field(default_factory=dict)
