"""RouterGNN: message passing over a question's query, entity and agent nodes.

It follows EvolveRouter (arXiv 2604.05149). Typed edges pass through Heterogeneous Graph
Transformer layers. Each query-agent edge has a trainable weight, w = sigmoid(h_q' W h_a), and
carries messages both ways.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu

from topoloom.policies.neural.entities import RELATIONS
from topoloom.policies.neural.features import (
    AGENT_FEATURES,
    ENTITY_FEATURES,
    QUERY_FEATURES,
    Graphs,
)
from topoloom.policies.neural.pyg import import_pyg_layers

# The network is narrow and has dropout because recordings often have only a few hundred tasks.
WIDTH = 32
DROPOUT = 0.2

EdgeType = tuple[str, str, str]

NODE_TYPES = ["query", "entity", "agent"]
# An agent "tends" each entity that suits it best. These names are keys of the saved weights.
EDGE_TYPES: list[EdgeType] = [
    ("query", "names", "entity"),
    ("entity", "named_by", "query"),
    ("agent", "tends", "entity"),
    ("entity", "tended_by", "agent"),
    *(("entity", relation, "entity") for relation in RELATIONS),
]


class Nodes(NamedTuple):
    """The states of N graphs' query nodes, [N, WIDTH], and agent nodes, [N, A, WIDTH]."""

    query: Tensor
    agents: Tensor


class RouterGNN(nn.Module):
    """Turns graphs into node states. With no layers, each node sees only its own features."""

    def __init__(self, agents: int, layers: int) -> None:
        super().__init__()
        self.query = nn.Linear(QUERY_FEATURES, WIDTH)
        self.entity = nn.Linear(ENTITY_FEATURES, WIDTH)
        # Whether the question names an entity is the last feature, and gets an embedding's scale.
        # At a Linear's, the entities' own features drown it, and what links show is seldom learned.
        nn.init.normal_(self.entity.weight[:, -1])
        self.agent = nn.Linear(AGENT_FEATURES, WIDTH)
        # [A, WIDTH] A learned embedding of each agent.
        self.identity = nn.Parameter(0.5 * torch.randn(agents, WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(layers))

    def forward(self, graphs: Graphs) -> Nodes:
        states = {
            "query": self.query(graphs.query),
            "entity": self.entity(graphs.entities[graphs.present]),
            "agent": (self.agent(graphs.agents) + self.identity).flatten(0, 1),
        }
        edges = typed_edges(graphs) if self.layers else {}
        for layer in self.layers:
            states = layer(states, edges)
        return Nodes(states["query"], states["agent"].reshape(len(graphs.query), -1, WIDTH))


class _Layer(nn.Module):
    """HGT over the typed edges, then weighted messages between each query and its agents."""

    def __init__(self) -> None:
        super().__init__()
        pyg = import_pyg_layers("A router with a RouterGNN")
        self.typed = pyg.HGTConv(WIDTH, WIDTH, (NODE_TYPES, EDGE_TYPES), heads=2)
        self.affinity = nn.Linear(WIDTH, WIDTH, bias=False)
        self.to_agents = pyg.GraphConv(WIDTH, WIDTH, aggr="mean")
        self.to_query = pyg.GraphConv(WIDTH, WIDTH, aggr="mean")

    def forward(self, x: dict[str, Tensor], edges: dict[EdgeType, Tensor]) -> dict[str, Tensor]:
        """`x` has [N, WIDTH] queries, [entities, WIDTH] entities and [N * A, WIDTH] agents."""
        states: dict[str, Tensor] = self.typed(x, edges)
        query, agent = states["query"], states["agent"]
        agents = torch.arange(len(agent))
        pairs = torch.stack([agents // (len(agent) // len(query)), agents])
        weights = ((self.affinity(query)[pairs[0]] * agent).sum(1) / WIDTH**0.5).sigmoid()
        messages = {
            "agent": self.to_agents((query, agent), pairs, weights),
            "query": self.to_query((agent, query), pairs.flip(0), weights),
        }
        return states | {
            kind: states[kind] + dropout(gelu(message), DROPOUT, self.training)
            for kind, message in messages.items()
        }


def typed_edges(graphs: Graphs) -> dict[EdgeType, Tensor]:
    """Each type's [2, edges] index, with the N graphs joined into one as PyG expects."""
    present = graphs.present
    number = (present.flatten().cumsum(0) - 1).reshape(present.shape)
    graph, _ = present.nonzero().T
    nearest_agent = (
        graph * graphs.agent_similarity.shape[2] + graphs.agent_similarity.argmax(2)[present]
    )
    names = torch.stack([graphs.asked.nonzero()[:, 0], number[graphs.asked]])
    tends = torch.stack([nearest_agent, number[present]])
    links = []
    for relation in graphs.links.unbind(1):
        graph, source, target = relation.nonzero().T
        links.append(torch.stack([number[graph, source], number[graph, target]]))
    return dict(zip(EDGE_TYPES, [names, names.flip(0), tends, tends.flip(0), *links], strict=True))
