"""Running a planner on a task through the real engine, and scoring what comes of it."""

import json
import zlib
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from langchain_core.messages import AIMessage

from topoloom.engine import OverBudget, Policy, charging
from topoloom.engine.calls.replies import reply_text
from topoloom.engine.run.ask import uncached
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.engine.stores.sql import Database
from topoloom.evaluation.metrics import Metric
from topoloom.evaluation.scoring import LiveScorer
from topoloom.evaluation.tasks import Task
from topoloom.loops import gather, run_sync
from topoloom.nodes import Plan, Terminator
from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.record import Decision, Run, Sample
from topoloom.workers import Request, Worker
from topoloom.workers.local import LocalChatModel
from topoloom.workers.local.weights import Weights

EVALUATION_SHARE = 0.1
"""The share of the budget that each evaluation may spend. Training leaves that much unspent."""


def sampling_worker(weights: Weights, *, temperature: float, max_tokens: int) -> Worker:
    """The model in training as a planner. It samples freely, with no grammar."""
    model = LocalChatModel.wrap(
        weights.model,
        weights.tokenizer,
        temperature=temperature,
        max_tokens=max_tokens,
        logprobs=True,
    )

    asked: Counter[int] = Counter()

    async def write(request: Request) -> AIMessage:
        # The gateway would call an empty or cut-off reply a failed call. Here it is the
        # planner's own mistake, which it must be scored on.
        reply = await model.ainvoke(list(request.messages), seed=_next_seed(request, asked))
        tokens = {name: reply.response_metadata[name] for name in ("token_ids", "logprobs")}
        text = reply_text(reply.text)
        return AIMessage(text or "(nothing)", response_metadata=tokens)

    planner = Worker("planner", write, retries=0)
    planner.is_local = True  # so that policies record its tokens
    return planner


def _next_seed(request: Request, asked: Counter[int]) -> int:
    """A sampling seed that does not depend on the order in which concurrent rollouts run.

    It comes from the update's seed, the prompt, and how many times that prompt has been asked.
    """
    prompt = json.dumps([torch.initial_seed(), *(message.text for message in request.messages)])
    asked[key := zlib.crc32(prompt.encode())] += 1
    return zlib.crc32(str(asked[key]).encode(), key)


@dataclass(frozen=True)
class Rollout:
    """A scored run.

    Attributes:
        score: None if a provider or the judge failed, which says nothing about the plan.
        cost_usd: What the run would have cost with no cache.
    """

    task: Task
    run: Run
    score: float | None
    cost_usd: float

    @property
    def decisions(self) -> list[Decision]:
        return [turn.decision for turn in self.run.turns if turn.decision]

    @property
    def samples(self) -> list[Sample]:
        """The planner's first reply in each turn where it was asked."""
        return [decision.samples[0] for decision in self.decisions if decision.samples]

    @property
    def valid(self) -> bool:
        return not any(decision.fallback for decision in self.decisions)

    @property
    def figures(self) -> dict[str, float]:
        return {"valid": float(self.valid), "score": self.score or 0.0, "cost_usd": self.cost_usd}


@dataclass(frozen=True)
class _NoFallback:
    """Replays the `copied` decisions, then follows `policy`. An invalid plan ends the run."""

    policy: Policy
    copied: Sequence[Decision]

    @property
    def name(self) -> str:
        return getattr(self.policy, "name", "teacher")

    async def decide(self, run: Run) -> Decision:
        if len(run.turns) < len(self.copied):
            return self.copied[len(run.turns)]
        with uncached():  # a teacher that is asked again is to give another plan
            decision = await self.policy.decide(run)
        last_tries = decision.samples[getattr(self.policy, "retries", 0) :]
        if decision.fallback or any(sample.error for sample in last_tries):
            end = Plan(nodes=(Terminator(answer=""),))
            return Decision(plan=end, samples=decision.samples, fallback=True)
        return decision


@dataclass(frozen=True)
class Environment:
    """The pool, metric and budget of a job. Its coroutines must run inside `pay_for`.

    Attributes:
        budget_usd: This process's share of the budget, which `ledger` holds across resumes.
        cache: Holds the workers' replies, for all rollouts, processes and resumes.
    """

    workers: Sequence[Worker]
    metric: Metric
    settings: PlannerSettings
    budget_usd: float | None
    ledger: StoredLedger
    cache: Database

    @property
    def spent_usd(self) -> float:
        return run_sync(self.ledger.spent_usd())

    def pay_for[T](self, work: Iterable[Awaitable[T]], *, up_to: float) -> list[T] | None:
        """Do things at once, while all spending so far stays within `up_to` of the budget.

        A batch that does not fit gives None, since its cheaper part would be a biased sample.
        """
        self.ledger.cap_usd = None if self.budget_usd is None else up_to * self.budget_usd

        async def batch() -> list[T] | None:
            with charging(self.ledger), suppress(OverBudget):
                return await gather(work)
            return None

        return run_sync(batch())

    async def roll_out(
        self,
        policy: Policy,
        task: Task,
        *,
        workers: Sequence[Worker] = (),
        copied: Sequence[Decision] = (),
    ) -> Rollout:
        """One run, on the whole pool or on `workers`, that begins with the `copied` decisions."""
        run, score = await self.scorer.run(
            _NoFallback(policy, copied),
            workers or self.workers,
            task,
            max_turns=self.settings.max_turns,
            cache=self.cache,
        )
        return Rollout(task, run, score, run.cost_usd + run.saved_usd)

    @property
    def scorer(self) -> LiveScorer:
        return LiveScorer(self.metric, self._outage, _answered_by_valid_plans)

    def _outage(self, run: Run) -> str | None:
        """The error of a provider that failed in the run, if any.

        A free function that raises, such as a calculator given nonsense, is the plan's fault and
        not an outage.
        """
        plain = {w.name for w in self.workers if w.kind == "function" and w.price == (0, 0)}
        for result in (result for each in run.walk() for result in each.results):
            callees = {call.worker for call in result.calls[-1:] if call.status == "failed"}
            if result.status == "failed" and callees - plain:
                return result.error
        undecided = not run.turns or run.turns[-1].decision is None
        return run.error if run.status == "failed" and undecided else None

    def is_right(self, score: float | None) -> bool:
        return score is not None and score >= self.settings.pass_score


def _answered_by_valid_plans(run: Run) -> bool:
    fell_back = any(turn.decision and turn.decision.fallback for turn in run.turns)
    return run.status == "answered" and not fell_back
