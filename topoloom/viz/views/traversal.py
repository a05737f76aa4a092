"""Ways of reading a run that the views share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from topoloom.record import Run, StepKey, StepResult, Turn
from topoloom.record.topology_trace import Address
from topoloom.viz.style import outcome

# A fan-out with more items than this is drawn as one stack.
MAX_UNFOLDED_ITEMS = 5


def by_step(turn: Turn) -> dict[str, list[StepResult]]:
    """Each step's results. A step that was not reached has none."""
    results = defaultdict(list)
    for result in turn.results:
        results[result.step].append(result)
    return results


def by_item(results: Iterable[StepResult]) -> dict[int | None, list[StepResult]]:
    """One step's attempts for each item of its fan-out, or under None if it has no items."""
    items: dict[int | None, list[StepResult]] = defaultdict(list)
    for result in results:
        items[result.key.item].append(result)
    if len(items) > 1:
        items.pop(None, None)  # the fan-out's own result, which only gathers the items'
    return items


def statuses(turn: Turn) -> dict[StepKey, str]:
    """What to call each result. A draft that was done, and that a verifier failed, is refused."""
    nodes = turn.plan.by_id
    refused = {
        read
        for result in turn.results
        if result.verdict and not result.verdict.passed
        for read in result.reads
        if read.step == getattr(nodes.get(result.step), "of", None)
    }
    return {
        result.key: "draft refused"
        if outcome(result) == "done" and result.key._replace(item=None) in refused
        else outcome(result)
        for result in turn.results
    }


def shows_decision(turn: Turn) -> bool:
    """Whether a planner or router decided the turn. A graph written in code decides nothing."""
    decision = turn.decision
    return decision is None or bool(turn.calls or decision.samples or decision.choices)


def decision_address(path: Address, turn: int) -> Address:
    return (*path, StepKey(turn, ""))


def decision_ended(turn: Turn) -> float:
    return max([turn.decided, *(call.ended for call in turn.calls)])


def runs_within(run: Run, path: Address = ()) -> Iterator[tuple[Address, Run]]:
    """A run and its child runs at every depth, each with the address of its step."""
    yield path, run
    for result in run.results:
        if result.child:
            yield from runs_within(result.child, (*path, result.key))


def nesting_depth(run: Run, room: int) -> int:
    """How many levels of child runs fit in `room` steps. A folded fan-out counts as one."""
    levels, runs = -1, [run]
    while runs:
        shown = [result for each in runs for result in _unfolded(each)]
        room -= sum(bool(result.worker or result.child) for result in shown)
        if room < 0:
            break
        levels += 1
        runs = [result.child for result in shown if result.child]
    return max(levels, 0)


def _unfolded(run: Run) -> list[StepResult]:
    """The last attempt of each step and item that is drawn by itself."""
    last = {result.key._replace(attempt=1): result for result in run.results}
    items = Counter((key.turn, key.step) for key in last if key.item is not None)
    return [
        result
        for key, result in last.items()
        if key.item is None or items[key.turn, key.step] <= MAX_UNFOLDED_ITEMS
    ]
