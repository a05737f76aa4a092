"""`compile()`: a program as a graph that LangGraph drives, alone or inside a user's graph."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.graph import Graph as Drawable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import TAG_HIDDEN
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, StateUpdate, TracePolicy

from topoloom.engine.journal.observers import Observer
from topoloom.engine.journal.reporting import reporters
from topoloom.engine.langgraph import compiler, nodes
from topoloom.engine.langgraph.compiler import UNLIMITED, Builder, Compiled, node_name
from topoloom.engine.langgraph.invocation import SAVER, Invocation, outer_nodes
from topoloom.engine.langgraph.state import LAST_DRAFTS, LAUNCH, Input, Output, Shown, State, shown
from topoloom.engine.langgraph.updates import prepare_updates
from topoloom.engine.program import Program
from topoloom.engine.stores.cache import CacheStore
from topoloom.engine.stores.checkpointer import AsyncSaver
from topoloom.engine.stores.threads import CheckpointThread
from topoloom.errors import InputError
from topoloom.loops import iterate_sync
from topoloom.nodes import Verifier
from topoloom.nodes.structure import Structure, redo_target

Breakpoints = Literal["*"] | list[str] | None
Supersteps = Sequence[Sequence[StateUpdate]]

_TRACED = TracePolicy(process_inputs=shown, process_outputs=shown)


class CompiledTeam(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph whose nodes are async, and that can still be called from sync code."""

    program: Program
    new_invocation: Callable[[int | None, Sequence[Observer]], Invocation]

    def copy(self, update: dict[str, Any] | None = None) -> CompiledTeam:
        graph = super().copy(update)
        graph.program, graph.new_invocation = self.program, self.new_invocation
        return graph

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        if options.get("interrupt_before") or options.get("interrupt_after"):
            _require_lockstep(self.program, "A breakpoint")
        config = config or {}
        sources = (config, self.config or {}, ensure_config())
        concurrency = next(filter(None, (each.get("max_concurrency") for each in sources)), None)
        with reporters() as reporting:
            invocation = {nodes.INVOCATION: self.new_invocation(concurrency, reporting)}
            configurable = {**config.get("configurable", {}), **invocation}
            config = {**config, **UNLIMITED, "configurable": configurable}
            stream: Any = super().astream(input, config, **options)
            async with self._turn(configurable), aclosing(stream) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _turn(self, configurable: dict[str, Any]) -> AbstractAsyncContextManager[None]:
        """Wait for any other call on this conversation, whose answer the next turn must see."""
        thread, outer = configurable.get("thread_id"), "/".join(outer_nodes(configurable))
        saver = configurable.get(SAVER) or self.checkpointer
        # An orchestrator inside another graph may be one of many side by side, and no chat.
        converses = self.program.reads_history if outer else self.program.converses
        if thread is None or not (converses and isinstance(saver, BaseCheckpointSaver)):
            return nullcontext()
        return CheckpointThread(saver, str(thread), f"compiled {outer}").turn(None)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        graph, config = self, ensure_config(config)
        if isinstance(self.checkpointer, BaseCheckpointSaver):
            graph = self.copy({"checkpointer": AsyncSaver(self.checkpointer)})
        if inherited := config["configurable"].get(SAVER):
            config["configurable"][SAVER] = AsyncSaver(inherited)
        return iterate_sync(graph.astream(input, config, **options))

    def get_graph(self, *args: Any, **options: Any) -> Drawable:
        return _without_hidden_node(super().get_graph(*args, **options))

    async def aget_graph(self, *args: Any, **options: Any) -> Drawable:
        return _without_hidden_node(await super().aget_graph(*args, **options))

    def bulk_update_state(self, config: RunnableConfig, supersteps: Supersteps) -> RunnableConfig:
        _require_lockstep(self.program, "update_state")
        for updates in supersteps or [()]:
            newest = self.get_state(_at(config, None)).config
            snapshot = self.get_state(_at(config, _checkpoint(config) or _checkpoint(newest)))
            is_newest = _checkpoint(snapshot.config) == _checkpoint(newest)
            updates = prepare_updates(self.program, updates, snapshot, is_newest)
            saved = super().bulk_update_state(config, [updates])
            config = _at(config, _checkpoint(saved))
        return saved

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Supersteps
    ) -> RunnableConfig:
        _require_lockstep(self.program, "update_state")
        for updates in supersteps or [()]:
            newest = (await self.aget_state(_at(config, None))).config
            snapshot = await self.aget_state(
                _at(config, _checkpoint(config) or _checkpoint(newest))
            )
            is_newest = _checkpoint(snapshot.config) == _checkpoint(newest)
            updates = prepare_updates(self.program, updates, snapshot, is_newest)
            saved = await super().abulk_update_state(config, [updates])
            config = _at(config, _checkpoint(saved))
        return saved


