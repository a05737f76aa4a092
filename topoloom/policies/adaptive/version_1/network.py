"""The network of version 1: the RouterGNN, with a belief head and a value head."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch

from topoloom.evaluation.votes import NO_VOTE, agreement
from topoloom.policies.adaptive.version_1.belief import BeliefHead
from topoloom.policies.adaptive.version_1.value import (
    ValueHead,
    interpolate,
    members,
    summarize,
    teams,
)
from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.router_model import GraphModel
from topoloom.policies.routing.config import RouterConfig
from topoloom.policies.routing.router import AgentReply

# The softmax temperature that turns values into the probabilities shown in a run's record. It does
# not affect the choice, which is the best value.
CLOSE_CALL = 0.002


class Assessment(NamedTuple):
    """The network's output for one state. Agents are given by position.

    Attributes:
        beliefs: For each agent that has voted, the probability that its answer is right.
        team: Whom to call next. Empty means stop.
        probabilities: For each agent that could be called, the total probability of its teams.
        stop: The probability of stopping.
    """

    beliefs: dict[int, float]
    team: list[int]
    probabilities: dict[int, float]
    stop: float


class ValueModel(GraphModel):
    """The answer-aware network, over the shortlisted agents."""

    def __init__(self, config: RouterConfig, encoder: Encoder, agents: int) -> None:
        super().__init__(config, encoder, agents)
        self.belief = BeliefHead(agents)
        self.value = ValueHead(agents)

    @torch.no_grad()
    def assess(
        self,
        prompt: str,
        context: str,
        replies: Mapping[int, AgentReply],
        available: Collection[int],
        price_index: float,
    ) -> Assessment:
        """Weigh the replies so far, and choose among the agents that can still be called."""
        agents, graph = len(self.names), self.graph(prompt, context)
        keys = [reply.key for reply in replies.values()]
        answers, tokens = torch.full((1, agents), NO_VOTE), torch.zeros(1, agents)
        for agent, reply in replies.items():
            answers[0, agent] = NO_VOTE if reply.key is None else keys.index(reply.key)
            tokens[0, agent] = reply.tokens
        state = sum(1 << agent for agent in replies)
        called = members(torch.tensor([[state]]), agents)
        belief = self.belief(self.nodes(prompt, context), answers, tokens, called)[:, 0]
        beliefs = {i: belief[0, i].item() for i, reply in replies.items() if reply.key is not None}

        _, features = summarize(belief, agreement(answers), graph)
        options = members(teams(state, agents), agents)
        barred = torch.tensor([agent not in available for agent in range(agents)])
        value = interpolate(self.value(state, features, graph.cost), price_index)[:, 0]
        value = value.masked_fill((options & barred).any(1), -torch.inf)
        if not value.isfinite().any():
            return Assessment(beliefs, [], {}, 1.0)
        # Stopping is one more option. Its value is 0, and it is barred until there is an answer.
        value = torch.cat([value, torch.tensor([0.0 if beliefs else -torch.inf])])
        weights, best = (value / CLOSE_CALL).softmax(0), int(value.argmax())
        team = options[best].nonzero()[:, 0].tolist() if best < len(options) else []
        shares = (weights[:-1] @ options.float()).clamp(max=1).tolist()
        return Assessment(beliefs, team, {i: shares[i] for i in available}, weights[-1].item())
