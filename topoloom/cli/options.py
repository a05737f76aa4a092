"""The options that several commands share, and the team that they describe."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topoloom.errors import InputError, TopoloomError, needs_extra, suggest
from topoloom.files import read_text

if TYPE_CHECKING:
    from topoloom.engine import Team
    from topoloom.graph import Graph

MAX_CONTEXT_BYTES = 16 * 2**20

GraphOption = Annotated[
    str | None,
    typer.Option("--graph", metavar="FILE.py:NAME", help="A Graph or Orchestrator in a file."),
]
WorkersOption = Annotated[
    Path | None, typer.Option("--workers", metavar="POOL.toml", help="A pool of workers.")
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="NAME_OR_DIR",
        help="conductor, uno, orchestra, puppeteer, evolve-router, adaptive, or a trained policy.",
    ),
]
PlannerOption = Annotated[
    str | None,
    typer.Option(
        "--planner",
        help="A worker of the pool, or provider:model. By default 'planner', or the first worker.",
    ),
]
TunedOption = Annotated[
    Path | None,
    typer.Option("--tuned", metavar="DIR", help="Apply what `optimize` saved there to the graph."),
]
BudgetOption = Annotated[
    float | None, typer.Option("--budget", metavar="USD", min=0, help="A hard cap for each run.")
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="FILE_OR_URL", help="A SQLite file or a Postgres URL."),
]
StoreArgument = Annotated[str, typer.Argument(help="A SQLite file or a Postgres URL.")]
HostOption = Annotated[str, typer.Option(help="Any but loopback needs an API key.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
ApiKeyOption = Annotated[
    str | None, typer.Option(envvar="TOPOLOOM_API_KEY", help="What clients must send.")
]
TasksArgument = Annotated[Path, typer.Argument(help="JSON lines, JSON, CSV, TSV, Parquet or xlsx.")]
ColumnsOption = Annotated[
    str | None,
    typer.Option(
        metavar="FIELD=NAME,...", help="The file's own names: question=input,answer=target."
    ),
]
CacheOption = Annotated[
    str | None,
    typer.Option("--cache", metavar="FILE_OR_URL", help="Keep replies here, to pay for each once."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def read_context(file: Path | None) -> str:
    """The text of `--context`, which is empty if none was given."""
    return read_text(file, limit=MAX_CONTEXT_BYTES).strip() if file else ""


def build_team(
    graph: str | None,
    workers: Path | None,
    policy: str | None,
    planner: str | None = None,
    tuned: Path | None = None,
) -> "Team":
    """The team that `--graph`, or `--workers` and `--policy`, name; with none, the embedded one."""
    if graph is not None:
        if (workers and not tuned) or policy or planner:
            raise InputError("--graph brings its own workers. Drop --workers, --policy, --planner.")
        return with_tuning(load_graph(graph), tuned, workers)
    if tuned:
        raise InputError("--tuned holds changes to a graph. Add that graph, with --graph.")
    if workers is None:
        if policy or planner:
            raise InputError("--policy and --planner need a pool. Add --workers POOL.toml.")
        with needs_extra("all", "The embedded team"):
            from topoloom.embedded import embedded_team

            return embedded_team()

    from topoloom import Orchestrator, load_policy, load_pool
    from topoloom.policies import PLANNERS, ROUTERS

    pool = load_pool(workers)
    if policy and policy not in PLANNERS + ROUTERS and Path(policy).exists():
        return Orchestrator(pool, load_policy(policy), planner)
    return Orchestrator(pool, policy, planner)


def with_tuning(team: "Team", tuned: Path | None, workers: Path | None = None) -> "Team":
    """The graph with a tuned folder's changes. The pool has any workers that were not saved."""
    from topoloom import load_pool

    return as_graph(team).tuned(tuned, load_pool(workers) if workers else ()) if tuned else team


def as_graph(team: "Team") -> "Graph":
    from topoloom.graph import Graph

    if not isinstance(team, Graph):
        raise InputError("Only a Graph is optimized. An Orchestrator learns with `topoloom train`.")
    return team


def load_graph(target: str) -> "Team":
    """The team that `FILE.py:NAME` names. The name may be left out if the file has just one."""
    from topoloom.engine import Team

    team: Team = load_object(target, lambda each: isinstance(each, Team), "Graph or Orchestrator")
    return team


def load_object(target: str, is_wanted: Callable[[object], bool], noun: str) -> Any:
    file, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise InputError(f"There is no Python file at {target!r}. Give it as FILE.py:NAME.")
    # As when Python runs a script, so that it can import its neighbours.
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file)
    except TopoloomError:
        raise
    except Exception as error:
        raise InputError(
            f"{file} raised {type(error).__name__}: {error}. Run it with Python to see where."
        ) from error
    teams = {key: value for key, value in names.items() if is_wanted(value)}
    # Beside a graph, a file often has its builder, or its compiled form.
    for kind in ("program", "invoke", "compile"):
        if not name and len(alike := [key for key in teams if hasattr(teams[key], kind)]) > 0:
            name = alike[0] if len(alike) == 1 else ""
            break
    if name not in teams:
        raise InputError(f"{file} has no {noun} {name!r}. {suggest(name, teams)}")
    return teams[name]
