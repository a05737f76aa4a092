"""`topoloom optimize`: look for a better or a cheaper version of a graph."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from topoloom.cli.options import (
    CacheOption,
    ColumnsOption,
    JsonOption,
    TasksArgument,
    WorkersOption,
    as_graph,
    load_graph,
)
from topoloom.cli.scoring import (
    JudgeOption,
    MetricOption,
    SpendingOption,
    graph_metric,
    named_worker,
    working,
)
from topoloom.errors import InputError
from topoloom.files import read_text

MAX_PROMPTS_BYTES = 4 * 2**20


def register(app: typer.Typer) -> None:
    app.command()(optimize)


def optimize(
    tasks: TasksArgument,
    graph: Annotated[str, typer.Option(metavar="FILE.py:NAME", help="The graph to improve.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to fill.")],
    workers: WorkersOption = None,
    metric: MetricOption = None,
    judge: JudgeOption = None,
    budget: SpendingOption = None,
    cost_ratio: Annotated[float, typer.Option(help="The most it may cost, as a share.")] = 1.0,
    max_loss: Annotated[float, typer.Option(help="The most score a saving may give up.")] = 0.03,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help='Lines like draft = ["Wording"].')
    ] = None,
    rewriter: Annotated[
        str | None, typer.Option(metavar="WORKER", help="Proposes prompts; or provider:model.")
    ] = None,
    edges: Annotated[str, typer.Option(help="fixed or per-question.")] = "fixed",
    encoder: Annotated[str | None, typer.Option(help="The edge network's text encoder.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="STEP", help="Leave it alone.")] = None,
    seed: Annotated[int, typer.Option(help="Decides which tasks are held back.")] = 0,
    concurrency: Annotated[int, typer.Option(help="Runs in flight at once.")] = 16,
    cache: CacheOption = None,
    as_json: JsonOption = False,
    columns: ColumnsOption = None,
) -> None:
    """Try other workers, prompts and edges. Functions and tools really run, many times."""
    from topoloom import load_pool
    from topoloom.cli.report import plain
    from topoloom.evaluation.tasks import task_list

    try:
        with working():
            written, pool = as_graph(load_graph(graph)), load_pool(workers) if workers else []
            known = [*written.program().workers.values(), *pool]
            options: dict[str, Any] = {
                "metric": graph_metric(metric, judge, [written], pool),
                "budget_usd": budget,
                "cost_ratio": cost_ratio,
                "max_loss": max_loss,
                "prompts": prompts and _read_prompts(prompts),
                "rewriter": rewriter and named_worker(rewriter, known, "rewriter"),
                "edges": edges,
                "encoder": encoder,
                "keep": keep,
                "out": out,
                "seed": seed,
                "concurrency": concurrency,
                "cache": cache,
            }
            report = written.optimize(task_list(tasks, columns), pool, **options).report
    except KeyboardInterrupt:
        print("Stopped. The replies so far are kept: run it again to carry on.", file=sys.stderr)
        raise typer.Exit(1) from None
    print(report.to_json() if as_json else plain(str(report)))
    if report.changed:
        print(plain(f"\nUse it with: --graph {graph} --tuned {out}"), file=sys.stderr)
    raise typer.Exit(0 if report.before else 1)


def _read_prompts(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit=MAX_PROMPTS_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write a line for each step: draft = ["Wording"].'
        ) from None
