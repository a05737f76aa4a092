"""The node types. They are plain data: functions and types appear in them by name."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from topoloom.errors import PlanError, first_problem
from topoloom.nodes.base import Frozen
from topoloom.nodes.conditions import Condition
from topoloom.nodes.fields import FieldPath

MAX_ITEMS = 10_000
MAX_RETRIES = 100
MAX_ROUNDS = 10_000


class BaseNode(Frozen):
    """What every step has.

    Attributes:
        id: Any printable text, unique in its plan.
        needs: The steps whose results this one reads.
        when: Run only if this holds.
    """

    id: str
    needs: tuple[str, ...] = ()
    when: Condition | None = None

    @property
    def subjects(self) -> tuple[str, ...]:
        """Its `of` and its `over`, as far as it has them."""
        fields = self.__dict__  # pydantic is slow to say that an attribute is missing
        return tuple(filter(None, (fields.get("of"), fields.get("over"))))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The steps whose results reach this one: its `of` and `over`, then its `needs`."""
        return tuple(dict.fromkeys(self.subjects + self.needs))

    @property
    def parents(self) -> tuple[str, ...]:
        """Its inputs, and the steps that its condition tests."""
        return tuple(dict.fromkeys(self.inputs + self.when.steps)) if self.when else self.inputs


class WorkNode(BaseNode):
    """A step that produces a new result.

    Attributes:
        instruction: A template; see `topoloom.nodes.template`.
        over: Run once for each item of this step's list, and give a list.
        max_items: A longer list fails the step, before any item is paid for.
        output: The name of a pydantic model that the result must fit.
        approve: Wait for a person before the step runs, or after it, before its result is used.
        max_output_tokens: The output limit of its calls, in place of the worker's own.
        on_error: With `skip`, the items of a fan-out that fail are left out of its list.
        history: Its worker is also sent the conversation so far.
    """

    instruction: str = ""
    over: str | None = None
    max_items: int = Field(1_000, ge=1, le=MAX_ITEMS)
    output: str | None = None
    approve: Literal["before", "after"] | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    on_error: Literal["fail", "skip"] = "fail"
    history: bool = False


class Subtask(WorkNode):
    """An instruction with no worker named: a router, or else the price, picks one at run time."""

    kind: Literal["subtask"] = "subtask"
    capabilities: tuple[str, ...] = ()


class WorkerCall(WorkNode):
    """A named worker does an instruction.

    Attributes:
        tools: The names of the worker's tools that this step may use. None means all of them.
        role: A system prompt that replaces the worker's own for this step.
    """

    kind: Literal["call"] = "call"
    worker: str
    tools: tuple[str, ...] | None = None
    role: str | None = None


class Verifier(BaseNode):
    """A worker passes or fails the result of `of`, and hands that result on.

    On a fail, every step from `redo` to here runs again with the feedback, up to `retries` times.
    By default `redo` is the step that made the result.
    """

    kind: Literal["verify"] = "verify"
    worker: str
    instruction: str = ""
    of: str
    retries: int = Field(2, ge=0, le=MAX_RETRIES)
    redo: str | None = None


class SelfCall(WorkNode):
    """The same graph or policy runs one level deeper, on the same budget.

    Its input is the rendered instruction or, with none, the item of `over` or the result of `of`.
    At the depth limit, that input is handed on unchanged and the run ends as `limit`.
    """

    kind: Literal["recurse"] = "recurse"
    of: str | None = None


class Repeat(WorkNode):
    """A self-call that iterates: `worker` gets the state, and answers with the next.

    The first state is the item of `over`, the result of `of`, or else the run's input. Every state
    must fit `output`. When the rounds run out, the last is handed on and the run ends as `limit`.

    Attributes:
        until: The name of a function of the state, which ends the loop by returning true.
        judge: Or a worker, which ends it by passing the state. `criterion` is its instruction.
        max_rounds: With neither of those, exactly this many rounds run.
    """

    kind: Literal["repeat"] = "repeat"
    worker: str
    of: str | None = None
    until: str | None = None
    judge: str | None = None
    criterion: str = ""
    max_rounds: int = Field(10, ge=1, le=MAX_ROUNDS)


class Either(BaseNode):
    """Hands on the first of its `needs` that succeeded, so that branches join again."""

    kind: Literal["either"] = "either"
    needs: tuple[str, ...] = Field(min_length=1)


class Pick(BaseNode):
    """Hands on one field of the result of `of` or, with no `of`, of the run's input."""

    kind: Literal["pick"] = "pick"
    of: str | None = None
    path: FieldPath = ()


class Terminator(BaseNode):
    """Ends the run with the one result in `needs`, a vote over several, or a fixed `answer`.

    Attributes:
        weights: One for each of `needs`. Equal by default.
        key: The name of a function that maps a result to what it votes for.
        vote: Let each item of a list cast its own vote.
        answer: The answer itself, when `needs` is empty.
    """

    kind: Literal["finish"] = "finish"
    id: str = "finish"
    weights: tuple[Annotated[float, Field(ge=0, allow_inf_nan=False)], ...] | None = None
    key: str | None = None
    vote: bool = False
    answer: Any = None


# A step that makes a new result, and any step that has work done.
Work = Subtask | WorkerCall | SelfCall | Repeat
ActiveNode = Work | Verifier
Node = Annotated[ActiveNode | Either | Pick | Terminator, Field(discriminator="kind")]


def workers_of(node: BaseNode) -> list[str]:
    """The workers that a step names."""
    return [name for field in ("worker", "judge") if (name := node.__dict__.get(field))]


def make_node[SomeNode: BaseNode](node_type: type[SomeNode], /, **fields: Any) -> SomeNode:
    """Build a node, raising a `PlanError` that names it if a field is wrong."""
    try:
        return node_type(**fields)
    except ValidationError as error:
        raise PlanError(f"Step {fields.get('id')!r}: {first_problem(error)}.") from error
