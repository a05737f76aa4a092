"""The embedded team, put together."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from topoloom.demo import checks
from topoloom.demo.calculator import CHOICE, REFERENCE, standard
from topoloom.demo.quantities import given
from topoloom.demo.scope import TOTAL, misfit
from topoloom.demo.words import counted, has
from topoloom.demo.workers import (
    MAX_QUESTION_CHARS,
    READING_CUE,
    calculator,
    checker,
    limit_finder,
    lister,
    look_up,
    reader,
)
from topoloom.engine import Policy
from topoloom.errors import InputError
from topoloom.files import PathLike
from topoloom.graph import Graph
from topoloom.nodes import Condition, Node, Plan, Terminator, Verifier, WorkerCall, as_text, literal
from topoloom.orchestrator import Orchestrator
from topoloom.policies import load_policy
from topoloom.record import Decision, Run
from topoloom.workers import Request, Worker

PLANNER = Path(__file__).with_name("planner")

# The least probability that the planner may give its own plan. On the development questions, about
# a third of the answers from less likely plans were wrong.
MIN_CONFIDENCE = 0.3

_PERMISSION = "can|may|allowed|enough|ok|eligible|qualify|free|within"
_OF_A_TABLE = re.compile(r"\b(?:sum|mean|min|max|least|most)\(#1\)|\b(?:over|under)\(#1")


def embedded_team(planner: PathLike = PLANNER) -> Orchestrator:
    """A team that answers short questions about a run's context, or says why it cannot.

    Its two models, about 1.2 GB, are downloaded at the first run. It needs `[learn,tools]`.

    Args:
        planner: A Conductor planner that was trained for the workers `reader` and `python`.
    """
    pool = [reader(), calculator(), lister(), limit_finder(), checker()]
    return Orchestrator(pool, policy=CheckedLookups(load_policy(planner)))


def lone_reader() -> Graph:
    """The team's baseline: the same model and passage search, given the whole question."""

    async def read(request: Request) -> str:
        return await look_up(request.input, request.context, READING_CUE)

    graph = Graph("reader alone")
    graph.finish(graph.call("answer", Worker("reader", read)))
    return graph


@dataclass(frozen=True)
class CheckedLookups:
    """A planner's plans, with a verifier on each lookup. One that does not fit is not run."""

    planner: Policy
    name = "embedded"

    @property
    def workers(self) -> tuple[Worker, ...]:
        return getattr(self.planner, "workers", ())

    async def decide(self, run: Run) -> Decision:
        if len(question := as_text(run.input)) > MAX_QUESTION_CHARS:
            raise InputError(
                f"The embedded team takes questions of up to {MAX_QUESTION_CHARS} "
                "characters. Put the rest in the context."
            )
        if not run.context:
            return Decision(plan=checked_plan([question]))
        # The planner was trained on a prompt with only these two workers, and no attachments.
        seen = run.model_copy(update={"workers": run.workers[:2], "attachments": ()})
        decision = await self.planner.decide(seen)
        tasks = decision.notes.get("tasks", {})
        calls = [node for node in decision.plan.nodes if isinstance(node, WorkerCall)]
        steps = {"reader": list[str](), "python": list[str]()}
        for call in calls if tasks else ():
            steps[call.worker].append(tasks[call.id])
        formula = standard("; ".join(steps["python"]))
        lookups = [question] if len(calls) == 1 and not formula else steps["reader"]
        if CHOICE.fullmatch(formula) and len(lookups) == 1 and not checks.KIND.search(lookups[0]):
            lookups = [lookups[0].rstrip("?") + " for each one?"]  # so that the table has names
        if math.exp(sum(decision.samples[-1].logprobs)) < MIN_CONFIDENCE:
            plan = _best_guess(question, "Its planner is not sure how to go about it.")
            return decision.model_copy(update={"plan": plan})
        for candidate in [(lookups, formula), *_plain_plans(question)]:
            if not misfit(question, *candidate):
                return decision.model_copy(update={"plan": checked_plan(*candidate)})
        why = misfit(question, lookups, formula)
        return decision.model_copy(update={"plan": _best_guess(question, why)})


def _plain_plans(question: str) -> Iterator[tuple[list[str], str]]:
    """If the planner's does not fit, the question may still be a limit, a total or a lookup."""
    for number in given(question)[:1] if has(_PERMISSION, question) else ():
        yield ["What is the limit?"], f"allows(#1, {number.value:.15g})"
    yield [question], "sum(#1)" if has(TOTAL, question) else ""


def checked_plan(lookups: Sequence[str], formula: str = "") -> Plan:
    """Lookups and their verifiers. A formula, or a lookup with `#1`, waits for those before it."""
    nodes: list[Node] = []
    passed: list[str] = []
    for number, lookup in enumerate(lookups, 1):
        step, text, needs = f"look up {number}", literal(lookup), tuple[str, ...]()
        if passed and REFERENCE.search(lookup):
            text, needs = REFERENCE.sub(f"{{{passed[-1]}}}", text), (passed[-1],)
        worker, rule = _worker_and_rule(text, formula)
        # Only a count has a second way to be found.
        retries = int(worker == "reader" and counted(lookup) != "")
        passed.append(f"check {number}")
        nodes += [
            WorkerCall(id=step, worker=worker, instruction=text, needs=needs, when=_all(needs)),
            Verifier(
                id=passed[-1],
                worker="checker",
                instruction=rule,
                of=step,
                needs=needs,
                retries=retries,
            ),
        ]
    if formula:
        reads, text = tuple(passed), literal(formula)
        nodes.append(
            WorkerCall(
                id="work out", worker="python", instruction=text, needs=reads, when=_all(reads)
            )
        )
        if len(reads) > 1:
            nodes.append(_verifier("work out", checks.DISTINCT, reads))
    return Plan(name=CheckedLookups.name, nodes=(*nodes, Terminator(needs=(nodes[-1].id,))))


def _worker_and_rule(lookup: str, formula: str) -> tuple[str, str]:
    if formula.startswith("allows("):
        return "limits", checks.LIMITS
    if _OF_A_TABLE.search(formula):
        return "lister", checks.LISTS + lookup
    return "reader", (checks.NUMBER_FOR if formula else checks.ANSWERS) + lookup


def _best_guess(question: str, why: str) -> Plan:
    """The reader's answer, under a verifier that says why it cannot be trusted."""
    guess = WorkerCall(id="guess", worker="reader", instruction=literal(question))
    doubt = _verifier(guess.id, literal(checks.BEYOND + why))
    return Plan(name=CheckedLookups.name, nodes=(guess, doubt, Terminator(needs=(doubt.id,))))


def _verifier(of: str, rule: str, needs: tuple[str, ...] = ()) -> Verifier:
    return Verifier(id="check", worker="checker", instruction=rule, of=of, needs=needs, retries=0)


def _all(verifiers: Sequence[str]) -> Condition | None:
    tests = tuple(Condition(step=step, test="passed") for step in verifiers)
    return Condition(test="and", parts=tests) if tests[1:] else next(iter(tests), None)
