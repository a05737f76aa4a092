"""`Graph`: a workflow written in code."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from langchain_core.runnables import Runnable

from topoloom.engine import Policy, Team
from topoloom.engine.estimate import Estimate, estimate
from topoloom.engine.options import LimitOptions, RunOptions, header_from, limits_from, own_limits
from topoloom.engine.program import DEFAULT_HISTORY_TURNS, FixedPlan, Program, Schedule
from topoloom.errors import InputError, PlanError
from topoloom.files import PathLike
from topoloom.graph.builder import Builder, StepLike, Steps, WorkerLike, declared_types, each_of
from topoloom.graph.options import CallOptions, RepeatOptions, StepOptions, SubtaskOptions
from topoloom.nodes import (
    Condition,
    Either,
    Plan,
    Repeat,
    SelfCall,
    Step,
    Subtask,
    Terminator,
    Verifier,
    WorkerCall,
)
from topoloom.nodes.naming import own_name
from topoloom.nodes.validation import check_name
from topoloom.workers.worker import Worker

if TYPE_CHECKING:
    from topoloom.evaluation.tasks import Tasks
    from topoloom.optimize.options import OptimizeOptions
    from topoloom.optimize.result import Optimization
    from topoloom.viz import Picture

__all__ = ["Graph", "Step", "StepOptions"]


class Graph(Builder):
    """A workflow written in code. Each method adds a step; mistakes raise a `PlanError`.

    `call`, `subtask`, `recurse` and `repeat` take `StepOptions`. They also take `output`, a type
    that the result must fit, and `over`, a list for each of whose items the step runs.

    Args:
        name: Its name in records and pictures.
        workers: The pool for subtasks. A step's model joins it, and a step's function does not.
        input: A type that its input must fit. As another graph's worker, it then gets data.
        router: A policy that answers the subtasks. By default the cheapest capable worker does.
        schedule: `eager` starts a step once its own inputs are ready; `lockstep` goes in waves.
        approve_plans: Wait for a person to approve the whole plan before any of it runs.
        max_history: How many of a conversation's latest turns reach steps with `history=True`.
        **limits: Defaults for its runs, such as `budget_usd` and `max_depth`.
    """

    def __init__(
        self,
        name: str = "graph",
        workers: Iterable[Worker] = (),
        *,
        input: Any = None,
        router: Policy | None = None,
        schedule: Schedule = "eager",
        approve_plans: bool = False,
        max_history: int = DEFAULT_HISTORY_TURNS,
        **limits: Unpack[LimitOptions],
    ) -> None:
        check_name(name, "graph")
        empty = Program(
            name,
            FixedPlan(Plan()),
            workers={},
            pool=(),
            router=router,
            schedule=schedule,
            approve_plans=approve_plans,
            max_history=max_history,
            limits=own_limits(limits),
        )
        super().__init__(empty, workers, input)

    @classmethod
    def from_plan(
        cls,
        plan: Plan,
        workers: Iterable[Worker] = (),
        *,
        bind: Iterable[Any] | Mapping[str, Any] = (),
        **settings: Any,
    ) -> Self:
        """A graph from a saved plan. `bind` gives again the functions and types that it names."""
        graph = cls(plan.name, workers, **settings)
        given: Mapping[str, Any] = (
            bind if isinstance(bind, Mapping) else {own_name(each): each for each in bind}
        )
        for node in plan.nodes:
            graph._bind(node, given)
            graph._add(type(node), **dict(node))
        return graph

    @property
    def input(self) -> Step:
        """The run's input, to branch on, fan out over or hand on as a step's result is."""
        return Step("", (), self._adapters)

    @overload
    def call[T](
        self,
        id: str,
        worker: WorkerLike,
        instruction: str = "",
        *,
        output: type[T],
        over: None = None,
        **options: Unpack[CallOptions],
    ) -> Step[T]: ...
    @overload
    def call[T](
        self,
        id: str,
        worker: WorkerLike,
        instruction: str = "",
        *,
        output: type[T],
        over: StepLike,
        **options: Unpack[CallOptions],
    ) -> Step[list[T]]: ...
    @overload
    def call(
        self,
        id: str,
        worker: WorkerLike,
        instruction: str = "",
        *,
        output: object = None,
        over: StepLike | None = None,
        **options: Unpack[CallOptions],
    ) -> Step: ...
    def call(
        self,
        id: str,
        worker: WorkerLike,
        instruction: str = "",
        *,
        tools: Sequence[str] | None = None,
        role: str | None = None,
        **options: Any,
    ) -> Step:
        """A worker, a function or another graph does an instruction."""
        options |= {"worker": self._name_worker(worker, id), "tools": tools, "role": role}
        options["output"] = options.get("output") or declared_types(worker)[1]
        return self._add_work(WorkerCall, id, instruction, options)

    @overload
    def subtask[T](
        self, id: str, instruction: str, *, output: type[T], **options: Unpack[SubtaskOptions]
    ) -> Step[T]: ...
    @overload
    def subtask(
        self,
        id: str,
        instruction: str,
        *,
        output: object = None,
        over: StepLike | None = None,
        **options: Unpack[SubtaskOptions],
    ) -> Step: ...
    def subtask(
        self, id: str, instruction: str, *, capabilities: Sequence[str] = (), **options: Any
    ) -> Step:
        """An instruction whose worker is picked at run time, from those with the capabilities."""
        return self._add_work(Subtask, id, instruction, options | {"capabilities": capabilities})

    def recurse(
        self,
        id: str,
        instruction: str = "",
        *,
        of: StepLike | None = None,
        output: object = None,
        over: StepLike | None = None,
        **options: Unpack[StepOptions],
    ) -> Step:
        """This graph runs again, on the instruction, the result of `of`, or each item of `over`."""
        fields = {**options, "of": of, "output": output, "over": over}
        return self._add_work(SelfCall, id, instruction, fields)

    @overload
    def repeat[T](
        self,
        id: str,
        body: WorkerLike,
        instruction: str = "",
        *,
        start: Step[T],
        until: Callable[[T], object] | WorkerLike | None = None,
        **options: Unpack[RepeatOptions],
    ) -> Step[T]: ...
    @overload
    def repeat(
        self,
        id: str,
        body: WorkerLike,
        instruction: str = "",
        *,
        start: StepLike | None = None,
        until: Callable[[Any], object] | WorkerLike | None = None,
        output: object = None,
        over: StepLike | None = None,
        **options: Unpack[RepeatOptions],
    ) -> Step: ...
    def repeat(self, id: str, body: WorkerLike, instruction: str = "", **options: Any) -> Step:
        """A loop. Its body, a graph or a worker, gets the state as its input, and gives the next.

        The first state is the result of `start`, or the run's input. After each round `until`, a
        function of the state or a worker that passes it, may end the loop. The state's type is
        `output`, or else the body's input type, or else that of `start`.
        """
        start, until = options.pop("start", None), options.pop("until", None)
        options |= {"worker": self._name_worker(body, id), "of": start}
        if isinstance(until, Worker | str | Runnable | Team):
            options["judge"] = self._name_worker(until, f"{id} until")
        elif until is not None:
            if not callable(until):
                raise PlanError(
                    f"Step {id!r} has until={until!r:.60}. Give a function or a worker."
                )
            options["until"] = self._name_function(until, f"{id} until")
        declared, _ = declared_types(body)
        inherited = None if options.get("over") else self._type_of(start)
        options["output"] = options.get("output") or declared or inherited
        return self._add_work(Repeat, id, instruction, options)

    def verify[T](
        self,
        id: str,
        worker: WorkerLike,
        instruction: str = "",
        *,
        of: Step[T] | str,
        retries: int = 2,
        redo: StepLike | None = None,
        needs: Steps = (),
        when: Condition | None = None,
    ) -> Step[T]:
        """Pass or fail the result of `of`. A fail sends the work back to `redo`, with feedback."""
        fields = {"of": of, "retries": retries, "redo": redo, "needs": needs, "when": when}
        name = self._name_worker(worker, id)
        return self._add(Verifier, id=id, worker=name, instruction=instruction, **fields)

    def either[T](self, id: str, *steps: Step[T] | Iterable[Step[T]] | str) -> Step[T]:
        """The result of the first of these that succeeded. It waits for them all."""
        return self._add(Either, id=id, needs=[step for each in steps for step in each_of(each)])

    def otherwise(self, *branches: Steps) -> Condition:
        """The condition that none of these steps was taken."""
        ids = [getattr(step, "id", step) for each in branches for step in each_of(each)]
        if not ids or not all(isinstance(step, str) for step in ids):
            raise PlanError("otherwise() takes the steps of the other branches. Give one or more.")
        return functools.reduce(operator.and_, (Condition(step=s, test="skipped") for s in ids))

    def finish(
        self,
        *results: Steps,
        weights: Sequence[float] | None = None,
        key: Callable[[Any], Any] | None = None,
        vote: bool = False,
    ) -> Step:
        """End with one result, or with a vote among those of several that succeeded.

        Args:
            results: The steps. Ties go to the earliest.
            weights: One for each step.
            key: Maps a result to what it votes for. By default, its trimmed text.
            vote: Let each item of a list vote, as the results of a fan-out may.
        """
        name = "finish"
        while name in self._nodes:
            name += "_"
        return self._add(
            Terminator,
            id=name,
            needs=[step for each in results for step in each_of(each)],
            weights=weights,
            key=self._name_function(key, "vote") if key else None,
            vote=vote,
        )

    def offer(self, *steps: Steps, to: StepLike) -> None:
        """Let `optimize` try these steps as more inputs of `to`.

        As written, `to` does not read them, and a step that is only offered does not run.
        """
        self._add_offers([step for given in steps for step in each_of(given)], to)

    def optimize(
        self,
        tasks: "Tasks",
        workers: Iterable[Worker] = (),
        **options: Unpack["OptimizeOptions"],
    ) -> "Optimization":
        """Look for a better or a cheaper version of this graph, which itself is left as it is.

        It may change workers, output limits, prompts, edges and verifiers, and sees only the final
        score. Functions and tools really run, many times for each task.

        Args:
            tasks: Tasks, or a file of them. A third is held back, to confirm the result.
            workers: Those that it may try on each model step, alone and in teams.
            **options: See `OptimizeOptions`.
        """
        from topoloom.optimize.job import optimize

        return optimize(self, tasks, workers, options)

    def tuned(
        self, folder: PathLike, workers: Iterable[Worker] = (), *, cost_ratio: float | None = None
    ) -> Graph:
        """This graph with the changes that `optimize` saved in `folder`.

        Args:
            workers: Those that the changes name, if the graph lacks them and they hold code.
            cost_ratio: Take this point of the frontier, in place of the confirmed result.
        """
        from topoloom.optimize.folder import load_tuned

        return load_tuned(self, folder, workers, cost_ratio)

    def validate(self) -> Self:
        """Raise a `PlanError` if the graph cannot run. Running and compiling both do this first."""
        self.program()
        return self

    def estimate(
        self, input: Any = "", *, items: int | None = None, **options: Unpack[RunOptions]
    ) -> Estimate:
        """The most that a run can cost, if each fan-out has at most `items` items."""
        limits = limits_from(self.limits, options)
        run = header_from(input, options).model_copy(update={"limits": limits})
        if run.thread_id:
            raise InputError("estimate() does not read a thread. Give its messages as history=.")
        return estimate(self.program(), self.plan, run, items)

    def draw(self, path: PathLike | None = None) -> "Picture":
        """A picture of the graph, also written to `path` in the format that its suffix names."""
        return self.detailed_plan().draw(path)

    def _repr_svg_(self) -> str:
        return self.draw()._repr_svg_()
