"""Reading `tool_choice`, in each spelling that OpenAI and LangChain allow."""

from collections.abc import Collection
from typing import Any, NamedTuple

from topoloom.errors import InputError, suggest


class ToolChoice(NamedTuple):
    """The tools that a reply may call, and whether it must call one."""

    names: tuple[str, ...]
    required: bool


def read_tool_choice(choice: Any, offered: Collection[str]) -> ToolChoice | None:
    """Apply `choice` to the names of the tools on offer. None means that no tool may be called.

    Raises:
        InputError: It requires a tool that is not on offer.
    """
    match choice:
        case "none":
            return None
        case None | False | "auto":
            return ToolChoice(tuple(offered), required=False) if offered else None
        case True | "any" | "required" if offered:
            return ToolChoice(tuple(offered), required=True)
        case str(name) | {"function": {"name": str(name)}}:
            if name in offered:
                return ToolChoice((name,), required=True)
        case _:
            name = ""
    raise InputError(f"tool_choice={choice!r:.80} names no tool on offer. {suggest(name, offered)}")
