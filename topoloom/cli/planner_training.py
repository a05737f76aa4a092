"""`topoloom train conductor|uno|orchestra`: teach a language model to plan for a pool."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topoloom.cli.options import ColumnsOption
from topoloom.cli.scoring import METRIC_NAMES
from topoloom.errors import InputError, suggest

if TYPE_CHECKING:
    from topoloom.evaluation.metrics import Metric
    from topoloom.evaluation.tasks import Task
    from topoloom.record import Run
    from topoloom.training.planner import PlannerReport
    from topoloom.workers import Worker

HELP = {
    "conductor": "Train a Conductor planner: SFT on a teacher's runs, then GRPO.",
    "uno": "Train an Uno planner: SFT on a teacher's runs, then Agentic-GRPO.",
    "orchestra": "Train an Orchestra planner: SFT on a teacher's runs, then DA-GRPO.",
}
STAGES = {"before": "Before", "sft": "After SFT", "rl": "After RL"}

_A_MODEL = "a worker of the pool file, which then does no other work, or provider:model"


def register(train: typer.Typer) -> None:
    for method, about in HELP.items():
        train.command(method, help=about)(train_planner)


def train_planner(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A file of tasks, or a recording.")],
    out: Annotated[Path, typer.Option(help="The policy's folder. The same one carries on.")],
    workers: Annotated[
        Path | None,
        typer.Option(metavar="POOL.toml", help="The pool. By default, the recording's replies."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="The hub name or folder to train.")] = None,
    start: Annotated[Path | None, typer.Option(help="A trained planner to go on from.")] = None,
    teacher: Annotated[str | None, typer.Option(help=f"Writes example plans: {_A_MODEL}.")] = None,
    runs: Annotated[
        str | None, typer.Option(help="A teacher's runs: a folder of records, or a store.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help=f"Grades DA-GRPO: {_A_MODEL}.")] = None,
    metric: Annotated[str | None, typer.Option(help=f"One of {METRIC_NAMES}.")] = None,
    preset: Annotated[str, typer.Option(help="small, or a paper's: uno-paper, ...")] = "small",
    steps: Annotated[int | None, typer.Option(help="RL updates. 0 stops after SFT.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A hard cap on it all.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed repeats the job.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting.")
    ] = None,
    columns: ColumnsOption = None,
) -> None:
    from topoloom.training.planner import PlannerSettings

    if model and start:
        raise InputError("--start brings its own model. Drop --model.")
    named = {"model": model, "steps": steps, "budget_usd": budget, "seed": seed}
    given = {name: value for name, value in named.items() if value is not None}
    settings = PlannerSettings.preset(preset, **dict(map(_parse_setting, changes or ())) | given)
    tasks, pool, scored_by = _tasks_and_pool(data, workers, columns)
    helpers = {
        name: _take_from_pool(pool, name) for name in dict.fromkeys([teacher, judge]) if name
    }
    stored = _load_runs(runs) if runs else []

    from topoloom.policies.planning.training.models import processes
    from topoloom.training import planner

    with _progress() as progress:
        report = planner.train_planner(
            str(context.command.name),
            tasks,
            list(pool.values()),
            out,
            settings=settings,
            metric=metric or scored_by,
            teacher=helpers.get(teacher or ""),
            runs=stored,
            judge=helpers.get(judge or ""),
            start=start,
            progress=progress,
        )
    if processes().is_main_process:
        _print_report(report, out)


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text!r} has no value. Write it as NAME=VALUE.")
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError, RecursionError:
        return name.replace("-", "_"), value


def _tasks_and_pool(
    data: Path, workers: Path | None, columns: str | None
) -> "tuple[list[Task], dict[str, Worker], Metric | None]":
    """The tasks, the pool by name, and a recording's own way of comparing answers."""
    from topoloom.evaluation.metrics import metric_again
    from topoloom.evaluation.recording import Recording
    from topoloom.evaluation.tasks import read_tasks
    from topoloom.workers.pool_file import load_pool

    if data.is_dir():
        recording = Recording.load(data)
        tasks = [row.task for row in recording.rows]
        pool = load_pool(workers) if workers else recording.replay_workers()
        return tasks, {worker.name: worker for worker in pool}, metric_again(recording.kind, tasks)
    tasks = list(read_tasks(data, columns))
    if workers is None:
        raise InputError("A file of tasks needs a pool to answer them. Add --workers POOL.toml.")
    return tasks, {worker.name: worker for worker in load_pool(workers)}, None


def _take_from_pool(pool: "dict[str, Worker]", name: str) -> "Worker":
    from topoloom.workers import Worker

    if name in pool:
        return pool.pop(name)
    if ":" not in name:
        raise InputError(f"The pool has no worker {name!r}. {suggest(name, pool)}")
    return Worker(name.partition(":")[2], name)


def _load_runs(source: str) -> "Sequence[Run]":
    from topoloom.engine import stored_runs
    from topoloom.record import Run

    if Path(source).is_dir():
        runs = [Run.load(file) for file in sorted(Path(source).glob("*.json"))]
    else:
        runs = list(stored_runs(source))
    if not runs:
        raise InputError("--runs holds no runs. Give a folder of saved records, or a store.")
    return runs


@contextmanager
def _progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    """A bar for each stage on a terminal, and a line for each update in a log."""
    from topoloom.progress import ProgressBars

    def show(entry: dict[str, Any]) -> None:
        stage, step, steps = entry["stage"], entry["step"], entry["steps"]
        name = next((name for name in ("reward", "loss") if name in entry), None)
        figure = f"{name} {entry[name]:.3f}" if name else ""
        bars.show(stage, step, steps, figure)
        if not bars.on_terminal:
            print(f"{stage} {step}/{steps} {figure}".strip(), file=sys.stderr)

    with ProgressBars(terminal_only=True) as bars:
        yield show


def _print_report(report: "PlannerReport", out: Path) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("Held out", "Tasks", "Valid plans", "Score", "Cost a run")
    for each in report.evaluations:
        figures = (f"{each.valid:.0%}", f"{each.score:.3f}", f"${each.cost_usd:.6f}")
        table.add_row(STAGES[each.stage], str(len(each.scores)), *figures)
    Console().print(table)
    print(*report.notes, f"Spent ${report.spent_usd:.4f}.", sep="\n")
    print(f"Saved in {out}, with report.json and curves.svg. Use it with: --policy {out}")