def _without_hidden_node(graph: Drawable) -> Drawable:
    graph.nodes.pop(LAST_DRAFTS, None)
    return graph


def _checkpoint(config: RunnableConfig) -> str | None:
    return config.get("configurable", {}).get("checkpoint_id")


def _at(config: RunnableConfig, checkpoint: str | None) -> RunnableConfig:
    return {
        **config,
        "configurable": {**config.get("configurable", {}), "checkpoint_id": checkpoint},
    }


def _require_lockstep(program: Program, what: str) -> None:
    if program.structure and program.schedule == "eager":
        raise InputError(
            f"{what} needs a checkpoint between steps, and the eager schedule runs them all in one "
            'superstep. Use compile(schedule="lockstep"), or give the step approve=True.'
        )


def compile_program(
    program: Program,
    checkpointer: Checkpointer,
    *,
    breakpoints: tuple[Breakpoints, Breakpoints],
    cache: CacheStore | None,
    observers: Sequence[Observer],
    deps: Any = None,
) -> Compiled:
    """A graph's steps become nodes. A policy's graph is the loop of `decide` and `execute`."""
    if any(breakpoints):
        _require_lockstep(program, "A breakpoint")
    builder: Builder = StateGraph(State, input_schema=Input, output_schema=Output)
    builder.add_edge(START, LAUNCH)
    steps = _add_steps(builder, program, program.structure) if program.structure else {}
    if not program.structure:
        for name, body in [
            (LAUNCH, nodes.launch),
            ("decide", nodes.decide),
            ("execute", nodes.execute),
        ]:
            builder.add_node(name, body, trace_policy=_TRACED)
        builder.add_edge(LAUNCH, "decide")
        builder.add_conditional_edges("decide", nodes.after_decide, ["execute", END])
        builder.add_conditional_edges("execute", nodes.after_execute, ["decide", END])
    before, after = breakpoints
    graph = builder.compile(
        checkpointer, interrupt_before=before, interrupt_after=after, name=program.name
    )
    for step, node in steps.items():
        compiler.gate(graph, step, node.ready)
    if LAST_DRAFTS in graph.nodes:
        graph.nodes[LAST_DRAFTS].tags = [TAG_HIDDEN]
    graph.stream_channels = list(Shown.__annotations__)
    graph.__class__ = CompiledTeam  # LangGraph's builder has no hook for a subclass
    assert isinstance(graph, CompiledTeam)
    graph.program = program
    graph.new_invocation = lambda concurrency, more: Invocation(
        program, cache, (*observers, *more), concurrency, deps
    )
    return graph


def _add_steps(
    builder: Builder, program: Program, structure: Structure
) -> dict[str, nodes.StepNode]:
    """Edges that LangGraph does not follow are declared as `destinations`, so that they draw."""
    drawn, followers = defaultdict(list), defaultdict(list)
    for step, node in structure.nodes.items():
        for parent in node.parents:
            drawn[parent].append(node_name(step))
        for parent in structure.waits[step]:
            followers[parent].append(step)
        if isinstance(node, Verifier) and node.retries:
            drawn[step].append(node_name(redo_target(structure.nodes, node)))
    roots = tuple(node_name(step) for step, waits in structure.waits.items() if not waits)
    builder.add_node(LAUNCH, nodes.launch, destinations=roots, trace_policy=_TRACED)
    steps = {step: nodes.StepNode(step, followers[step]) for step in structure.nodes}
    for step, body in steps.items():
        destinations = tuple(drawn[step]) or (END,)
        builder.add_node(node_name(step), body, destinations=destinations, trace_policy=_TRACED)
    if program.schedule == "lockstep":
        compiler.add_edges(builder, structure.waits, LAUNCH)
    elif structure.loops:
        builder.add_node(LAST_DRAFTS, nodes.last_drafts, trace_policy=_TRACED)
    return steps
