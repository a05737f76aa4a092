"""`topoloom score`: how a graph or an orchestrator does on a file of tasks."""

from pathlib import Path
from typing import Annotated

import typer

from topoloom.cli.options import (
    CacheOption,
    ColumnsOption,
    GraphOption,
    JsonOption,
    PlannerOption,
    PolicyOption,
    TasksArgument,
    TunedOption,
    WorkersOption,
    build_team,
    load_graph,
)
from topoloom.cli.scoring import JudgeOption, MetricOption, SpendingOption, graph_metric, working
from topoloom.files import check_writable


def register(app: typer.Typer) -> None:
    app.command()(score)


def score(
    tasks: TasksArgument,
    graph: GraphOption = None,
    tuned: TunedOption = None,
    against: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Another version, to compare with.")
    ] = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    metric: MetricOption = None,
    judge: JudgeOption = None,
    budget: SpendingOption = None,
    cache: CacheOption = None,
    concurrency: Annotated[int, typer.Option(help="Tasks in flight at once.")] = 16,
    runs: Annotated[Path | None, typer.Option(help="Save the worst runs here, to draw.")] = None,
    as_json: JsonOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Report score, cost and time, overall and by step. Functions and tools really run."""
    from topoloom.cli.report import plain
    from topoloom.evaluation.tasks import task_list

    if runs:
        check_writable(runs / "1.json")
    with working():
        team = build_team(graph, workers, policy, planner, tuned)
        other = load_graph(against) if against else None
        card = team.score(
            task_list(tasks, columns),
            graph_metric(metric, judge, filter(None, [team, other])),
            against=other,
            cache=cache,
            budget_usd=budget,
            concurrency=concurrency,
            progress=True,
        )
    print(card.to_json() if as_json else plain(str(card)))
    if runs:
        card.save_worst(runs)
    raise typer.Exit(1 if card.unscored else 0)
