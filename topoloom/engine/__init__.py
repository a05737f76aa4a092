"""The engine. `run` drives a run, `calls` reaches workers, `journal` and `stores` remember, and
`langgraph` schedules."""

from topoloom.engine.calls.budget import Account, Ledger, OverBudget, Stop, charging
from topoloom.engine.options import RunOptions
from topoloom.engine.program import Policy
from topoloom.engine.run.ask import ask, current_attachments
from topoloom.engine.stores.journals import Store, open_store
from topoloom.engine.stores.runs import load_run, reply, stored_events
from topoloom.engine.stores.upkeep import delete_runs, rate, stored_runs
from topoloom.engine.team import Team

__all__ = [
    "Account",
    "Ledger",
    "OverBudget",
    "Policy",
    "RunOptions",
    "Stop",
    "Store",
    "Team",
    "ask",
    "charging",
    "current_attachments",
    "delete_runs",
    "load_run",
    "open_store",
    "rate",
    "reply",
    "stored_events",
    "stored_runs",
]
