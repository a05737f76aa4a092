"""The policy of a tuned graph: it draws the plan for each question."""

from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.torch
import torch

from topoloom.engine.program import FixedPlan
from topoloom.errors import InputError
from topoloom.graph import Graph
from topoloom.loops import in_thread
from topoloom.nodes import Plan, as_text
from topoloom.nodes.pruning import Edge, without_edges
from topoloom.optimize.edges.network import EdgeNetwork
from topoloom.optimize.settings import Reading
from topoloom.policies.neural.encoders import load_encoder
from topoloom.record import Decision, EdgeChoice, Run


@dataclass(frozen=True)
class EdgePolicy(FixedPlan):
    """Takes the likeliest set of optional edges. `plan` is the graph with all of them."""

    edges: tuple[Edge, ...]
    network: EdgeNetwork
    encoder: str

    async def decide(self, run: Run) -> Decision:
        choices = await in_thread(self._choose, as_text(run.input))
        left_out = [(each.source, each.reader) for each in choices if not each.taken]
        nodes = without_edges(self.plan.by_id, left_out)
        return Decision(plan=Plan(name=self.plan.name, nodes=(*nodes.values(),)), edges=choices)

    @torch.no_grad()
    def _choose(self, question: str) -> tuple[EdgeChoice, ...]:
        policy = self.network(load_encoder(self.encoder).sentences([question]))[0].exp()
        masks = self.network.masks
        rows = zip(self.edges, (policy @ masks).tolist(), masks[policy.argmax()], strict=True)
        return tuple(
            EdgeChoice(source=source, reader=reader, probability=round(share, 4), taken=bool(taken))
            for (source, reader), share, taken in rows
        )


def edges_of(readings: Sequence[Reading]) -> list[Edge]:
    return [(each.source, each.path[0]) for each in readings]


def with_network(
    widest: Graph, fixed: Sequence[Reading], network: EdgeNetwork, encoder: str
) -> Graph:
    """The graph that runs this network. `widest` has every one of the `fixed` edges."""
    policy = EdgePolicy(widest.plan, tuple(edges_of(fixed)), network.eval(), encoder)
    return widest.choosing(policy, edges_of(fixed))


def restored(widest: Graph, fixed: Sequence[Reading], weights: bytes, encoder: str) -> Graph:
    width = load_encoder(encoder).sentences(["?"]).shape[1]
    try:
        state = safetensors.torch.load(weights)
        network = EdgeNetwork(widest.plan, edges_of(fixed), state["masks"], width)
        network.load_state_dict(state)
    except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            "The edge network's weights do not fit the graph or the encoder. Optimize it again."
        ) from error
    return with_network(widest, fixed, network, encoder)
