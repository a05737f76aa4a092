"""What a worker is asked."""

import asyncio
import base64
import contextvars
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
)
from langchain_core.tools import BaseTool

from topoloom.errors import CallError
from topoloom.loops import loop_for, run_sync
from topoloom.record import Attachment, Run

if TYPE_CHECKING:
    from topoloom.engine import Team
    from topoloom.workers.worker import Worker


Messages = str | Sequence[MessageLikeRepresentation]


class Caller:
    """The step that is calling a function. Work from any thread can be done as that step's own.

    Attributes:
        waits: The step has not yet had its result, or given up on it.
    """

    def __init__(self, *, is_async: bool) -> None:
        self._variables = contextvars.copy_context()
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self._is_async, self.waits = is_async, True

    def __deepcopy__(self, memo: object) -> Caller:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a request that is sent to another process leaves its step behind

    def wait_for[T](self, work: Coroutine[Any, Any, T]) -> T:
        self._check(work)
        # An async function that waits like this has blocked the step's loop.
        loop = loop_for(self._thread) if self._is_async else self._loop
        return self._variables.copy().run(run_sync, work, loop)

    async def do[T](self, work: Coroutine[Any, Any, T]) -> T:
        self._check(work)
        here = asyncio.get_running_loop()
        if here is self._loop or self._is_async:
            return await here.create_task(work, context=self._variables.copy())
        future = self._variables.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        return await asyncio.wrap_future(future)

    def _check(self, work: Coroutine[Any, Any, Any]) -> None:
        if not self.waits:
            work.close()
            raise CallError(
                "This request's step has ended or timed out, so it can spend no more. "
                "Wait for your threads before the function returns."
            )


@dataclass(frozen=True, slots=True)
class Request:
    """What any worker is asked, and the one argument of a function that stands as a worker.

    Attributes:
        input: The run's input, and `context` the text that came with it.
        instruction: The step's instruction, with its fields filled in.
        inputs: The results that the step needs, by step id. Skipped steps are left out.
        item: The current item, in a step that fans out.
        feedback: Why a verifier sent this step back. Never empty on a retry.
        attempt: 1 the first time.
        errors: Why each failed, of the steps that its `when` tests.
        prompt: All of the above as the text that a model would be sent, and `messages` as a chat.
        history: The thread's earlier inputs and answers, in a step with `history=True`.
        deps: What the run was given as `deps=`. It is never stored.
        max_output_tokens: The step's own output limit, in place of the worker's.
        tools: The tools that the worker may ask for.
        settings: More arguments for a chat model, for this request alone.
        output_schema: The JSON schema that a chat model's reply must fit.
    """

    input: Any = ""
    context: str = ""
    instruction: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    item: Any = None
    feedback: str = ""
    attempt: int = 1
    attachments: tuple[Attachment, ...] = ()
    prompt: str = ""
    messages: tuple[BaseMessage, ...] = ()
    tools: tuple[BaseTool, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    max_output_tokens: int | None = None
    errors: Mapping[str, str] = field(default_factory=dict)
    history: tuple[BaseMessage, ...] = ()
    deps: Any = field(default=None, repr=False)
    output_schema: Mapping[str, Any] | None = None
    _caller: Caller | None = field(default=None, repr=False, compare=False)

    def ask(self, worker: "Worker", messages: Messages, **settings: Any) -> AIMessage:
        """Call a worker on the run's budget, from any thread. `topoloom.ask` says more."""
        work = _ask(worker, messages, settings)
        return self._caller.wait_for(work) if self._caller else run_sync(work)

    async def aask(self, worker: "Worker", messages: Messages, **settings: Any) -> AIMessage:
        work = _ask(worker, messages, settings)
        return await (self._caller.do(work) if self._caller else work)

    def run(self, team: "Team", input: Any, **options: Any) -> Run:
        """Run a graph or an orchestrator on the run's budget, from any thread."""
        work = team.arun(input, **options)
        return self._caller.wait_for(work) if self._caller else run_sync(work)

    async def arun(self, team: "Team", input: Any, **options: Any) -> Run:
        work = team.arun(input, **options)
        return await (self._caller.do(work) if self._caller else work)


async def _ask(worker: "Worker", messages: Messages, settings: dict[str, Any]) -> AIMessage:
    from topoloom.engine import ask

    return await ask(worker, messages, **settings)


class _OnDemand(Request):
    """A request some of whose fields are worked out when they are first read."""

    __slots__ = ("_makers", "_original")

    def __getattr__(self, name: str) -> Any:
        if name not in Request.__match_args__:
            raise AttributeError(f"A Request has no {name!r}.", name=name, obj=self)
        maker = self._makers.get(name)
        object.__setattr__(self, name, value := maker() if maker else getattr(self._original, name))
        return value


def on_demand(request: Request, **makers: Callable[[], Any]) -> Request:
    """A copy of `request` in which these fields are made only if they are read."""
    copy = object.__new__(_OnDemand)
    object.__setattr__(copy, "_makers", makers)
    object.__setattr__(copy, "_original", request)
    return copy


def chat(prompt: str, role: str | None, media: Collection[Attachment]) -> tuple[BaseMessage, ...]:
    """A prompt as messages, after a system prompt if there is one."""
    blocks: list[str | dict[Any, Any]] = [_media_block(attachment) for attachment in media]
    human = HumanMessage([{"type": "text", "text": prompt}, *blocks] if blocks else prompt)
    return (SystemMessage(role), human) if role else (human,)


def _media_block(attachment: Attachment) -> dict[str, Any]:
    # Providers take the subtype for the format's name, and know only these spellings.
    spelling = {"audio/mpeg": "audio/mp3", "audio/x-wav": "audio/wav"}
    block = {
        "type": attachment.modality,
        "base64": base64.b64encode(attachment.data).decode(),
        "mime_type": spelling.get(attachment.mime_type, attachment.mime_type),
    }
    return block | {"filename": attachment.name} if attachment.modality == "file" else block
