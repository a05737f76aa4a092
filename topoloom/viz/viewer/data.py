"""The data that the viewer's script reads: its pages, its entries, and each view as SVG."""

from typing import Any

from topoloom.nodes import Plan
from topoloom.record import Run
from topoloom.record.parts import address
from topoloom.record.topology import address_name
from topoloom.record.topology_trace import Address
from topoloom.viz.diagram import Diagram
from topoloom.viz.scene import Source, build_scene
from topoloom.viz.style import clip, count
from topoloom.viz.viewer.entries import Entry, card_entries, run_entry, turn_entries
from topoloom.viz.views.summary import Summary
from topoloom.viz.views.traversal import runs_within

# In one file. The steps of any further child run can be read, and have no picture of their own.
MAX_CHILD_PAGES = 300
MAX_CARDS = 200

_VIEWS = {"steps": "Steps", "workers": "Workers", "timeline": "Timeline"}
_VIEWS_OF_MANY = {"steps": "Shapes", "workers": "Workers", "timeline": "Progress"}


def viewer_data(source: Source, view: str, max_child_pages: int | None = None) -> dict[str, Any]:
    """A page for the source and each child run, and an entry for all that can be picked."""
    many, entries = isinstance(source, Summary), list[Entry]()
    views = _VIEWS_OF_MANY if many else _VIEWS
    if isinstance(source, Run):
        runs = sorted(runs_within(source), key=lambda pair: len(pair[0]))
        pages = {
            address(path): _page(run, path, source.started)
            for path, run in runs[: max_child_pages and max_child_pages + 1]
        }
        entries = [e for path, run in runs for e in turn_entries(run, path, source.started)]
    elif isinstance(source, Summary):
        whole, *entries = card_entries(source, MAX_CARDS)
        pages = {"": {"title": count(len(source.runs), "run"), "parent": None, "summary": whole}}
    else:
        is_plan = isinstance(source, Plan)
        title = source.heading.title if isinstance(source, Diagram) else source.name
        views = dict([*views.items()][: 2 if is_plan else 1])
        pages = {"": {"title": clip(title, 80), "parent": None}}
    return {"view": view, "views": views, "many": many, "pages": pages, "entries": entries}


def _page(run: Run, path: Address, origin: float) -> dict[str, Any]:
    return {
        "title": clip(address_name(path[-1:]) or run.name or "run", 80),
        "parent": address(path[:-1]) if path else None,
        "summary": run_entry(run, path, origin),
    }


def all_scenes(source: Source, data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each view of each page in `data`."""
    sources = runs_within(source) if isinstance(source, Run) else [((), source)]
    return {
        address(path): {view: scene_data(each, view, path) for view in data["views"]}
        for path, each in sources
        if address(path) in data["pages"]
    }


def scene_data(source: Source, view: str, path: Address) -> dict[str, Any]:
    scene = build_scene(source, view, path, cards=MAX_CARDS)
    marks = {name: [*map(address, shown)] for name, shown in scene.addresses.items()}
    return {"svg": scene.svg(), "marks": marks, "workers": scene.workers, "edges": scene.edges}
