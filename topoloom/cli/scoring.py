"""What `record`, `train` and `eval` share: the choice of a metric, and how warnings are shown."""

import runpy
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from topoloom.errors import InputError, suggest

if TYPE_CHECKING:
    from topoloom.engine import Team
    from topoloom.evaluation.metrics import Metric, Scorer
    from topoloom.evaluation.tasks import Task
    from topoloom.workers import Worker

METRIC_NAMES = "exact, strict, choice, number, math, f1, fields"

MetricOption = Annotated[
    str | None,
    typer.Option(
        "--metric",
        help=f"{METRIC_NAMES} or FILE.py:FUNCTION. By default, as suits most answers.",
    ),
]
JudgeOption = Annotated[
    str | None,
    typer.Option(
        "--judge", metavar="WORKER", help="Scores the replies: one of the pool, or provider:model."
    ),
]
SpendingOption = Annotated[
    float | None, typer.Option("--budget", metavar="USD", min=0, help="A hard cap on this command.")
]


def choose_metric(
    name: str | None, judge: str | None, pool: Sequence["Worker"], tasks: Sequence["Task"] = ()
) -> "Metric":
    """The metric that `--metric` and `--judge` name. With a judge, `name` says how to vote."""
    from topoloom.evaluation import metrics

    file, colon, function = (name or "").rpartition(":")
    if colon and judge:
        raise InputError("Both a function and a judge would score the replies. Give one of them.")
    metric = metrics.resolve_metric(_function(file, function) if colon else name, tasks)
    if not judge:
        return metric
    kind = metric.kind if name else metrics.infer_kind(tasks)
    return metrics.judge(named_worker(judge, pool, "judge"), kind=kind)


def graph_metric(
    name: str | None, judge: str | None, teams: Iterable["Team"], pool: Sequence["Worker"] = ()
) -> "Metric | Scorer | str | None":
    """The same for `score` and `optimize`, which choose a default themselves."""
    if judge:
        own = [worker for team in teams for worker in team.program().workers.values()]
        return choose_metric(name, judge, [*own, *pool])
    file, colon, function = (name or "").rpartition(":")
    return _function(file, function) if colon else name


def named_worker(name: str, pool: Sequence["Worker"], job: str) -> "Worker":
    """The pool's worker of that name, or a new one if it is written as provider:model."""
    from topoloom.workers import Worker

    known = {worker.name: worker for worker in pool}
    if name not in known and ":" not in name:
        raise InputError(f"The pool has no worker {name!r} to be the {job}. {suggest(name, known)}")
    return known.get(name) or Worker(job, name)


def _function(file: str, name: str) -> "Scorer":
    if not Path(file).is_file():
        raise InputError(f"There is no Python file at {file!r}. Give a metric as FILE.py:FUNCTION.")
    try:
        found = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    except Exception as error:
        raise InputError(
            f"{file} raised {type(error).__name__}: {error}. Run it with Python to see where."
        ) from error
    if name not in found:
        raise InputError(f"{file} has no function {name!r}. {suggest(name, found)}")
    function: Scorer = found[name]
    return function


@contextmanager
def working() -> Iterator[None]:
    """Keep standard output for results, and show each of our warnings as one plain line."""
    from topoloom.cli.report import plain
    from topoloom.training import TrainingWarning

    with warnings.catch_warnings(record=True) as caught, redirect_stdout(sys.stderr):
        warnings.simplefilter("always", TrainingWarning)
        try:
            yield
        finally:
            for each in caught:
                if each.category is TrainingWarning:
                    print(plain(f"Warning: {each.message}"))
