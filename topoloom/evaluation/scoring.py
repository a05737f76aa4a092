"""Running a policy on a task with live workers, and scoring its answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Unpack

from topoloom.engine import OverBudget, Policy, RunOptions, Team
from topoloom.engine.program import policy_program
from topoloom.errors import CallError
from topoloom.evaluation.metrics import Metric
from topoloom.evaluation.tasks import Task
from topoloom.nodes import as_text
from topoloom.record import Run, StepResult
from topoloom.workers import Worker


@dataclass(frozen=True)
class LiveScorer:
    """Scores runs from 0 to 1. None means no score, since a provider or the judge failed.

    Such a failure says nothing about the policy, so a trainer leaves the run out.

    Attributes:
        outage: Gives the error of a provider that failed in a run, or None.
        has_answer: Whether a run ended with an answer to score. Any other run scores 0.
    """

    metric: Metric
    outage: Callable[[Run], str | None]
    has_answer: Callable[[Run], bool]

    async def run(
        self, policy: Policy, workers: Iterable[Worker], task: Task, **options: Unpack[RunOptions]
    ) -> tuple[Run, float | None]:
        """One run of the task, and its score.

        Raises:
            OverBudget: The money ran out, so the caller's whole job has to stop.
        """
        options["context"] = task.context
        run = await Team(policy_program(policy, workers)).arun(task.prompt, **options)
        if run.status == "over_budget":
            raise OverBudget(run.error)
        return run, await self.score_run(run, task)

    async def score_run(self, run: Run, task: Task) -> float | None:
        if self.outage(run):
            return None
        return await self.score_answer(run.answer, task) if self.has_answer(run) else 0.0

    async def score_answer(self, answer: object, task: Task) -> float | None:
        try:
            return await self.metric.score(as_text(answer), task)
        except CallError:
            return None

    def why_unscored(self, run: Run) -> str:
        """The cause, for a run that got no score."""
        return self.outage(run) or "The judge gave no ruling. Check that it works."


def was_billed(result: StepResult) -> bool:
    """Whether the step's last call was paid for, even if its reply was empty or unusable."""
    return any(call.input_tokens and not call.estimated for call in result.calls[-1:])
