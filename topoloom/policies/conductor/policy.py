"""The Conductor policy: plan, run, and then accept the answer or plan again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from topoloom.errors import PlanError
from topoloom.nodes import Terminator
from topoloom.policies.conductor import reply as lists
from topoloom.policies.planning.planner import Message, Planner, turns_left
from topoloom.policies.planning.steps import Assignment, finished_steps, step_id
from topoloom.policies.planning.text import excerpt, outcome, packaged, packaged_examples
from topoloom.record import Decision, Run, StepResult, Turn


@dataclass(frozen=True, kw_only=True)
class Conductor(Planner):
    """Plans as three lists. The last step's result is the answer.

    Attributes:
        rounds: After each round but the last, the planner accepts the answer or revises its plan.
        recursion: Let the planner name itself, as `"self"`, down to the run's `max_depth`.
            By default it may, unless the prompt is compact.
    """

    name: ClassVar[str] = "conductor"

    instructions: str = field(default=packaged(__package__, "instructions.txt"), repr=False)
    examples: Sequence[str] = field(default=packaged_examples(__package__), repr=False)
    rounds: int = 2
    recursion: bool | None = None

    def messages(self, run: Run) -> list[Message]:
        roster = [f"{at} {self._entry(worker)}" for at, worker in enumerate(run.workers)]
        if self._may_recurse(run):
            about = " (you, planning afresh for a smaller question that stands alone)"
            roster.append('"self"' if self.compact else f'"self"{about}')
        messages = self._opening(run, roster, f"Use at most {self.max_steps} steps.")
        for turn in run.turns:
            messages += self._review(turn)
        return messages

    def grammar(self, run: Run) -> str:
        return lists.grammar(
            len(run.workers),
            max_steps=self._steps_that_fit(markup_tokens=12, texts=1),
            max_chars=self.max_chars,
            may_recurse=self._may_recurse(run),
            tight=self.compact,
            may_accept=_standing_answer(run) is not None,
        )

    def read(self, run: Run, reply: str) -> Decision:
        steps = lists.parse(reply)
        decision = self._run(run, steps) if steps else self._accept(run)
        return decision.model_copy(update={"notes": decision.notes | {"reply": self.write(steps)}})

    def write(self, steps: Sequence[lists.WorkflowStep]) -> str:
        """The steps as a reply that `grammar` allows. No steps accept the standing answer."""
        return lists.write(steps, tight=self.compact)

    def _accept(self, run: Run) -> Decision:
        if (answer := _standing_answer(run)) is None:
            raise PlanError("The lists are empty, but there is no answer to accept. Plan a step.")
        return Decision(plan=self._plan(Terminator(needs=(answer.step,))))

    def _run(self, run: Run, steps: Sequence[lists.WorkflowStep]) -> Decision:
        if len(steps) > self.max_steps:
            raise PlanError(f"The plan has {len(steps)} steps. Use at most {self.max_steps}.")
        first = max(finished_steps(run), default=-1) + 1
        ids = {at: step_id(first + at) for at in range(len(steps))}
        last_round = [r.step for r in _results(run.turns[-1]) if r.usable] if run.turns else []
        assignments = []
        for at, step in enumerate(steps):
            if step.access == "all":
                needs = (*last_round, *(ids[earlier] for earlier in range(at)))
            else:
                needs = tuple(ids[earlier] for earlier in step.access)
            worker = self._worker(run, at, step)
            assignments.append(Assignment(ids[at], worker, step.subtask, needs, numbers=ids))
        too_deep = not self._may_recurse(run) and any(step.model == "self" for step in steps)
        last = too_deep or len(run.turns) + 1 >= self.rounds or turns_left(run) <= 0
        return self._delegate(run, assignments, finish=last).model_copy(update={"forced": too_deep})

    def _worker(self, run: Run, at: int, step: lists.WorkflowStep) -> str | None:
        if step.model == "self" and self._offers(self.recursion):
            # At the depth limit a worker takes the step, so that the run still has an answer.
            return None if self._may_recurse(run) else self._fallback_worker(run)
        if step.model == "self" or step.model >= len(run.workers):
            raise PlanError(
                f"Step {at} names an unknown worker {step.model!r}. "
                f"Use a number from 0 to {len(run.workers) - 1}."
            )
        return run.workers[step.model].name

    def _may_recurse(self, run: Run) -> bool:
        return self._offers(self.recursion) and run.depth < run.limits.max_depth

    def _review(self, turn: Turn) -> list[Message]:
        """One earlier round: the plan, and its answer or what went wrong."""
        results = _results(turn)
        if turn.decision is None or not results:
            return []
        if results[-1].usable:
            report = (
                f"The answer: {excerpt(outcome(results[-1]), self.result_chars)}\n"
                "Accept it with three empty lists, or write a new plan."
            )
        else:
            failures = (f"{r.worker or r.step}: {outcome(r)}" for r in results if not r.usable)
            errors = excerpt("\n".join(failures), self.result_chars)
            report = f"The plan gave no answer.\n{errors}\nWrite a new plan."
        reply = turn.decision.notes.get("reply")
        # Reformatted, since a teacher's reply may be spaced differently from this planner's.
        said = self.write(lists.parse(reply)) if reply else "(A plan that was not yours ran.)"
        return [{"role": "assistant", "content": said}, {"role": "user", "content": report}]


def _results(turn: Turn) -> list[StepResult]:
    """Each step's last result, in the plan's order."""
    return list({r.step: r for r in turn.results if r.key.item is None}.values())


def _standing_answer(run: Run) -> StepResult | None:
    """The last round's answer, which the planner may accept. None if it gave none."""
    results = _results(run.turns[-1]) if run.turns else []
    return results[-1] if results and results[-1].usable else None
