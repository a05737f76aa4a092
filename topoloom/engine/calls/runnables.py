"""What each kind of Runnable is given, and where its answer is."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from topoloom.errors import CallError
from topoloom.workers import Request

RunAgent = Callable[[Any, dict[str, Any], RunnableConfig], Awaitable[Any]]

# How the current step has its agent run, so that it can stop for a person and go on.
agent_runner: ContextVar[tuple[Any, RunAgent] | None] = ContextVar("topoloom_agent", default=None)


class Suspended:
    """An agent's reply when it has interrupted. It is a reply so that its usage is billed."""


def is_agent(runnable: Runnable[Any, Any]) -> bool:
    return "messages" in getattr(runnable, "channels", ())


async def invoke(runnable: Runnable[Any, Any], request: Request, config: RunnableConfig) -> Any:
    """Agents get messages, Topoloom's compiled graphs an input, and all else the prompt's text."""
    channels = getattr(runnable, "channels", ())
    if is_agent(runnable):
        input = {"messages": list(request.messages)}
        agent, run = agent_runner.get() or (None, None)
        if run and agent is runnable:
            value = await run(runnable, input, config)
        else:
            value = await runnable.ainvoke(input, config)
        if isinstance(value, Suspended):
            return value
        if value.get("__interrupt__"):
            raise CallError(
                "The agent interrupted, which only a step's own worker can. Make it one."
            )
        value = value.get("structured_response") or value["messages"][-1]
    elif {"input", "answer"} <= set(channels):
        state = await runnable.ainvoke({"input": request.prompt}, config)
        if state.get("status", "answered") != "answered":
            raise CallError(f"The inner graph ended as {state['status']}. See its own record.")
        value = state["answer"]
    else:
        value = await runnable.ainvoke(request.prompt, config)
    return value
