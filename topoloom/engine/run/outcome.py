"""What an attempt at a step came to, and what a run did."""

from typing import Any, NamedTuple

from topoloom.engine.calls import faults
from topoloom.engine.calls.budget import Stop
from topoloom.errors import TopoloomError
from topoloom.record import Approval, Choice, RunStatus, StepKey, StepResult, StepStatus, Verdict


class Ending(NamedTuple):
    """How a run ends, or stops for now."""

    status: RunStatus
    error: str | None = None
    answer: Any = None


class Outcome(NamedTuple):
    """The part of a `StepResult` that depends on the work. The fields mean the same."""

    status: StepStatus
    output: Any = None
    error: str | None = None
    worker: str | None = None
    verdict: Verdict | None = None
    choice: Choice | None = None
    approval: Approval | None = None
    reused: bool = False
    asked: tuple[Approval, ...] = ()

    def as_result(
        self, key: StepKey, reads: tuple[StepKey, ...], prompt: str, started: float, ended: float
    ) -> StepResult:
        return StepResult(
            key=key,
            status=self.status,
            output=self.output,
            error=self.error,
            worker=self.worker,
            verdict=self.verdict,
            choice=self.choice,
            approval=self.approval,
            reused=self.reused,
            asked=self.asked,
            reads=reads,
            prompt=prompt,
            started=started,
            ended=ended,
        )


class Paused(Exception):
    """A step's work can go no further until a person has replied to these approvals."""

    def __init__(self, *approvals: Approval, problem: str | None = None) -> None:
        self.approvals, self.problem = approvals, problem


class Rejected(Exception):
    """A person rejected what an `interrupt()` asked."""


def rejection(approval: Approval) -> str:
    assert approval.reply is not None
    return f"A person rejected it. {approval.reply.value or ''}".strip()


def outcome_of_error(error: Exception) -> Outcome:
    if isinstance(error, Paused):
        return Outcome("paused", error=error.problem, asked=error.approvals)
    if isinstance(error, Rejected):
        return Outcome("rejected", error=str(error))
    if isinstance(error, Stop):
        return Outcome(error.status, error=str(error))
    ours = isinstance(error, TopoloomError)
    return Outcome("failed", error=str(error) if ours else faults.describe(error))
