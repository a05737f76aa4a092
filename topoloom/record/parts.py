"""The small records that a run is made of. Times are seconds since the Unix epoch."""

import hashlib
import mimetypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import quote

from pydantic import BaseModel, Field

from topoloom.files import PathLike, read_bytes
from topoloom.nodes import Frozen, Plan, as_json

MAX_ATTACHMENT_BYTES = 100 * 2**20
MAX_DEPTH = 20


class StepKey(NamedTuple):
    """Which execution of a step a result belongs to, within one run.

    `turn` and `item` count from 0, and `attempt` from 1. A step that fans out has one result for
    each item, and one with no item that holds the whole list.
    """

    turn: int
    step: str
    item: int | None = None
    attempt: int = 1


def address(path: Iterable[StepKey]) -> str:
    """A short name for a key below a path, such as `again/send[2]`, unique in the whole run."""
    return "/".join(map(_spell, path))


def _spell(key: StepKey) -> str:
    if not key.step:
        return f"@plan{key.turn + 1}"
    name = "".join(quote(c, safe="") if c in "%/@[#" else c for c in key.step)
    turn = f"@{key.turn + 1}" if key.turn else ""
    item = "" if key.item is None else f"[{key.item}]"
    return name + turn + item + (f"#{key.attempt}" if key.attempt > 1 else "")


ReplyFault = Literal["cut_off", "refused", "empty", "unfinished", "unfit"]


class Call(Frozen):
    """One request to a worker. Each retry is a call of its own.

    Attributes:
        status: `lost` is a call in flight at a crash, which stays charged at its worst case.
        cached_tokens: The part of `input_tokens` that was read from the provider's cache.
        reasoning_tokens: The part of `output_tokens` that was spent on reasoning.
        estimated: The provider reported no usage, so tokens and cost are our estimate.
        priced: False if the model has no known price, so that `cost_usd` says nothing.
        overshoot: It cost more than was reserved for it.
        cached: Its reply came from a cache, and cost nothing. The tokens are the first call's.
        saved_usd: What a cached reply cost when it was first paid for.
        source: The id of the call that paid for a cached reply, where that is known.
        provider: LangChain's name for it, such as `openai`. It and `model` are None for a function.
        fault: Why a reply came, and was paid for, and is no answer. It was `cut_off` at the output
            limit, `refused`, `empty`, `unfinished` in another way, or `unfit` for its step's type.
        text: What that reply said. An answer's text is in its step's result.
    """

    id: str
    worker: str
    status: Literal["ok", "failed", "running", "lost"]
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0.0
    estimated: bool = False
    priced: bool = True
    overshoot: bool = False
    cached: bool = False
    saved_usd: float = 0.0
    source: str | None = None
    provider: str | None = None
    model: str | None = None
    fault: ReplyFault | None = None
    text: str = ""
    error: str | None = None
    started: float = 0.0
    ended: float = 0.0


def total_cost(calls: Iterable[Call]) -> float:
    """The calls' cost in dollars, rounded so that three dimes make exactly 0.3."""
    return round(sum((call.cost_usd for call in calls), 0.0), 12)


def settled(calls: Iterable[Call]) -> list[Call]:
    """The calls that have ended. One in flight holds only its reservation."""
    return [call for call in calls if call.status != "running"]


class ToolCall(Frozen):
    """One use of a tool by a worker."""

    id: str
    name: str
    args: dict[str, Any]
    output: str
    failed: bool = False
    started: float = 0.0
    ended: float = 0.0


class Verdict(Frozen):
    """A verifier's ruling. The feedback reaches the steps that run again."""

    passed: bool
    feedback: str = ""

    def __init__(self, passed: bool, feedback: str = "") -> None:
        BaseModel.__init__(self, passed=passed, feedback=feedback)


class Choice(Frozen):
    """What a router picked, and the probability that it gave each option."""

    chosen: tuple[str, ...]
    probabilities: dict[str, float] = Field(default_factory=dict)


class EdgeChoice(Frozen):
    """An optional edge of a tuned graph, its probability for this question, and if it was taken."""

    source: str
    reader: str
    probability: float
    taken: bool


