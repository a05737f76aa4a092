"""Sending one request to each kind of worker. Budgets and retries are the gateway's business."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeGuard

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from topoloom.engine.calls import chat_call, endings, runnables
from topoloom.loops import contained, in_thread
from topoloom.workers import Request, Worker
from topoloom.workers.prices import Usage
from topoloom.workers.providers.usage import total_usage
from topoloom.workers.request import Caller, on_demand


class Received(NamedTuple):
    """An `AIMessage` or a function's own value, and the usage that came with it.

    Attributes:
        cached: LangChain's own cache gave it, so no provider was paid.
        tier: The service tier at which the provider says that it served the request.
        broke_off: It stopped short, so that `usage` may not cover all that the provider wrote.
    """

    reply: Any
    usage: Usage | None
    cached: bool = False
    tier: str | None = None
    broke_off: bool = False


def received(message: AIMessage) -> Received:
    usage, tier = message.usage_metadata, message.response_metadata.get("service_tier")
    tier = endings.said_once(tier) if isinstance(tier, str) else None
    return Received(message, total_usage([usage]), _is_cache_hit(usage), tier)


def _is_cache_hit(usage: Mapping[str, Any] | None) -> bool:
    # LangChain leaves a hit's token counts as they were, and adds this.
    return usage is not None and usage.get("total_cost") == 0


def with_accepted_documents(worker: Worker, request: Request) -> Request:
    """The request with each attached document in a form that the worker's provider takes."""
    if (rewrite := worker.provider.document) is None:
        return request

    def accepted(message: BaseMessage) -> BaseMessage:
        if isinstance(message.content, str):
            return message
        blocks = [rewrite(each) if _is_document(each) else each for each in message.content]
        return message.model_copy(update={"content": blocks})

    return dataclasses.replace(request, messages=tuple(map(accepted, request.messages)))


def _is_document(block: Any) -> TypeGuard[dict[str, Any]]:
    return isinstance(block, dict) and block.get("type") == "file" and "base64" in block


async def send(
    worker: Worker, request: Request, on_token: Callable[[str], None] | None, final: bool
) -> Received:
    """Make one request. Only a `final` one shows its tokens to an outer LangGraph stream."""
    if worker.kind == "function":
        return await _call_function(worker, request)
    config: RunnableConfig = {"run_name": worker.name, "tags": [] if final else [TAG_NOSTREAM]}
    if worker.kind == "runnable":
        return await contained(_call_runnable(worker.client, request, config))
    reply, usage = await chat_call.send(worker, request, config, on_token)
    broke_off = endings.broke_off(worker, reply, has_usage=usage is not None)
    return received(reply)._replace(usage=usage, broke_off=broke_off)


async def _call_function(worker: Worker, request: Request) -> Received:
    function = worker.client
    caller = Caller(is_async=(is_async := inspect.iscoroutinefunction(function)))
    request = on_demand(request, _caller=lambda: caller)
    try:
        if is_async:
            value = function(request)
        else:
            release = await worker.thread_limiter.take() if worker.max_concurrency else None
            value = await in_thread(function, request, then=release)
        if inspect.isawaitable(value):
            value = await contained(value)
    finally:
        caller.waits = False
    return received(value) if isinstance(value, AIMessage) else Received(value, None)


class _UsageCollector(BaseCallbackHandler):
    """Hears the usage of every model call inside a Runnable."""

    run_inline = True

    def __init__(self) -> None:
        self.reports: list[UsageMetadata | None] = []

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for first, *_ in filter(None, response.generations):
            self.reports.append(getattr(getattr(first, "message", None), "usage_metadata", None))


async def _call_runnable(
    runnable: Runnable[Any, Any], request: Request, config: RunnableConfig
) -> Received:
    collector = _UsageCollector()
    config = merge_configs(ensure_config(), config, {"callbacks": [collector]})
    value = await runnables.invoke(runnable, request, config)
    if isinstance(value, str | BaseMessage) and not isinstance(value, AIMessage):
        value = AIMessage(value if isinstance(value, str) else value.content)
    own_report = value.usage_metadata if isinstance(value, AIMessage) else None
    reports = collector.reports or [own_report]
    paid = [report for report in reports if not _is_cache_hit(report)]
    return Received(value, total_usage(paid or reports), cached=not paid)
