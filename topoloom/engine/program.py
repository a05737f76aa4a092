"""What a run executes: a policy, with the workers, functions and types that its plans name."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import TypeAdapter

from topoloom.engine.calls.bill import require_price
from topoloom.engine.journal.fold import RunLog
from topoloom.errors import InputError, PlanError, suggest
from topoloom.nodes import Node, Plan, Repeat, Subtask, Terminator, WorkerCall, WorkNode
from topoloom.nodes.base import digest
from topoloom.nodes.steps import workers_of
from topoloom.nodes.structure import Structure
from topoloom.nodes.typed import INPUT, check_fields
from topoloom.nodes.validation import validate_plan
from topoloom.record import Decision, Limits, Run
from topoloom.workers import Worker

Schedule = Literal["eager", "lockstep"]

DEFAULT_HISTORY_TURNS = 20
# The step of a `repeat`'s child run that is done once in each round.
ROUND = "round"


@runtime_checkable
class Policy(Protocol):
    """Decides a run's next plan from its record so far. It keeps no state for any one run.

    Call models with `ask`. A policy may also have a `name`; `workers` of its own, such as a
    planner; and `functions`, the vote keys that its plans name.
    """

    async def decide(self, run: Run) -> Decision: ...


@dataclass(frozen=True)
class FixedPlan:
    """The policy of a graph written in code."""

    plan: Plan

    async def decide(self, run: Run) -> Decision:
        return Decision(plan=self.plan)


@dataclass(frozen=True)
class Program:
    """A policy and everything that its plans can name.

    Attributes:
        workers: Every worker that a step may name.
        pool: Those among them that subtasks and policies may choose.
        limits: Those of a run that gives none of its own.
        first_plan: Runs in the first turn, in place of asking the policy.
        structure: The checked structure of a graph's one plan.
        max_history: How many of a conversation's latest turns its steps are sent.
        wired: That structure is a user's LangGraph graph, so an edit may not change its edges.
        in_rounds: It is one round of a `repeat`, whose input is the state.
        varies: It is a graph whose policy leaves out some of its plan's edges for each question.
    """

    name: str
    policy: Policy
    workers: Mapping[str, Worker]
    pool: tuple[Worker, ...]
    functions: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    types: Mapping[str, TypeAdapter[Any]] = field(default_factory=dict)
    router: Policy | None = None
    schedule: Schedule = "eager"
    approve_plans: bool = False
    limits: Limits = field(default_factory=Limits)
    first_plan: Plan | None = None
    structure: Structure | None = None
    max_history: int = DEFAULT_HISTORY_TURNS
    wired: bool = False
    in_rounds: bool = False
    varies: bool = False

    def __post_init__(self) -> None:
        if self.schedule not in ("eager", "lockstep"):
            raise InputError(f'There is no schedule {self.schedule!r}. Use "eager" or "lockstep".')
        if type(self.max_history) is not int or self.max_history < 0:
            raise InputError(f"max_history={self.max_history!r:.40}. Give a number of turns.")
        for policy in filter(None, (self.policy, self.router)):
            if not callable(getattr(policy, "decide", None)):
                raise InputError(f"{policy!r:.80} is not a policy. It needs `async decide(run)`.")

    @property
    def is_graph(self) -> bool:
        """Whether its steps were written in code, and not by a policy."""
        return self.structure is not None or self.varies

    @property
    def written_plan(self) -> Plan | None:
        """Every step that a graph may run."""
        return self.policy.plan if isinstance(self.policy, FixedPlan) else None

    @property
    def input_type(self) -> TypeAdapter[Any] | None:
        """The type that a graph declares for its input."""
        return self.types.get(INPUT)

    @cached_property
    def reads_history(self) -> bool:
        """Whether it has a step with `history=True`, of its own or in a child graph."""
        nodes = self.written_plan.nodes if self.written_plan else ()
        own = any(isinstance(node, WorkNode) and node.history for node in nodes)
        return own or any(team.client.program().reads_history for team in self._teams)

    @property
    def converses(self) -> bool:
        """Whether earlier turns would reach anyone: such a step, or a policy."""
        return self.max_history > 0 and (not self.is_graph or self.reads_history)

    @property
    def fingerprint(self) -> str:
        """What must stay the same for a run to carry on. Models, prices and keys may change."""
        children = [team.client.program().fingerprint for team in self._teams]
        return digest(self.own_fingerprint, children) if children else self.own_fingerprint

    @cached_property
    def own_fingerprint(self) -> str:
        """The fingerprint without those of the child graphs, as version 1 stores have it."""
        if self.written_plan:
            return self.written_plan.fingerprint
        parts = [policy_name(self.policy), *self.workers]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    def carries_on(self, log: RunLog) -> bool:
        """Whether this is the program that a stored run was started with."""
        if log.fingerprint == self.fingerprint:
            return True
        return log.fingerprint == self.own_fingerprint and self._same_children(log)

    def _same_children(self, log: RunLog) -> bool:
        """Whether each child run that has begun ran the plan that its graph has now."""
        for key, child in log.children.items():
            node = log.nodes[key.turn][key.step]
            team = self.workers.get(getattr(node, "worker", ""))
            inner = team.client.program() if team and team.kind == "team" else self
            first = child.decisions.get(0)
            comparable = inner is not self and inner.structure and first and not first.approval
            if first and comparable and first.decision.plan.fingerprint != inner.own_fingerprint:
                return False
            if node.kind != "subtask" and not inner._same_children(child):
                return False
        return True

    def step_names(self) -> Iterator[str]:
        """A graph's steps as `redo` names them: `draft`, or `inner/draft` in a child graph."""
        for node in self.written_plan.nodes if self.written_plan else ():
            yield (step := node.id)
            if node.kind == "repeat":
                yield (step := f"{step}/{ROUND}")
            if (team := self.workers.get(getattr(node, "worker", ""))) and team.kind == "team":
                yield from (f"{step}/{name}" for name in team.client.program().step_names())

    def routed(self, capabilities: Iterable[str]) -> Program:
        """The program that answers one of this one's subtasks."""
        assert self.router is not None
        able = self.capable(capabilities)
        pool = [worker for worker in self.workers.values() if worker in able]
        return policy_program(self.router, pool, schedule=self.schedule)

    def check(self, plan: Plan, earlier: Iterable[str] = (), complete: bool = False) -> Structure:
        """Validate a plan, and check that all it names is here."""
        structure = validate_plan(
            plan, workers=self.workers, earlier=list(earlier), complete=complete
        )
        for node in plan.nodes:
            self._check_bindings(node)
        if self.types:
            check_fields(structure.nodes, self.types)
        return structure

    def prepare(self, *, capped: bool, durable: bool, child: bool = False) -> None:
        """Refuse now, before anything is spent, what would fail only when it was reached."""
        capped = capped or (child and self.limits.budget_usd is not None)
        for worker in self.reachable_workers:
            if worker.kind == "team":
                worker.client.program().prepare(capped=capped, durable=durable, child=True)
            elif worker.client is not None and capped:
                require_price(worker)
        if self.has_approvals and not durable:
            raise InputError(
                f"{self.name!r} waits for approvals, so it needs somewhere to wait. "
                'Pass store="runs.db", or compile it with a checkpointer.'
            )

    @cached_property
    def reachable_workers(self) -> list[Worker]:
        """Every worker that a run may call, with their fallbacks, but not those of child graphs."""
        own = [w for policy in (self.policy, self.router) for w in getattr(policy, "workers", ())]
        nodes = self.written_plan.nodes if self.written_plan else None
        if nodes is None or any(isinstance(node, Subtask) for node in nodes):
            own += self.workers.values()
        else:
            own += [self.workers[name] for node in nodes for name in workers_of(node)]
        return list(dict.fromkeys(each for worker in own for each in worker.with_fallbacks()))

    @cached_property
    def _teams(self) -> list[Worker]:
        return [worker for worker in self.reachable_workers if worker.kind == "team"]

    @cached_property
    def has_approvals(self) -> bool:
        plan = self.written_plan if self.varies else self.first_plan
        nodes = plan.nodes if plan else ()
        chosen = not self.is_graph or any(isinstance(node, Subtask) for node in nodes)
        offered = chosen and any(worker.approve_tools for worker in self.pool)
        return self.approve_plans or offered or any(map(self.waits, nodes))

    def waits(self, node: Node) -> bool:
        """Whether the step, or one of its tools, has an approval."""
        held = {tool for name in workers_of(node) for tool in self.workers[name].approve_tools}
        if isinstance(node, WorkerCall) and node.tools is not None:
            held &= set(node.tools)
        return bool(held or getattr(node, "approve", None))

    def _check_bindings(self, node: Node) -> None:
        def require(noun: str, name: str | None, known: Iterable[str]) -> None:
            if name is not None and name not in known:
                raise PlanError(
                    f"Step {node.id!r} names an unknown {noun} {name!r}. {suggest(name, known)} "
                    "A saved plan's functions and types are given again with bind=."
                )

        if isinstance(node, WorkNode):
            require("output type", node.output, self.types)
        if isinstance(node, Terminator):
            require("vote key", node.key, self.functions)
        if isinstance(node, Repeat):
            require("function", node.until, self.functions)
        for test in node.when.tests() if node.when else ():
            require("function", str(test.value) if test.test == "where" else None, self.functions)
        if isinstance(node, WorkerCall):
            tools = [tool.name for tool in self.workers[node.worker].tools]
            for name in node.tools or ():
                if name not in tools:
                    raise PlanError(
                        f"Step {node.id!r} uses the tool {name!r}, which {node.worker!r} lacks. "
                        f"{suggest(name, tools)}"
                    )
        if isinstance(node, Subtask) and not self.capable(node.capabilities):
            wanted = (
                f" with the capabilities {list(node.capabilities)}" if node.capabilities else ""
            )
            raise PlanError(f"Subtask {node.id!r} has no worker{wanted}. Add one to workers=.")

    def capable(self, capabilities: Iterable[str]) -> list[Worker]:
        """The workers that have all these capabilities, cheapest first, unpriced last.

        One that is outside the pool counts only for a capability that it has declared.
        """
        wanted = set(capabilities) - {"text"}
        offered = self.workers.values() if wanted else self.pool
        able = [worker for worker in offered if wanted <= set(worker.info.capabilities)]
        return sorted(able, key=lambda w: sum(w.info.price) if w.info.price else float("inf"))


