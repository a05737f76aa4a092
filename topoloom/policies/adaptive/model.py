"""The adaptive router's learned parts: the reply reader, the belief and, if it helps, a network."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from topoloom.evaluation.answers import answer_key
from topoloom.evaluation.recording import TEXT_CHARACTERS, Recording
from topoloom.evaluation.table import Table
from topoloom.evaluation.votes import NO_VOTE
from topoloom.policies.adaptive.belief import Belief
from topoloom.policies.adaptive.chains import Replays
from topoloom.policies.adaptive.config import AdaptiveConfig, Round
from topoloom.policies.adaptive.evidence import LIKENESSES, Evidence, likeness
from topoloom.policies.adaptive.reader import Reader
from topoloom.policies.adaptive.stopping import signals
from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.features import Graphs
from topoloom.policies.neural.router_gnn import WIDTH, RouterGNN
from topoloom.policies.neural.router_model import RouterModel
from topoloom.policies.routing.router import AgentReply
from topoloom.workers.replay import unmarked


class Hints(nn.Module):
    """The RouterGNN's part: from a question's graph, [N, A, 2] additions to the belief's logits."""

    def __init__(self, agents: int, layers: int) -> None:
        super().__init__()
        self.gnn = RouterGNN(agents, layers)
        # Zero at first, so that training starts from the linear belief.
        self.out = nn.Parameter(torch.zeros(WIDTH, 2))

    def forward(self, graphs: Graphs) -> Tensor:
        hints: Tensor = self.gnn(graphs).agents @ self.out
        return hints


class AdaptiveModel(RouterModel):
    """It knows the shortlisted agents."""

    def __init__(self, config: AdaptiveConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, config.shortlist)
        self.kind = config.kind or "auto"
        self.reader = Reader(config.terms)
        self.belief = Belief(config.shortlist)
        self.hints = Hints(config.shortlist, config.layers) if config.network else None

    @torch.no_grad()
    def assess(
        self, prompt: str, context: str, replies: Mapping[int, AgentReply], coming: Round | None
    ) -> tuple[dict[int, float], bool]:
        """The belief in each voting agent's answer, and whether the coming round would pay."""
        if all(reply.key is None for reply in replies.values()):
            return {}, True
        listed = [replies.get(i, AgentReply("", "", None, 0)) for i in range(len(self.names))]
        keys = [reply.key for reply in listed]
        texts = [self._end(unmarked(reply.text)) for reply in listed]
        evidence = self.evidence(
            self.graph(prompt, context),
            answers=torch.tensor([[NO_VOTE if key is None else keys.index(key) for key in keys]]),
            tokens=torch.tensor([[float(reply.tokens) for reply in listed]]),
            cut_off=torch.tensor([[reply.cut_off for reply in listed]]),
            reading=self.reader(texts)[None],
            likeness=self._likeness(prompt, keys, texts)[None],
        )
        shares = self.belief.shares(evidence)
        belief = self.belief.weigh(shares, torch.tensor([i in replies for i in range(len(listed))]))
        beliefs = {i: belief[0, i].item() for i, key in enumerate(keys) if key is not None}
        if not (coming and coming.gain):
            return beliefs, True
        length = shares.length[:, [*replies]].mean(1)
        known = signals(self.belief, evidence, belief.amax(1), length, coming.calls)
        return beliefs, bool(known @ torch.tensor(coming.gain) > 0)

    def evidence_in(
        self,
        recording: Recording,
        table: Table,
        graphs: Graphs | None = None,
        reading: Tensor | None = None,
    ) -> Evidence:
        """A recording's evidence. `table` has the shortlist's columns.

        Training gives its own `graphs` and `reading`, which leave each task out.
        """
        texts, agents = [self._end(text) for text in self.texts(recording)], len(self.names)
        alike = torch.zeros(len(table), agents, agents, LIKENESSES)
        for at, row in enumerate(recording.rows if self._is_free_text else ()):
            keys = [answer_key(row.outcomes[name].answer or "", self.kind) for name in self.names]
            alike[at] = likeness(row.task.prompt, keys, texts[at * agents : (at + 1) * agents])
        return self.evidence(
            graphs or self.graphs_of([row.task for row in recording.rows]),
            answers=table.answers,
            tokens=table.tokens,
            cut_off=torch.zeros_like(table.answers, dtype=torch.bool),
            reading=self.reader(texts).reshape(-1, agents) if reading is None else reading,
            likeness=alike,
        )

    def replays_of(self, held: Recording, table: Table) -> Replays:
        """For following chains on another recording. `table` has all its workers' columns."""
        listed = [held.names.index(name) for name in self.names]
        return Replays(self.belief, self.evidence_in(held, table.columns(listed)), table, listed)

    def texts(self, recording: Recording) -> list[str]:
        """The shortlist's recorded replies, task by task."""
        return [row.outcomes[name].text or "" for row in recording.rows for name in self.names]

    @torch.no_grad()
    def evidence(self, graphs: Graphs, **replies: Tensor) -> Evidence:
        hints = self.hints(graphs) if self.hints else torch.zeros(*graphs.skill.shape, 2)
        cost = graphs.cost / self.featurizer.means[-len(self.names) :].clamp(min=1e-9)
        return Evidence(**replies, skill=graphs.skill, ease=graphs.ease, cost=cost, hints=hints)

    @property
    def _is_free_text(self) -> bool:
        return self.kind in ("exact", "f1", "auto")

    def _end(self, reply: str) -> str:
        """As much of a reply as the recording had."""
        return reply[-TEXT_CHARACTERS:] if len(self.reader.terms) else ""

    def _likeness(self, prompt: str, keys: Sequence[str | None], texts: Sequence[str]) -> Tensor:
        if self._is_free_text:
            return likeness(prompt, keys, texts)
        return torch.zeros(len(keys), len(keys), LIKENESSES)
