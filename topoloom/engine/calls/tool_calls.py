"""Running the tools that a reply asks for, once any that need approval have it."""

import asyncio
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any, get_origin, get_type_hints

from langchain_core.messages import ToolCall as ToolRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, TypeAdapter, ValidationError

from topoloom.engine.calls import faults, interrupts
from topoloom.engine.calls.budget import Stop
from topoloom.engine.journal.entries import ToolRan
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Paused, Rejected, rejection
from topoloom.errors import StoreError, first_problem, suggest
from topoloom.loops import contained, gather, in_thread
from topoloom.nodes import as_json, as_text
from topoloom.nodes.base import digest
from topoloom.record import ToolCall
from topoloom.workers import Request, Worker
from topoloom.workers.worker import DEFAULT_TIMEOUT

MAX_TOOL_CALLS_PER_ROUND = 32
MAX_TOOL_OUTPUT = 50_000

_ARGUMENTS = TypeAdapter(dict[str, Any])


async def use_tools(
    context: Context, worker: Worker, request: Request, wanted: Sequence[ToolRequest]
) -> list[ToolMessage]:
    """Run a reply's tool calls side by side. One that waits for a person holds up no other."""
    held = {name for each in worker.with_fallbacks() for name in each.approve_tools}
    tools = {tool.name: tool for tool in request.tools}

    async def use(place: int, call: ToolRequest) -> ToolMessage | Paused:
        scope = f"tool {digest(len(request.messages), place, call['name'], call['args'])}"
        refusal = _refusal(tools, call, place)
        try:
            return await _use_tool(context, tools, call, scope, refusal, call["name"] in held)
        except Paused as paused:
            return paused

    results = await gather(itertools.starmap(use, enumerate(wanted)))
    if pauses := [each for each in results if isinstance(each, Paused)]:
        problem = next((each.problem for each in pauses if each.problem), None)
        raise Paused(*(asked for each in pauses for asked in each.approvals), problem=problem)
    return [each for each in results if isinstance(each, ToolMessage)]


def _refusal(tools: Mapping[str, BaseTool], call: ToolRequest, place: int) -> str | None:
    """Why a call cannot run, if it cannot."""
    name = call["name"] or ""
    if place >= MAX_TOOL_CALLS_PER_ROUND:
        return f"Ask for at most {MAX_TOOL_CALLS_PER_ROUND} tools at once."
    if name not in tools:
        return f"You have no tool {name!r}. {suggest(name, tools)}"
    if not isinstance(call["args"], dict):
        return "The arguments were not a JSON object. Send them again."
    return None


async def _use_tool(
    context: Context,
    tools: Mapping[str, BaseTool],
    call: ToolRequest,
    scope: str,
    refusal: str | None,
    needs_approval: bool,
) -> ToolMessage:
    """Run one tool, unless its result was saved. Its failure goes back to the model as text."""
    asked = call["args"]
    if needs_approval and refusal is None:
        try:
            call = {**call, "args": await _approved(context, tools[call["name"]], asked, scope)}
        except Rejected as rejected:
            refusal = f"It was not run. {rejected}"
    used = _take_saved(context.log.saved_tool_calls.get(context.key, []), call)
    if used is None:
        forked = context.fork.saved_tool_calls(context.key) if context.fork else []
        used = _take_saved(forked, call) or await _tool_call(context, tools, call, scope, refusal)
        await context.journal.write(ToolRan(path=context.path, key=context.key, tool_call=used))
    text = used.output
    if call["args"] is not asked:
        text += f"\n\n[A person changed the arguments to {as_text(call['args'])}.]"
    status = "error" if used.failed else "success"
    return ToolMessage(text, tool_call_id=used.id, name=used.name, status=status)


async def _approved(
    context: Context, tool: BaseTool, args: dict[str, Any], scope: str
) -> dict[str, Any]:
    """The arguments that a person has let the tool run with."""
    scope, shown = f"approve {scope}", {"name": tool.name, "args": as_json(args, fallback=str)}
    earlier = await interrupts.held(context, scope)
    entry = earlier[0] if earlier else await interrupts.hold(context, scope, "tool", shown)
    approval = interrupts.with_reply(context, entry)
    if approval.reply is None:
        raise Paused(approval)
    if approval.reply.action == "reject":
        raise Rejected(rejection(approval))
    if approval.reply.action == "approve":
        return args
    edit = interrupts.as_data(approval.reply.value)
    if isinstance(edit, dict) and edit.keys() == shown.keys() and edit["name"] == tool.name:
        edit = edit["args"]  # the whole of what was shown, with its arguments changed
    schema = tool.tool_call_schema
    try:
        edited: dict[str, Any] = _ARGUMENTS.validate_python(edit)
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema.model_validate(edited)
    except ValidationError as error:
        raise interrupts.unusable(entry, first_problem(error)) from None
    return edited


def _take_saved(saved: list[ToolCall], request: ToolRequest) -> ToolCall | None:
    asked = request["id"] or "", request["name"] or ""
    for used in saved:
        if (used.id, used.name) == asked and (used.args == request["args"] or used.failed):
            saved.remove(used)
            return used
    return None


async def _tool_call(
    context: Context,
    tools: Mapping[str, BaseTool],
    request: ToolRequest,
    scope: str,
    refusal: str | None,
) -> ToolCall:
    started, args = time.time(), request["args"]
    text, failed = refusal or "", True
    try:
        if refusal is None:
            running = _run_tool(tools[request["name"]], request, context.deps)
            text, failed = await interrupts.answering(context, scope, running)
    except Stop, StoreError, Paused:
        raise
    except Exception as error:
        text = str(error) if isinstance(error, Rejected) else faults.describe(error)
    if len(text) > MAX_TOOL_OUTPUT:
        text = f"{text[:MAX_TOOL_OUTPUT]}\n[cut at {MAX_TOOL_OUTPUT:,} characters]"
    return ToolCall(
        id=request["id"] or "",
        name=request["name"] or "",
        args=as_json(args, fallback=str) if isinstance(args, dict) else {},
        output=as_json(text),
        failed=failed,
        started=started,
        ended=time.time(),
    )


async def _run_tool(tool: BaseTool, request: ToolRequest, deps: Any) -> tuple[str, bool]:
    # With no id, LangChain would hand back the bare value and not a message.
    call_id = request["id"] or "call"
    args = request["args"] | _injected(tool, call_id, deps)
    async with asyncio.timeout(DEFAULT_TIMEOUT):
        call = {**request, "id": call_id, "args": args, "type": "tool_call"}
        if isinstance(tool, StructuredTool) and tool.coroutine is None:
            message = await in_thread(tool.invoke, call)  # a thread that cannot hold up the exit
        else:
            message = await contained(tool.ainvoke(call))
    return str(message.text), message.status == "error"


def _injected(tool: BaseTool, call_id: str, deps: Any) -> dict[str, Any]:
    """The run's `deps`, for a tool with a `ToolRuntime` or an injected argument named `deps`."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function is None or not (hidden := tool._injected_args_keys):
        return {}
    given: dict[str, Any] = {"deps": deps} if "deps" in hidden else {}
    for name, kind in get_type_hints(function).items():
        if (get_origin(kind) or kind) is ToolRuntime:
            given[name] = ToolRuntime(
                state={},
                context=deps,
                config=ensure_config(),
                stream_writer=lambda _: None,
                tool_call_id=call_id,
                store=None,
            )
    return given
