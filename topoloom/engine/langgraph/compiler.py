"""A plan's structure as a LangGraph graph.

With ordinary edges, LangGraph starts a step only when every step of the superstep before has
ended: that is the `lockstep` schedule. The `eager` schedule starts all nodes in one superstep, and
each waits for its own inputs alone.
"""

import functools
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any, TypedDict

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import get_async_callback_manager_for_config
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from topoloom.engine.calls import interrupts
from topoloom.engine.program import Schedule
from topoloom.engine.run.execution import Execution
from topoloom.nodes.validation import MAX_STEPS

# Nodes that wait would fill any smaller number of places. The gateway applies the user's number.
UNLIMITED: RunnableConfig = {"max_concurrency": 1_000_000, "recursion_limit": 10 * MAX_STEPS}

_EXECUTION = "__topoloom_execution"

Edges = Mapping[str, Iterable[str]]
Builder = StateGraph[Any, Any, Any, Any]
Compiled = CompiledStateGraph[Any, Any, Any, Any]
# Waits until a step can start, and gives its inputs; or None if it is not to run now.
Ready = Callable[[Any, RunnableConfig], Awaitable[dict[str, Any] | None]]


def node_name(step: str) -> str:
    """A step's id, less what LangGraph reserves. No two ids get one name."""
    name = step.replace("%", "%25").replace(":", "%3A").replace("|", "%7C")
    return f"%5F{name[1:]}" if name.startswith("__") else name


def add_edges(builder: Builder, waits: Edges, start: str) -> None:
    for step, parents in waits.items():
        names = [node_name(parent) for parent in parents] or [start]
        # As one edge from a list: separate edges into a join would run it once for each.
        builder.add_edge(names if len(names) > 1 else names[0], node_name(step))


def shown_inputs(execution: Execution, step: str) -> dict[str, Any]:
    """What a trace shows a step to have been given."""
    header = execution.context.log.header
    return {"input": header.input, "results": execution.inputs_of(step)}


def shown_results(execution: Execution, step: str) -> dict[str, Any]:
    """A step's result, and those of the steps that it sent back. One with no output has None."""
    own = (*execution.structure.loops.get(step, ()), step)
    return {each: result.output for each in own if (result := execution.latest[each])}


class _AsyncNode(Runnable[Any, Any]):
    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        raise NotImplementedError("A plan's nodes are only ever run async.")


class _Gate(_AsyncNode):
    """Holds LangGraph's node back until the step starts, so that its span shows its inputs."""

    def __init__(self, node: Runnable[Any, Any], ready: Ready) -> None:
        self.node, self.ready = node, ready

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        inputs = await self.ready(input, config or {})
        return None if inputs is None else await self.node.ainvoke(inputs, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> AsyncIterator[Any]:
        if (inputs := await self.ready(input, config or {})) is not None:
            async for chunk in self.node.astream(inputs, config):
                yield chunk


def gate(graph: Compiled, step: str, ready: Ready) -> None:
    node = graph.nodes[node_name(step)]
    assert node.node is not None
    node.node = _Gate(node.node, ready)


class _Results(TypedDict):
    results: Annotated[dict[str, Any], operator.or_]


class _Step:
    """A node of one of our own runs. It is an object, since LangGraph takes closures apart."""

    def __init__(self, step: str) -> None:
        self.step = step

    async def ready(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        execution: Execution = config["configurable"][_EXECUTION]
        await execution.wait_for_inputs(self.step)
        return shown_inputs(execution, self.step)

    async def __call__(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        execution: Execution = config["configurable"][_EXECUTION]
        await execution.settle(self.step)
        return {"results": shown_results(execution, self.step)}


class _UntracedStep(_AsyncNode):
    """The same with no span and no state, which are most of a node's cost when nobody looks."""

    def __init__(self, step: str, edges: Iterable[Runnable[Any, Any]]) -> None:
        self.step, self.edges = step, tuple(edges)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> None:
        assert config is not None
        await config["configurable"][_EXECUTION].settle(self.step)
        for edge in self.edges:
            await edge.ainvoke(None, config)


@functools.lru_cache(maxsize=64)
def _compile_shape(
    shape: tuple[tuple[str, tuple[str, ...]], ...], schedule: Schedule, traced: bool
) -> Compiled:
    builder: Builder = StateGraph(_Results)
    steps = {step: _Step(step) for step, _ in shape}
    for step, body in steps.items():
        builder.add_node(node_name(step), body)
    add_edges(builder, dict(shape) if schedule == "lockstep" else dict.fromkeys(steps, ()), START)
    graph = builder.compile(checkpointer=False)
    for step, body in steps.items():
        if traced:
            gate(graph, step, body.ready)
        else:
            node = graph.nodes[node_name(step)]
            node.node = _UntracedStep(step, node.flat_writers if schedule == "lockstep" else ())
    return graph


def _is_traced() -> bool:
    """Whether a tracer, a callback or an outer graph would see the steps."""
    config = ensure_config()
    in_graph = config["configurable"].keys() - interrupts.CONFIG_KEYS
    return bool(in_graph or get_async_callback_manager_for_config(config).handlers)


async def run_plan(execution: Execution) -> None:
    """Compile a plan, unless one of its shape was compiled lately, and run it."""
    program = execution.context.program
    shape = tuple(execution.structure.waits.items())
    graph = _compile_shape(shape, program.schedule, _is_traced())
    config: RunnableConfig = {
        **UNLIMITED,
        "run_name": program.name,
        "configurable": {_EXECUTION: execution},
    }
    await graph.ainvoke({"results": {}}, config)
