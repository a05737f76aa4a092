"""`Orchestrator`: a team whose graph a policy draws for each question."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Unpack

from topoloom.engine import Policy, RunOptions, Team
from topoloom.engine.options import LimitOptions, own_limits
from topoloom.engine.program import DEFAULT_HISTORY_TURNS, Schedule, by_name, policy_program
from topoloom.engine.run.start import first_plan
from topoloom.errors import InputError, suggest
from topoloom.loops import run_sync
from topoloom.nodes import Plan
from topoloom.policies import PLANNERS, ROUTERS, planner_class, untrained_router
from topoloom.policies.planning import Planner
from topoloom.workers.worker import Model, Worker

LOCAL_PLANNER_TOKENS = 2_048


class Orchestrator(Team):
    """Workers directed by a policy. It runs as a `Graph` does.

    Args:
        workers: The pool.
        policy: A method's name, or a policy such as `load_policy` gives. By default `adaptive`,
            or `uno` when there is a planner.
        planner: The model or worker, or the name of one in the pool, that writes the plans of
            `conductor`, `uno` and `orchestra`. By default the worker named `planner`, which then
            does no other work, or else the first.
        router: A policy that answers the planner's subtasks, choosing the workers itself.
        schedule: `eager` or `lockstep`, as for a `Graph`.
        approve_plans: Wait for a person to approve each plan before it runs.
        max_history: How many of a conversation's latest turns it is sent.
        **limits: Defaults for its runs, such as `budget_usd` and `max_turns`.
    """

    def __init__(
        self,
        workers: Iterable[Worker],
        policy: str | Policy | None = None,
        planner: Worker | Model | None = None,
        *,
        router: Policy | None = None,
        schedule: Schedule = "eager",
        approve_plans: bool = False,
        max_history: int = DEFAULT_HISTORY_TURNS,
        **limits: Unpack[LimitOptions],
    ) -> None:
        pool = by_name(workers)
        if not pool:
            raise InputError("A team needs workers. Give it at least one.")
        if policy is None:
            policy = "adaptive" if planner is None else "uno"
        if isinstance(policy, str) and policy in PLANNERS:
            policy = planner_class(policy)(_take_planner(pool, planner))
        elif isinstance(policy, str) and policy not in ROUTERS:
            raise InputError(
                f"There is no policy {policy!r}. {suggest(policy, PLANNERS + ROUTERS)} "
                "For a trained one, pass load_policy(folder)."
            )
        elif planner is not None:
            raise InputError(f"planner= goes with one of the names {PLANNERS}. Leave it out.")
        elif isinstance(policy, str):
            policy = untrained_router(policy, list(pool.values()))
        if router is not None and isinstance(policy, Planner):
            policy = dataclasses.replace(policy, routed=True)
        self.policy, self.workers = policy, tuple(pool.values())
        program = policy_program(
            policy,
            self.workers,
            router=router,
            schedule=schedule,
            approve_plans=approve_plans,
            max_history=max_history,
            limits=own_limits(limits),
        )
        super().__init__(program)

    def plan(self, input: Any, **options: Unpack[RunOptions]) -> Plan:
        """The first plan for `input`, to read, draw, edit, save, or run with `run(plan=...)`.

        Only the planner is called. If it gives no plan, this raises a `RunError`.
        """
        return run_sync(self.aplan(input, **options))

    async def aplan(self, input: Any, **options: Unpack[RunOptions]) -> Plan:
        return await first_plan(self.program(), input, options)


def _take_planner(pool: dict[str, Worker], planner: Worker | Model | None) -> Worker:
    if planner is None or planner == "planner":
        if "planner" in pool and len(pool) > 1:
            return pool.pop("planner")
        planner = planner or next(iter(pool))
    if isinstance(planner, str) and (planner in pool or ":" not in planner):
        if planner not in pool:
            raise InputError(f"The pool has no worker {planner!r}. {suggest(planner, pool)}")
        return pool[planner]
    if isinstance(planner, Worker):
        return planner
    is_local = isinstance(planner, str) and planner.startswith("local:")
    return Worker("planner", planner, max_output_tokens=LOCAL_PLANNER_TOKENS if is_local else None)
