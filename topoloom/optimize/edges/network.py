"""The edge network: message passing over a graph's steps, for one question at a time.

N is the number of questions, S of steps, E of optional edges, M of edge sets, and D the encoder's
width. A step starts from the question, from how near the question is to the step's own words, and
from an embedding of its own. Messages then pass along the graph's edges, both ways, so that a step
such as "Sum this up" learns what it is summing up. An edge's logit is read from its two ends.

The policy ranges over the sets of edges that the search has run, so it never draws an untried plan.
A set's probability is proportional to exp(the sum of its edges' logits).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu

from topoloom.nodes import Plan
from topoloom.nodes.pruning import Edge
from topoloom.policies.neural.pyg import import_pyg_layers

# It is small, and sees the question through a few principal components, as tasks are few.
WIDTH, COMPONENTS, LAYERS = 16, 12, 2
QUESTION_DROPOUT = 0.3
# The weight of the entropy. An edge that gains this much gets odds of e to 1.
TEMPERATURE = 0.02


class EdgeNetwork(nn.Module):
    """Picks among sets of one graph's optional edges.

    Args:
        plan: The graph with all its edges.
        masks: [M, E] 1 where a set has the edge.
        width: D.
        messages: Without them, each step sees only the question and itself.
    """

    masks: Tensor
    links: Tensor
    ends: Tensor
    words: Tensor
    centre: Tensor
    axes: Tensor
    nearness_scale: Tensor

    def __init__(
        self, plan: Plan, edges: Sequence[Edge], masks: Tensor, width: int, messages: bool = True
    ) -> None:
        super().__init__()
        at = {node.id: number for number, node in enumerate(plan.nodes)}
        links = [(at[parent], at[node.id]) for node in plan.nodes for parent in node.parents]
        self.register_buffer("masks", masks)
        # [2, edges] Every edge, and [2, E] the optional ones.
        self.register_buffer("links", _index(links if messages else []))
        self.register_buffer("ends", _index([(at[source], at[reader]) for source, reader in edges]))
        # [S, D] Each step's words, and [D] and [D, COMPONENTS] the questions' mean and axes.
        self.register_buffer("words", torch.zeros(len(at), width))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, COMPONENTS))
        self.register_buffer("nearness_scale", torch.ones(()))

        self.question = nn.Linear(COMPONENTS, WIDTH, bias=False)
        self.nearness = nn.Linear(1, WIDTH, bias=False)
        self.identity = nn.Parameter(0.5 * torch.randn(len(at), WIDTH))
        self.downstream = nn.ModuleList(_convolution() for _ in range(LAYERS))
        self.upstream = nn.ModuleList(_convolution() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1))
        self.bias = nn.Parameter(torch.zeros(len(edges)))

    @torch.no_grad()
    def start_from(self, questions: Tensor, words: Tensor) -> None:
        """Fit the inputs' scales to the [N, D] questions, and take the steps' [S, D] words."""
        self.words.copy_(words)
        self.centre.copy_(questions.mean(0))
        centred = questions - self.centre
        _, sizes, axes = torch.linalg.svd(centred, full_matrices=False)
        # One scale for all axes, so that the minor ones, which are mostly noise, stay small.
        scaled = axes[:COMPONENTS].T * len(questions) ** 0.5 / sizes[0].clamp(min=1e-6)
        self.axes[:, : scaled.shape[1]] = scaled
        self.nearness_scale.copy_((centred @ words.T).std(0).max().clamp(min=1e-6))

    def forward(self, questions: Tensor) -> Tensor:
        """[N, D] unit vectors to [N, M], the log-probability of each set."""
        centred = questions - self.centre
        topic = dropout(centred @ self.axes, QUESTION_DROPOUT, self.training)
        nearness = centred @ self.words.T / self.nearness_scale
        # [N, S, WIDTH]
        x = self.question(topic)[:, None] + self.nearness(nearness[..., None]) + self.identity
        for down, up in zip(self.downstream, self.upstream, strict=True):
            x = x + gelu(down(x, self.links) + up(x, self.links.flip(0)))
        logits: Tensor = self.head(torch.cat([x[:, self.ends[0]], x[:, self.ends[1]]], dim=-1))
        return ((logits[..., 0] + self.bias) @ self.masks.T).log_softmax(1)


def edge_loss(log_policy: Tensor, rewards: Tensor) -> Tensor:
    """Minus the expected reward and the entropy. Both are [N, M]; a reward is score less cost."""
    return -(log_policy.exp() * (rewards - TEMPERATURE * log_policy)).sum(1).mean()


def _convolution() -> nn.Module:
    layer: nn.Module = import_pyg_layers("A graph with per-question edges").SAGEConv(WIDTH, WIDTH)
    return layer


def _index(pairs: Sequence[tuple[int, int]]) -> Tensor:
    return torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T.contiguous()
