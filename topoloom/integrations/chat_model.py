"""A team as a LangChain chat model."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager
from contextvars import ContextVar
from operator import itemgetter
from typing import Any, Self, cast

import langsmith
from langchain_core.caches import BaseCache
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import Field, InstanceOf, model_validator

from topoloom.engine import RunOptions, Team
from topoloom.integrations.chat import (
    Completion,
    CompletionRequest,
    Conversation,
    Schema,
    Tools,
    complete,
    find_tool_worker,
)
from topoloom.loops import iterate_sync, run_sync
from topoloom.workers import Worker


class TeamChatModel(BaseChatModel):
    """Each reply is a run. One that is not answered raises a `RunError`, which holds the record.

    A call takes a run's options as keyword arguments, such as `budget_usd`. It ignores sampling
    arguments, such as `temperature`, since each worker has its own.
    """

    team: InstanceOf[Team] = Field(exclude=True)
    tool_worker: InstanceOf[Worker] | str | None = Field(None, exclude=True)
    options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    stop: list[str] | None = None
    streaming: bool = False
    model_name: str = ""
    # LangChain's global cache could not tell two teams apart. Workers still use it.
    cache: BaseCache | bool | None = Field(False, exclude=True)

    @model_validator(mode="after")
    def _describe(self) -> Self:
        program = self.team.program()
        self.model_name = self.model_name or f"topoloom-{program.name}"
        # With this, `create_agent` asks for a schema directly, and not by way of a tool.
        self.profile = self.profile or {"structured_output": True, "tool_calling": True}
        return self

    @property
    def _llm_type(self) -> str:
        return "topoloom"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.model_name}

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. The tool worker calls them, and the team answers once it needs no more."""
        return self.bind(
            tools=[*map(convert_to_openai_tool, tools)], tool_choice=tool_choice, **kwargs
        )

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """The team's answer as an object. If it does not fit, the tool worker restates it."""
        json_schema = convert_to_json_schema(schema)
        if "function" in json_schema or "parameters" in json_schema:  # it is written as a tool
            json_schema = convert_to_openai_tool(schema)["function"]["parameters"]
        model = self.bind(
            response_format={"type": "json_schema", "json_schema": {"schema": json_schema}},
            ls_structured_output_format={"kwargs": {"method": "json_schema"}, "schema": schema},
        )
        parser: Runnable[Any, Any] = JsonOutputParser()
        if isinstance(schema, type) and is_basemodel_subclass(schema):
            parser = PydanticOutputParser(pydantic_object=schema)
        # A streaming parser swallows a failed validation, so it is given the whole reply.
        whole: Runnable[Any, Any] = RunnablePassthrough() | (lambda reply: parser.invoke(reply))
        if not include_raw:
            return model | whole
        parsed = RunnablePassthrough.assign(
            parsed=itemgetter("raw") | whole, parsing_error=lambda _: None
        )
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks(
            [unparsed], exception_key="parsing_error"
        )

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        *_, reply = [piece async for piece in self._reply(messages, stop, kwargs, stream=False)]
        assert isinstance(reply, Completion)
        message = AIMessage(
            reply.text, tool_calls=reply.tool_calls, **self._usage_and_metadata(reply)
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        return iterate_sync(self._astream(messages, stop, **kwargs))

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self._reply(messages, stop, kwargs, stream=True)) as pieces:
            async for piece in pieces:
                chunk = (
                    AIMessageChunk(content=piece)
                    if isinstance(piece, str)
                    else self._last_chunk(piece)
                )
                yield ChatGenerationChunk(message=chunk)

    async def _reply(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        given: dict[str, Any],
        stream: bool,
    ) -> AsyncGenerator[str | Completion]:
        parallel = given.get("parallel_tool_calls") is not False
        request = CompletionRequest(
            Conversation.read(messages),
            tools=Tools.of(given.get("tools") or (), given.get("tool_choice"), parallel),
            schema=Schema.of(given.get("response_format")),
            stops=stop or self.stop or (),
            stream=stream,
            tool_worker=find_tool_worker(self.team, self.tool_worker),
        )
        options = self.options | {
            k: v for k, v in given.items() if k in RunOptions.__optional_keys__
        }
        async with aclosing(complete(self.team, request, cast(RunOptions, options))) as pieces:
            while True:
                with _callbacks_off():
                    piece = await anext(pieces, None)
                if piece is None:
                    return
                yield piece

    def _last_chunk(self, reply: Completion) -> AIMessageChunk:
        calls = [
            tool_call_chunk(
                name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=i
            )
            for i, call in enumerate(reply.tool_calls)
        ]
        return AIMessageChunk(
            content="",
            tool_call_chunks=calls,
            chunk_position="last",
            **self._usage_and_metadata(reply),
        )

    def _usage_and_metadata(self, reply: Completion) -> dict[str, Any]:
        metadata = {
            "model_name": self.model_name,
            "finish_reason": reply.finish_reason,
            "cost_usd": reply.cost_usd,
            "run_id": reply.run.id,
        }
        return {"usage_metadata": reply.usage, "response_metadata": metadata}


@contextmanager
def _callbacks_off() -> Iterator[None]:
    """Hide the workers' calls from LangChain's callbacks, which would count their tokens twice."""
    # Passing no callbacks is not enough: `get_usage_metadata_callback` adds itself by a hook.
    hooks = [variable for variable, *_ in _configure_hooks]
    variables: list[ContextVar[Any]] = [var_child_runnable_config, tracing_v2_callback_var, *hooks]
    with ExitStack() as stack:
        for variable in variables:
            stack.callback(variable.reset, variable.set(None))
        stack.enter_context(langsmith.tracing_context(enabled=False))
        yield
