"""A version 1 router, which calls the team of most value until stopping is worth more."""

from collections.abc import Mapping, Sequence

from topoloom.evaluation.recording import Recording
from topoloom.evaluation.table import Table
from topoloom.policies.adaptive.policy import AdaptiveRouter, Move
from topoloom.policies.adaptive.version_1.network import ValueModel
from topoloom.policies.adaptive.version_1.simulation import StateBeliefs
from topoloom.policies.adaptive.version_1.value import price_at
from topoloom.policies.routing.router import STOP, AgentReply


class ValueRouter(AdaptiveRouter):
    """Each point of its curve is a price index, or a single agent."""

    model: ValueModel  # type: ignore[assignment]

    def _merit(self, figures: Mapping[str, float]) -> float:
        assert self.point
        if self.point.single is not None:
            return super()._merit(figures)
        price = price_at(self.point.price_index or 0)
        return figures["expected_score"] - price * figures["expected_cost"]

    def _move(
        self, prompt: str, context: str, replies: Mapping[int, AgentReply], uncalled: Sequence[int]
    ) -> Move:
        assert self.point
        agents, listed, single = self.config.agents, self.config.shortlist, self.point.single
        voters = [i for i, reply in replies.items() if reply.key is not None]
        # At a single-worker point, nobody else is called even if that worker gives no answer.
        if single is not None and (single in uncalled or single in replies):
            uncalled = [single] if single in uncalled else []
        view = self.model.assess(
            prompt,
            context,
            {i: reply for i, reply in replies.items() if i < listed},
            [] if single is not None and voters else [i for i in uncalled if i < listed],
            self.point.price_index or 0.0,
        )
        if view.team or view.beliefs:
            team = view.team if single is None else view.team[:1]
            probabilities = {agents[i].name: p for i, p in view.probabilities.items()}
            return Move(view.beliefs, dict.fromkeys(team), probabilities | {STOP: view.stop})
        # The shortlist is missing or has failed, so the best of the rest is asked.
        failed = len(replies) < listed and not voters
        return Move(dict.fromkeys(voters, 1.0), dict.fromkeys(uncalled[:1] if failed else ()))

    def _curve_on(self, held: Recording, table: Table) -> list[tuple[float, float]]:
        listed = [held.names.index(name) for name in self.model.names]
        graphs = self.model.graphs_of([row.task for row in held.rows])
        costs, table = table.costs(best=0)[:, listed], table.columns(listed)
        by_price = StateBeliefs.of(self.model, graphs, table, costs).simulate(self.model.value)
        return [
            (costs[:, point.single].mean().item(), table.scores[:, point.single].mean().item())
            if point.price_index is None
            else by_price[point.price_index]
            for point in self.config.curve
        ]
