"""`topoloom record`: ask each worker each task, once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from topoloom.cli.options import CacheOption, ColumnsOption, TasksArgument
from topoloom.cli.scoring import JudgeOption, MetricOption, SpendingOption, choose_metric, working


def register(app: typer.Typer) -> None:
    app.command()(record)


def record(
    tasks: TasksArgument,
    workers: Annotated[Path, typer.Option(metavar="POOL.toml", help="The workers to ask.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DATA", help="The folder to fill.")],
    metric: MetricOption = None,
    judge: JudgeOption = None,
    roles: Annotated[bool, typer.Option(help="Ask each worker under all six roles.")] = False,
    budget: SpendingOption = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Requests at once.")] = 16,
    cache: CacheOption = None,
    columns: ColumnsOption = None,
    marks: Annotated[
        bool | None, typer.Option(help='Ask for a closing "Answer:" line. By default, as suits.')
    ] = None,
) -> None:
    """Record each worker's answer to each task. Run it again to carry on, or to add to it."""
    from statistics import fmean

    from topoloom import load_pool, training
    from topoloom.cli.report import plain
    from topoloom.evaluation.tasks import task_list

    listed, pool = task_list(tasks, columns), load_pool(workers)
    try:
        with working():
            scorer = choose_metric(metric, judge, pool, listed)
            recording = training.record(
                listed,
                pool,
                out,
                metric=scorer,
                roles=training.ROLES if roles else None,
                budget_usd=budget,
                concurrency=concurrency,
                progress=True,
                cache=cache,
                marks=marks,
            )
    except KeyboardInterrupt:
        print("Stopped. The replies so far are kept: run it again to carry on.", file=sys.stderr)
        raise typer.Exit(1) from None

    print(plain(f"{len(listed):,} tasks in {out}, scored by {scorer}"))
    width = max(map(len, recording.names))
    for worker in recording.workers:
        outcomes = [
            row.outcomes[worker.name] for row in recording.rows if worker.name in row.outcomes
        ]
        score = f"{100 * fmean(each.score for each in outcomes):5.1f}" if outcomes else "    -"
        cost = sum(map(worker.cost_usd, outcomes))
        print(f"  {worker.name:<{width}}  score {score}  ${cost:.4f} for {len(outcomes):,} answers")
    raise typer.Exit(1 if recording.gaps else 0)
