"""Every error that Topoloom raises. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage
    from pydantic import ValidationError

    from topoloom.record import Run
    from topoloom.record.parts import ReplyFault


class TopoloomError(Exception):
    """The base of all Topoloom's errors."""


class InputError(TopoloomError, ValueError):
    """An argument or a file cannot be used. Nothing was spent."""


class PlanError(InputError):
    """A graph or a plan is not valid."""


class StoreError(TopoloomError):
    """A store cannot be opened or written, or refuses this run."""


class MissingExtraError(TopoloomError, ImportError):
    """An optional dependency is not installed."""


class CallError(TopoloomError):
    """A worker gave no usable reply. Inside a run, this becomes data in the record.

    Attributes:
        retryable: Whether the same request might succeed later.
        retry_after: Seconds that the provider asked us to wait.
        reply: The message, if one came and was no answer, and `fault` what was wrong with it.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        fault: "ReplyFault | None" = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.fault = fault
        self.reply: AIMessage | None = None


class RunError(TopoloomError):
    """Raised by `Run.raise_for_status` for any status but `answered`."""

    def __init__(self, message: str, run: "Run") -> None:
        super().__init__(message)
        self.run = run


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {error.name!r}. "
            f"In a checkout of Topoloom, run: pip install '.[{extra}]'"
        ) from error


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the choices."""
    names = list(known)
    if close := difflib.get_close_matches(wrong[:200], names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "There are none to choose from."
    more = ", ..." if len(names) > 12 else ""
    return f"Choose from: {', '.join(map(repr, names[:12]))}{more}."


def first_problem(error: "ValidationError") -> str:
    """Pydantic's first complaint on one line, without the value, which may be a secret."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]
