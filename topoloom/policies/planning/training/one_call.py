"""The default teacher: pass the question to one worker, and return its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from topoloom.evaluation.answers import AnswerKind, extract, listed_choices
from topoloom.nodes import Plan, Terminator, as_text
from topoloom.policies.planning import Planner
from topoloom.policies.planning.training.recipe import Recipe
from topoloom.record import Decision, Run
from topoloom.workers import Worker

TASK = "Answer the question."


@dataclass(frozen=True)
class OneCall:
    """A policy that asks `worker`, in the format of `student`."""

    student: Planner
    recipe: type[Recipe]
    worker: str
    kind: AnswerKind

    async def decide(self, run: Run) -> Decision:
        if not run.turns:
            pool = [worker.name for worker in run.workers]
            return self.student.read(run, self.recipe.delegation(pool, self.worker, TASK))
        said = "".join(as_text(result.output) for result in run.results if result.usable)
        answer = extract(said, self.kind, listed_choices(as_text(run.input)))
        if not answer:
            return Decision(plan=Plan(nodes=(Terminator(answer=""),)))
        return self.student.read(run, self.recipe.conclusion(answer))


def cheapest_first(
    student: Planner, recipe: type[Recipe], workers: Sequence[Worker], kind: AnswerKind
) -> list[OneCall]:
    """One teacher for each worker. Tried in turn, they teach the cheapest call that is right."""
    by_price = sorted(workers, key=lambda worker: sum(worker.price or (inf,)))
    return [OneCall(student, recipe, worker.name, kind) for worker in by_price]
