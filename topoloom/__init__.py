"""Topoloom runs teams of LLM workers as graphs.

Names are imported on first use, so that `import topoloom` and `topoloom --help` are quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from topoloom.engine import (
        Policy,
        ask,
        delete_runs,
        load_run,
        rate,
        reply,
        stored_events,
        stored_runs,
    )
    from topoloom.errors import (
        CallError,
        InputError,
        MissingExtraError,
        PlanError,
        RunError,
        StoreError,
        TopoloomError,
    )
    from topoloom.graph import Graph
    from topoloom.nodes import Plan, SelfCall, Step, Subtask, Terminator, Verifier, WorkerCall
    from topoloom.orchestrator import Orchestrator
    from topoloom.policies import load_policy
    from topoloom.record import Attachment, Decision, Event, Reply, Run, Verdict
    from topoloom.workers import Request, Worker
    from topoloom.workers.pool_file import load_pool

__all__ = [
    "Attachment",
    "CallError",
    "Decision",
    "Event",
    "Graph",
    "InputError",
    "MissingExtraError",
    "Orchestrator",
    "Plan",
    "PlanError",
    "Policy",
    "Reply",
    "Request",
    "Run",
    "RunError",
    "SelfCall",
    "Step",
    "StoreError",
    "Subtask",
    "Terminator",
    "TopoloomError",
    "Verdict",
    "Verifier",
    "Worker",
    "WorkerCall",
    "ask",
    "delete_runs",
    "load_policy",
    "load_pool",
    "load_run",
    "rate",
    "reply",
    "stored_events",
    "stored_runs",
]

# Lightest first: a name comes from the first of these that has it.
_HOMES = (
    "errors",
    "nodes",
    "record",
    "workers",
    "workers.pool_file",
    "engine",
    "graph",
    "policies",
    "orchestrator",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
