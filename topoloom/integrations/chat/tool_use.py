"""Tools that the caller offers. A team only writes answers, so one chat model picks the calls."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall
from langchain_core.messages.tool import tool_call
from langchain_core.tools import BaseTool, StructuredTool

from topoloom.engine import Team, ask
from topoloom.engine.calls.replies import reply_text
from topoloom.engine.program import one_call
from topoloom.errors import CallError, InputError, suggest
from topoloom.integrations.chat.conversation import Conversation
from topoloom.integrations.chat.schemas import Schema
from topoloom.nodes import as_json, as_text
from topoloom.workers import Request, Worker
from topoloom.workers.request import chat
from topoloom.workers.tool_choice import read_tool_choice

MAX_TOOLS = 512

_HAND_OVER = (
    "Call a tool if the user's request still needs one. "
    "If it does not, reply with the one word READY, and a colleague will write the answer."
)


def find_tool_worker(team: Team, given: Worker | str | None) -> Worker | None:
    """The worker that was given or named; failing that, the team's first chat model."""
    chat_workers = {name: w for name, w in team.program().workers.items() if w.kind == "chat"}
    if given is None:
        return next(iter(chat_workers.values()), None)
    if isinstance(given, Worker) and given.kind == "chat":
        return given
    if (name := getattr(given, "name", given)) not in chat_workers:
        raise InputError(
            f"The tool worker must be a chat model, and the team has none named {name!r}. "
            f"{suggest(str(name), chat_workers)}"
        )
    return chat_workers[name]


@dataclass(frozen=True)
class Tools:
    """The tools on offer for one reply. They are only described: the caller runs them."""

    offered: tuple[BaseTool, ...]
    required: bool = False
    parallel: bool = True

    @classmethod
    def of(
        cls, described: Sequence[Mapping[str, Any]], choice: Any = None, parallel: bool = True
    ) -> Self | None:
        """Read OpenAI's `tools` and `tool_choice`. None means that the team just answers."""
        if len(described) > MAX_TOOLS:
            raise InputError(f"There are over {MAX_TOOLS} tools. Offer fewer.")
        tools = {tool.name: tool for tool in map(_described_tool, described)}
        if (chosen := read_tool_choice(choice, tools)) is None:
            return None
        return cls(tuple(tools[name] for name in chosen.names), chosen.required, parallel)

    async def offer_to(self, worker: Worker, messages: Sequence[BaseMessage]) -> AIMessage:
        arguments: dict[str, Any] = {}
        if self.required:
            # Each provider spells this in its own way, which only its `bind_tools` knows.
            choice = self.offered[0].name if len(self.offered) == 1 else "any"
            bound = worker.client.bind_tools(self.offered, tool_choice=choice)
            arguments |= getattr(bound, "kwargs", {})
        return await ask(worker, messages, **arguments | {"tools": self.offered})


def _described_tool(described: Mapping[str, Any]) -> BaseTool:
    match described:
        case {"type": "function", "function": {"name": str(name), **more}} if name:
            schema = more.get("parameters") or {}
            if isinstance(schema, dict):
                return StructuredTool(
                    name=name,
                    description=str(more.get("description") or ""),
                    args_schema={"type": "object", "properties": {}} | _checked_parameters(schema),
                )
    raise InputError(
        "A tool cannot be read. Each needs the type 'function', and a function with a name and "
        "a JSON schema as its parameters. A provider's built-in tools go to a worker instead."
    )


def _checked_parameters(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(as_json(schema))
    except ValueError as error:
        raise InputError(f"A tool's parameters cannot be used: {error}. Simplify them.") from None


def tool_chooser(worker: Worker, tools: Tools, conversation: Conversation) -> Team:
    """A run of one step, whose answer is the list of tool calls to make. It may be empty."""

    async def choose(request: Request) -> list[ToolCall]:
        system = [str(m.text) for m in conversation.messages if isinstance(m, SystemMessage)]
        system += [] if tools.required else [_HAND_OVER]
        turns = [m for m in conversation.messages if not isinstance(m, SystemMessage)]
        if media := [each for each in request.attachments if each.modality in worker.capabilities]:
            turns += chat("These files were attached to the conversation.", None, media)
        opening = [SystemMessage("\n\n".join(system))] if system else []
        reply = await tools.offer_to(worker, [*opening, *(turns or [HumanMessage(request.input)])])
        if reply.invalid_tool_calls or (tools.required and not reply.tool_calls):
            raise CallError(
                f"Worker {worker.name!r} made no valid tool call. Choose another tool worker."
            )
        return [
            tool_call(name=c["name"], args=c["args"], id=c["id"] or f"call_{uuid.uuid4().hex}")
            for c in reply.tool_calls[: None if tools.parallel else 1]
        ]

    return _one_step("tool choice", choose)


def reformatter(worker: Worker, schema: Schema, answer: Any) -> Team:
    """A run of one step, whose answer is `answer` as JSON text that fits the schema."""

    async def reformat(request: Request) -> str:
        prompt = f"## Question\n{request.input}\n\n## Answer\n{as_text(answer)}"
        role = f"Restate the answer, and change none of its content. {schema.request}"
        if "properties" not in schema.json_schema:
            return schema.read(reply_text(await ask(worker, chat(prompt, role, ()))))
        # A forced tool call is the only kind of structured output that every provider has.
        form = StructuredTool(
            name="answer", description="Hand in the answer.", args_schema=schema.json_schema
        )
        reply = await Tools((form,), required=True).offer_to(worker, chat(prompt, role, ()))
        return schema.read(reply.tool_calls[0]["args"] if reply.tool_calls else reply_text(reply))

    return _one_step("reformat", reformat)


def _one_step(name: str, function: Callable[[Request], Awaitable[Any]]) -> Team:
    return Team(one_call(Worker(name, function, retries=0), step=name, instruction=""))
