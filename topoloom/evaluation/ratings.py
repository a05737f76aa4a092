"""Rated runs as tasks, for `score` and `optimize`."""

from topoloom.evaluation.tasks import Task
from topoloom.nodes import as_text
from topoloom.record import Run

# A run's own answer counts as right if its rating is above this.
GOOD = 0.5


def task_of(run: Run) -> Task | None:
    """None if the right answer is not known: the run has no rating, or a poor one and no answer."""
    if run.rating is None:
        return None
    own = run.answer if run.rating.score > GOOD else None
    answer = own if run.rating.answer is None else run.rating.answer
    if answer is None:
        return None
    return Task(id=run.id, question=as_text(run.input), answer=as_text(answer), context=run.context)
