"""What observers are told while a run goes."""

import functools
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from topoloom.errors import InputError, first_problem
from topoloom.record.parts import Approval, Call, Decision, StepKey, ToolCall
from topoloom.record.run import Run, StepResult

EventKind = Literal[
    "opened",  # a run or a child run starts, or starts again
    "decided",  # with a `decision`
    "started",  # a step
    "reserved",  # a priced `call` is about to be sent, at its worst case
    "token",  # with `text`
    "retry",  # the step's tokens so far are void, and `text` says why
    "call",  # a `call` has ended
    "tool",  # a `tool_call` has ended
    "settled",  # with the step's `result`
    "approval",  # an `approval` waits
    "replied",  # an `approval` has its reply
    "closed",  # with a child `run` that has ended or stopped
    "finished",  # with the `run`
]


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened.

    Attributes:
        path: The steps that lead down to a child run. Empty in the top run.
        key: The step. While a policy decides, its `step` is empty.
        cost_usd: The whole run's spend so far.
        final: These tokens are the run's answer, unless the call fails.
        run_id: The top run's id.
        time: Seconds since the Unix epoch.
        cursor: How far the run's journal had come. `stored_events` goes on from there.
    """

    kind: EventKind
    path: tuple[StepKey, ...] = ()
    key: StepKey | None = None
    cost_usd: float = 0.0
    text: str = ""
    final: bool = False
    decision: Decision | None = None
    result: StepResult | None = None
    run: Run | None = None
    call: Call | None = None
    tool_call: ToolCall | None = None
    approval: Approval | None = None
    run_id: str = ""
    time: float = 0.0
    cursor: int = 0

    @property
    def step(self) -> str:
        """The step's id, or an empty string."""
        return self.key.step if self.key else ""

    def to_json(self) -> str:
        """One line of JSON."""
        return _adapter().dump_json(self).decode()

    @staticmethod
    def from_json(text: str | bytes) -> Event:
        try:
            return _adapter().validate_json(text)
        except ValidationError as error:
            raise InputError(
                f"The text is not an event: {first_problem(error)}. Give what to_json() wrote."
            ) from error


@functools.cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)
