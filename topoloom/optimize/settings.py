"""The things that can be set in a graph. They are plain data, and a tuned folder stores them."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.task_runs import StepPath
from topoloom.nodes import Frozen
from topoloom.nodes.steps import MAX_RETRIES


class Knob(NamedTuple):
    """What a setting sets. A variant has at most one setting for each."""

    path: StepPath
    kind: str
    source: str = ""


class Staffing(Frozen):
    """Who does a step.

    Attributes:
        workers: One, or a team of three: ask the first two and, if they differ, the third.
        limit: The output limit of their calls. None leaves it as written.
        vote: How a team tells whether two replies agree.
    """

    kind: Literal["workers"] = "workers"
    path: StepPath
    workers: tuple[str] | tuple[str, str, str]
    limit: int | None = Field(None, ge=1)
    vote: AnswerKind = "exact"


class Wording(Frozen):
    """A step's instruction."""

    kind: Literal["prompt"] = "prompt"
    path: StepPath
    instruction: str


class Reading(Frozen):
    """Whether a step reads `source`."""

    kind: Literal["edge"] = "edge"
    path: StepPath
    source: str
    reads: bool


class Checking(Frozen):
    """A verifier's retries. With None, the result is handed on unchecked."""

    kind: Literal["retries"] = "retries"
    path: StepPath
    retries: int | None = Field(ge=0, le=MAX_RETRIES)


Setting = Annotated[Staffing | Wording | Reading | Checking, Field(discriminator="kind")]
Variant = tuple[Setting, ...]
AS_WRITTEN: Variant = ()


def knob_of(setting: Setting) -> Knob:
    return Knob(setting.path, setting.kind, setting.source if setting.kind == "edge" else "")


def merged(settings: Iterable[Setting]) -> Variant:
    """The last setting for each knob, in a standard order."""
    last = {knob_of(setting): setting for setting in settings}
    return tuple(last[knob] for knob in sorted(last))


def name_of(path: StepPath) -> str:
    return "/".join(path)
