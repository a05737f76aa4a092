"""A run that has not ended, as people are shown it: its steps working up to now, or dead."""

import time

from topoloom.engine.stores.summaries import DEAD
from topoloom.record import Call, Run, StepResult, Turn

_WHY = "Its process stopped before it did. Run it again, with the same run id, to carry on."


def as_it_stands(run: Run, *, dead: bool) -> Run:
    """A copy for showing alone, since no record may have the status `dead`."""
    if run.status != "running":
        return run
    now = time.time()

    def calls(made: tuple[Call, ...]) -> tuple[Call, ...]:
        lost = {"status": "lost"}
        return tuple(
            c.model_copy(update=lost) if dead and c.status == "running" else c for c in made
        )

    def in_result(result: StepResult) -> StepResult:
        child = result.child and as_it_stands(result.child, dead=dead)
        changes: dict[str, object] = {"calls": calls(result.calls), "child": child}
        if result.status == "running":
            changes |= {"status": DEAD} if dead else {"ended": now}
        return result.model_copy(update=changes)

    def in_turn(turn: Turn) -> Turn:
        results = tuple(map(in_result, turn.results))
        return turn.model_copy(update={"calls": calls(turn.calls), "results": results})

    ending = {"status": DEAD, "error": _WHY} if dead else {}
    return run.model_copy(update={"turns": tuple(map(in_turn, run.turns)), **ending})
