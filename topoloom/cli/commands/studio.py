"""`topoloom studio`: pages for a store's runs."""

from contextlib import suppress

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
    StoreArgument,
    TunedOption,
    WorkersOption,
    build_team,
)


def register(app: typer.Typer) -> None:
    app.command()(studio)


def studio(
    store: StoreArgument,
    graph: GraphOption = None,
    workers: WorkersOption = None,
    policy: PolicyOption = None,
    planner: PlannerOption = None,
    tuned: TunedOption = None,
    budget: BudgetOption = None,
    cache: CacheOption = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    api_key: ApiKeyOption = None,
) -> None:
    """Watch, answer, compare and rate stored runs. With their team, resume and fork them."""
    from topoloom.integrations import server

    with server.listen(host, port, has_key=api_key is not None) as listener:
        named = graph, workers, policy, planner, tuned
        team = build_team(*named) if any(named) else None
        key = api_key and api_key.strip()
        app = server.create_studio(store, team, api_key=key, budget_usd=budget, cache=cache)
        print(f"Studio: {server.url_of(host, listener)}/runs", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve(app, listener)
