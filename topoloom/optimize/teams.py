"""A step as a team: ask two; if they differ, ask a third."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from topoloom.engine.calls.replies import read_output
from topoloom.errors import CallError
from topoloom.evaluation.answers import AnswerKind, answer_key
from topoloom.graph import Graph
from topoloom.nodes import WorkerCall, as_text
from topoloom.workers import Request, Worker


def vote_key(result: Any, kind: AnswerKind, output: TypeAdapter[Any] | None) -> str | None:
    """What a result votes for: its data if the step has a type, and else the answer in its text."""
    if output is None:
        return answer_key(as_text(result), kind)
    try:
        return json.dumps(read_output(result, output), sort_keys=True)
    except CallError:
        return None


def team_worker(
    members: Sequence[Worker], step: WorkerCall, kind: AnswerKind, output: Any, in_rounds: bool
) -> Worker:
    """A child graph that sends each member the step's own prompt, so that the cache serves both.

    Args:
        output: The step's output type, or None.
        in_rounds: The step is a loop's body. Only then is its child not told of the type.
    """
    adapter = None if output is None else TypeAdapter(output)

    def key(result: Any) -> str | None:
        return vote_key(result, kind, adapter)

    async def agree(request: Request) -> bool:
        first, second = map(key, request.inputs.values())
        return first is not None and first == second

    team = Graph("team")
    shared: dict[str, Any] = step.model_dump(include={"role", "history", "max_output_tokens"})
    shared["output"] = output if in_rounds else None
    first = team.call("first", members[0], "{input}", **shared)
    second = team.call("second", members[1], "{input}", **shared)
    same = team.call("agree", agree, needs=[first, second])
    third = team.call(
        "third", members[2], "{input}", when=same.failed | same.equals(False), **shared
    )
    # The third comes first, since a tie goes to the earliest.
    team.finish(third, first, second, key=key)
    return Worker(team_name([each.name for each in members]), team)


def team_name(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else "{} + {}, else {}".format(*names)
