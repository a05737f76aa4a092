"""Puppeteer's network: the probability of each next action, from a question and one path."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.features import QUERY_FEATURES, TOPICS
from topoloom.policies.neural.router_model import RouterModel
from topoloom.policies.puppeteer.paths import Path, conclusion
from topoloom.policies.routing.config import RouterConfig

HIDDEN = 64
_PROGRESS_FEATURES = 6


class PathModel(RouterModel):
    """An MLP over the encoded state. It starts with every allowed action equally likely.

    The state holds the encoded question and replies, how often each agent is on the path, who spoke
    last, and how far the path's answers agree.
    """

    def __init__(self, config: RouterConfig, encoder: Encoder) -> None:
        agents = len(config.agents)
        super().__init__(config, encoder, agents)
        self.hidden = nn.Sequential(
            nn.Linear(QUERY_FEATURES + TOPICS + 2 * agents + _PROGRESS_FEATURES, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
        )
        self.out = nn.Linear(HIDDEN, agents + 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def states(self, queries: Tensor, paths: Sequence[Path]) -> Tensor:
        """[P, features] The states of P paths, given their [P, QUERY_FEATURES] `queries`."""
        agents = len(self.names)
        counts = torch.zeros(len(paths), 2 * agents)
        for row, path in zip(counts.numpy(), paths, strict=True):
            for move in path:
                row[move.agent] += 1
            if path:
                row[agents + path[-1].agent] = 1
        said = torch.zeros(len(paths), TOPICS)
        texts = [" ".join(move.text for move in reversed(path)).strip() for path in paths]
        if spoken := [i for i, text in enumerate(texts) if text]:
            words = self.encoder.words([texts[i] for i in spoken])
            said[spoken] = (words @ self.featurizer.entity_topics).clamp(-1, 1)
        return torch.cat(
            [queries, said, counts, torch.tensor([*map(_progress_features, paths)])], 1
        )

    def forward(self, states: Tensor, allowed: Tensor) -> Tensor:
        """[P, A + 1] log-probabilities, given which actions are [P, A + 1] `allowed`."""
        logits: Tensor = self.out(self.hidden(states))
        # Not -inf, which would make the entropy NaN.
        return logits.masked_fill(~allowed, -1e9).log_softmax(1)

    @torch.no_grad()
    def probabilities(
        self, prompt: str, context: str, paths: Sequence[Path], allowed: Sequence[list[bool]]
    ) -> list[list[float]]:
        queries = self.graph(prompt, context).query.expand(len(paths), -1)
        return list(self(self.states(queries, paths), torch.tensor(allowed)).exp().tolist())


def _progress_features(path: Path) -> list[float]:
    """Half the path's length, then five flags.

    They say whether it is empty, has an answer, has two that agree, has two that differ, and has
    two or more against its conclusion.
    """
    keys, leader = [move.key for move in path if move.key is not None], conclusion(path)
    support = keys.count(leader.key) if leader and leader.key else 0
    flags = (not path, bool(keys), support > 1, len(set(keys)) > 1, len(keys) - support > 1)
    return [len(path) / 2, *map(float, flags)]