class Sample(Frozen):
    """One reply of a planner, kept whether or not it could be used.

    Attributes:
        messages: The prompt, as `{"role": ..., "content": ...}` pairs.
        error: Why the reply was not a valid plan.
        token_ids: The reply's tokens and their `logprobs`, where the planner reports them.
    """

    messages: tuple[dict[str, str], ...] = ()
    text: str
    error: str | None = None
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


class Decision(Frozen):
    """A policy's next plan, and how it came to it.

    Attributes:
        plan: What to run. With no terminator, the policy is asked again afterwards.
        samples: The planner's replies, in order; all but the last were invalid.
        choices: A router's choices, and `edges` those of a tuned graph.
        label: The policy's word for the run so far, such as `oneshot`.
        confidence: The policy's probability that its answer is right.
        fallback: No valid plan could be had, and this one is a direct call in its place.
        forced: The policy ran out of turns and gives its best answer. The run ends as `limit`.
        notes: JSON-shaped data that the policy wants to read back in later turns.
    """

    plan: Plan
    samples: tuple[Sample, ...] = ()
    choices: tuple[Choice, ...] = ()
    edges: tuple[EdgeChoice, ...] = ()
    label: str | None = None
    confidence: float | None = None
    fallback: bool = False
    forced: bool = False
    notes: dict[str, Any] = Field(default_factory=dict)


class Reply(Frozen):
    """A person's answer to an approval. `by` says who gave it."""

    action: Literal["approve", "edit", "reject"]
    value: Any = None
    by: str = ""

    @classmethod
    def approve(cls, *, by: str = "") -> Self:
        return cls(action="approve", by=by)

    @classmethod
    def edit(cls, value: Any, *, by: str = "") -> Self:
        """Go on with this in place of what was shown. An `interrupt()` returns it."""
        return cls(action="edit", value=as_json(value), by=by)

    @classmethod
    def reject(cls, reason: str = "", *, by: str = "") -> Self:
        return cls(action="reject", value=reason, by=by)


class Rating(Frozen):
    """A person's verdict on a run: a score from 0 to 1, and perhaps the answer as it should be."""

    score: float = Field(ge=0, le=1)
    answer: Any = None
    by: str = ""
    time: float = 0.0


class Approval(Frozen):
    """A question for a person: may the run go on with this? A tool's has its `name` and `args`."""

    id: str
    subject: Literal["prompt", "result", "plan", "tool", "interrupt"]
    value: Any
    reply: Reply | None = None


class Attachment(Frozen):
    """A file given to a run. The record keeps its name and hash, and not its content."""

    name: str
    mime_type: str
    sha256: str
    data: bytes = Field(b"", exclude=True, repr=False)

    @classmethod
    def from_bytes(cls, name: str, data: bytes, mime_type: str | None = None) -> Self:
        mime_type = mime_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        digest = hashlib.sha256(data).hexdigest()
        return cls(name=name, mime_type=mime_type, sha256=digest, data=data)

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        return cls.from_bytes(Path(path).name, read_bytes(path, limit=MAX_ATTACHMENT_BYTES))

    @property
    def modality(self) -> str:
        """`image`, `audio`, `video` or `file`."""
        family = self.mime_type.partition("/")[0]
        return family if family in ("image", "audio", "video") else "file"


class WorkerInfo(Frozen):
    """What a policy may know of a worker in the pool.

    Attributes:
        price: Dollars per million tokens, in and out. None if unknown.
        tools: Each tool's name and description.
    """

    name: str
    description: str = ""
    price: tuple[float, float] | None = None
    capabilities: tuple[str, ...] = ()
    tools: dict[str, str] = Field(default_factory=dict)
    max_output_tokens: int = 0


class Limits(Frozen):
    """The bounds of a run. Its child runs spend its money, calls and time."""

    budget_usd: float | None = Field(None, ge=0)
    max_calls: int = Field(100_000, ge=0)
    max_turns: int = Field(12, ge=1, le=1_000)
    max_depth: int = Field(3, ge=0, le=MAX_DEPTH)
    max_seconds: float | None = Field(None, gt=0)
