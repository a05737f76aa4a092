"""`topoloom run`: answer one question."""

import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from topoloom.cli.options import (
    BudgetOption,
    CacheOption,
    GraphOption,
    JsonOption,
    PlannerOption,
    PolicyOption,
    StoreOption,
    TunedOption,
    WorkersOption,
    build_team,
    read_context,
)
from topoloom.errors import InputError
from topoloom.files import check_writable


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    question: Annotated[str, typer.Argument(help="The question, or the graph's input as JSON.")],
    context: Annotated[Path | None, typer.Option(help="A text file to answer from.")] = None,
    attach: Annotated[list[Path] | None, typer.Option(help="A file for the workers.")] = None,
    graph: GraphOption = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    budget: BudgetOption = None,
    store: StoreOption = None,
    run_id: Annotated[str | None, typer.Option(help="Name the run, or carry it on.")] = None,
    thread_id: Annotated[str | None, typer.Option(help="The conversation in the store.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save the record here.")] = None,
    as_json: JsonOption = False,
    cache: CacheOption = None,
    fork: Annotated[
        str | None, typer.Option(metavar="RUN_ID", help="Take this run's unchanged steps.")
    ] = None,
    redo: Annotated[
        list[str] | None, typer.Option(metavar="STEP", help="In a fork, run this step again.")
    ] = None,
    tuned: TunedOption = None,
) -> None:
    """Answer one question. With no graph or pool, the embedded local team answers."""
    import uuid

    from rich.console import Console

    from topoloom.cli.report import print_outcome
    from topoloom.viz.live import follow

    # In an ASCII locale, Python hands over any other letter as escaped bytes.
    question = question.encode(errors="surrogateescape").decode(errors="replace")
    if not question.strip():
        raise InputError("The question is empty. Give some text.")
    if out:
        check_writable(out)
    passage = read_context(context)
    run_id = run_id or uuid.uuid4().hex[:16]
    console = Console(file=sys.stderr)
    # What a user's own code prints must not end up in the answer or the JSON.
    with redirect_stdout(sys.stderr):
        events = build_team(graph, workers, policy, planner, tuned).stream(
            question,
            context=passage,
            attachments=attach or (),
            budget_usd=budget,
            store=store,
            run_id=run_id,
            thread_id=thread_id,
            cache=cache,
            fork=fork,
            redo=redo,
        )
        try:
            with closing(events):
                record = follow(events, console)
        except KeyboardInterrupt:
            print(f"Stopped. Carry on with --run-id {run_id}" if store else "Stopped.")
            raise typer.Exit(1) from None
    print_outcome(record, as_json=as_json)
    if out:
        record.save(out)
    raise typer.Exit(0 if record.status == "answered" else 1)
