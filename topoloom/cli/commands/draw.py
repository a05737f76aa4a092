"""`topoloom draw`: a picture of a graph, a run or many runs."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topoloom.cli.options import TunedOption, WorkersOption, build_team, load_object
from topoloom.errors import InputError, suggest

if TYPE_CHECKING:
    from topoloom.nodes import Plan
    from topoloom.record import Run

SOURCE_HELP = (
    "FILE.py:NAME for a Graph or a LangGraph app, a saved run or plan, a folder, or a store."
)


def register(app: typer.Typer) -> None:
    app.command()(draw)


def draw(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="An svg, png, pdf, dot, mmd, html or graphml.")
    ],
    view: Annotated[str, typer.Option(help="steps, workers or timeline.")] = "steps",
    run_id: Annotated[str | None, typer.Option(help="One run of a folder or a store.")] = None,
    tuned: TunedOption = None,
    workers: WorkersOption = None,
) -> None:
    """Draw a graph, a run or many runs."""
    from topoloom import viz

    loaded = _load(source, tuned, workers)
    if run_id is not None:
        if not isinstance(loaded, Iterator):
            raise InputError(f"--run-id picks from a folder or a store, and {source} is neither.")
        loaded = _pick(loaded, run_id, source)
    viz.draw(loaded, output, view=view)
    typer.echo(f"Wrote {output}")


def _load(source: str, tuned: Path | None, workers: Path | None) -> Any:
    path = Path(source)
    if source.endswith(".py") or (".py:" in source and not path.exists()):
        from topoloom.engine import Team
        from topoloom.graph import Graph
        from topoloom.viz.views.langgraph import is_langgraph

        if tuned or workers:
            graph = build_team(source, workers, None, tuned=tuned)
        else:
            noun = "Graph or LangGraph graph"
            graph = load_object(source, lambda it: isinstance(it, Team) or is_langgraph(it), noun)
        if is_langgraph(graph):
            return graph
        if not isinstance(graph, Graph):
            raise InputError("A policy draws a new graph for each question. Draw one of its runs.")
        return graph.validate().detailed_plan()
    if tuned or workers:
        raise InputError("--tuned and --workers go with a graph. Give it as FILE.py:NAME.")
    if path.is_dir():
        return _runs_in(path)
    if path.suffix.lower() == ".json":
        return _saved(path)
    if "://" not in source and not path.exists():
        raise InputError(f"{source} does not exist. Give {SOURCE_HELP}")
    from topoloom.engine import stored_runs

    return stored_runs(source)


def _saved(path: Path) -> "Plan | Run":
    from topoloom.nodes import Plan
    from topoloom.record import Run

    keys = _keys(path)
    if "turns" not in keys and "nodes" not in keys:
        raise InputError(f"{path} holds no run or plan. Give a file that save() wrote.")
    return Run.load(path) if "turns" in keys else Plan.load(path)


def _runs_in(folder: Path) -> "Iterator[Run]":
    """The runs saved in a folder or below it. Other JSON files, such as settings, are left out."""
    from topoloom.record import Run

    found = False
    for path in sorted(folder.rglob("*.json"), key=_natural_order):
        if path.is_file() and "turns" in _keys(path):
            found = True
            yield Run.load(path)
    if not found:
        raise InputError(f"{folder} holds no runs. Save some there with run.save('NAME.json').")


def _keys(path: Path) -> list[str]:
    from topoloom.files import read_text

    try:
        data = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Mend it or move it away.") from error
    return list(data) if isinstance(data, dict) else []


def _natural_order(path: Path) -> str:
    """So that run-2 comes before run-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _pick(runs: "Iterator[Run]", run_id: str, source: str) -> "Run":
    seen = []
    for run in runs:
        if run.id == run_id:
            return run
        seen.append(run.id)
    raise InputError(f"{source} has no run {run_id!r}. {suggest(run_id, seen)}")
