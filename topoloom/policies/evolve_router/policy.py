"""EvolveRouter (arXiv 2604.05149): rank the agents from the question, then call until they agree.

Agents are called in the RouterGNN's order, and each votes with its probability p. With k called,

    A(k) = max over answers y of  sum(p_i for i <= k if y_i = y) / sum(p_i for i <= k),

and the run stops at the first k >= k_min with A(k) >= tau, or at k_max.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field

from topoloom.errors import needs_extra
from topoloom.evaluation.roles import under_role
from topoloom.files import PathLike
from topoloom.nodes import Frozen, as_text
from topoloom.policies.evolve_router.roles import ROLES
from topoloom.policies.routing.config import Agent, RouterConfig, read_saved
from topoloom.policies.routing.router import (
    Explanation,
    Router,
    by_price,
    choice_of,
    is_last_turn,
    pool_of,
)
from topoloom.record import Decision, Run
from topoloom.workers import Worker

if TYPE_CHECKING:
    from topoloom.policies.evolve_router.network import EvolveModel


class AdaptiveK(Frozen):
    """When to stop calling, as in the formula above.

    Attributes:
        cost_weight: Agents are called in order of log p - cost_weight * expected cost. It is above
            0 only to meet a cost ratio.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    k_min: int = Field(2, ge=1)
    k_max: int = Field(8, ge=1)
    tau: float = Field(0.8, ge=0, le=1)
    # Saved routers have this field under its first name.
    cost_weight: float = Field(0.0, ge=0, validation_alias="thrift", serialization_alias="thrift")


class EvolveConfig(RouterConfig):
    method: Literal["evolve-router"] = "evolve-router"
    rule: AdaptiveK = AdaptiveK()


def weighted_agreement(votes: Sequence[tuple[str | None, float]]) -> tuple[float, dict[str, float]]:
    """A(k) for these (answer, probability) pairs, and each answer's total weight."""
    totals: dict[str, float] = defaultdict(float)
    for key, weight in votes:
        if key is not None:
            totals[key] += weight
    return max(totals.values(), default=0.0) / (sum(weight for _, weight in votes) or 1), totals


class EvolveRouter(Router):
    """`topoloom.training.train("evolve-router", ...)` makes a trained one."""

    config: EvolveConfig
    model: "EvolveModel | None"

    def __init__(self, config: EvolveConfig, model: "EvolveModel | None" = None) -> None:
        self.config, self.model = config, model

    async def decide(self, run: Run) -> Decision:
        rule, present, replies = self.config.rule, self._available_in(run), self._replies(run)
        ranked = await asyncio.to_thread(self._rank, as_text(run.input), run.context)
        agents = [(present[i], weight) for i, weight in ranked.items() if i in present]
        # An agent whose call failed takes no place in the team.
        team = [
            (replies[a.name], p)
            for a, p in agents
            if a.name in replies and not replies[a.name].failed
        ]
        waiting = [agent for agent, _ in agents if agent.name not in replies]
        agreement, totals = weighted_agreement([(reply.key, p) for reply, p in team])

        enough = len(team) >= rule.k_min and agreement >= rule.tau
        wanted = (
            [] if enough or len(team) >= rule.k_max else waiting[: max(1, rule.k_min - len(team))]
        )
        if wanted and not (totals and is_last_turn(run)):
            choice = choice_of([agent.name for agent in wanted], {a.name: p for a, p in agents})
            return self._ask(run, [agent.call(pool_of(run)) for agent in wanted], choices=(choice,))
        weights = {reply.step: totals[reply.key] for reply, _ in team if reply.key is not None}
        return self._vote(run, weights, forced=bool(wanted), notes={"agreement": agreement})

    def explain(self, question: str, context: str = "") -> Explanation:
        ranked = {self.config.agents[i].name: p for i, p in self._rank(question, context).items()}
        first = tuple(ranked)[: self.config.rule.k_min]
        if self.model:
            return self.model.explain(question, context, first, ranked)
        return Explanation(
            first=first, agents={name: {"probability": p} for name, p in ranked.items()}
        )

    def _merit(self, figures: Mapping[str, float]) -> float:
        penalty = self.config.rule.cost_weight * figures.get("expected_cost", 0.0)
        return math.log(figures["probability"] + 1e-30) - penalty

    def _rank(self, prompt: str, context: str) -> dict[int, float]:
        """Each agent's probability, in the order of calling."""
        if self.model is None:
            return dict.fromkeys(range(len(self.config.agents)), 1 / len(self.config.agents))
        return self.model.rank(prompt, context, self.config.rule.cost_weight)


def untrained(workers: Sequence[Worker]) -> EvolveRouter:
    """Each worker under each of the six roles, with equal weights, cheapest first."""
    own = {worker.name: worker.role for worker in workers}
    agents = [
        Agent(name=f"{info.name}/{role}", base=info.name, role=under_role(own[info.name], prompt))
        for role, prompt in ROLES.items()
        for info in by_price(workers)
    ]
    return EvolveRouter(EvolveConfig(agents=tuple(agents)))


def load(folder: PathLike, config: Mapping[str, Any]) -> EvolveRouter:
    """Open a saved router, given its `config.json`."""
    checked, weights = read_saved(EvolveConfig, folder, config)
    with needs_extra("learn", "A trained router"):
        from topoloom.policies.evolve_router.network import EvolveModel
        from topoloom.policies.neural.encoders import load_encoder

    model = EvolveModel(checked, load_encoder(checked.encoder))
    return EvolveRouter(checked, model.restore(weights))
