"""`topoloom worker`: run the tasks of batches that were handed to Temporal."""

import logging
from contextlib import suppress
from typing import Annotated

import typer

from topoloom.cli.options import (
    CacheOption,
    GraphOption,
    PlannerOption,
    PolicyOption,
    TunedOption,
    WorkersOption,
    build_team,
)


def register(app: typer.Typer) -> None:
    app.command()(worker)


def worker(
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="The server's host:port.")],
    store: Annotated[str, typer.Option(metavar="URL", help="The batches' Postgres URL.")],
    graph: GraphOption = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    concurrency: Annotated[int, typer.Option(help="Tasks in flight in this process.")] = 16,
    cache: CacheOption = None,
    tuned: TunedOption = None,
) -> None:
    """Run tasks for `topoloom batch --temporal`. Give it the same graph or pool as the batch."""
    from topoloom.integrations.temporal import serve_batches
    from topoloom.loops import run_sync

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("topoloom").setLevel(logging.INFO)
    logging.getLogger("topoloom.runs").setLevel(logging.WARNING)  # a batch has too many steps
    team = build_team(graph, workers, policy, planner, tuned)
    with suppress(KeyboardInterrupt):
        run_sync(
            serve_batches(
                team, temporal=temporal, store=store, concurrency=concurrency, cache=cache
            )
        )
