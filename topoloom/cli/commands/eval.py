"""`topoloom eval`: replay held-out tasks under a policy, beside the baselines."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from topoloom.cli.options import JsonOption
from topoloom.cli.scoring import working
from topoloom.errors import InputError, needs_extra


def register(app: typer.Typer) -> None:
    app.command("eval")(evaluate)


def evaluate(
    policy: Annotated[Path, typer.Argument(metavar="DIR", help="A trained router's folder.")],
    data: Annotated[Path, typer.Argument(help="A recording's folder.")],
    split: Annotated[str | None, typer.Option(help="By default, the held-out rows.")] = None,
    cost_ratio: Annotated[
        float | None, typer.Option(help="Try another point of an adaptive router's curve.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw a .svg, .png or .pdf chart.")] = None,
    runs: Annotated[Path | None, typer.Option(help="Save the runs here, to draw.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Report what a trained router gains on held-out tasks. No worker is called."""
    from topoloom import Run, load_policy, training
    from topoloom.cli.report import plain
    from topoloom.policies.adaptive.policy import AdaptiveRouter

    if chart:
        with needs_extra("learn", "The chart"):
            from topoloom.viz.charts.frontier import chart_format

        chart_format(chart)
    numbers = count(1)

    def save(run: Run) -> None:
        if runs:
            run.save(runs / f"{next(numbers):06}.json")

    with working():
        recording, router = training.Recording.load(data), load_policy(policy)
        if cost_ratio is not None:
            if not isinstance(router, AdaptiveRouter):
                raise InputError("Only adaptive has a curve. Give --cost-ratio to `train` instead.")
            router = router.at(cost_ratio)
        report = training.evaluate(router, recording, split=split, on_run=save, progress=True)
    print(report.to_json() if as_json else plain(str(report)))
    if chart:
        report.draw(chart)
