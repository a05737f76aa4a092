"""What a policy, a function or a tool can ask of the run that it works for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    MessageLikeRepresentation,
    convert_to_messages,
)

from topoloom.engine.calls import gateway
from topoloom.engine.calls.budget import OverBudget, TooManyCalls
from topoloom.engine.journal.writer import Journal
from topoloom.engine.program import one_call
from topoloom.engine.run.context import Context, current
from topoloom.engine.run.start import launch
from topoloom.errors import CallError, InputError
from topoloom.nodes import as_text
from topoloom.record import Attachment, Limits
from topoloom.workers import Request, Worker


async def ask(
    worker: Worker, messages: str | Sequence[MessageLikeRepresentation], **model_kwargs: Any
) -> AIMessage:
    """Call a worker on the current run's budget, under its rate limits and retries.

    A graph or an orchestrator gets the last message as its input, and the others as its context.
    Outside a run there is no budget, and nothing is recorded.

    Raises:
        CallError: It gave no usable reply. Let any other exception pass: it stops the run.
    """
    chat = convert_to_messages([messages] if isinstance(messages, str) else messages)
    if worker.kind == "team":
        return await _ask_team(worker, chat, model_kwargs)
    context = current.get() or Context.of_top_run(Journal(), one_call(worker), Limits())
    prompt, tools = str(chat[-1].text), tuple(model_kwargs.pop("tools", ()))
    request = Request(
        prompt,
        instruction=prompt,
        prompt=prompt,
        messages=tuple(chat),
        tools=tools,
        settings=model_kwargs,
    )
    reply = (await gateway.call(context, worker, request)).reply
    return reply if isinstance(reply, AIMessage) else AIMessage(as_text(reply))


def current_attachments() -> tuple[Attachment, ...]:
    """The files that were given to the current run."""
    context = current.get()
    return context.attachments if context else ()


@contextmanager
def uncached() -> Iterator[None]:
    """Within the block, `ask` goes past the run's cache, and so gets a new sample."""
    context = current.get()
    outside = current.set(context and context._replace(cache=None))
    try:
        yield
    finally:
        current.reset(outside)


async def _ask_team(team: Worker, chat: list[BaseMessage], settings: dict[str, Any]) -> AIMessage:
    if settings:
        raise InputError(
            f"Worker {team.name!r} is a graph, which takes no {', '.join(settings)}. "
            "Give settings to the workers inside it."
        )
    *earlier, last = (str(message.text) for message in chat)
    options = {"context": "\n\n".join(earlier), "attachments": current_attachments()}
    result = (await launch(one_call(team), last, options))["ask"]  # type: ignore[arg-type]
    if result.status == "over_budget":
        raise OverBudget(result.error)
    if result.status == "limit":
        raise TooManyCalls(result.error)
    if result.status != "done":
        raise CallError(f"Worker {team.name!r} gave no answer. {result.error}")
    return AIMessage(as_text(result.output))
