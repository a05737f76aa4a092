"""What the tools share: their error, their reply limit, and how they are declared."""

from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from topoloom.engine import current_attachments
from topoloom.errors import TopoloomError, suggest
from topoloom.loops import run_sync
from topoloom.record import Attachment

MAX_REPLY_CHARS = 12_000


class ToolError(TopoloomError, ToolException):
    """A tool cannot do what the model asked. The model reads the message, and may try again."""


class _Tool(StructuredTool):
    """A failure goes back to a model as a message, but is raised to code that calls the tool."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return StructuredTool.run(self._for_caller(kwargs), *args, **kwargs)

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        return await StructuredTool.arun(self._for_caller(kwargs), *args, **kwargs)

    def _for_caller(self, call: dict[str, Any]) -> StructuredTool:
        return self.model_copy(update={"handle_tool_error": call.get("tool_call_id") is not None})


def as_tool(
    function: Callable[..., Coroutine[Any, Any, str]], capabilities: Iterable[str]
) -> BaseTool:
    """A tool named and described by `function`. Its worker inherits `capabilities` for routing."""

    @wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        return run_sync(function(*args, **kwargs))

    return _Tool.from_function(
        blocking,
        function,
        parse_docstring=True,
        metadata={"capabilities": list(capabilities)},
    )


def find_attachment(name: str, *modalities: str) -> Attachment:
    """The run's attachment called `name`, or with no name its only one of these kinds.

    A name is looked up, and never opened, so a model cannot reach the file system.
    """
    suitable = [each for each in current_attachments() if each.modality in modalities]
    found = [each for each in suitable if each.name == name] if name else suitable
    if len(found) == 1:
        return found[0]
    kinds, names = " or ".join(modalities), [each.name for each in suitable]
    if name and found:
        raise ToolError(f"Several attachments are named {name!r}. They need different names.")
    if found:
        raise ToolError(f"There are several {kinds} attachments. {suggest('', names)}")
    called = f" named {name[:200]!r}" if name else ""
    raise ToolError(f"This run has no {kinds} attachment{called}. {suggest(name, names)}")


def excerpt(text: str, start: int, limit: int) -> str:
    """`limit` characters from `start`, with a note of how to read on if there is more."""
    if not 0 <= start <= len(text):
        raise ToolError(f"The text has {len(text)} characters. Give a start from 0 to that.")
    end = start + limit
    if end >= len(text):
        return text[start:]
    return f"{text[start:end]}\n[Cut at {end} of {len(text)} characters. Go on with start={end}.]"
