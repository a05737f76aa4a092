"""`topoloom serve`: a team behind an OpenAI-compatible API."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from topoloom.cli.options import (
    ApiKeyOption,
    BudgetOption,
    CacheOption,
    GraphOption,
    HostOption,
    PlannerOption,
    PolicyOption,
    PortOption,
    StoreOption,
    TunedOption,
    WorkersOption,
    build_team,
    read_context,
)


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    graph: GraphOption = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    budget: BudgetOption = None,
    store: StoreOption = None,
    context: Annotated[Path | None, typer.Option(help="A text file for every run.")] = None,
    attach: Annotated[list[Path] | None, typer.Option(help="A file for every run.")] = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    api_key: ApiKeyOption = None,
    tool_worker: Annotated[
        str | None, typer.Option(help="Who calls a client's tools. By default the first model.")
    ] = None,
    max_requests: Annotated[int, typer.Option(min=1, help="Requests in flight at once.")] = 256,
    max_body_mb: Annotated[int, typer.Option(min=1, help="The largest request.")] = 16,
    max_seconds: Annotated[float | None, typer.Option(help="Wall time for each request.")] = None,
    cache: CacheOption = None,
    tuned: TunedOption = None,
) -> None:
    """Serve a team as an OpenAI-compatible model, with pages that show its runs."""
    from topoloom.integrations import server
    from topoloom.record import Attachment

    with server.listen(host, port, has_key=api_key is not None) as listener:
        team = build_team(graph, workers, policy, planner, tuned)
        app = server.create_app(
            team,
            api_key=api_key and api_key.strip(),
            tool_worker=tool_worker,
            max_requests=max_requests,
            max_body_bytes=max_body_mb * 2**20,
            budget_usd=budget,
            max_seconds=max_seconds,
            store=store,
            cache=cache,
            context=read_context(context),
            attachments=[Attachment.from_file(path) for path in attach or ()],
        )
        url = server.url_of(host, listener)
        print(
            f"Serving {team.program().name!r} at {url}/v1",
            f"Runs: {url}/runs",
            sep="\n",
            flush=True,
        )
        if budget is None and team.limits.budget_usd is None:
            print("Requests have no cap in dollars. Set one with --budget.", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            server.serve(app, listener)
