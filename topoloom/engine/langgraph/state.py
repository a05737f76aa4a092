"""The state of a graph from `compile()`."""

import operator
from typing import Annotated, Any, NotRequired, TypedDict

LAUNCH = "__launch__"
LAST_DRAFTS = "__last_drafts__"


class Input(TypedDict):
    input: Any
    context: NotRequired[str]


class Output(TypedDict):
    """It has no `results`, which would overwrite a key of that name in a graph around this one."""

    answer: Any
    status: str
    run: dict[str, Any]


class Shown(Input, Output):
    """What `get_state`, streams and traces show.

    Attributes:
        results: Each step's output, by id. A step that gave none has None.
        steps: Each step's `status`, its `inputs` by id, and its `error` if it has one.
    """

    results: Annotated[dict[str, Any], operator.or_]
    steps: Annotated[dict[str, dict[str, Any]], operator.or_]


class State(Shown):
    """With what only the engine reads.

    Attributes:
        topoloom_segments: The checkpoints under which the journal so far is kept, in order.
        topoloom_digests: Of each result as its step wrote it, to tell when it has been edited.
        topoloom_acted_as: The `as_node` of each `update_state`, by an id of that update.
        topoloom_history: The thread's conversation so far, if any step reads it.
        topoloom_journal: The journal itself, in checkpoints of format version 1.
    """

    topoloom_segments: Annotated[dict[str, bool], operator.or_]
    topoloom_digests: Annotated[dict[str, str], operator.or_]
    topoloom_acted_as: Annotated[dict[str, str], operator.or_]
    topoloom_history: list[dict[str, str]]
    topoloom_journal: Annotated[dict[str, str], operator.or_]


def shown(values: Any) -> Any:
    """A state or an update without the engine's own keys."""
    if not isinstance(values, dict):
        return shown(getattr(values, "update", None) or {})
    return {key: value for key, value in values.items() if not key.startswith("topoloom_")}
