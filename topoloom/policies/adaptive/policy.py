"""The answer-aware router: it reads the replies so far before it spends any more.

It follows a chain of calls, each with its own output limit, and stops once another round would
not pay. Untrained, it is a cascade from the cheapest worker to the dearest.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from topoloom.errors import InputError, needs_extra
from topoloom.files import PathLike
from topoloom.nodes import WorkerCall, as_text
from topoloom.policies.adaptive.config import AdaptiveConfig, OperatingPoint
from topoloom.policies.routing.config import Agent, cost_ratio_too_low, read_saved
from topoloom.policies.routing.router import (
    STOP,
    AgentReply,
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
    from topoloom.evaluation.recording import Recording
    from topoloom.evaluation.table import Table
    from topoloom.policies.adaptive.model import AdaptiveModel


class Move(NamedTuple):
    """What the router makes of the replies so far. Agents are given by position.

    Attributes:
        weights: For each agent that has voted, the weight of its answer.
        team: Whom to call next, each with an output limit or None. Empty means stop.
        probabilities: Of each option, where the choice was not a certain one.
    """

    weights: dict[int, float]
    team: dict[int, int | None]
    probabilities: dict[str, float] | None = None


class AdaptiveRouter(Router):
    """The default policy. `topoloom.training.train("adaptive", ...)` makes a trained one."""

    config: AdaptiveConfig
    model: "AdaptiveModel | None"

    def __init__(self, config: AdaptiveConfig, model: "AdaptiveModel | None" = None) -> None:
        self.config, self.model = config, model
        self.point = _point_under(config.curve, config.cost_ratio or 1.0) if model else None
        self.reads_replies = bool(config.terms)

    def at(self, cost_ratio: float) -> AdaptiveRouter:
        """The same router at another point of its cost-quality curve, with no more training."""
        _point_under(self.config.curve, cost_ratio)
        return type(self)(self.config.model_copy(update={"cost_ratio": cost_ratio}), self.model)

    async def decide(self, run: Run) -> Decision:
        present, by_name = self._available_in(run), self._replies(run)
        uncalled = [i for i, agent in present.items() if agent.name not in by_name]
        replies = {
            i: by_name[agent.name]
            for i, agent in present.items()
            if agent.name in by_name and not by_name[agent.name].failed
        }
        move = await asyncio.to_thread(
            self._move, as_text(run.input), run.context, replies, uncalled
        )
        beliefs, choices = move.weights, (choice_of(*self._options(move)),)
        if move.team and not (beliefs and is_last_turn(run)):
            calls = [self._call(run, agent, limit) for agent, limit in move.team.items()]
            return self._ask(run, calls, choices=choices)
        # Only a trained router's weights are probabilities.
        believed = self.model and beliefs and all(i < self.config.shortlist for i in beliefs)
        return self._vote(
            run,
            {replies[i].step: belief for i, belief in beliefs.items()},
            choices=() if move.team else choices,
            confidence=max(beliefs.values()) if believed else None,
            forced=bool(move.team),
        )

    def explain(self, question: str, context: str = "") -> Explanation:
        names = [agent.name for agent in self.config.agents]
        first, probabilities = self._options(self._move(question, context, {}, range(len(names))))
        if self.model:
            return self.model.explain(question, context, first, probabilities)
        agents = {name: {"probability": float(name in first)} for name in names}
        return Explanation(first=tuple(first), agents=agents)

    def held_out_curve(self, held: "Recording", table: "Table") -> tuple[tuple[float, float], ...]:
        """The mean cost and score of each point of the curve, on other tasks than its own.

        It works out all the tasks at once, and so does not pass through the engine.
        """
        is_recorded = self.model and set(self.model.names) <= set(held.names)
        return tuple(self._curve_on(held, table)) if is_recorded else ()

    def _curve_on(self, held: "Recording", table: "Table") -> list[tuple[float, float]]:
        assert self.model
        replays = self.model.replays_of(held, table)
        return [replays.follow(point.chain)[0].means for point in self.config.curve]

    def _merit(self, figures: Mapping[str, float]) -> float:
        if self.point is None:
            return figures["probability"]
        if self.point.single is not None:
            return figures["probability"] + figures["expected_score"] / 2
        return figures["expected_score"] - self.point.price * figures["expected_cost"]

    def _options(self, move: Move) -> tuple[list[str], dict[str, float]]:
        """The names of what was chosen, and each option's probability."""
        chosen = [self.config.agents[i].name for i in move.team] or [STOP]
        return chosen, move.probabilities or dict.fromkeys(chosen, 1.0)

    def _call(self, run: Run, position: int, limit: int | None) -> WorkerCall:
        agent = self.config.agents[position]
        own = {worker.name: worker.max_output_tokens for worker in run.workers}
        # A limit may only lower the worker's own. With no turn left, a cut-off would be the end.
        if is_last_turn(run) or (limit and limit > own[agent.worker_in(own) or ""]):
            limit = None
        return agent.call(pool_of(run), max_output_tokens=limit)

    def _move(
        self, prompt: str, context: str, replies: Mapping[int, AgentReply], uncalled: Sequence[int]
    ) -> Move:
        votes = {i: reply.key for i, reply in replies.items() if reply.key is not None}
        if self.model is None or self.point is None:
            return _cascade(votes, uncalled, first_round=not replies)
        listed = {i: reply for i, reply in replies.items() if i < self.config.shortlist}
        chain = self.point.chain
        left = (each for each in chain if any(call.agent in uncalled for call in each.calls))
        coming = next(left, None)
        beliefs, pays = self.model.assess(prompt, context, listed, coming)
        calls = coming.calls if coming and pays else ()
        team = {agent: limit for agent, limit in calls if agent in uncalled}
        if not (team or votes) and any(c.agent not in replies for r in chain for c in r.calls):
            # The chain's workers are missing or have failed, so the best of the rest is asked.
            team = dict.fromkeys(uncalled[:1])
        return Move(beliefs or dict.fromkeys(votes, 1.0), team)


