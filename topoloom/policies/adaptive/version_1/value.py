"""The value head: the value of calling each team of agents next, at any price.

A price is the score that we would give up to save one unit of cost. A state is the set of agents
called so far, held as the bits of an integer. For each state and each team that could be called
next, a linear map from the beliefs gives the expected gain in the final score, net of later costs.
There is one map for each of a grid of prices, and values between them are interpolated.
"""

from functools import cache
from itertools import combinations

import torch
from torch import Tensor, nn

from topoloom.policies.neural.features import Graphs

# The most agents called in one round. It bounds the number of maps.
MAX_TEAM = 4

# From 0.002, where cost hardly matters, to 1.8, where it outweighs any gain in score. One unit of
# cost is a mean call to the best single worker.
PRICES = torch.logspace(-2.75, 0.25, 11)

# The top belief enters through a piecewise-linear basis on these points.
_KNOTS = torch.linspace(0, 1, 6)


@cache
def teams(state: int, agents: int) -> Tensor:
    """[teams] The teams that can be called in a state, each as a bit mask."""
    free = [1 << agent for agent in range(agents) if not state >> agent & 1]
    sizes = range(1, MAX_TEAM + 1)
    found = [sum(team) for size in sizes for team in combinations(free, size)]
    return torch.tensor(found, dtype=torch.long)


def members(bits: Tensor, agents: int) -> Tensor:
    """[..., A] Who is in each of [...] bit masks."""
    return (bits[..., None] >> torch.arange(agents) & 1).bool()


def summarize(belief: Tensor, same: Tensor, graphs: Graphs) -> tuple[Tensor, Tensor]:
    """The doubt in the leading answer, [N], and the value head's features, [N, F].

    Doubt is 1 minus the top belief. No call can gain more than that, so it scales every feature.
    The 1e-4 terms prevent division by zero.

    Args:
        belief: [N, A] The belief in each agent's answer, in one state.
        same: [N, A, A] Who agrees with whom.
    """
    top, leader = belief.max(1, keepdim=True)
    doubt = (1 - top).clamp(min=1e-4)
    follows = same[torch.arange(len(belief)), leader[:, 0]] & (belief > 0)
    runner_up = belief.masked_fill(follows, 0).amax(1, keepdim=True)
    near = (1 - (top - _KNOTS).abs() / _KNOTS[1]).clamp(min=0)
    contest = runner_up / (top + 1e-4)
    lead = graphs.skill - graphs.skill.mean(1, keepdim=True)
    features = [torch.ones_like(top), near, contest, contest.square(), runner_up / doubt]
    features += [graphs.ease[:, None] - 0.5, follows / 2, 2 * lead]
    return doubt[:, 0], doubt * torch.cat(features, 1)


class ValueHead(nn.Module):
    """The linear maps from a state's features to each team's value.

    Attributes:
        maps: [(state, team) pairs, prices, F]
        waits: [prices] The penalty for one more round of calls.
    """

    maps: Tensor
    waits: Tensor

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.agents = agents
        counts = [len(teams(state, agents)) for state in range(2**agents)]
        self._starts = torch.tensor([0, *counts]).cumsum(0).tolist()
        # As in `summarize`: the basis, five single features, and two for each agent.
        features = len(_KNOTS) + 5 + 2 * agents
        self.register_buffer("maps", torch.zeros(sum(counts), len(PRICES), features))
        self.register_buffer("waits", torch.zeros(len(PRICES)))

    def of(self, state: int) -> Tensor:
        """[teams, prices, F] A view of one state's maps."""
        return self.maps[self._starts[state] : self._starts[state + 1]]

    def forward(self, state: int, features: Tensor, cost: Tensor) -> Tensor:
        """[teams, prices, N] How much better calling each team is than stopping.

        Args:
            state: Who has been called.
            features: [N, F] From `summarize`.
            cost: [N, A] The agents' expected costs.
        """
        # Each call costs at least 1e-3, or a free worker would be asked even when it adds nothing.
        team_cost = members(teams(state, self.agents), self.agents).float() @ (cost + 1e-3).T
        value = self.of(state) @ features.T
        return value.addcmul_(team_cost[:, None], PRICES[:, None], value=-1).sub_(
            self.waits[:, None]
        )


def interpolate(value: Tensor, price_index: float) -> Tensor:
    """[teams, N] values at a fractional index into `PRICES`, from [teams, prices, N] values."""
    low = min(int(price_index), len(PRICES) - 2)
    return value[:, low].lerp(value[:, low + 1], price_index - low)


def price_at(price_index: float) -> float:
    """The price at a fractional index into `PRICES`."""
    return interpolate(PRICES[None], price_index).item()
