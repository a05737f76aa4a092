"""The base classes of the routers' networks: encoding a question, and saving weights."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Self

import safetensors.torch
import torch
from torch import nn

from topoloom.errors import InputError
from topoloom.evaluation.answers import without_choices
from topoloom.evaluation.tasks import Task
from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.entities import find_entities
from topoloom.policies.neural.features import Featurizer, Graphs, Questions
from topoloom.policies.neural.router_gnn import Nodes, RouterGNN
from topoloom.policies.routing.config import RouterConfig
from topoloom.policies.routing.router import Explanation


class RouterModel(nn.Module):
    """An encoder and a featurizer for the first `agents` of a config, saved as safetensors."""

    def __init__(self, config: RouterConfig, encoder: Encoder, agents: int) -> None:
        super().__init__()
        self.encoder, self.format_version = encoder, config.format_version
        self.names = [agent.name for agent in config.agents[:agents]]
        self.featurizer = Featurizer(*config.widths, agents)
        # A policy is asked several times in a run, and the question is encoded only once.
        self.graph = lru_cache(maxsize=256)(self._graph)

    def _graph(self, prompt: str, context: str) -> Graphs:
        questions = self._encode([prompt], [context])
        if questions.text.shape[1] != len(self.featurizer.center):
            raise InputError(
                f"The encoder {self.encoder.name!r} has changed size since this policy was "
                "trained. Restore it, or train the policy again."
            )
        graph: Graphs = self.featurizer(questions)
        return graph

    def _encode(self, prompts: Sequence[str], contexts: Sequence[str]) -> Questions:
        return Questions.encode(self.encoder, prompts, contexts, format_version=self.format_version)

    def explain(
        self, prompt: str, context: str, first: Sequence[str], probabilities: Mapping[str, float]
    ) -> Explanation:
        graph = self.graph(prompt, context)
        figures = zip(self.names, graph.skill[0].tolist(), graph.cost[0].tolist(), strict=True)
        return Explanation(
            first=tuple(first),
            entities=tuple(
                find_entities(without_choices(prompt), context, self.format_version).texts
            ),
            agents={
                name: {
                    "probability": probabilities.get(name, 0.0),
                    "expected_score": score,
                    "expected_cost": cost,
                }
                for name, score, cost in figures
            },
        )

    def graphs_of(self, tasks: Sequence[Task]) -> Graphs:
        prompts, contexts = [task.prompt for task in tasks], [task.context for task in tasks]
        graphs: Graphs = self.featurizer(self._encode(prompts, contexts))
        return graphs

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({k: v.contiguous() for k, v in self.state_dict().items()})

    def restore(self, weights: bytes) -> Self:
        try:
            self.load_state_dict(safetensors.torch.load(weights))
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(
                "The policy's weights do not fit its config.json. Undo any change to that file, "
                "or train it again."
            ) from error
        return self.eval()


class GraphModel(RouterModel):
    """A router model with a RouterGNN."""

    def __init__(self, config: RouterConfig, encoder: Encoder, agents: int) -> None:
        super().__init__(config, encoder, agents)
        self.gnn = RouterGNN(agents, config.layers)
        self.nodes = lru_cache(maxsize=256)(self._nodes)

    @torch.no_grad()
    def _nodes(self, prompt: str, context: str) -> Nodes:
        nodes: Nodes = self.gnn(self.graph(prompt, context))
        return nodes