def _cascade(votes: Mapping[int, str], uncalled: Sequence[int], *, first_round: bool) -> Move:
    """Ask the two cheapest. Unless they agree, ask the dearest, which also settles a tie."""
    counts = Counter(votes.values())
    dearest = {key: min(i for i in votes if votes[i] == key) for key in counts}
    # The fraction is under one vote, so it only breaks ties.
    weights = {i: counts[key] + 0.5 / (1 + dearest[key]) for i, key in votes.items()}
    if max(counts.values(), default=0) >= 2 or len(votes) >= 3:
        return Move(weights, {})
    return Move(weights, dict.fromkeys(uncalled[:-3:-1] if first_round else uncalled[:1]))


def _point_under(curve: Sequence[OperatingPoint], cost_ratio: float) -> OperatingPoint:
    if not curve:
        raise InputError("An untrained router has no cost-quality curve. Train it first.")
    if affordable := [point for point in curve if point.cost_bound <= cost_ratio]:
        return affordable[-1]
    raise cost_ratio_too_low(cost_ratio, min(point.cost_bound for point in curve))


def untrained(workers: Sequence[Worker]) -> AdaptiveRouter:
    """A cascade that takes a higher price to mean a better worker. It needs no torch."""
    chat = {worker.name for worker in workers if worker.kind == "chat"}
    agents = (Agent(name=w.name, marks=w.name in chat) for w in reversed(by_price(workers)))
    return AdaptiveRouter(AdaptiveConfig(agents=tuple(agents)))


def load(folder: PathLike, config: Mapping[str, Any]) -> AdaptiveRouter:
    """Open a saved router, given its `config.json`."""
    checked, weights = read_saved(AdaptiveConfig, folder, {"format_version": 1, **config})
    with needs_extra("learn", "A trained router"):
        from topoloom.policies.adaptive.model import AdaptiveModel
        from topoloom.policies.adaptive.version_1.network import ValueModel
        from topoloom.policies.adaptive.version_1.policy import ValueRouter
        from topoloom.policies.neural.encoders import load_encoder

    encoder = load_encoder(checked.encoder)
    if checked.format_version == 1:
        model: Any = ValueModel(checked, encoder, checked.shortlist)
        return ValueRouter(checked, model.restore(weights))
    return AdaptiveRouter(checked, AdaptiveModel(checked, encoder).restore(weights))
