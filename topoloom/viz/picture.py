"""`draw`, and the picture that it returns."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from topoloom.errors import InputError, suggest
from topoloom.files import PathLike, write_atomically
from topoloom.nodes import Plan
from topoloom.record import Run
from topoloom.viz.formats import images
from topoloom.viz.scene import VIEWS, Scene, Source, build_scene, network
from topoloom.viz.style import printable
from topoloom.viz.viewer import viewer_page
from topoloom.viz.views.langgraph import is_langgraph, langgraph_diagram
from topoloom.viz.views.summary import summarize

if TYPE_CHECKING:
    from langgraph.pregel import Pregel

FORMATS = {
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
    ".html": "html",
    ".graphml": "graphml",
}


class Picture:
    """One view of a plan, a run or many runs. Each format is made when it is first read.

    `svg`, `dot`, `mermaid`, `html` and `graphml` are text; `png` and `pdf` are bytes. A notebook
    shows the picture inline.
    """

    def __init__(self, source: Source, view: str) -> None:
        self._source = source
        self.view = view

    def __repr__(self) -> str:
        return f"Picture(view={self.view!r})"

    def _repr_svg_(self) -> str:
        return self.svg

    @cached_property
    def _scene(self) -> Scene:
        return build_scene(self._source, self.view)

    @property
    def dot(self) -> str:
        return self._scene.dot

    @property
    def mermaid(self) -> str:
        return self._scene.mermaid

    @cached_property
    def svg(self) -> str:
        return self._scene.svg()

    @cached_property
    def png(self) -> bytes:
        return images.to_png(self.dot)

    @cached_property
    def pdf(self) -> bytes:
        return images.to_pdf(self.dot)

    @cached_property
    def html(self) -> str:
        """A page with every view, which opens on this one."""
        return viewer_page(self._source, self.view)

    @cached_property
    def graphml(self) -> str:
        """The whole step graph or worker graph, for tools such as Gephi."""
        lines = nx.generate_graphml(network(self._source, self.view))
        return printable("\n".join(lines)) + "\n"

    def save(self, path: PathLike) -> Path:
        """Write the format that the suffix names."""
        return write_atomically(path, getattr(self, _format_of(path)))


def draw(
    source: "Plan | Run | Iterable[Run] | Pregel[Any, Any, Any, Any]",
    path: PathLike | None = None,
    *,
    view: str = "steps",
) -> Picture:
    """Draw a plan, a run, many runs, or any compiled LangGraph graph.

    Args:
        source: What to draw. For a `Graph`, pass its `plan`.
        path: A file to write: .svg, .png, .pdf, .dot, .mmd, .html or .graphml.
        view: `steps`, `workers` or `timeline`. For many runs these are the gallery of shapes, the
            pooled worker graph, and the figures over training.
    """
    if view not in VIEWS:
        raise InputError(f"There is no view {view!r}. {suggest(str(view), VIEWS)}")
    if isinstance(source, Plan) and view == "timeline":
        raise InputError("A graph has no timeline until it runs. Draw a run, or another view.")
    if path is not None:
        _format_of(path)
    if isinstance(source, Plan | Run):
        picture = Picture(source, view)
    elif not is_langgraph(source):
        picture = Picture(summarize(_runs(source)), view)
    elif view == "steps":
        picture = Picture(langgraph_diagram(source), view)
    else:
        raise InputError(f"A LangGraph graph has no {view} view. Leave the view out.")
    if path is not None:
        picture.save(path)
    return picture


def html_page(run: Run) -> str:
    """The viewer for a run, as one page that makes no request."""
    return draw(run).html


def _runs(source: object) -> Iterator[Run]:
    empty = True
    for run in source if isinstance(source, Iterable) else [source]:
        if not isinstance(run, Run):
            raise InputError(
                f"Cannot draw a {type(run).__name__}. Give a Plan, a Run, a list of runs, "
                "or a compiled LangGraph graph."
            )
        empty = False
        yield run
    if empty:
        raise InputError("There are no runs to draw. Give at least one.")


def _format_of(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell a format from {path}. End it with {', '.join(FORMATS)}.")
    return FORMATS[suffix]
