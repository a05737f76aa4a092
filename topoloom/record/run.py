"""The record of a run: plain, versioned JSON that pictures, evaluation and trainers all read."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from topoloom.errors import InputError, RunError, suggest
from topoloom.files import PathLike, read_text, write_atomically
from topoloom.nodes import Frozen, Plan, Step, as_text
from topoloom.nodes.base import parse_versioned
from topoloom.nodes.fields import look_up
from topoloom.nodes.typed import INPUT, Loader, field_of, load
from topoloom.record import texts
from topoloom.record.parts import (
    Approval,
    Attachment,
    Call,
    Choice,
    Decision,
    Limits,
    Rating,
    StepKey,
    ToolCall,
    Verdict,
    WorkerInfo,
    total_cost,
)

if TYPE_CHECKING:
    from topoloom.viz import Picture


FORMAT_VERSION = 2
# A smaller record is saved whole, so that any tool can read its prompts.
PACK_FROM = 2**21

RunStatus = Literal[
    "answered", "unverified", "over_budget", "limit", "paused", "failed", "cancelled", "running"
]
StepStatus = Literal[
    "done",
    "unverified",  # a verifier ran out of retries, and hands on the last draft
    "capped",  # a child run met a limit on depth, turns or rounds, and hands on its best answer
    "skipped",  # its branch was not taken
    "failed",
    "rejected",  # by a person
    "blocked",  # an input failed
    "paused",
    "over_budget",
    "limit",  # on calls
    "cancelled",
    "running",
]

USABLE: frozenset[StepStatus] = frozenset({"done", "unverified", "capped"})
FAILED: frozenset[StepStatus] = frozenset({"failed", "rejected", "blocked"})
SETTLED = USABLE | FAILED | {"skipped"}


class StepResult(Frozen):
    """One attempt at one step, or at one item of it. A step that was never reached has none.

    Attributes:
        worker: Who answered: the named worker, its fallback, or the one that a subtask was given.
        prompt: The text that the worker was sent.
        output: The result, as JSON-shaped data. A verifier's is the result that it checked.
        reads: The results that this one waited for and read.
        calls: Every request made for it, with retries and those before a resume.
        choice: How a subtask's worker was picked, if not by a router's child run; or the step that
            an `either` took.
        approval: The one that its `approve` asks for, and `asked` those of tools and interrupts.
        child: The child run of a self-call, of a graph as a worker, or of a router. That of a
            `repeat` has an attempt at its step `round` for each round.
        reused: A fork took it from the run that it was forked from.
        edited: LangGraph's `update_state` gave its output.
    """

    key: StepKey
    status: StepStatus
    worker: str | None = None
    prompt: str = ""
    output: Any = None
    verdict: Verdict | None = None
    error: str | None = None
    reads: tuple[StepKey, ...] = ()
    calls: tuple[Call, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    choice: Choice | None = None
    approval: Approval | None = None
    asked: tuple[Approval, ...] = ()
    child: Run | None = None
    reused: bool = False
    edited: bool = False
    started: float = 0.0
    ended: float = 0.0

    @property
    def step(self) -> str:
        return self.key.step

    @property
    def usable(self) -> bool:
        """Whether it has an output that later steps can read."""
        return self.status in USABLE

    @property
    def cost_usd(self) -> float:
        """The cost of its calls and its child run."""
        return total_cost([*self.calls, *(self.child.calls if self.child else ())])


class Turn(Frozen):
    """One decision and what came of it.

    Attributes:
        decision: None if the run stopped while the policy was deciding.
        calls: The planner's own calls.
        results: In the plan's order, then by attempt and item.
        started: When the policy began to decide; `decided` is when it had.
    """

    decision: Decision | None = None
    calls: tuple[Call, ...] = ()
    results: tuple[StepResult, ...] = ()
    approval: Approval | None = None
    started: float = 0.0
    decided: float = 0.0

    @property
    def plan(self) -> Plan:
        """The plan that ran, which is empty if there was no decision."""
        return self.decision.plan if self.decision else Plan()


class Run(Frozen):
    """Everything that happened in one run. It holds no gold answers, tensors or keys.

    Attributes:
        status: Only `answered` means success. For any other, `error` says why.
        name: The graph's or the policy's name.
        depth: 0, or how many self-calls down this run is.
        workers: The pool that subtasks and policies could choose from.
        metadata: The caller's own JSON-shaped notes, such as a `score`.
        forked_from: The id of the run that this one takes its unchanged steps from.
        history: The earlier turns of its conversation, as `{"role": ..., "content": ...}` pairs.
        rating: What `rate` kept.
    """

    format_version: int = FORMAT_VERSION
    status: RunStatus = "running"
    answer: Any = None
    error: str | None = None
    id: str = ""
    name: str = ""
    input: Any = ""
    context: str = ""
    attachments: tuple[Attachment, ...] = ()
    depth: int = 0
    limits: Limits = Limits()
    workers: tuple[WorkerInfo, ...] = ()
    metadata: dict[str, Any] = Field(default_factory=dict)
    forked_from: str | None = None
    thread_id: str | None = None
    history: tuple[dict[str, str], ...] = ()
    rating: Rating | None = None
    started: float = 0.0
    ended: float = 0.0
    turns: tuple[Turn, ...] = ()

    @field_validator("format_version")
    @classmethod
    def _upgrade(cls, version: int) -> int:
        return max(version, FORMAT_VERSION)

    @model_validator(mode="before")
    @classmethod
    def _unpack(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and data.get("packed")):
            return data
        whole = {name: value for name, value in data.items() if name != "packed"}
        shared = {name: as_text(whole.get(name)) for name in ("context", "input")}
        return whole | {"turns": texts.unpack(whole.get("turns"), shared)}

    def __repr__(self) -> str:
        return f"Run({self.id!r}, {self.status}, answer={self.answer!r:.80}, ${self.cost_usd:.4f})"

    __str__ = __repr__

    @property
    def results(self) -> list[StepResult]:
        """Every attempt at every step of this run. Child runs keep their own."""
        return [result for turn in self.turns for result in turn.results]

    @property
    def steps(self) -> dict[str, StepResult]:
        """Each step's last result, by id."""
        return {result.step: result for result in self.results if result.key.item is None}

    def __getitem__(self, step: str | Step) -> StepResult:
        steps, step = self.steps, step if isinstance(step, str) else step.id
        if step not in steps:
            raise InputError(f"The run has no result for {step!r}. {suggest(step, steps)}")
        return steps[step]

    def output[T](self, step: Step[T]) -> T:
        """A step's result, or a field of it, as its declared type. With none, a `RunError`."""
        if not step.id:
            stored, whole = self.input, load(self.input, step.types.get(INPUT))
        elif (result := self.steps.get(step.id)) and result.usable:
            nodes = {node.id: node for turn in self.turns for node in turn.plan.nodes}
            loader = Loader(step.types, self.input, nodes.get, self.steps.get)
            stored, whole = result.output, loader.load(step.id, result.output)
        else:
            why = f"is {result.status}. {result.error or ''}" if result else "was not reached."
            raise RunError(f"Step {step.id!r} has no result: it {why}".strip(), self)
        value: T = field_of(whole, step.path, look_up(step.id or "input", stored, step.path))
        return value

    def walk(self) -> Iterator[Run]:
        """This run, then its child runs at every depth."""
        yield self
        for result in self.results:
            if result.child:
                yield from result.child.walk()

    @property
    def calls(self) -> list[Call]:
        """Every request that was made, the planner's and the child runs' too."""
        return [call for part in self._turns_and_results() for call in part.calls]

    @property
    def cost_usd(self) -> float:
        return total_cost(self.calls)

    @property
    def saved_usd(self) -> float:
        """What its cached replies cost when they were first paid for."""
        return round(sum(call.saved_usd for call in self.calls), 12)

    @property
    def seconds(self) -> float:
        """Wall time from the first start to the last stop, pauses included."""
        return max(0.0, self.ended - self.started)

    @property
    def approvals(self) -> list[Approval]:
        """The approvals that wait for a reply."""
        parts = self._turns_and_results()
        asked = (each for part in parts for each in (part.approval, *getattr(part, "asked", ())))
        return [approval for approval in asked if approval and approval.reply is None]

    def _turns_and_results(self) -> Iterator[Turn | StepResult]:
        for turn in (turn for run in self.walk() for turn in run.turns):
            yield turn
            yield from turn.results

    @property
    def label(self) -> str | None:
        """The policy's last word for the run, such as `oneshot`."""
        return next((d.label for d in self._decisions_backwards() if d.label), None)

    @property
    def confidence(self) -> float | None:
        """The policy's probability that the answer is right, if it gives one."""
        return next((decision.confidence for decision in self._decisions_backwards()), None)

    def _decisions_backwards(self) -> Iterator[Decision]:
        return (turn.decision for turn in reversed(self.turns) if turn.decision)

    @property
    def topology(self) -> str:
        """`single`, `chain`, `tree`, `dag` or `cyclic`, for the steps that ran."""
        from topoloom.record import topology

        return topology.classify(topology.step_graph(self))

    @property
    def worker_topology(self) -> str:
        """The same, with steps folded by worker."""
        from topoloom.record import topology

        return topology.classify(topology.worker_graph(self))

    @property
    def agent_topology(self) -> str:
        """The same, with steps folded by worker and role."""
        from topoloom.record import topology

        return topology.classify(topology.agent_graph(self))

    def raise_for_status(self) -> Self:
        """Raise a `RunError` unless the run was answered."""
        if self.status != "answered":
            raise RunError(f"Run {self.id!r} is {self.status}. {self.error or ''}".strip(), self)
        return self

    def draw(self, path: PathLike | None = None, *, view: str = "steps") -> "Picture":
        """A picture of the run, also written to `path` in the format that its suffix names."""
        from topoloom import viz

        return viz.draw(self, path, view=view)

    def _repr_svg_(self) -> str:
        return self.draw()._repr_svg_()

    def to_json(self) -> str:
        """The record as JSON. A large one holds a long context or input once, as `packed`."""
        whole = self.model_dump_json(indent=2)
        if len(whole) < PACK_FROM or texts.MARK in whole:
            return whole
        data = json.loads(whole)
        shared = {as_text(data[name]): name for name in ("context", "input")}
        long = {text: name for text, name in shared.items() if len(text) >= texts.MIN_LENGTH}
        turns, replaced = texts.pack(data["turns"], long)
        if not replaced:
            return whole
        return json.dumps(data | {"packed": True, "turns": turns}, indent=2, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return parse_versioned(cls, text, "The text")

    def save(self, path: PathLike) -> Path:
        return write_atomically(path, self.to_json() + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return parse_versioned(cls, read_text(path), str(path))
