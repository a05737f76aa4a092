"""One decision of Orchestra-o1's planner: reading it, writing it, and its grammar."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from topoloom.errors import PlanError, first_problem
from topoloom.nodes import as_text
from topoloom.policies.planning import lark
from topoloom.policies.planning.literals import LiteralError, read_literal
from topoloom.policies.planning.text import visible

Modality = Literal["text", "image", "audio", "video", "file", "code", "web"]

_OBJECT = re.compile(r"""\{\s*+["'“‘]?\w++["'”’]?\s*+:""")
_ACTION = re.compile(r"""\baction["'”’]?\s*+:""")
_SHAPES = (
    'Reply with {"action": "delegate_task", "params": {"tasks": [...]}} '
    'or {"action": "complete", "params": {"answer": "..."}}.'
)

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
_AnyText = BeforeValidator(as_text)


class _Lenient(BaseModel):
    """A record that a model filled in: null means left out, and unknown keys are ignored."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Delegation(_Lenient):
    """One sub-goal.

    Attributes:
        model: A worker's name. None or `"auto"` leaves the choice to backend matching.
        tools: The tool mask. None means the fewest that cover `modalities`, or else all.
        modalities: The modality mask.
        depends_on: Tasks of this reply, by `id` or by position from 0, or steps of earlier rounds.
        verify: It rules on the last of those, with its instruction as the criterion.
    """

    id: str | None = None
    task_instruction: str = Field(min_length=1)
    context: Annotated[str, _AnyText] = ""
    model: str | None = None
    tools: Annotated[tuple[str, ...] | None, _OneOrMore] = None
    modalities: Annotated[tuple[Modality, ...], _OneOrMore] = ()
    depends_on: Annotated[tuple[str, ...], _OneOrMore] = ()
    verify: bool = False


class OrchestraAction(_Lenient):
    """Tasks to delegate, or with none, the answer."""

    tasks: tuple[Delegation, ...] = ()
    answer: Annotated[str, _AnyText] = ""
    reasoning: Annotated[str, _AnyText] = ""
    stop_probability: float | None = Field(None, ge=0, le=1)


def parse(reply: str) -> OrchestraAction:
    """A reply's tasks or answer."""
    data = find_decision(reply)
    action, params = as_text(data["action"]).strip().lower(), data.get("params", data)
    if action not in ("delegate_task", "complete"):
        raise PlanError(f"The action {action!r:.40} is unknown. {_SHAPES}")
    if not isinstance(params, dict):
        raise PlanError(f'"params" is not an object. {_SHAPES}')
    tasks = params.get("tasks", [params] if "task_instruction" in params else [])
    fields = {**params, **data, "tasks": tasks if action == "delegate_task" else ()}
    try:
        parsed = OrchestraAction.model_validate(fields)
    except ValidationError as error:
        raise PlanError(f"{first_problem(error)}. Correct that field.") from error
    if action == "delegate_task" and not parsed.tasks:
        raise PlanError('"delegate_task" has no tasks. List at least one in params.tasks.')
    if action == "complete" and not parsed.answer:
        raise PlanError('"complete" has no answer. Put it in params.answer.')
    return parsed


def write(reply: OrchestraAction) -> str:
    """A reply as the text that the grammar allows."""
    tasks = [task.model_dump(exclude_defaults=True) for task in reply.tasks]
    for task in tasks:
        if "depends_on" in task:
            task["depends_on"] = [int(s) if s.isdecimal() else s for s in task["depends_on"]]
    decision = {
        "action": "delegate_task" if tasks else "complete",
        "reasoning": reply.reasoning or None,
        "params": {"tasks": tasks} if tasks else {"answer": reply.answer},
        "stop_probability": reply.stop_probability,
    }
    return json.dumps({k: v for k, v in decision.items() if v is not None}, ensure_ascii=False)


def grammar(
    tools: Mapping[str, Sequence[str]],
    *,
    modalities: Sequence[str],
    known: Sequence[str],
    max_tasks: int,
    max_chars: int,
    may_verify: bool = False,
) -> str:
    """An answer, or up to `max_tasks` tasks, each with tools that its worker holds."""
    token, quote = lark.token, lark.token('"')

    def optional_list(key: str, members: Sequence[str | int]) -> str:
        listed = lark.some_of([json.dumps(member, ensure_ascii=False) for member in members], ", ")
        return "(" + " ".join([token(f', "{key}": ['), listed, '"]")?'])

    rules = {
        "start": "complete | delegate" if max_tasks else "complete",
        "complete": " ".join(
            [
                token('{"action": "complete", '),
                "reasoning?",
                token('"params": {"answer": '),
                'TEXT "}" stop? "}"',
            ]
        ),
        "reasoning": " ".join([token('"reasoning": '), 'TEXT ", "']),
        "stop": " ".join([token(', "stop_probability": '), r"/0\.[0-9]{1,2}|1\.0/"]),
        "TEXT": " ".join([quote, lark.line(max_chars, without=r'"\\'), quote]),
    }
    if not max_tasks:
        return lark.rules(rules)

    named = (
        f"{token(json.dumps(worker, ensure_ascii=False))} {optional_list('tools', held)}"
        for worker, held in tools.items()
    )
    matched = " ".join([token('"auto"'), optional_list("modalities", modalities)])
    rules |= {
        "delegate": " ".join(
            [
                token('{"action": "delegate_task", '),
                "reasoning?",
                token('"params": {"tasks": ['),
                'from0 "]}}"',
            ]
        ),
        "task": " ".join([token('{"task_instruction": '), "TEXT context? backend"]),
        "context": " ".join([token(', "context": '), "TEXT"]),
        "backend": " ".join([token(', "model": '), lark.one_of([*named, matched])]),
    }
    verify = token(', "verify": true') + "?" if may_verify else ""
    for at in range(max_tasks):
        more = f'(", " from{at + 1})?' if at + 1 < max_tasks else ""
        needs = optional_list("depends_on", [*known, *range(at)])
        rules[f"from{at}"] = f'task {needs} {verify} "}}" {more}'
    return lark.rules(rules)


def find_decision(reply: str) -> dict[str, Any]:
    """The last JSON object in a reply that has an `action`, whatever else it holds."""
    text = visible(reply)
    last: dict[str, Any] | PlanError = PlanError(
        f'The reply has no JSON object with an "action". {_SHAPES}'
    )
    at = 0
    while start := _OBJECT.search(text, at):
        try:
            data, at = read_literal(text, start.start())
        except LiteralError as error:
            at = error.position
            # Braces in the prose around a decision are no reason to refuse it.
            if _ACTION.search(text, start.start(), at) or (
                at == len(text) and isinstance(last, PlanError)
            ):
                last = PlanError(f"The JSON cannot be read. {error}")
        else:
            last = data if "action" in data else last
    if isinstance(last, PlanError):
        raise last
    return last
