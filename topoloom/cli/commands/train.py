"""`topoloom train METHOD`: the three routers here, and the planners in `planner_training`."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from topoloom.cli import planner_training
from topoloom.cli.options import ColumnsOption
from topoloom.cli.scoring import (
    JudgeOption,
    MetricOption,
    SpendingOption,
    choose_metric,
    named_worker,
    working,
)
from topoloom.errors import InputError, needs_extra

if TYPE_CHECKING:
    from topoloom.record import Run

Data = Annotated[Path, typer.Argument(help="A recording's folder.")]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The policy's folder.")]
CostRatio = Annotated[
    float | None, typer.Option(help="Caps mean cost, relative to the best single worker.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same split and policy.")]
Encoder = Annotated[
    str | None, typer.Option(help="A text encoder's hub name or folder, or 'hashing'.")
]


def register(app: typer.Typer) -> None:
    train = typer.Typer(no_args_is_help=True, help="Train a router or a planner.")
    for command in (adaptive, evolve_router, puppeteer):
        train.command()(command)
    planner_training.register(train)
    app.add_typer(train, name="train")


def adaptive(
    data: Data, out: Out, cost_ratio: CostRatio = None, seed: Seed = 0, encoder: Encoder = None
) -> None:
    """Train the default router, which sees who agrees before it spends any more."""
    _on_recording("adaptive", data, out, cost_ratio=cost_ratio, **_shared(seed, encoder))


def evolve_router(
    data: Data,
    out: Out,
    cost_ratio: CostRatio = None,
    seed: Seed = 0,
    encoder: Encoder = None,
    workers: Annotated[
        Path | None, typer.Option(metavar="POOL.toml", help="Also evolve the prompts, live.")
    ] = None,
    rewriter: Annotated[
        str | None, typer.Option(help="Proposes prompts: one of the pool, or provider:model.")
    ] = None,
    generations: Annotated[int, typer.Option(min=1, help="Rounds of rewriting.")] = 2,
    metric: MetricOption = None,
    judge: JudgeOption = None,
    budget: SpendingOption = None,
) -> None:
    """Train EvolveRouter's RouterGNN and, given a pool and a rewriter, its prompts."""
    settings = {"cost_ratio": cost_ratio, **_shared(seed, encoder)}
    if workers is None and rewriter is None:
        return _on_recording("evolve-router", data, out, **settings)
    if workers is None or rewriter is None:
        raise InputError("Evolving prompts needs both --workers and --rewriter. Give both.")

    from topoloom import load_pool, training
    from topoloom.cli.report import plain

    pool, recording = load_pool(workers), training.Recording.load(data)
    tasks = [row.task for row in recording.rows]
    with working():
        result = training.evolve(
            recording,
            pool,
            out,
            rewriter=named_worker(rewriter, pool, "rewriter"),
            generations=generations,
            metric=choose_metric(metric, judge, pool, tasks) if metric or judge else None,
            budget_usd=budget,
            **settings,
        )
    for trial in result.trials:
        fate = "kept" if trial.kept else "dropped"
        print(plain(f"Generation {trial.generation}, {trial.agent}: {trial.gain} points, {fate}"))
    return _saved(out, out / "recording")


def puppeteer(
    data: Annotated[Path, typer.Argument(help="A recording's folder; with --workers, tasks.")],
    out: Out,
    cost_ratio: CostRatio = None,
    seed: Seed = 0,
    encoder: Encoder = None,
    workers: Annotated[
        Path | None, typer.Option(metavar="POOL.toml", help="Train on these live workers.")
    ] = None,
    updates: Annotated[int, typer.Option(min=1, help="Live updates, of 16 runs each.")] = 40,
    metric: MetricOption = None,
    judge: JudgeOption = None,
    budget: SpendingOption = None,
    columns: ColumnsOption = None,
) -> None:
    """Train Puppeteer by REINFORCE, on a recording or on live workers."""
    if workers is None:
        return _on_recording(
            "puppeteer", data, out, cost_ratio=cost_ratio, **_shared(seed, encoder)
        )
    if cost_ratio is not None:
        raise InputError("--cost-ratio needs a recording's best worker. Drop it, or --workers.")

    from topoloom import load_pool
    from topoloom.evaluation.tasks import task_list
    from topoloom.training import Recording

    pool, numbers = load_pool(workers), count(1)
    source = [row.task for row in Recording.load(data).rows] if data.is_dir() else data
    tasks = task_list(source, columns)
    with needs_extra("learn", "Training a router"):
        from topoloom.policies.puppeteer.live import train_live

    def keep(run: "Run") -> None:
        run.save(out / "runs" / f"{next(numbers):06}.json")

    with working():
        train_live(
            tasks,
            pool,
            out,
            updates=updates,
            metric=choose_metric(metric, judge, pool, tasks),
            budget_usd=budget,
            on_run=keep,
            **_shared(seed, encoder),
        )
    print(f"Saved in {out}. See how it changed with: topoloom draw {out / 'runs'} -o runs.svg")
    return None


def _shared(seed: int, encoder: str | None) -> dict[str, Any]:
    return {"seed": seed, "progress": True} | ({"encoder": encoder} if encoder else {})


def _on_recording(method: str, data: Path, out: Path, **settings: Any) -> None:
    from topoloom import training

    with working():
        training.train(method, data, out, **settings)
    _saved(out, data)


def _saved(out: Path, data: Path) -> None:
    print(f"Saved in {out}. See what it gains with: topoloom eval {out} {data}")
