"""`topoloom batch`: answer a file of tasks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from topoloom.cli.options import (
    BudgetOption,
    CacheOption,
    ColumnsOption,
    GraphOption,
    JsonOption,
    PlannerOption,
    PolicyOption,
    StoreOption,
    TasksArgument,
    TunedOption,
    WorkersOption,
    build_team,
    read_context,
)

if TYPE_CHECKING:
    from topoloom.integrations.batch import BatchSummary


def register(app: typer.Typer) -> None:
    app.command()(batch)


def batch(
    tasks: TasksArgument,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="The results: .jsonl or .csv.")
    ],
    context: Annotated[Path | None, typer.Option(help="A text file for every task.")] = None,
    attach: Annotated[list[Path] | None, typer.Option(help="A file for every task.")] = None,
    graph: GraphOption = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    budget: BudgetOption = None,
    batch_budget: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="A hard cap for the whole batch.")
    ] = None,
    max_seconds: Annotated[float | None, typer.Option(help="Wall time for each task.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Tasks in flight at once: 16, or 256 on Temporal.")
    ] = None,
    store: StoreOption = None,
    name: Annotated[str | None, typer.Option(help="The batch's name in the store.")] = None,
    temporal: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on `topoloom worker`s; needs a Postgres store."),
    ] = None,
    as_json: JsonOption = False,
    cache: CacheOption = None,
    tuned: TunedOption = None,
    columns: ColumnsOption = None,
) -> None:
    """Answer a file of tasks. Run it again to do only what is left."""
    from topoloom.integrations.batch import run_batch

    passage = read_context(context)
    # What a user's own code prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        team = build_team(graph, workers, policy, planner, tuned)
        try:
            with _progress_bar() as progress:
                summary = run_batch(
                    team,
                    tasks,
                    out,
                    context=passage,
                    attachments=attach or (),
                    budget_usd=budget,
                    batch_budget_usd=batch_budget,
                    max_seconds=max_seconds,
                    concurrency=concurrency,
                    store=store,
                    cache=cache,
                    name=name,
                    temporal=temporal,
                    progress=progress,
                    columns=columns,
                )
        except KeyboardInterrupt:
            print("Stopped. Run the same command to carry on.")
            raise typer.Exit(1) from None
    print(summary.model_dump_json() if as_json else _in_words(summary, out))
    raise typer.Exit(0 if summary.all_answered else 1)


@contextmanager
def _progress_bar() -> Iterator[Callable[["BatchSummary"], None] | None]:
    from topoloom.progress import ProgressBars

    def show(summary: "BatchSummary") -> None:
        bars.show("Tasks", summary.done, summary.total, _tally(summary))

    with ProgressBars(terminal_only=True, transient=True) as bars:
        bars.show("Tasks", 0, None, "reading the tasks")
        yield show if bars.on_terminal else None


def _tally(summary: "BatchSummary") -> str:
    counts = [f"{count:,} {status}" for status, count in sorted(summary.statuses.items())]
    return ", ".join([*counts, f"${summary.cost_usd:.4f}"])


def _in_words(summary: "BatchSummary", out: Path) -> str:
    lines = [f"{_tally(summary)}. The results are in {out}."]
    if summary.reused:
        lines.append(f"{summary.reused:,} of the {summary.total:,} had been answered before.")
    if not summary.all_answered:
        lines.append("Where a task is not answered, its `error` says why.")
    if summary.statuses.keys() - {"answered", "unverified"}:
        lines.append("Put that right and run the batch again: it does only what is left.")
    return "\n".join(lines)
