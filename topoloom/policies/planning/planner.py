"""The loop that every planner shares: ask, read, send errors back, and fall back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

from langchain_core.messages import convert_to_messages

from topoloom.engine import ask
from topoloom.errors import CallError, InputError, PlanError, suggest
from topoloom.nodes import (
    Node,
    Plan,
    SelfCall,
    Subtask,
    Terminator,
    Verifier,
    WorkerCall,
    as_json,
    literal,
    template,
)
from topoloom.policies.planning.steps import Assignment, finished_steps, instruction, tasks_of
from topoloom.policies.planning.text import excerpt, question_block
from topoloom.record import Decision, Run, Sample, WorkerInfo
from topoloom.workers import Worker

Message = dict[str, str]

MAX_REPEATED_CHARS = 8_000


class OutOfRoundsError(PlanError):
    """The planner asked for more work when it could only answer."""

    def __init__(self) -> None:
        super().__init__("No rounds are left. Give your best final answer from what you have.")


@dataclass(frozen=True)
class Planner(ABC):
    """A policy in which a language model writes the plan.

    `messages`, `grammar` and `read` are pure functions of the run so far, so a trainer can use
    them on any prefix of a record. `decide` joins them to the model.

    Attributes:
        planner: The model that plans.
        instructions: The system prompt, which explains the format.
        examples: Worked examples, shown after the instructions.
        rounds: How many plans may run for one question.
        max_steps: The most steps in one plan.
        retries: How often an invalid reply goes back to the planner with its error.
        constrained: Whether a local planner decodes under `grammar`.
        compact: Prompt with the workers' names and the question alone, for a trained planner.
        fallback: The worker that answers directly when no valid plan can be had. By default,
            the first in the pool that can read the run's attachments.
        routed: Leave the choice of workers to a router, for steps that name no tool.
        worker_prompt: The template of each step. `{task}` is the planner's text and `{results}`
            the earlier results that it may see; `{input}` and `{context}` are the run's.
        worker_prompts: Templates that replace `worker_prompt`, by worker name.
        splice: Replace `#2` in a task with the result of step 2, if the task reads that step.
        context_chars: How much of the run's context the planner sees.
        result_chars: How much of each result the planner sees.
        max_chars: The longest task or answer that the grammar allows.
    """

    name: ClassVar[str]

    planner: Worker
    _: KW_ONLY
    instructions: str = field(default="", repr=False)
    examples: Sequence[str] = field(default=(), repr=False)
    rounds: int = 1
    max_steps: int = 5
    retries: int = 2
    constrained: bool = True
    compact: bool = False
    fallback: str | None = None
    routed: bool = False
    worker_prompt: str = "The team's question: {input}\n\n{results}Your task: {task}"
    worker_prompts: Mapping[str, str] = field(default_factory=dict)
    splice: bool = False
    context_chars: int = 2_000
    result_chars: int = 4_000
    max_chars: int = 160

    def __post_init__(self) -> None:
        if not isinstance(self.planner, Worker):
            raise InputError("The planner must be a Worker. Pass Worker('planner', model).")
        if isinstance(self.examples, str):
            raise InputError("examples is one string. Pass a list, with one text for each example.")
        self._require(1, 1_000, "rounds", "max_chars")
        self._require(1, 64, "max_steps")
        self._require(0, 20, "retries")
        self._require(0, 10**9, "context_chars", "result_chars")
        for prompt in (self.worker_prompt, *self.worker_prompts.values()):
            used = set(template.fields(prompt))
            if "task" not in used or used - {"task", "results", "input", "context"}:
                raise InputError(
                    f"The worker prompt {prompt!r:.80} cannot be filled. It must hold {{task}}, "
                    "and may hold {results}, {input} and {context}. Double any other brace."
                )

    @property
    def settings(self) -> dict[str, Any]:
        """Every argument but the planner, as JSON-shaped data."""
        return {f.name: as_json(getattr(self, f.name)) for f in fields(self) if f.name != "planner"}

    @property
    def workers(self) -> tuple[Worker, ...]:
        """The policy's own workers, whose prices a budget needs."""
        return (self.planner,)

    @abstractmethod
    def messages(self, run: Run) -> list[Message]:
        """The prompt for the next decision."""

    @abstractmethod
    def grammar(self, run: Run) -> str:
        """An llguidance grammar of replies that `read` accepts."""

    @abstractmethod
    def read(self, run: Run, reply: str) -> Decision:
        """The decision that a reply stands for.

        Raises:
            PlanError: The reply is not valid. The message is written for the planner.
        """

    async def decide(self, run: Run) -> Decision:
        """Ask the planner until it gives a valid reply or its retries are spent."""
        self._check_pool(run)
        options: dict[str, Any] = {}
        if self.planner.is_local:
            options = {"logprobs": True, "grammar": self.grammar(run) if self.constrained else None}
        messages = prompt = self.messages(run)
        samples: list[Sample] = []
        told_to_answer = False
        # Being told to stop and answer does not use up a retry.
        while len(samples) <= self.retries + told_to_answer:
            sample = await self._sample(messages, options)
            try:
                if sample.error:
                    raise PlanError(sample.error)
                decision = self.read(run, sample.text)
            except PlanError as error:
                samples.append(sample.model_copy(update={"error": str(error)}))
                if isinstance(error, OutOfRoundsError):
                    if told_to_answer:
                        break
                    told_to_answer = True
                messages = [*prompt, *_correction(sample.text, error)]
            else:
                forced = decision.forced or told_to_answer
                return decision.model_copy(update={"samples": (*samples, sample), "forced": forced})
        return self._last_resort(run, told_to_answer).model_copy(update={"samples": tuple(samples)})

    async def _sample(self, messages: list[Message], options: Mapping[str, Any]) -> Sample:
        try:
            reply, problem = await ask(self.planner, convert_to_messages(messages), **options), None
        except CallError as error:
            # An empty or cut-off reply may come right when asked again. An outage will not.
            if error.reply is None:
                raise
            reply, problem = error.reply, str(error)
        tokens = reply.response_metadata if options else {}
        return Sample(
            messages=as_json(messages),
            text=as_json(str(reply.text)),
            error=problem,
            token_ids=tokens.get("token_ids", ()),
            logprobs=tokens.get("logprobs", ()),
        )

    def _last_resort(self, run: Run, out_of_rounds: bool) -> Decision:
        """The latest result if the planner would not stop, and otherwise one direct call."""
        usable = tuple(result.step for result in finished_steps(run).values() if result.usable)
        if out_of_rounds and usable:
            return Decision(plan=self._plan(Terminator(needs=usable[-1:])), forced=True)
        step = Assignment("fallback", self._fallback_worker(run), "", needs=usable)
        prompt = instruction("{results}{input}", step, tasks_of(run), splice=False)
        call = WorkerCall(
            id=step.id, worker=self._fallback_worker(run), instruction=prompt, needs=usable
        )
        plan = self._plan(call, Terminator(needs=(call.id,)))
        return Decision(plan=plan, fallback=True, forced=out_of_rounds)

    def _fallback_worker(self, run: Run) -> str:
        media = {file.modality for file in run.attachments}
        ablest = max(run.workers, key=lambda worker: len(media.intersection(worker.capabilities)))
        return self.fallback or ablest.name

    def _delegate(self, run: Run, steps: Sequence[Assignment], *, finish: bool) -> Decision:
        """Run these steps; with `finish`, the last one's result is the answer."""
        asked = {step.id: step.task for step in steps}
        tasks = tasks_of(run) | asked
        nodes: list[Node] = []
        for step in steps:
            is_check = step.verifies and step.needs
            nodes.append(_verifier(step, nodes) if is_check else self._node(step, tasks))
        ending = [Terminator(needs=(steps[-1].id,))] if finish else []
        return Decision(plan=self._plan(*nodes, *ending), notes={"tasks": asked})

    def _node(self, step: Assignment, tasks: Mapping[str, str]) -> Node:
        if step.worker is None:
            text = instruction("{results}{task}", step, tasks, splice=self.splice)
            return SelfCall(id=step.id, instruction=text, needs=step.needs)
        prompt = self.worker_prompts.get(step.worker, self.worker_prompt)
        text = instruction(prompt, step, tasks, splice=self.splice)
        if self.routed and not step.tools:
            return Subtask(
                id=step.id, instruction=text, needs=step.needs, capabilities=step.capabilities
            )
        return WorkerCall(
            id=step.id, worker=step.worker, instruction=text, needs=step.needs, tools=step.tools
        )

    def _offers(self, setting: bool | None) -> bool:
        """A compact prompt explains nothing, so by default it offers no extra kind of step."""
        return not self.compact if setting is None else setting

    def _steps_that_fit(self, *, markup_tokens: int, texts: float) -> int:
        """How many steps, each of this much markup and text, fit in the planner's output limit."""
        # Three characters a token is a cautious figure for prose. Room for one step is kept spare.
        step_tokens = markup_tokens + texts * self.max_chars / 3
        return max(1, min(self.max_steps, int(self.planner.max_output_tokens / step_tokens) - 1))

    def _plan(self, *nodes: Node) -> Plan:
        return Plan(name=self.name, nodes=nodes)

    def _opening(self, run: Run, roster: Sequence[str], *rules: str) -> list[Message]:
        """The system prompt, any conversation, then the pool, the bounds and the question."""
        if self.compact:
            question = question_block(run, 0).removeprefix("Question: ")
            return [
                {"role": "system", "content": f"Workers: {', '.join(roster)}"},
                *run.history,
                {"role": "user", "content": question},
            ]
        examples = (f"Example {n}\n{text}" for n, text in enumerate(self.examples, start=1))
        state = ["Workers:", *roster, *rules, question_block(run, self.context_chars)]
        return [
            {"role": "system", "content": "\n\n".join([self.instructions, *examples])},
            *run.history,
            {"role": "user", "content": "\n".join(state)},
        ]

    def _about(self, worker: WorkerInfo) -> str:
        """What follows a worker's name in the prompt."""
        facts = [" ".join(worker.description.split())]
        if worker.capabilities:
            facts.append(f"handles {', '.join(worker.capabilities)}")
        if worker.price:
            facts.append("${:g} in, ${:g} out per million tokens".format(*worker.price))
        about = "; ".join(filter(None, facts))
        return f" ({about})" if about and not self.compact else ""

    def _entry(self, worker: WorkerInfo) -> str:
        """A worker's name in the prompt, with its tools."""
        tools = f" [tools: {', '.join(worker.tools)}]" if worker.tools else ""
        return f"{worker.name}{self._about(worker)}{tools}"

    def _tool_notes(self, run: Run) -> list[str]:
        tools = {name: about for worker in run.workers for name, about in worker.tools.items()}
        notes = [
            f"{name}: {excerpt(' '.join(about.split()), 300)}" for name, about in tools.items()
        ]
        return ["Tools:", *notes] if notes else []

    def _check_pool(self, run: Run) -> None:
        names = [worker.name for worker in run.workers]
        if not names:
            raise InputError(f"The {self.name} planner has nobody to call. Give it some workers.")
        for name in filter(None, [self.fallback, *self.worker_prompts]):
            if name not in names:
                raise InputError(
                    f"fallback= or worker_prompts= names {name!r}, which is not in the pool. "
                    f"{suggest(name, names)}"
                )

    def _require(self, low: float, high: float, *settings: str) -> None:
        for setting in settings:
            value = getattr(self, setting)
            if not (isinstance(value, int | type(low)) and low <= value <= high):
                raise InputError(f"{setting} is {value!r}. Set it between {low:,} and {high:,}.")


def turns_left(run: Run) -> int:
    """How many more times the policy will be asked, after the decision that it is making."""
    return run.limits.max_turns - len(run.turns) - 1


def _verifier(step: Assignment, before: Sequence[Node]) -> Verifier:
    """A step of this plan is sent back once if it fails, though only by its first verifier."""
    assert step.worker is not None
    checked = step.needs[-1]
    open_to_it = {node.id for node in before if not isinstance(node, Verifier)}
    open_to_it -= {node.of for node in before if isinstance(node, Verifier)}
    return Verifier(
        id=step.id,
        worker=step.worker,
        instruction=literal(step.task),
        of=checked,
        retries=int(checked in open_to_it),
    )


def _correction(reply: str, error: PlanError) -> list[Message]:
    return [
        {"role": "assistant", "content": excerpt(reply, MAX_REPEATED_CHARS).strip() or "(nothing)"},
        {
            "role": "user",
            "content": f"That reply was not run. {error} Reply again, briefly.",
        },
    ]
