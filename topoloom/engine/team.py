"""`Team`: the one thing that runs. `Graph` and `Orchestrator` are two ways to make one."""

import asyncio
import dataclasses
import re
from collections.abc import AsyncGenerator, Generator, Iterable
from typing import TYPE_CHECKING, Any, Unpack

from langgraph.types import Checkpointer

from topoloom.engine.journal.observers import STREAMED, Observer, check_observers
from topoloom.engine.langgraph.compiled import Breakpoints, compile_program
from topoloom.engine.langgraph.compiler import Compiled
from topoloom.engine.options import LimitOptions, RunOptions, check_names, limits_from
from topoloom.engine.program import Program, Schedule
from topoloom.engine.run.start import launch
from topoloom.engine.stores.cache import CacheLike, CacheStore
from topoloom.errors import InputError
from topoloom.loops import iterate_sync, run_sync
from topoloom.record import Event, Limits, Run
from topoloom.workers import Worker

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool

    from topoloom.evaluation.metrics import Metric, Scorer
    from topoloom.evaluation.scorecard import Scorecard
    from topoloom.evaluation.tasks import Tasks


class Team:
    """Answers inputs by a program. It keeps no state for any run, so runs may overlap.

    A LangChain adapter is imported when it is asked for, and its `options` hold for all its runs.
    """

    def __init__(self, program: Program) -> None:
        self._program = program

    def program(self) -> Program:
        """What the engine runs, checked."""
        return self._program

    @property
    def limits(self) -> Limits:
        """The limits of a run that gives none of its own."""
        return self._program.limits

    def run(self, input: Any, **options: Unpack[RunOptions]) -> Run:
        """Answer `input`, and return the record. Check its `status`: only bad input raises."""
        return run_sync(self.arun(input, **options))

    async def arun(self, input: Any, **options: Unpack[RunOptions]) -> Run:
        return await launch(self.program(), input, options)

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> Generator[Event]:
        """Run, yielding steps and tokens as they come. Stopping early cancels the run."""
        return iterate_sync(self.astream(input, **options))

    async def astream(self, input: Any, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        last = Event("finished")

        def observe(event: Event) -> None:
            nonlocal last
            if event.kind in STREAMED:
                events.put_nowait(event)
            elif event.kind == "finished":
                last = event

        running = asyncio.ensure_future(launch(self.program(), input, options, observe))
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            running.cancel()
            await asyncio.wait([running])
        run = running.result()
        yield dataclasses.replace(last, cost_usd=run.cost_usd, run=run)

    def score(
        self,
        tasks: "Tasks",
        metric: "str | Metric | Scorer | None" = None,
        *,
        against: Team | None = None,
        cache: CacheLike | None = None,
        budget_usd: float | None = None,
        concurrency: int = 16,
        deps: Any = None,
        progress: bool = False,
    ) -> "Scorecard":
        """Run each task, and report score, cost and time. Functions and tools really run.

        Args:
            tasks: Tasks, or a file of them.
            metric: `exact`, `choice`, `number`, `f1`, `fields`, `judge(worker)`, or a function of
                the answer's text and the task that gives 0 to 1. By default, as suits the tasks.
            against: Another version, to compare with task by task.
            cache: Where replies are kept, so that scoring again pays only for what has changed.
            budget_usd: A hard cap on all of it, a judge included. Tasks past it are left out.
            concurrency: Tasks in flight at once.
            deps: What each run gets as `deps`.
            progress: Show a progress bar.
        """
        from topoloom.evaluation.score import score

        return score(
            self,
            tasks,
            metric=metric,
            against=against,
            cache=cache,
            budget_usd=budget_usd,
            concurrency=concurrency,
            deps=deps,
            progress=progress,
        )

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        schedule: Schedule | None = None,
        interrupt_before: Breakpoints = None,
        interrupt_after: Breakpoints = None,
        cache: CacheLike | None = None,
        observers: Iterable[Observer] | None = None,
        deps: Any = None,
        **limits: Unpack[LimitOptions],
    ) -> Compiled:
        """A LangGraph graph: `{"input": ...}` in, and `{"answer", "status", "run"}` out.

        As a node of another graph it inherits that graph's checkpointer. Approvals are interrupts.
        Breakpoints and `update_state` need `schedule="lockstep"`. With no `deps`, functions and
        tools get the `context=` that the graph is invoked with.
        """
        check_names(limits, LimitOptions)
        program = self.program()
        program = dataclasses.replace(
            program,
            schedule=schedule or program.schedule,
            limits=limits_from(program.limits, limits),
            wired=program.structure is not None,
        )
        return compile_program(
            program,
            checkpointer,
            breakpoints=(interrupt_before, interrupt_after),
            cache=None if cache is None else CacheStore(cache),
            observers=check_observers(observers),
            deps=deps,
        )

    def as_runnable(
        self, *, record: bool = False, **options: Unpack[RunOptions]
    ) -> "Runnable[Any, Any]":
        """A link for a chain, which gives the answer or raises a `RunError`.

        Args:
            record: Give the `Run` instead, whatever its status.
        """
        from topoloom.integrations.runnable import TeamRunnable

        self._check(options)
        return TeamRunnable(self, options, record=record)

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[RunOptions]
    ) -> "BaseTool":
        """A tool for an agent. A run that does not finish says so, as an error message.

        Args:
            name: By default, the graph's or the policy's.
            description: Tells the agent when to use it.
        """
        from topoloom.integrations.tool import TeamTool, tool_arguments

        self._check(options)
        if name is None:
            name = re.sub(r"[^\w-]", "_", self.program().name, flags=re.ASCII)[:64]
        if not re.fullmatch(r"[\w-]{1,64}", name, flags=re.ASCII):
            raise InputError(
                f"Providers refuse {name!r:.80} as a tool's name. "
                "Use 1 to 64 of a-z, A-Z, 0-9, _ and -."
            )
        description = description or f"Hand a question to the {name} team, and get its answer."
        return TeamTool(
            name=name,
            description=description,
            team=self,
            options=dict(options),
            args_schema=tool_arguments(self),
        )

    def as_chat_model(
        self, *, tool_worker: Worker | str | None = None, **options: Unpack[RunOptions]
    ) -> "BaseChatModel":
        """A chat model. The last user message is the input, and the other messages the context.

        Args:
            tool_worker: The chat model that calls bound tools, and restates an answer that does
                not fit a schema. A worker or its name; by default the team's first chat model.
        """
        from topoloom.integrations.chat import find_tool_worker
        from topoloom.integrations.chat_model import TeamChatModel

        self._check(options)
        worker = find_tool_worker(self, tool_worker)
        return TeamChatModel(team=self, tool_worker=worker, options=dict(options))

    def _check(self, options: RunOptions) -> None:
        """Raise for a mistake here, and not later from deep inside somebody's agent."""
        check_names(options, RunOptions)
        limits_from(self.limits, options)
        self.program()
