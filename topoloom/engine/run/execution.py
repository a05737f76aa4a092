"""One plan as both schedules run it: when a step runs, is skipped, or runs again."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from topoloom.engine.calls import faults
from topoloom.engine.journal.entries import Settled, planner_key
from topoloom.engine.run import branches, votes
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Outcome
from topoloom.engine.run.prompts import Given
from topoloom.engine.run.step import attempt
from topoloom.errors import InputError
from topoloom.loops import gather
from topoloom.nodes import Condition, Either, Node, Pick, Subtask, Terminator, WorkerCall
from topoloom.nodes.fields import look_up
from topoloom.nodes.structure import Structure, makers, redo_target
from topoloom.record import Choice, StepKey, StepResult
from topoloom.record.run import FAILED, SETTLED


class Feedback(NamedTuple):
    """Why a verifier sent its loop back. It is `about` the checked step, and `redo`."""

    text: str = ""
    about: frozenset[str] = frozenset()


_NO_FEEDBACK, _NOTHING_GIVEN = Feedback(), Given()
_HANDS_ON = ("finish", "either", "pick")


class Execution:
    """One plan as it runs, in one turn.

    A scheduler calls `settle` once for each step, in any order. Retries happen inside the
    verifier's `settle`, so a scheduler sees no cycle.

    Attributes:
        latest: Each step's newest result, or None while what it waits for is unfinished.
    """

    def __init__(self, context: Context, turn: int, structure: Structure) -> None:
        self.context, self.turn, self.structure = context.at(planner_key(turn)), turn, structure
        self.latest: dict[str, StepResult | None] = dict.fromkeys(structure.nodes)
        for node in structure.nodes.values() if turn else ():
            for step in set(node.parents) - self.latest.keys():
                self.latest[step] = context.log.last_result(step, before_turn=turn)
        self._settled = {step: asyncio.Event() for step in structure.nodes}
        self._attempts: Counter[str] = Counter()
        # For each result, the unverified results that it rests on.
        self._doubts: dict[StepKey, frozenset[StepKey]] = {}
        self._doubted = any(each and each.status == "unverified" for each in self.latest.values())
        self._final_step = self._find_final_step()

    async def wait_for_inputs(self, step: str) -> None:
        for parent in self.structure.waits[step]:
            await self._settled[parent].wait()

    async def settle(self, step: str, feedback: Feedback = _NO_FEEDBACK) -> StepResult | None:
        """Wait for a step's inputs, run it, and if it is a verifier, run its loop to the end."""
        node, settled = self.structure.nodes[step], self._settled[step]
        await self.wait_for_inputs(step)
        tries_left = node.retries if node.kind == "verify" else 0
        result = await self._attempt(node, feedback, last_try=not tries_left)
        while result and result.status == "done" and result.verdict and not result.verdict.passed:
            body, tries_left = self.structure.loops[step], tries_left - 1
            assert node.kind == "verify"
            nodes = self.structure.nodes
            about = makers(nodes, node.of) | {redo_target(nodes, node)}
            feedback = Feedback(result.verdict.feedback, frozenset(about))
            self._settled |= {member: asyncio.Event() for member in body}
            await gather(self.settle(member, feedback) for member in body)
            result = await self._attempt(node, feedback, last_try=not tries_left)
        self.latest[step] = result
        settled.set()
        return result

    def inputs_of(self, step: str) -> dict[str, Any]:
        """The usable results that a step reads, as they stand."""
        results = ((each, self.latest.get(each)) for each in self.structure.nodes[step].inputs)
        return {each: result.output for each, result in results if result and result.usable}

    def leave_unfinished(self, step: str) -> None:
        """Tell those who wait for a step that it will not run now."""
        self._settled[step].set()

    def was_reached(self, step: str) -> bool:
        """Whether a step's first attempt got as far as a result."""
        return StepKey(self.turn, step) in self.context.log.results

    async def _attempt(self, node: Node, feedback: Feedback, last_try: bool) -> StepResult | None:
        self._attempts[node.id] += 1
        key = StepKey(self.turn, node.id, None, self._attempts[node.id])
        read: dict[str, StepResult] = {}
        for step in (*node.parents, *self.structure.gates[node.id].values()):
            parent = self.latest.get(step)
            if parent is None or parent.status not in SETTLED:
                return None
            read[step] = parent
        context = self.context.at(key, node.id == self._final_step)
        if key in context.log.final:
            result = context.log.results[key]
        elif outcome := self._without_a_worker(node, read):
            now, reads = time.time(), tuple(parent.key for parent in read.values())
            result = outcome.as_result(key, reads, "", now, now)
            await context.journal.write(Settled(path=context.path, result=result))
        else:
            assert node.kind != "finish" and node.kind != "either" and node.kind != "pick"
            given, last = _NOTHING_GIVEN, self.latest[node.id]
            if feedback.text:
                given = Given(feedback.text, node.id in feedback.about, last and last.output)
            result = await attempt(context, node, read, given, last_try=last_try)
        self._note_doubts(node, result, read)
        return result

    def _without_a_worker(self, node: Node, read: Mapping[str, StepResult]) -> Outcome | None:
        """The result of a step that is skipped or blocked, or that only hands one on."""
        if node.when and (held_back := self._held_back(node.when, read)):
            return held_back
        if node.kind not in _HANDS_ON and all(r.status == "done" for r in read.values()):
            return None
        handled = branches.handled(node.when, read)
        failures = {
            step: cause
            for step in node.inputs
            for cause in self._failures(node, step, read)
            if cause.step not in handled
        }
        if isinstance(node, Terminator):
            return self._finish(node, read, failures)
        if isinstance(node, Either):
            good = [step for step in node.needs if read[step].usable and step not in failures]
            # As in a vote, a draft that no verifier passed counts only if there is nothing else.
            for step in sorted(good, key=lambda each: bool(self._doubts_through(node, each, read))):
                return Outcome("done", read[step].output, choice=Choice(chosen=(step,)))
        if failures:
            return _blocked_by(next(iter(failures.values())))
        if not all(read[step].usable for step in node.subjects):
            return Outcome("skipped")
        if node.inputs and not handled and not any(read[step].usable for step in node.inputs):
            return Outcome("skipped")
        if isinstance(node, Pick):
            whole = read[node.of].output if node.of else self.context.log.header.input
            try:
                return Outcome("done", look_up(node.of or "input", whole, node.path))
            except InputError as error:
                return Outcome("failed", error=str(error))
        return Outcome("skipped") if isinstance(node, Either) else None

    def _held_back(self, when: Condition, read: Mapping[str, StepResult]) -> Outcome | None:
        try:
            holds = branches.evaluate(self.context, when, read)
        except Exception as error:
            why = str(error) if isinstance(error, InputError) else faults.describe(error)
            return Outcome("failed", error=f"Its condition could not be tested. {why}")
        if isinstance(holds, StepResult):
            return _blocked_by(holds)
        return None if holds else Outcome("skipped")

    def _failures(
        self, node: Node, step: str, read: Mapping[str, StepResult]
    ) -> Iterator[StepResult]:
        """The failure of an input or, if it is a draft, of the verifier that should rule on it."""
        gate = self.structure.gates[node.id].get(step)
        if read[step].status in FAILED:
            yield read[step]
        elif gate and read[step].usable and read[gate].status in FAILED:
            yield read[gate]

    def _finish(
        self, node: Terminator, read: Mapping[str, StepResult], failures: Mapping[str, StepResult]
    ) -> Outcome:
        if not node.needs:
            return Outcome("done", node.answer)
        try:
            ballots = list(self._ballots(node, read, failures))
            # A draft that no verifier passed counts only if there is nothing else.
            trusted = [b for b in ballots if not self._doubts_through(node, b.step, read)]
            key = self.context.program.functions[node.key] if node.key else None
            won = votes.winner(trusted, key) or votes.winner(ballots, key)
        except Exception as error:
            return Outcome("failed", error=f"The vote failed. {faults.describe(error)}")
        if won is None and len(node.needs) == 1 and not node.vote and not node.key and ballots:
            won = ballots[0]
        if won is not None:
            doubted = self._doubts_through(node, won.step, read)
            return Outcome("unverified" if doubted else "done", won.output)
        if failures:
            return _blocked_by(next(iter(failures.values())))
        if ballots:
            return Outcome("failed", error="No result cast a vote. Check the vote's key.")
        return Outcome("skipped")

    def _ballots(
        self, node: Terminator, read: Mapping[str, StepResult], failures: Mapping[str, StepResult]
    ) -> Iterator[votes.Ballot]:
        results = self.context.log.results
        for step, weight in zip(node.needs, node.weights or [1.0] * len(node.needs), strict=True):
            result = read[step]
            counted = result.usable and step not in failures
            cast = [result.output] if counted else []
            if node.vote and counted and isinstance(result.output, list):
                cast = result.output
            elif node.vote and result.status == "failed":
                items = sorted(
                    k for k in results if k.item is not None and k._replace(item=None) == result.key
                )
                cast = [results[key].output for key in items if results[key].usable]
            for output in cast:
                keyed = node.key and self.context.typed(step, output, one_item=node.vote)
                yield votes.Ballot(step, output, keyed, weight)

    def _doubts_through(
        self, node: Node, step: str, read: Mapping[str, StepResult]
    ) -> frozenset[StepKey]:
        """The doubts that `node` takes on from `step`, less any that it is there to mend."""
        gate = self.structure.gates[node.id].get(step, step)
        doubts = self._doubts_of(read[step]) | self._doubts_of(read[gate])
        for mended in branches.handled(node.when, read) if doubts else ():
            doubts -= self._doubts_of(read[mended])
        return doubts

    def _doubts_of(self, result: StepResult) -> frozenset[StepKey]:
        own = frozenset([result.key] if result.status == "unverified" else [])
        return own | self._doubts.get(result.key, frozenset())

    def _note_doubts(self, node: Node, result: StepResult, read: Mapping[str, StepResult]) -> None:
        if result.status == "unverified":
            self._doubted = True
        if result.usable and self._doubted:
            used = result.choice.chosen if node.kind == "either" and result.choice else node.inputs
            inherited = (self._doubts_through(node, s, read) for s in used if read[s].usable)
            if doubts := frozenset().union(*inherited):
                self._doubts[result.key] = doubts

    def _find_final_step(self) -> str | None:
        """The step whose reply will be the top run's answer, unchanged and unchecked."""
        end = self.context.log.decisions[self.turn].decision.plan.terminator
        if self.context.path or not end or len(end.parents) != 1 or self.structure.gates[end.id]:
            return None
        node = self.structure.nodes.get(end.parents[0])
        if not isinstance(node, WorkerCall | Subtask) or node.over or node.output or node.approve:
            return None
        return node.id


def _blocked_by(cause: StepResult) -> Outcome:
    error = cause.error if cause.status == "blocked" else f"Step {cause.step!r}: {cause.error}"
    return Outcome("blocked", error=error)
