"""One worker's work on one prompt: the bounded tool loop."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from topoloom.engine.calls import agents, gateway, interrupts, runnables
from topoloom.engine.calls.gateway import Response
from topoloom.engine.calls.tool_calls import use_tools
from topoloom.engine.run.context import Context
from topoloom.errors import CallError
from topoloom.workers import Request, Worker

_LAST_ROUND = "You may use no more tools. Answer now from what you have."


class Conversation(NamedTuple):
    """A step's request as any worker is sent it, and the messages that have followed."""

    opening: Callable[[Worker], Request]
    later: tuple[BaseMessage, ...] = ()

    def to(self, worker: Worker) -> Request:
        request = self.opening(worker)
        if not self.later:
            return request
        return dataclasses.replace(request, messages=(*request.messages, *self.later))

    def then(self, *more: BaseMessage) -> Conversation:
        return Conversation(self.opening, (*self.later, *more))


async def converse(context: Context, worker: Worker, talk: Conversation) -> Response:
    """Call the worker, and run the tools that it asks for until it answers."""
    request = talk.to(worker)
    response = await _call(context, worker, request, talk)
    for rounds_left in reversed(range(worker.max_tool_rounds if request.tools else 0)):
        if not (wanted := _tool_requests(response.reply)):
            return response
        results = await use_tools(context, worker, request, wanted)
        warning = [] if rounds_left else [HumanMessage(_LAST_ROUND)]
        talk = talk.then(response.reply, *results, *warning)
        response = await _call(context, worker, request := talk.to(worker), talk)
    if _tool_requests(response.reply):
        raise CallError(
            f"Worker {worker.name!r} asked for tools when it had to answer. "
            "Give it the tools that it needs, or raise its max_tool_rounds."
        )
    return response


async def _call(context: Context, worker: Worker, request: Request, talk: Conversation) -> Response:
    """One reply. A function or a Runnable may stop for a person on the way to it."""
    if worker.kind == "chat" and worker.fallback is None:
        return await gateway.call(context, worker, request, talk.to)
    scope = f"call {len(request.messages)}" if request.tools else "call"
    if worker.kind == "runnable" and runnables.is_agent(worker.client):
        return await agents.call(context, worker, request, talk.to, scope)
    return await interrupts.answering(
        context, scope, gateway.call(context, worker, request, talk.to)
    )


def _tool_requests(reply: Any) -> list[Any]:
    return [*reply.tool_calls, *reply.invalid_tool_calls] if isinstance(reply, AIMessage) else []
