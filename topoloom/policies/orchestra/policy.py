"""The Orchestra-o1 policy: a graph of open sub-goals, run in batches until it can stop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, get_args

import networkx as nx

from topoloom.errors import InputError, PlanError, suggest
from topoloom.nodes import Terminator, as_text
from topoloom.policies.orchestra import reply as o1
from topoloom.policies.orchestra import scheduling
from topoloom.policies.orchestra.history import BYTES_PER_TOKEN, history
from topoloom.policies.orchestra.scheduling import Goal
from topoloom.policies.planning.planner import Message, OutOfRoundsError, Planner, turns_left
from topoloom.policies.planning.steps import Assignment, finished_steps, step_id
from topoloom.policies.planning.text import excerpt, packaged, packaged_examples
from topoloom.record import Decision, Run, WorkerInfo
from topoloom.record.run import FAILED

_MEDIA = ("image", "audio", "video")
_VERIFY = (
    'A task with "verify": true checks the one task in its depends_on, by the test that its '
    "instruction states. A task of the same reply that fails is done once more."
)


@dataclass(frozen=True, kw_only=True)
class Orchestra(Planner):
    """Delegates sub-goals to workers that use tools, until it is sure enough of an answer.

    Attributes:
        batch_size: The most sub-goals in one turn, K_max. The rest stay open for the next.
        round_budget_usd: The most that one turn's sub-goals are estimated to cost.
        stop_threshold: An answer with a lower `stop_probability` is checked by a worker first.
        history_tokens: The size of the history that the planner sees.
        cost_weight: λ_c, in matched modalities per dollar.
        latency_weight: λ_l, in matched modalities per second.
        tool_weight: λ_s, in covered modalities per tool.
        expected_tokens: How much a worker is expected to write, for estimates of cost.
        latencies: Each worker's usual seconds per call.
        tool_modalities: What each tool is good for, where its name does not say.
        strengths: How good each worker is at each modality, from 0 to 1, such as
            `{"fast": {"text": 0.6}}`. By default 1 for all that it can handle.
        verifiers: Offer tasks that are a `Verifier`, and check a doubted answer with one. By
            default it does, unless the prompt is compact.
    """

    name: ClassVar[str] = "orchestra"

    instructions: str = field(default=packaged(__package__, "instructions.txt"), repr=False)
    examples: Sequence[str] = field(default=packaged_examples(__package__), repr=False)
    rounds: int = 10
    max_steps: int = 16
    batch_size: int = 8
    round_budget_usd: float | None = None
    stop_threshold: float = 0.5
    history_tokens: int = 4_000
    cost_weight: float = 10.0
    latency_weight: float = 0.01
    tool_weight: float = 0.5
    expected_tokens: int = 500
    latencies: Mapping[str, float] = field(default_factory=dict)
    tool_modalities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    strengths: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    verifiers: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(1, 10**7, "batch_size", "history_tokens", "expected_tokens")
        self._require(0.0, 1.0, "stop_threshold")
        self._require(0.0, 10**9, "cost_weight", "latency_weight", "tool_weight")
        if self.round_budget_usd is not None:
            self._require(0.0, 10**9, "round_budget_usd")
        for worker, own in self.strengths.items():
            for modality, strength in own.items():
                if modality not in get_args(o1.Modality) or not 0 <= strength <= 1:
                    raise InputError(
                        f"strengths gives {worker!r} {strength!r} for {modality!r}. Give a number "
                        f"from 0 to 1 for any of {', '.join(get_args(o1.Modality))}."
                    )

    async def decide(self, run: Run) -> Decision:
        """Go on with the open sub-goals while all goes well; otherwise ask the planner."""
        goals = _open_goals(run)
        going_well = goals and not any(r.status in FAILED for r in run.turns[-1].results)
        if going_well and turns_left(run) > 0:
            return self._next_batch(run, goals)
        return await super().decide(run)

    def messages(self, run: Run) -> list[Message]:
        roster = [self._entry(worker) for worker in run.workers]
        left = self._rounds_left(run) + 1
        bounds = f"Use at most {self.max_steps} tasks. Replies left, with this one: {left}."
        checking = [_VERIFY] if self._offers(self.verifiers) else []
        system, *earlier, state = self._opening(
            run, roster, *self._tool_notes(run), *checking, bounds
        )
        if run.turns:
            done = history(run, max_tokens=self.history_tokens, result_chars=self.result_chars)
            state["content"] += f"\nHistory:\n{done}"
        if goals := _open_goals(run):
            tasks = "\n".join(f"- {excerpt(goal.task, 200)}" for goal in goals)
            state["content"] += f"\nNot run; delegate again any that you still need:\n{tasks}"
        return [system, *earlier, state]

    def grammar(self, run: Run) -> str:
        offered = set().union(*(self._abilities(worker, None) for worker in run.workers))
        usable = [result.step for result in finished_steps(run).values() if result.usable]
        return o1.grammar(
            {worker.name: list(worker.tools) for worker in run.workers},
            # Offer only media that one worker has together, so that any mix of them can be served.
            modalities=[
                modality
                for modality in get_args(o1.Modality)
                if modality in offered and (modality not in _MEDIA or modality in self._widest(run))
            ],
            known=usable[-self.max_steps :],
            max_tasks=self._steps_that_fit(markup_tokens=30, texts=1.5)
            if self._may_delegate(run)
            else 0,
            max_chars=self.max_chars,
            may_verify=self._offers(self.verifiers),
        )

    def read(self, run: Run, reply: str) -> Decision:
        said = o1.parse(reply)
        sure = said.stop_probability
        stops = not said.tasks if sure is None else sure >= self.stop_threshold
        if stops and not said.answer:
            raise PlanError(
                f"A stop_probability of {sure} ends the run, but there is no answer. "
                f'Use "complete", or a probability below {self.stop_threshold}.'
            )
        if stops or not (said.tasks or self._may_delegate(run)):
            plan = self._plan(Terminator(answer=said.answer))
            decision = Decision(plan=plan, confidence=sure, forced=not stops)
        elif not self._may_delegate(run):
            raise OutOfRoundsError
        else:
            tasks = said.tasks or [self._check(run, said.answer)]
            decision = self._next_batch(run, self._goals(run, tasks))
        return decision.model_copy(update={"notes": decision.notes | {"reply": o1.write(said)}})

    def _next_batch(self, run: Run, goals: Sequence[Goal]) -> Decision:
        budget = math.inf if self.round_budget_usd is None else self.round_budget_usd
        batch = scheduling.select_batch(goals, size=self.batch_size, budget_usd=budget)
        steps = [
            Assignment(
                goal.id,
                goal.worker,
                goal.task,
                goal.needs,
                goal.tools,
                capabilities=tuple(m for m in goal.modalities if m in _MEDIA),
                numbers={int(s.split()[-1]): s for s in goal.needs if s.split()[-1].isdecimal()},
                verifies=goal.verifies,
            )
            for goal in batch
        ]
        last = turns_left(run) <= 0
        decision = self._delegate(run, steps, finish=last)
        still_open = [goal.model_dump(mode="json") for goal in goals if goal not in batch]
        notes = decision.notes | {"open": still_open}
        return decision.model_copy(update={"notes": notes, "forced": last})

    def _goals(self, run: Run, tasks: Sequence[o1.Delegation]) -> list[Goal]:
        """The tasks as a checked dependency graph."""
        if len(tasks) > self.max_steps:
            raise PlanError(f"There are {len(tasks)} tasks. Use at most {self.max_steps}.")
        steps = finished_steps(run)
        first = max(steps, default=-1) + 1
        ids = [step_id(first + at) for at in range(len(tasks))]
        labels = [str(at) if task.id is None else task.id for at, task in enumerate(tasks)]
        if len(set(labels)) < len(labels):
            raise PlanError('Two tasks have the same "id". Give each its own, or leave ids out.')
        names = {result.step: result.step for result in steps.values()}
        names |= dict(zip(ids, ids, strict=True)) | dict(zip(labels, ids, strict=True))
        failed = {result.step for result in steps.values() if not result.usable}
        goals = []
        for step, label, task in zip(ids, labels, tasks, strict=True):
            for name in task.depends_on:
                if name not in names:
                    raise PlanError(
                        f"Task {label:.80} depends on an unknown task {name!r:.80}. "
                        f"{suggest(name, names)}"
                    )
            # A failed step has no result to read, and would block its own replacement.
            needs = dict.fromkeys(
                names[name] for name in task.depends_on if names[name] not in failed
            )
            goals.append(self._assign(run, task, f"Task {label:.80}", step, tuple(needs)))
        graph = scheduling.dependency_graph(goals)
        if not nx.is_directed_acyclic_graph(graph):
            cycle = ", ".join(f"{labels[ids.index(edge[0])]:.80}" for edge in nx.find_cycle(graph))
            raise PlanError(f"These tasks wait for each other in a cycle: {cycle}. Break it.")
        return goals

    def _assign(
        self, run: Run, task: o1.Delegation, title: str, step: str, needs: tuple[str, ...]
    ) -> Goal:
        """Give a task its backend and its tools."""
        text = task.task_instruction + (f"\nBackground: {task.context}" if task.context else "")
        pool = {worker.name: worker for worker in self._candidates(run, task, title)}
        read = len((text + as_text(run.input) + run.context).encode()) // BYTES_PER_TOKEN
        tokens = (read + len(needs) * self.expected_tokens, self.expected_tokens)
        costs = {name: scheduling.estimate_cost(w, run.workers, tokens) for name, w in pool.items()}
        cap = math.inf if self.round_budget_usd is None else self.round_budget_usd
        abilities = {n: self._strengths(w, task.tools) for n, w in pool.items() if costs[n] <= cap}
        if not abilities:
            raise PlanError(
                f"{title} would cost about ${min(costs.values()):.4f}, over the round's budget of "
                f"${cap:g}. Choose a cheaper worker."
            )
        name = scheduling.match_backend(
            task.modalities or ["text"],
            abilities,
            costs,
            self.latencies,
            cost_weight=self.cost_weight,
            latency_weight=self.latency_weight,
        )
        tools = task.tools
        if tools is None and (need := set(task.modalities) - {"text"}):
            held = {tool: self._tool_abilities(tool) for tool in pool[name].tools}
            tools = scheduling.cover_tools(need, held, tool_weight=self.tool_weight)
            if need.difference(*held.values()):
                # No tool's name covers some need, so add the tools whose names say nothing.
                tools += tuple(tool for tool, abilities in held.items() if not abilities)
        return Goal(
            id=step,
            task=text,
            worker=name,
            needs=needs,
            tools=tools and tuple(dict.fromkeys(tools)),
            modalities=task.modalities,
            cost_usd=costs[name],
            verifies=task.verify and self._offers(self.verifiers),
        )

    def _candidates(self, run: Run, task: o1.Delegation, title: str) -> list[WorkerInfo]:
        """The workers that pass the task's masks."""
        pool = {worker.name: worker for worker in run.workers}
        if task.model in pool:
            workers, who = [pool[task.model]], f"{task.model!r} does not have"
        elif task.model in (None, "", "auto"):
            workers, who = list(run.workers), "no one worker has"
        else:
            raise PlanError(
                f"{title} names an unknown worker {task.model!r:.80}. {suggest(task.model, pool)}"
            )
        wanted = set(task.tools or ())
        if not (equipped := [worker for worker in workers if wanted <= worker.tools.keys()]):
            lacking = wanted - (workers[0].tools.keys() if len(workers) == 1 else set())
            raise PlanError(
                f"{title} asks for tools that {who}: {', '.join(sorted(lacking)):.200}. "
                "Use only the tools listed beside a worker."
            )
        media = set(_MEDIA).intersection(task.modalities)
        able = [worker for worker in equipped if media <= self._abilities(worker, task.tools)]
        # A tool that the planner chose may handle media without its name saying so.
        if not (able or wanted):
            raise PlanError(
                f"{title} needs {' and '.join(sorted(media))}, which {who} a way to read. "
                "Choose another worker, or split the task."
            )
        return able or equipped

    def _abilities(self, worker: WorkerInfo, mask: Sequence[str] | None) -> set[str]:
        """What a worker can handle, itself or with the tools that it may use."""
        tools = worker.tools if mask is None else mask
        return {"text", *worker.capabilities}.union(*map(self._tool_abilities, tools))

    def _strengths(self, worker: WorkerInfo, mask: Sequence[str] | None) -> dict[str, float]:
        given = self.strengths.get(worker.name, {})
        return {modality: given.get(modality, 1.0) for modality in self._abilities(worker, mask)}

    def _widest(self, run: Run) -> set[str]:
        """The media of the worker that handles the most kinds."""
        return max((self._abilities(w, None) & set(_MEDIA) for w in run.workers), key=len)

    def _tool_abilities(self, tool: str) -> set[str]:
        return set(self.tool_modalities.get(tool) or scheduling.tool_abilities(tool))

    def _check(self, run: Run, answer: str) -> o1.Delegation:
        """The task that checks an answer whose stop probability is under the threshold."""
        evidence = [result.step for result in finished_steps(run).values() if result.usable]
        if evidence and self._offers(self.verifiers):
            criterion = f"The result shows that this answers the question: {answer}"
            return o1.Delegation(
                task_instruction=criterion, depends_on=(evidence[-1],), verify=True
            )
        task = f"Check this proposed answer, and correct it if it is wrong: {answer}"
        return o1.Delegation(task_instruction=task)

    def _rounds_left(self, run: Run) -> int:
        # A turn that only went on with open sub-goals had no reply, and is not a new round.
        used = sum("reply" in turn.decision.notes for turn in run.turns if turn.decision)
        return max(0, min(self.rounds - used, turns_left(run)))

    def _may_delegate(self, run: Run) -> bool:
        return not run.turns or self._rounds_left(run) > 0


def _open_goals(run: Run) -> list[Goal]:
    decision = run.turns[-1].decision if run.turns else None
    return [Goal(**goal) for goal in decision.notes.get("open", ())] if decision else []
