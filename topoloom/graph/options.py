"""The keyword arguments of a graph's steps."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from topoloom.graph.builder import Steps
from topoloom.nodes import Condition


class StepOptions(TypedDict, total=False):
    """What `call`, `subtask`, `recurse` and `repeat` all take.

    Attributes:
        needs: The steps whose results this one reads. It starts as soon as they have settled.
        when: Run only on this condition, such as `check.failed`.
        max_items: The longest list that `over` may give.
        on_error: With `"skip"`, items that fail are recorded, and left out of the list.
        approve: Wait for a person `"before"` (or True) the step runs, or `"after"`.
        history: Also send the conversation so far, as messages.
        max_output_tokens: The output limit of its calls, in place of the worker's own.
    """

    needs: Steps
    when: Condition | None
    max_items: int
    on_error: Literal["fail", "skip"]
    approve: bool | Literal["before", "after"] | None
    history: bool
    max_output_tokens: int | None


class CallOptions(StepOptions, total=False):
    """With the names of the worker's `tools` that the step may use, and a `role` for its own."""

    tools: Sequence[str] | None
    role: str | None


class SubtaskOptions(StepOptions, total=False):
    """With the `capabilities` that its worker must have."""

    capabilities: Sequence[str]


class RepeatOptions(StepOptions, total=False):
    """With `max_rounds`, by default 10, and the `criterion` by which a worker as `until` judges."""

    max_rounds: int
    criterion: str
