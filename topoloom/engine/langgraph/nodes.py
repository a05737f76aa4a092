"""The bodies of the nodes of a graph from `compile()`."""

import asyncio
from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.graph import END
from langgraph.types import Command, Overwrite

from topoloom.engine.journal.entries import Marked
from topoloom.engine.langgraph.compiler import node_name, run_plan, shown_inputs, shown_results
from topoloom.engine.langgraph.invocation import Invocation
from topoloom.engine.langgraph.state import LAST_DRAFTS, LAUNCH, State
from topoloom.engine.run import loop
from topoloom.engine.run.execution import Execution
from topoloom.nodes.base import digest

INVOCATION = "__topoloom_invocation"

Update = dict[str, Any]


async def launch(state: State, config: RunnableConfig) -> Update | Command[Any]:
    """The first node. A thread that is used again starts a new run, so it clears the last one."""
    run: Invocation = config["configurable"][INVOCATION]
    await run.enter(state, config, new_run=True)
    program = run.context.program
    update = run.update(**({"status": "running", "answer": None} if "status" in state else {}))
    if program.input_type:  # as it was validated, so that its defaults are made only once
        update["input"] = run.context.log.header.input
    if program.structure:
        update |= await _decide(run, LAUNCH, 0)
    update["topoloom_segments"] = Overwrite(update["topoloom_segments"])
    kept = ("results", "steps", "topoloom_digests", "topoloom_acted_as", "topoloom_journal")
    update |= {key: Overwrite({}) for key in kept if state.get(key)}
    if program.structure and program.schedule == "eager":
        return Command(update=update, goto=[*map(node_name, program.structure.nodes)])
    return update


async def decide(state: State, config: RunnableConfig) -> Update:
    run: Invocation = config["configurable"][INVOCATION]
    await run.enter(state, config)
    turn = len(run.context.log.finished)
    return run.update(status="running") | await _decide(run, f"decide {turn}", turn)


async def _decide(run: Invocation, node: str, turn: int) -> Update:
    await run.take_replies(node)
    ending = await loop.decide(run.context, turn)
    if ending and ending.status == "paused":
        await run.pause(node, run.context.log.waiting())
    return await run.close(ending) if ending else {}


async def execute(state: State, config: RunnableConfig) -> Update:
    """One turn of a policy's run."""
    run: Invocation = config["configurable"][INVOCATION]
    await run.enter(state, config)
    turn = len(run.context.log.decisions) - 1
    await run.take_replies(node := f"execute {turn}")
    execution = loop.begin_turn(run.context, turn)
    await run_plan(execution)
    ending = loop.conclude(execution)
    if ending and ending.status == "paused":
        await run.pause(node, run.context.log.waiting())
    if not ending:
        await run.context.journal.write(Marked(node=node))
    shown = _shown(execution, execution.structure.nodes)
    return run.update(**shown, **await run.close(ending) if ending else {"status": "running"})


async def last_drafts(state: State, config: RunnableConfig) -> Update:
    """Under `eager` all updates are applied at once, so a first draft may overwrite the last."""
    run: Invocation = config["configurable"][INVOCATION]
    await run.enter(state, config)
    execution = await run.execution
    return _shown(execution, _redone(execution))


def _redone(execution: Execution) -> list[str]:
    return [step for step, last in execution.latest.items() if last and last.key.attempt > 1]


def after_decide(state: State) -> str:
    return "execute" if state.get("status", "running") == "running" else END


def after_execute(state: State) -> str:
    return "decide" if state.get("status", "running") == "running" else END


class StepNode:
    """One step of a `Graph`. It is an object, since LangGraph takes closures apart."""

    def __init__(self, step: str, followers: Iterable[str]) -> None:
        self.step, self.followers = step, tuple(followers)

    async def ready(self, state: State, config: RunnableConfig) -> dict[str, Any] | None:
        run: Invocation = config["configurable"][INVOCATION]
        await run.enter(state, config)
        log = run.context.log
        if log.header.status != "running" and not log.results:
            return None  # a person rejected the plan
        execution = await asyncio.shield(run.execution)
        # After an update to the state, a join's edge can fire too soon, or a second time.
        early = not log.finished.issuperset(execution.structure.waits[self.step])
        again = self.step in log.finished and self.step in state["steps"]
        if run.context.program.schedule == "lockstep" and (early or again):
            return None
        await execution.wait_for_inputs(self.step)
        return shown_inputs(execution, self.step)

    async def __call__(self, state: Any, config: RunnableConfig) -> Update | Command[Any]:
        run: Invocation = config["configurable"][INVOCATION]
        execution, log, step = run.execution.result(), run.context.log, self.step
        if step not in log.finished:
            await self._settle(run, execution)
        update = run.update(**_shown(execution, [step]))
        if execution.structure.nodes[step].kind == "finish":
            ending = loop.conclude(execution)
            assert ending is not None
            update |= await run.close(ending)
            if run.context.program.schedule == "eager" and _redone(execution):
                return Command(update=update, goto=LAST_DRAFTS)
            return update
        await run.context.journal.write(Marked(node=step))
        if not log.rewound:
            return update
        # A join's edge waits for all its parents, though only some may have run again.
        waits = execution.structure.waits
        ready = [each for each in self.followers if log.finished.issuperset(waits[each])]
        return Command(update=update, goto=[*map(node_name, ready)])

    async def _settle(self, run: Invocation, execution: Execution) -> None:
        step, log = self.step, run.context.log
        try:
            await run.take_replies(step)
        except GraphInterrupt:
            execution.leave_unfinished(step)
            raise
        result = await execution.settle(step)
        if result is not None and result.status != "paused":
            return
        own = [step, *execution.structure.loops.get(step, ())]
        if execution.was_reached(step) and (asked := log.waiting(own)):
            await run.pause(step, asked)
        if result is None and log.waiting():
            raise GraphInterrupt(())  # stay unfinished, and ask nothing


def _shown(execution: Execution, steps: Iterable[str]) -> Update:
    results: dict[str, Any] = {}
    about: dict[str, Any] = {}
    for step in steps:
        results |= shown_results(execution, step)
        about[step] = {"status": "unreached", "inputs": {}}
    for step in results:
        result = execution.latest[step]
        assert result is not None
        about[step] = {"status": result.status, "inputs": execution.inputs_of(step)}
        about[step] |= {"error": result.error} if result.error else {}
    digests = {step: digest(output) for step, output in results.items()}
    return {"results": results, "steps": about, "topoloom_digests": digests}