def policy_name(policy: Policy) -> str:
    return getattr(policy, "name", None) or type(policy).__name__


def by_name(workers: Iterable[Worker]) -> dict[str, Worker]:
    """Index a pool, refusing two workers with one name."""
    named: dict[str, Worker] = {}
    for worker in workers:
        if not isinstance(worker, Worker):
            raise InputError(f'{worker!r:.80} is not a worker. Write Worker("name", model).')
        if named.setdefault(worker.name, worker) is not worker:
            raise PlanError(f"Two workers are named {worker.name!r}. Give each its own name.")
    return named


def policy_program(policy: Policy, workers: Iterable[Worker], **settings: Any) -> Program:
    """The program in which `policy` directs `workers`."""
    if not (named := by_name(workers)):
        raise InputError("A team needs workers. Give it at least one.")
    return Program(
        name=policy_name(policy),
        policy=policy,
        workers=named,
        pool=tuple(named.values()),
        functions=getattr(policy, "functions", {}),
        **settings,
    )


def one_call(
    worker: Worker, step: str = "ask", instruction: str = "{input}", role: str | None = None
) -> Program:
    """The program in which one worker answers the input, in a step of this name."""
    call = WorkerCall(id=step, worker=worker.name, instruction=instruction, role=role)
    plan = Plan(name=step, nodes=(call, Terminator(needs=(step,))))
    return Program(step, FixedPlan(plan), {worker.name: worker}, (worker,))
