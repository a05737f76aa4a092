"""Conductor's three lists: reading them, writing them, and their grammar."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from topoloom.errors import PlanError
from topoloom.policies.planning import lark
from topoloom.policies.planning.literals import LiteralError, read_literal, whole_number
from topoloom.policies.planning.text import visible

_LISTS = ("model_id", "subtasks", "access_list")
_LABEL = re.compile(
    r"(?<![a-z0-9])(?:(model[ _]?ids?)|(sub[ _-]?tasks?)|(access(?:[ _]?lists?)?))"
    r"[*_`\"' \t]{0,8}+[=:][*_`\s]*+(?:(?:python|json)\s++)?(?=\[)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class WorkflowStep:
    """One position in the three lists.

    Attributes:
        model: A worker's position in the pool, or `"self"` for the planner.
        access: The positions of the earlier steps that it reads, or `"all"`.
    """

    model: int | Literal["self"]
    subtask: str
    access: tuple[int, ...] | Literal["all"] = ()


def parse(reply: str) -> tuple[WorkflowStep, ...]:
    """The steps of the last complete three lists in a reply. Empty lists give no steps."""
    models, subtasks, access = _last_lists(visible(reply))
    if not len(models) == len(subtasks) == len(access):
        raise PlanError(
            f"The lists differ in length: model_id has {len(models)} entries, subtasks "
            f"{len(subtasks)} and access_list {len(access)}. Give each step one entry in each."
        )
    return tuple(
        WorkflowStep(_model(at, models[at]), _subtask(at, subtasks[at]), _access(at, access[at]))
        for at in range(len(models))
    )


def write(steps: Sequence[WorkflowStep], *, tight: bool = False) -> str:
    """The steps as the text that the grammar allows. `tight` saves the tokens of its spaces."""
    equals, comma = _punctuation(tight)
    lists = (
        [step.model for step in steps],
        [step.subtask for step in steps],
        [["all"] if step.access == "all" else sorted(step.access) for step in steps],
    )
    return "\n".join(
        f"{label}{equals}{json.dumps(entries, ensure_ascii=False, separators=(comma, ':'))}"
        for label, entries in zip(_LISTS, lists, strict=True)
    )


def grammar(
    workers: int,
    *,
    max_steps: int,
    max_chars: int,
    may_recurse: bool,
    may_accept: bool,
    tight: bool,
) -> str:
    """Three lists of equal length, in which a step reads only earlier steps.

    A grammar cannot count, so there is one rule for each length.
    """
    models = [*map(str, range(workers)), *(['"self"'] if may_recurse else [])]
    equals, separator = _punctuation(tight)
    opening = f"model_id{equals}["
    accept = [lark.token(write((), tight=tight).removeprefix(opening))] if may_accept else []
    quote, comma = lark.token('"'), lark.token(separator)
    rules = {
        "start": f"{lark.token(opening)} {lark.one_of(['MODEL after1', *accept])}",
        "MODEL": lark.one_of(map(lark.token, models)),
        "SUBTASK": " ".join([quote, lark.line(max_chars, without=r'"\\'), quote]),
    }
    for count in range(1, max_steps + 1):
        earlier = lark.some_of([str(at) for at in range(count - 1)], separator)
        rules[f"ACCESS{count}"] = lark.one_of([lark.token('["all"]'), f'"[" {earlier} "]"'])
        rest = [
            lark.token(f"]\nsubtasks{equals}["),
            f" {comma} ".join(["SUBTASK"] * count),
            lark.token(f"]\naccess_list{equals}["),
            f" {comma} ".join(f"ACCESS{at + 1}" for at in range(count)),
            '"]"',
        ]
        longer = [f"{comma} MODEL after{count + 1}"] if count < max_steps else []
        rules[f"after{count}"] = lark.one_of([" ".join(rest), *longer])
    return lark.rules(rules)


def _punctuation(tight: bool) -> tuple[str, str]:
    return ("=", ",") if tight else (" = ", ", ")


def _last_lists(text: str) -> list[list[Any]]:
    """The last complete three lists. A repeated label starts a new set, as models write drafts."""
    complete: list[list[Any]] | None = None
    found: dict[str, list[Any]] = {}
    problem: PlanError | None = None
    at = 0
    while label := _LABEL.search(text, at):
        name = _LISTS[(label.lastindex or 1) - 1]
        if name in found:
            found = {}
        try:
            found[name], at = read_literal(text, label.end())
        except LiteralError as error:
            problem, at = PlanError(f"{name} cannot be read. {error}"), error.position
            # A revision withdraws the draft before it, even if it cannot be read.
            if found or at == len(text):
                complete = None
        if len(found) == len(_LISTS):
            complete, found, problem = [found[name] for name in _LISTS], {}, None
    # One list after a complete set may be a comment on it. Two are an unfinished revision.
    if complete is not None and len(found) < 2:
        return complete
    missing = " or ".join(name for name in _LISTS if name not in found)
    raise problem or PlanError(
        f"The reply has no {missing} list, or was cut off. End it with three lines: "
        'model_id = [...], subtasks = ["..."] and access_list = [[...]].'
    )


def _model(at: int, entry: object) -> int | Literal["self"]:
    if _is_word(entry, "self"):
        return "self"
    if (number := whole_number(entry)) is None:
        raise PlanError(f"Step {at} names an unknown worker {entry!r:.40}. Use a worker's number.")
    return number


def _subtask(at: int, entry: object) -> str:
    if not (isinstance(entry, str) and entry.strip()):
        raise PlanError(f"Step {at} has no subtask. Write its instruction as one quoted string.")
    return entry.strip()


def _access(at: int, entry: object) -> tuple[int, ...] | Literal["all"]:
    members = entry if isinstance(entry, list) else [] if entry in (None, "") else [entry]
    if any(_is_word(member, "all") for member in members):
        return "all"
    positions = set()
    for member in members:
        if (position := whole_number(member)) is None or position >= at:
            raise PlanError(
                f"Step {at} asks for access to {member!r:.40}, which is not an earlier step; a "
                'forward dependency could form a cycle. Use [], ["all"] or earlier positions, '
                "counted from 0."
            )
        positions.add(position)
    return tuple(sorted(positions))


def _is_word(entry: object, word: str) -> bool:
    return isinstance(entry, str) and entry.strip().lower() == word
