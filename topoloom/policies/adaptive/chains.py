"""What a chain of calls would have done on recorded tasks, all at once and without the engine."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from topoloom.evaluation.baselines import Results
from topoloom.evaluation.table import Table
from topoloom.policies.adaptive.belief import Belief, Shares
from topoloom.policies.adaptive.config import Action, Round
from topoloom.policies.adaptive.evidence import Evidence
from topoloom.policies.adaptive.stopping import fit_gain, signals

# A stop is worth this share of its belief, and the rest of its score. The belief has less noise.
BELIEF_SHARE = 0.5

Actions = tuple[Action, ...]


class State(NamedTuple):
    """N tasks after some calls: the top belief, its answer's score, and the replies' length."""

    top: Tensor
    scores: Tensor
    length: Tensor

    @property
    def worth(self) -> Tensor:
        return self.scores.lerp(self.top, BELIEF_SHARE)


class _Effect(NamedTuple):
    """An action's [N] dollars and relative costs, and what its replies bring to the belief."""

    dollars: Tensor
    costs: Tensor
    shares: Shares


class _Stage(NamedTuple):
    """A round's signals, its dollars and relative costs, and the states on either side of it."""

    known: Tensor
    dollars: Tensor
    costs: Tensor
    before: State
    after: State


class Replays:
    """N recorded tasks, with the belief that each set of calls would lead to.

    Args:
        table: With the best worker first, since costs are relative to it.
        listed: The table's columns that `evidence` has.
    """

    def __init__(
        self, belief: Belief, evidence: Evidence, table: Table, listed: Sequence[int]
    ) -> None:
        self.belief, self.evidence, self.table, self.listed = belief, evidence, table, [*listed]
        self.scores = table.scores[:, self.listed]
        with torch.no_grad():
            self._whole = belief.shares(evidence)
        self._effects: dict[Action, _Effect] = {}
        self._stages: dict[tuple[Actions, ...], list[_Stage]] = {}

    def costs(self, action: Action) -> Tensor:
        return self._effect(action).costs

    @torch.no_grad()
    def after(self, actions: Iterable[Action]) -> State:
        actions = sorted(actions)
        agents = [action.agent for action in actions]
        own = [self._effect(action).shares for action in actions]
        shares = Shares(
            answers=torch.stack([each.answers for each in own], 1),
            length=torch.stack([each.length for each in own], 1),
            same=self._whole.same[:, agents][:, :, agents],
            support=self._whole.support[:, agents],
            backing=self._whole.backing[:, agents][:, :, agents],
            doubt=torch.stack([each.doubt for each in own], 1),
        )
        top, leader = self.belief.weigh(shares, torch.tensor(True)).max(1)
        scores = self.scores[:, agents].gather(1, leader[:, None])[:, 0] * (top > 0)
        return State(top, scores, shares.length.mean(1))

    def with_stops(
        self, rounds: tuple[Actions, ...], prices: Tensor, waits: Tensor
    ) -> Iterator[tuple[Round, ...]]:
        """The chain at each of P prices, with each round's gain fitted by backward induction.

        Args:
            waits: [P] The charge for each round after the first.
        """
        stages, gains = self._stages_of(rounds), list[list[list[float]]]()
        value = stages[-1].after.worth[:, None]
        for stage in reversed(stages[1:]):
            stop, answered = stage.before.worth[:, None], stage.before.top > 0
            go = value - stage.costs[:, None] * prices - waits
            weights = fit_gain(stage.known[answered], (go - stop)[answered])
            value = torch.where((stage.known @ weights > 0) | ~answered[:, None], go, stop)
            gains.insert(0, weights.T.double().round(decimals=7).tolist())
        for at in range(len(prices)):
            own = [(), *(tuple(gain[at]) for gain in gains)]
            yield tuple(Round(calls=c, gain=gain) for c, gain in zip(rounds, own, strict=True))

    def follow(self, chain: Sequence[Round]) -> tuple[Results, Tensor]:
        """The chain's results, and the [N] worth of where it stops."""
        going = torch.ones(len(self.scores), dtype=torch.bool)
        worth, scores, dollars, costs, calls, rounds = torch.zeros(6, len(going))
        stages = self._stages_of(tuple(each.calls for each in chain))
        for each, stage in zip(chain, stages, strict=True):
            if each.gain:
                going &= (stage.known @ torch.tensor(each.gain) > 0) | (stage.before.top == 0)
            worth = torch.where(going, stage.after.worth, worth)
            scores = torch.where(going, stage.after.scores, scores)
            dollars, costs = dollars + going * stage.dollars, costs + going * stage.costs
            calls, rounds = calls + going * len(each.calls), rounds + going
        return Results(scores, dollars, costs, calls, rounds), worth

    def _stages_of(self, rounds: tuple[Actions, ...]) -> list[_Stage]:
        if rounds not in self._stages:
            stages, before = [], State(*torch.zeros(3, len(self.scores)))
            for at, calls in enumerate(rounds):
                known = signals(self.belief, self.evidence, before.top, before.length, calls)
                dollars = torch.stack([self._effect(call).dollars for call in calls]).sum(0)
                costs = torch.stack([self.costs(call) for call in calls]).sum(0)
                after = self.after(call for made in rounds[: at + 1] for call in made)
                stages.append(_Stage(known, dollars, costs, before, after))
                before = after
            self._stages[rounds] = stages
        return self._stages[rounds]

    @torch.no_grad()
    def _effect(self, action: Action) -> _Effect:
        if action not in self._effects:
            limit, column = torch.tensor(action.limit or math.inf), self.listed[action.agent]
            table = self.table.limited(limit)
            shares = self.belief.shares(self.evidence.limited(limit))
            self._effects[action] = _Effect(
                table.dollars[:, column].clone(),
                table.costs(best=0)[:, column].clone(),
                Shares(*(each[:, action.agent].clone() for each in shares)),
            )
        return self._effects[action]
