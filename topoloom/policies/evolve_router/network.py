"""EvolveRouter's network: the RouterGNN, and a head that ranks the agents."""

import torch
from torch import Tensor, nn

from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.features import (
    Graphs,
)
from topoloom.policies.neural.router_gnn import WIDTH, Nodes
from topoloom.policies.neural.router_model import GraphModel
from topoloom.policies.routing.config import RouterConfig


class AgentScorer(nn.Module):
    """EvolveRouter's head: logit(a) = v' tanh(W_q h_q * W_a h_a), on top of a's expected score.

    `v` starts at zero, so training starts from the ridge estimates, and stays near them where the
    tasks are few.
    """

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.agent = nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, 1, bias=False)
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        nn.init.zeros_(self.out.weight)

    def forward(self, nodes: Nodes, skill: Tensor) -> Tensor:
        """[N, A] logits, given each agent's [N, A] expected score."""
        joint = torch.tanh(self.query(nodes.query)[:, None] * self.agent(nodes.agents))
        # Scores lie between 0 and 1, so the 3 spreads them over a useful range of logits.
        logits: Tensor = self.out(joint)[..., 0] + 3 * self.sharpness * skill
        return logits


class EvolveModel(GraphModel):
    """EvolveRouter's network: a distribution over agents, from the question alone."""

    def __init__(self, config: RouterConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, len(config.agents))
        self.scorer = AgentScorer()

    def forward(self, graphs: Graphs) -> torch.Tensor:
        """[N, A] logits."""
        logits: torch.Tensor = self.scorer(self.gnn(graphs), graphs.skill)
        return logits

    @torch.no_grad()
    def rank(self, prompt: str, context: str, cost_weight: float) -> dict[int, float]:
        """Each agent's probability, in the order of calling."""
        graph = self.graph(prompt, context)
        logits = self.scorer(self.nodes(prompt, context), graph.skill)
        probabilities = logits[0].softmax(0).tolist()
        return {
            i: probabilities[i] for i in calling_order(logits, graph.cost, cost_weight)[0].tolist()
        }


def calling_order(logits: torch.Tensor, cost: torch.Tensor, cost_weight: float) -> torch.Tensor:
    """[N, A] The agents from the first to be called to the last, given [N, A] logits and costs."""
    return (cost_weight * cost - logits).argsort(dim=1, stable=True)
