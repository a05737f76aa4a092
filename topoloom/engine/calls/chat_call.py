"""One request to a chat model. The reply reads the same whether it was streamed or not."""

import json
from collections.abc import Callable
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs

from topoloom.engine.calls.faults import BrokenStream
from topoloom.nodes import as_json
from topoloom.workers import Request, Worker
from topoloom.workers.prices import Usage
from topoloom.workers.providers import structured
from topoloom.workers.providers.connections import connected_here
from topoloom.workers.providers.usage import streamed_usage, total_usage


class _Pieces(BaseCallbackHandler):
    """Hears a reply's chunks. A model may stream although it was asked for the whole reply."""

    run_inline = True

    def __init__(self) -> None:
        self.chunks: list[AIMessageChunk] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if isinstance(message := getattr(chunk, "message", None), AIMessageChunk):
            self.chunks.append(message)


async def send(
    worker: Worker, request: Request, config: RunnableConfig, on_token: Callable[[str], None] | None
) -> tuple[AIMessage, Usage | None]:
    """The reply, and its usage if the provider reported any."""
    client = await connected_here(worker.provider, worker.client, worker.timeout)
    model = client.bind_tools(request.tools) if request.tools else client
    messages, arguments, heard = list(request.messages), _arguments(worker, request), _Pieces()
    config = merge_configs(ensure_config(), config, {"callbacks": [heard]})
    reply: AIMessage | None = None
    try:
        # LangChain's streams go past its cache, so a model that has one gives its text whole.
        if on_token is None or _has_own_cache(client):
            reply = await model.ainvoke(messages, config, **arguments)
            if on_token and reply.text:
                on_token(as_json(reply.text))
        else:
            async for chunk in model.astream(messages, config, **arguments):
                # A model that cannot stream gives its whole reply as one message.
                reply = None if isinstance(chunk, AIMessageChunk) else chunk
                if chunk.text:
                    on_token(as_json(chunk.text))
    except Exception as error:
        if heard.chunks:
            raise BrokenStream("".join(chunk.text for chunk in heard.chunks)) from error
        raise
    if not heard.chunks:
        assert reply is not None
        return _storable(reply), total_usage([reply.usage_metadata])
    joined = add_ai_message_chunks(*heard.chunks)
    reply = reply or message_chunk_to_message(joined)  # type: ignore[assignment]
    assert isinstance(reply, AIMessage)
    usage = streamed_usage(heard.chunks) or total_usage([reply.usage_metadata])
    return _storable(_with_whole_tool_calls(reply, joined)), usage


def _arguments(worker: Worker, request: Request) -> dict[str, Any]:
    arguments = worker.call_arguments(request.settings)
    if request.output_schema:
        arguments |= structured.arguments(worker.client, request.output_schema, arguments)
    if worker.provider.arguments:
        arguments = worker.provider.arguments(worker.client, request.messages, arguments)
    return arguments


def _has_own_cache(model: BaseChatModel) -> bool:
    return isinstance(model.cache, BaseCache) or (
        model.cache is not False and get_llm_cache() is not None
    )


def _with_whole_tool_calls(reply: AIMessage, joined: AIMessageChunk) -> AIMessage:
    """LangChain closes the braces of streamed arguments that stop short, and 1200 becomes 12."""
    if not joined.tool_call_chunks:
        return reply
    whole, unfinished = [], []
    for each in joined.tool_call_chunks:
        try:
            args = json.loads(each["args"] or "{}", strict=False)
        except ValueError, RecursionError:
            args = None
        if isinstance(args, dict):
            whole.append(tool_call(name=each["name"] or "", args=args, id=each["id"]))
        else:
            unfinished.append(
                invalid_tool_call(name=each["name"], args=each["args"], id=each["id"])
            )
    return reply.model_copy(update={"tool_calls": whole, "invalid_tool_calls": unfinished})


def _storable(reply: AIMessage) -> AIMessage:
    """The reply without lone surrogates, which could be neither stored nor sent back."""
    parts = {
        name: getattr(reply, name)
        for name in ("content", "tool_calls", "invalid_tool_calls", "additional_kwargs")
    }
    try:
        json.dumps(parts, ensure_ascii=False, default=repr).encode()
    except UnicodeEncodeError:
        return reply.model_copy(update=as_json(parts, fallback=str))
    return reply
