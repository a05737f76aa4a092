"""OpenAI's chat completions format: reading a request, and writing a reply whole or in chunks."""

import json
import time
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from pydantic import BaseModel, Field, Json, ValidationError

from topoloom.errors import first_problem
from topoloom.integrations.chat import Completion, CompletionRequest, Conversation, Schema, Tools
from topoloom.integrations.server.errors import ApiError
from topoloom.workers import Worker

MAX_STOPS = 16

Stop = Annotated[str, Field(max_length=1_000)]


class _Function(BaseModel):
    name: str
    arguments: Json[dict[str, Any]] | Literal[""] = ""


class _ToolCall(BaseModel):
    id: str
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    def converted(self) -> BaseMessage:
        content: Any = self.content or ""
        if self.role == "assistant":
            calls = [
                ToolCall(id=call.id, name=call.function.name, args=call.function.arguments or {})
                for call in self.tool_calls or ()
            ]
            return AIMessage(content, tool_calls=calls)
        if self.role == "tool":
            return ToolMessage(content, tool_call_id=self.tool_call_id or "")
        return HumanMessage(content) if self.role == "user" else SystemMessage(content)


class _StreamOptions(BaseModel):
    include_usage: bool | None = False


class RequestBody(BaseModel):
    """The fields that are used. The model's name and the sampling fields are ignored.

    Attributes:
        budget_usd: Not OpenAI's. Lowers the server's cap for this request.
        run_id: Not OpenAI's. Repeating a request with its id resumes the run, and pays once.
    """

    messages: list[_Message] = Field(min_length=1, fail_fast=True)
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=MAX_STOPS)] | None = None
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = True
    response_format: dict[str, Any] | None = None
    # Each of these asks for a reply of another shape, so it is refused and not ignored.
    n: Literal[1] | None = 1
    logprobs: Literal[False] | None = False
    functions: None = None
    audio: None = None
    budget_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    run_id: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")

    @classmethod
    def read(cls, body: bytes | bytearray) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            message = f"The request cannot be read. {first_problem(error)}."
            param = next(iter(error.errors()[0]["loc"]), None)
            raise ApiError(400, "invalid_request", message, param=param) from None

    def to_request(self, tool_worker: Worker | None) -> CompletionRequest:
        return CompletionRequest(
            Conversation.read([message.converted() for message in self.messages]),
            tools=Tools.of(
                self.tools or (), self.tool_choice, self.parallel_tool_calls is not False
            ),
            schema=Schema.of(self.response_format),
            stops=[self.stop] if isinstance(self.stop, str) else self.stop or (),
            stream=bool(self.stream),
            tool_worker=tool_worker,
        )


@dataclass(frozen=True)
class ReplyWriter:
    """Writes one reply, whole or as chunks that share its id, model and time."""

    run_id: str
    model: str
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, reply: Completion) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.tool_calls:
            message |= {"content": None, "tool_calls": _tool_calls(reply)}
        choice = _choice(reply.finish_reason, message=message)
        return self._wrap("chat.completion", [choice]) | _usage_and_cost(reply)

    def chunk(self, finish_reason: str | None = None, **delta: Any) -> dict[str, Any]:
        return self._wrap("chat.completion.chunk", [_choice(finish_reason, delta=delta)])

    def closing_chunks(self, reply: Completion, *, with_usage: bool) -> list[dict[str, Any]]:
        calls = [{"index": index, **call} for index, call in enumerate(_tool_calls(reply))]
        chunks = [self.chunk(tool_calls=calls)] if calls else []
        chunks.append(self.chunk(reply.finish_reason))
        if with_usage:
            chunks.append(self._wrap("chat.completion.chunk", []) | _usage_and_cost(reply))
        return chunks

    def _wrap(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        head = {"id": f"chatcmpl-{self.run_id}", "object": kind, "created": self.created}
        return head | {"model": self.model, "choices": choices}


def event(data: dict[str, Any]) -> str:
    """One server-sent event. As ASCII, no character in it can read as the end of a line."""
    return f"data: {json.dumps(data)}\n\n"


def _choice(finish_reason: str | None, **content: Any) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _tool_calls(reply: Completion) -> list[dict[str, Any]]:
    return [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": json.dumps(call["args"])},
        }
        for call in reply.tool_calls
    ]


def _usage_and_cost(reply: Completion) -> dict[str, Any]:
    usage = reply.usage
    return {
        "usage": {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "total_tokens": usage["total_tokens"],
            "prompt_tokens_details": {"cached_tokens": usage["input_token_details"]["cache_read"]},
            "completion_tokens_details": {
                "reasoning_tokens": usage["output_token_details"]["reasoning"]
            },
        },
        "topoloom": {"run_id": reply.run.id, "cost_usd": reply.cost_usd},
    }
