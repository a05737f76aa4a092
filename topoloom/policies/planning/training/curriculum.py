"""From tasks and a teacher to verified demonstrations, and to the tasks left for GRPO."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import HumanMessage, SystemMessage

from topoloom.engine import Policy, ask
from topoloom.errors import CallError, PlanError
from topoloom.evaluation.tasks import Task
from topoloom.nodes import Frozen
from topoloom.policies.planning import Planner
from topoloom.policies.planning.steps import self_calls
from topoloom.policies.planning.training.rollouts import Environment
from topoloom.record import Run, Sample
from topoloom.workers import Worker

REWRITER_ROLE = """\
The user sends a JSON object with a question and a variant number. Write that variant of the \
question: other words and another sentence structure, with every name and number kept, and exactly \
the same answer. Do not answer it or hint at the answer. Reply with the new question alone."""


class CuratedTask(Frozen):
    """One training task, and what the curriculum found out about it.

    Attributes:
        outcome: `solved` if the planner already gets it right, `taught` if a teacher's run does,
            and `hard` if the teacher got it wrong. `untried` if there was no teacher, a provider
            failed, or the student could not have made the teacher's run.
        run: The teacher's right run.
        rewritten: The task is a rewrite of another, which is kept only if it was `taught`.
    """

    task: Task
    outcome: Literal["solved", "taught", "hard", "untried"]
    run: Run | None = None
    rewritten: bool = False


@dataclass(frozen=True)
class ExpertState:
    """A point in an expert's run: the record so far, and its reply under the student's prompt."""

    task: Task
    run: Run
    sample: Sample


@dataclass(frozen=True)
class Curriculum:
    """Uno's curriculum and Orchestra-o1's task curation, which any of the recipes may use.

    Attributes:
        student: The planner before training, which probes each task.
        teachers: Tried in turn, until one's run verifies.
        stored: Earlier runs of a teacher, by their question and context.
    """

    env: Environment
    student: Planner
    teachers: Sequence[Policy]
    rewriter: Worker | None
    stored: dict[tuple[str, str], list[Run]]

    async def curate(self, task: Task) -> list[CuratedTask]:
        """The task itself, then those of its rewrites that a teacher gets right."""
        for _ in range(self.env.settings.probes):
            if self.env.is_right((await self.env.roll_out(self.student, task)).score):
                return [CuratedTask(task=task, outcome="solved")]
        rewrites = [await self._teach(rewrite) for rewrite in await self._rewrite(task)]
        kept = [r.model_copy(update={"rewritten": True}) for r in rewrites if r.outcome == "taught"]
        return [await self._teach(task), *kept]

    async def _teach(self, task: Task) -> CuratedTask:
        """The cheapest stored run that verifies, or else a new one by a teacher."""
        scores = []
        for run in sorted(self.stored.get((task.prompt, task.context), []), key=_cost):
            if demonstration(self.student, task, run):
                scores.append(await self.env.scorer.score_run(run, task))
                if self.env.is_right(scores[-1]):
                    return CuratedTask(task=task, outcome="taught", run=run)
        for teacher in self.teachers:
            rollout = await self.env.roll_out(teacher, task)
            if self.env.is_right(rollout.score):
                if not demonstration(self.student, task, rollout.run):
                    return CuratedTask(task=task, outcome="untried")
                return CuratedTask(task=task, outcome="taught", run=rollout.run)
            scores.append(rollout.score)
        tried = any(score is not None for score in scores)
        return CuratedTask(task=task, outcome="hard" if tried else "untried")

    async def _rewrite(self, seed: Task) -> list[Task]:
        if self.rewriter is None:
            return []
        questions: dict[str, None] = {}
        for variant in range(1, self.env.settings.rewrites + 1):
            case = json.dumps({"question": seed.question, "variant": variant}, ensure_ascii=False)
            try:
                reply = await ask(self.rewriter, [SystemMessage(REWRITER_ROLE), HumanMessage(case)])
            except CallError:
                continue
            questions[reply.text.strip()] = None
        return [
            seed.model_copy(update={"id": f"{seed.id}~{number}", "question": question})
            for number, question in enumerate(questions, 1)
            if question != seed.question and not _gives_away(seed, question)
        ]


def demonstration(student: Planner, task: Task, run: Run) -> list[ExpertState]:
    """Each reply in a teacher's run and its self-calls, as the student would be asked for it.

    Replies that were sent back as invalid are not among them. A run that the student could not
    have made, such as one of another method, gives nothing.
    """
    states = []
    for at, turn in enumerate(run.turns):
        if turn.decision and (reply := turn.decision.notes.get("reply")):
            so_far = run.model_copy(update={"turns": run.turns[:at]})
            try:
                text = student.read(so_far, reply).notes["reply"]
            except PlanError:
                return []
            sample = Sample(messages=tuple(student.messages(so_far)), text=text)
            states.append(ExpertState(task, so_far, sample))
        for child in self_calls(turn):
            states += demonstration(student, task, child)
    return states


def demonstrations(student: Planner, curated: Sequence[CuratedTask]) -> list[list[ExpertState]]:
    """The states of each verified run that the student could have made."""
    runs = (demonstration(student, each.task, each.run) for each in curated if each.run)
    return list(filter(None, runs))


def rl_tasks(curated: Sequence[CuratedTask], *, hard_only: bool) -> list[Task]:
    """The tasks for GRPO: all that are not yet solved, or Uno's pool of the teacher's failures."""
    hard = [each.task for each in curated if each.outcome == "hard"]
    unsolved = [each.task for each in curated if each.outcome != "solved"]
    return hard if hard_only and hard else unsolved


def _gives_away(seed: Task, question: str) -> bool:
    """Whether a rewritten question holds the answer, when the original did not."""
    answer = f" {seed.answer} ".casefold()
    return answer in _spaced(question) and answer not in _spaced(seed.question)


def _spaced(text: str) -> str:
    return f" {' '.join(word.strip('.,;:?!()') for word in text.casefold().split())} "


def _cost(run: Run) -> float:
    return run.cost_usd
