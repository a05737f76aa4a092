"""The Uno policy: answer directly, or plan, route, observe, verify and repair."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from topoloom.errors import PlanError, suggest
from topoloom.nodes import Terminator
from topoloom.policies.planning.planner import Message, OutOfRoundsError, Planner, turns_left
from topoloom.policies.planning.steps import Assignment, finished_steps, step_id, tasks_of
from topoloom.policies.planning.text import excerpt, outcome, packaged, packaged_examples
from topoloom.policies.uno import reply as uno
from topoloom.policies.uno.tags import element
from topoloom.record import Decision, Run
from topoloom.record.run import FAILED

_REASON = "\nWork through it step by step, then state the result."
_VERIFY = (
    "The skill verify checks the one subtask in its depends_on, by the test that its route states. "
    "A subtask of the same round that fails is done once more."
)


@dataclass(frozen=True, kw_only=True)
class Uno(Planner):
    """Answers an easy question itself, and routes the parts of a hard one.

    Each run is labelled `lazy` (no routes), `oneshot` (one round), `continuation` (later rounds
    build on earlier ones) or `repair` (a later round redoes a subtask).

    Attributes:
        max_steps: The most routes in a run, over all its rounds.
        observe: Show the planner the results, to verify them and write the answer. Without
            this, the result of the first plan's last subtask is the answer.
        verifiers: Offer the skill `verify`, whose route is a `Verifier`. By default it is
            offered, unless the prompt is compact.
    """

    name: ClassVar[str] = "uno"

    instructions: str = field(default=packaged(__package__, "instructions.txt"), repr=False)
    examples: Sequence[str] = field(default=packaged_examples(__package__), repr=False)
    rounds: int = 3
    max_steps: int = 8
    observe: bool = True
    verifiers: bool | None = None

    def messages(self, run: Run) -> list[Message]:
        skills = self._skills(run)
        roster = [f"{w.name}{self._about(w)} [{', '.join(skills[w.name])}]" for w in run.workers]
        bounds = f"Use at most {self.rounds} rounds and {self.max_steps} routes in all."
        checking = [_VERIFY] if self._offers(self.verifiers) else []
        messages = self._opening(run, roster, *self._tool_notes(run), *checking, bounds)
        steps, tasks = finished_steps(run), tasks_of(run)
        for at, turn in enumerate(run.turns):
            results = {step: result for step, result in steps.items() if result.key.turn == at}
            # A plan that the user supplied has no reply, so its subtasks are listed in its place.
            said = (turn.decision and turn.decision.notes.get("reply")) or "\n".join(
                element("subtask", tasks[result.step], id=step) for step, result in results.items()
            )
            seen = "\n".join(
                element("obs", excerpt(outcome(result), self.result_chars), subtask=step)
                for step, result in results.items()
            )
            messages += [{"role": "assistant", "content": said}, {"role": "user", "content": seen}]
        return messages

    def grammar(self, run: Run) -> str:
        fitting = self._steps_that_fit(markup_tokens=50, texts=1.4)
        return uno.grammar(
            self._skills(run),
            round=len(run.turns) + 1,
            known=sorted(finished_steps(run))[-self.max_steps :],
            max_routes=min(self._routes_left(run), fitting),
            max_chars=self.max_chars,
        )

    def read(self, run: Run, reply: str) -> Decision:
        said = uno.parse(reply)
        steps = finished_steps(run)
        for target in said.verify.target if said.verify else ():
            if target not in steps:
                raise PlanError(
                    f"<verify> targets subtask {target}, which has not run. Fix its id."
                )
        decision = self._route(run, said) if said.answer is None else self._answer(run, said)
        notes = decision.notes | {"reply": uno.write(said, len(run.turns) + 1)}
        return decision.model_copy(update={"label": _label(run, said), "notes": notes})

    def _answer(self, run: Run, said: uno.UnoAction) -> Decision:
        doubted = said.verify is not None and not said.verify.passed
        if doubted and self._routes_left(run):
            raise PlanError(
                'After status="repair_needed" comes a new plan, not an answer. Add one.'
            )
        ending = Terminator(answer=said.answer)
        if self.splice and (reference := re.fullmatch(r"#(\d{1,9})", said.answer or "")):
            result = finished_steps(run).get(int(reference[1]))
            ending = Terminator(needs=(result.step,)) if result and result.usable else ending
        return Decision(plan=self._plan(ending), forced=doubted)

    def _route(self, run: Run, said: uno.UnoAction) -> Decision:
        if not (left := self._routes_left(run)):
            raise OutOfRoundsError
        if len(said.routes) > left:
            raise PlanError(f"The plan has {len(said.routes)} routes. Use at most {left}.")
        steps, skills = finished_steps(run), self._skills(run)
        ids = {step: result.step for step, result in steps.items()}
        failed = {step for step, result in steps.items() if not result.usable}
        tools, assignments = {worker.name: worker.tools for worker in run.workers}, []
        for route in said.routes:
            _check_route(route, skills, ids)
            ids[route.id] = step_id(route.id)
            is_tool = route.skill in tools[route.model]
            assignments.append(
                Assignment(
                    ids[route.id],
                    route.model,
                    route.query + (_REASON if route.skill == "reason" else ""),
                    # A failed step has no result to read, and would block its own repair.
                    needs=tuple(ids[step] for step in route.depends_on if step not in failed),
                    tools=(route.skill,) if is_tool else (),
                    numbers=ids,
                    verifies=route.skill == "verify" and not is_tool,
                )
            )
        unseen = self.observe and turns_left(run) <= 0
        decision = self._delegate(run, assignments, finish=unseen or not self.observe)
        return decision.model_copy(update={"forced": unseen})

    def _routes_left(self, run: Run) -> int:
        if run.turns and (len(run.turns) >= self.rounds or turns_left(run) <= 0):
            return 0
        return max(0, self.max_steps - len(finished_steps(run)))

    def _last_resort(self, run: Run, out_of_rounds: bool) -> Decision:
        label = run.label or "oneshot"
        return super()._last_resort(run, out_of_rounds).model_copy(update={"label": label})

    def _skills(self, run: Run) -> dict[str, list[str]]:
        own = ["direct_answer", "reason", *["verify"] * self._offers(self.verifiers)]
        return {worker.name: [*dict.fromkeys([*own, *worker.tools])] for worker in run.workers}


def _check_route(
    route: uno.Route, skills: Mapping[str, Sequence[str]], earlier: Mapping[int, str]
) -> None:
    if route.id in earlier:
        raise PlanError(f"Subtask id {route.id} is taken. Count on from {max(earlier) + 1}.")
    for step in route.depends_on:
        if step not in earlier:
            raise PlanError(
                f"Subtask {route.id} depends on {step}, which is not an earlier subtask; a forward "
                "dependency could form a cycle. Depend only on subtasks that come before it."
            )
    if route.model not in skills:
        raise PlanError(
            f"Subtask {route.id} names an unknown worker {route.model!r:.80}. "
            f"{suggest(route.model, skills)}"
        )
    if route.skill not in skills[route.model]:
        raise PlanError(
            f"Subtask {route.id} pairs {route.model!r} with the skill {route.skill!r:.80}, which "
            f"it does not have. Its skills are: {', '.join(skills[route.model])}."
        )


def _label(run: Run, said: uno.UnoAction) -> str:
    """The run's mode, once this reply is part of it."""
    if not run.turns:
        return "oneshot" if said.routes else "lazy"
    if not said.routes or run.label == "repair":
        return run.label or "oneshot"
    # Planners also write `repair_needed` when they only need another round. It counts as a repair
    # if a step failed, or if no new route reads one of its targets.
    built_on = {step for route in said.routes for step in route.depends_on}
    set_aside = set(said.verify.target if said.verify else ()) - built_on
    failed = any(result.status in (*FAILED, "unverified") for result in run.turns[-1].results)
    return "repair" if set_aside or failed else "continuation"
