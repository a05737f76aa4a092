"""Model-written Python, run by Monty: a separate process with no files, network or environment."""

from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool

from topoloom.errors import needs_extra
from topoloom.loops import in_thread
from topoloom.workers.tools.base import MAX_REPLY_CHARS, ToolError, as_tool

with needs_extra("tools", "The Python sandbox"):
    from topoloom.workers.tools import interpreter

MAX_SECONDS = 5.0
MAX_MEMORY_BYTES = 128 * 2**20
MAX_CODE_CHARS = 100_000


class CodeError(ToolError):
    """The code is not valid, raised an exception, or ran past a limit."""


def evaluate(
    code: str,
    inputs: Mapping[str, Any] | None = None,
    *,
    max_seconds: float = MAX_SECONDS,
    max_memory_bytes: int = MAX_MEMORY_BYTES,
) -> Any:
    """Run `code` with `inputs` as its variables, and return the value of its last expression.

    Raises:
        CodeError: With the traceback from inside the sandbox.
    """
    ran = _run(interpreter.Program(code, dict(inputs or {}), max_seconds, max_memory_bytes))
    if ran.error:
        raise CodeError(ran.error)
    return ran.value


def python(
    *,
    max_seconds: float = MAX_SECONDS,
    max_memory_bytes: int = MAX_MEMORY_BYTES,
    max_chars: int = MAX_REPLY_CHARS,
) -> BaseTool:
    """The `python` tool. Each call starts afresh, and replies with at most `max_chars`."""

    async def python(code: str) -> str:
        """Run Python and see what it prints, and the value of its last expression.

        It can import math, re, json, datetime, itertools and collections. It has no files,
        network or third-party packages, and keeps no variables between calls.

        Args:
            code: The program.
        """
        program = interpreter.Program(code, {}, max_seconds, max_memory_bytes, max_chars + 1)
        shown, printed, error = await in_thread(_run, program)
        if error:
            raise CodeError(f"{printed}{error}"[-max_chars:])
        reply = f"{printed}{shown or ''}".rstrip("\n")
        if len(reply) > max_chars:
            return f"{reply[:max_chars]}\n[Cut at {max_chars} characters. Print less.]"
        return reply or "The code ran, and printed nothing."

    return as_tool(python, ["code"])


def _run(program: interpreter.Program) -> interpreter.Ran:
    if len(program.code) > MAX_CODE_CHARS:
        raise CodeError(f"The code is longer than {MAX_CODE_CHARS:,} characters. Shorten it.")
    return interpreter.run(program)
