"""The record of a run, its format and its topology. Pure data."""

from topoloom.record.events import Event
from topoloom.record.parts import (
    Approval,
    Attachment,
    Call,
    Choice,
    Decision,
    EdgeChoice,
    Limits,
    Rating,
    Reply,
    Sample,
    StepKey,
    ToolCall,
    Verdict,
    WorkerInfo,
)
from topoloom.record.run import Run, RunStatus, StepResult, StepStatus, Turn

__all__ = [
    "Approval",
    "Attachment",
    "Call",
    "Choice",
    "Decision",
    "EdgeChoice",
    "Event",
    "Limits",
    "Rating",
    "Reply",
    "Run",
    "RunStatus",
    "Sample",
    "StepKey",
    "StepResult",
    "StepStatus",
    "ToolCall",
    "Turn",
    "Verdict",
    "WorkerInfo",
]
