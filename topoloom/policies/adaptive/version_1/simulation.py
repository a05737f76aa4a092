"""A version 1 router's outcome on many tasks at once, at each price, without the engine."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from topoloom.evaluation.table import Table
from topoloom.evaluation.votes import agreement
from topoloom.policies.adaptive.version_1.network import ValueModel
from topoloom.policies.adaptive.version_1.value import (
    PRICES,
    ValueHead,
    interpolate,
    members,
    summarize,
    teams,
)
from topoloom.policies.neural.features import Graphs
from topoloom.policies.neural.router_gnn import Nodes

# The points of a saved curve lie at these many evenly spaced price indices.
PRICE_STEPS = 51


@dataclass(frozen=True)
class StateBeliefs:
    """The belief head's output in every state of N tasks.

    Attributes:
        beliefs: [2^A, N, A]
        same: [N, A, A] Who agrees with whom.
        scores: [N, A]
        costs: [N, A]
    """

    beliefs: Tensor
    same: Tensor
    graphs: Graphs
    scores: Tensor
    costs: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: ValueModel, graphs: Graphs, table: Table, costs: Tensor) -> Self:
        tasks, agents = table.scores.shape
        called = members(torch.arange(2**agents), agents)
        beliefs = torch.empty(len(called), tasks, agents)
        for chunk in torch.arange(tasks).split(512):
            query, states = model.gnn(graphs.rows(chunk))
            # Small slices stay in the processor's cache.
            for part in torch.arange(len(chunk)).split(8):
                rows, nodes = chunk[part], Nodes(query[part], states[part])
                every = called.expand(len(rows), -1, -1)
                belief = model.belief(nodes, table.answers[rows], table.tokens[rows], every)
                beliefs[:, rows] = belief.transpose(0, 1)
        return cls(beliefs, agreement(table.answers), graphs, table.scores, costs)

    def simulate(self, head: ValueHead) -> dict[float, tuple[float, float]]:
        """The mean cost and score at each price index."""
        states, tasks, agents = self.beliefs.shape
        price_indices = torch.linspace(0, len(PRICES) - 1, PRICE_STEPS).tolist()
        at = torch.zeros(PRICE_STEPS, tasks, dtype=torch.long)
        for state in range(states - 1):
            here = at == state
            rows = here.any(0).nonzero()[:, 0]
            if not len(rows):
                continue
            _, features = summarize(self.beliefs[state], self.same, self.graphs)
            value = head(state, features[rows], self.graphs.cost[rows])
            unanswered = self.beliefs[state, rows].amax(1) == 0
            for d in here.any(1).nonzero()[:, 0].tolist():
                best, team = interpolate(value, price_indices[d]).max(0)
                goes = here[d, rows] & ((best >= 0) | unanswered)
                at[d, rows] |= teams(state, agents)[team] * goes
        return {price_index: self._means(at[d]) for d, price_index in enumerate(price_indices)}

    def _means(self, called: Tensor) -> tuple[float, float]:
        tasks = torch.arange(len(called))
        top, leader = self.beliefs[called, tasks].max(1)
        costs = (self.costs * members(called, self.scores.shape[1])).sum(1)
        return costs.mean().item(), (self.scores[tasks, leader] * (top > 0)).mean().item()
