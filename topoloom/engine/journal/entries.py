"""The journal's entries: what happened in a run. They are only ever appended.

A run's record is the fold of its entries, and a resume is the same code run again with saved
results standing in for work. Entries are keyed by where they belong, never by their order.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from topoloom.nodes import Frozen
from topoloom.record import (
    Approval,
    Call,
    Decision,
    Rating,
    Reply,
    Run,
    RunStatus,
    StepKey,
    StepResult,
    ToolCall,
)

FORMAT_VERSION = 2

Path = tuple[StepKey, ...]

RunKey = tuple[str, float]
"""A run's id and its start. Two stores may each have a run with the same id."""


def planner_key(turn: int) -> StepKey:
    """The key that a turn's own calls are filed under. No step has an empty id."""
    return StepKey(turn, "")


class BaseEntry(Frozen):
    """`path` is the steps that lead down to the run that the entry belongs to."""

    path: Path = ()


class Opened(BaseEntry):
    """A run starts, or starts again. `redo` is the steps that a fork is not to take."""

    kind: Literal["opened"] = "opened"
    format_version: int = FORMAT_VERSION
    run: Run
    fingerprint: str = ""
    redo: tuple[str, ...] = ()


class Decided(BaseEntry):
    kind: Literal["decided"] = "decided"
    turn: int
    decision: Decision
    approval: Approval | None = None
    started: float
    decided: float


class Started(BaseEntry):
    """An attempt at a step, or at one item of it, begins."""

    kind: Literal["started"] = "started"
    key: StepKey
    reads: tuple[StepKey, ...] = ()
    started: float


class Charged(BaseEntry):
    """A call is about to be sent, or has ended. A good reply is kept, for a resume or a fork.

    Attributes:
        request_digest: Of what was asked.
        definition: Of the worker that was asked. Version 1 has none.
        within: The stored runs inside whose steps this one was started. They hold the call too.
    """

    kind: Literal["charged"] = "charged"
    key: StepKey
    call: Call
    request_digest: str | None = None
    definition: str | None = None
    reply: dict[str, Any] | None = None
    within: tuple[RunKey, ...] = ()


class ToolRan(BaseEntry):
    kind: Literal["tool"] = "tool"
    key: StepKey
    tool_call: ToolCall


class Settled(BaseEntry):
    """An attempt has ended. Its calls and its child run have entries of their own.

    Attributes:
        definition: A digest of who did it, by which a fork tells that they have changed.
    """

    kind: Literal["settled"] = "settled"
    result: StepResult
    definition: str | None = None


class Asked(BaseEntry):
    """A step or a plan waits for a person."""

    kind: Literal["asked"] = "asked"
    key: StepKey
    approval: Approval
    time: float


class Held(BaseEntry):
    """A tool call or an `interrupt()` inside a step needs a person's reply.

    Attributes:
        scope: Where in the step it arose. A resume finds its reply by this, and by its order there.
        state: What an agent goes on from.
    """

    kind: Literal["held"] = "held"
    key: StepKey
    scope: str
    approval: Approval
    state: dict[str, Any] | None = None


class Replied(BaseEntry):
    kind: Literal["replied"] = "replied"
    approval_id: str
    reply: Reply
    time: float = 0.0


class Closed(BaseEntry):
    kind: Literal["closed"] = "closed"
    status: RunStatus
    answer: Any = None
    error: str | None = None
    ended: float


class Rated(BaseEntry):
    kind: Literal["rated"] = "rated"
    rating: Rating


class Marked(BaseEntry):
    """Under `compile()`, a node has interrupted with a `question`, or has finished."""

    kind: Literal["marked"] = "marked"
    node: str
    question: dict[str, Any] | None = None


class Rewound(BaseEntry):
    """Under `compile()`, the state was updated: these steps are to run again, on this input."""

    kind: Literal["rewound"] = "rewound"
    steps: tuple[str, ...]
    input: Any
    context: str


Entry = Annotated[
    Opened
    | Decided
    | Started
    | Charged
    | ToolRan
    | Settled
    | Asked
    | Held
    | Replied
    | Closed
    | Rated
    | Marked
    | Rewound,
    Field(discriminator="kind"),
]
