"""REINFORCE with Puppeteer's cost-discounted return, and a baseline.

For turns t = 1..T that cost F_t, and a final score r,

    C_t = F_t log(1 + t / depth),   R_T = r - lambda C_T,   R_t = gamma R_{t+1} - lambda C_t.

The paper has no baseline. Ours is the mean return of the same task's other rollouts.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from topoloom.policies.puppeteer.network import PathModel
from topoloom.policies.puppeteer.paths import PathChoice

# lambda and gamma, as in the paper.
COST_WEIGHT = 0.1
DISCOUNT = 0.99
# A small bonus for entropy, so that the policy keeps exploring.
ENTROPY_WEIGHT = 0.001


class Episode(NamedTuple):
    """One run of the task numbered `task`: each turn's draws and cost, and the final score."""

    task: int
    draws: list[list[PathChoice]]
    costs: list[float]
    score: float


def returns(
    costs: Sequence[float], score: float, depth: int, cost_weight: float = COST_WEIGHT
) -> list[float]:
    """R_t for each turn."""
    found: list[float] = []
    for t in range(len(costs), 0, -1):
        later = DISCOUNT * found[-1] if found else score
        found.append(later - cost_weight * costs[t - 1] * math.log1p(t / depth))
    return found[::-1]


def advantages(group: Sequence[Sequence[float]]) -> list[list[float]]:
    """Each return minus the other rollouts' mean at that turn, or at their last if they ended."""

    def baseline(rollout: int, turn: int) -> float:
        others = [each[min(turn, len(each) - 1)] for i, each in enumerate(group) if i != rollout]
        return sum(others) / len(others) if others else group[rollout][turn]

    return [[r - baseline(i, t) for t, r in enumerate(each)] for i, each in enumerate(group)]


def policy_loss(
    log_probs: Tensor,
    drawn: Tensor,
    advantage: Tensor,
    episodes: int,
    entropy_weight: float = ENTROPY_WEIGHT,
) -> Tensor:
    """-(sum of advantage * log pi(a) + entropy_weight * entropy), per episode.

    Args:
        log_probs: [P, actions] At the end of each of P paths.
        drawn: [P, actions] How many times each action was drawn there.
        advantage: [P]
        episodes: How many episodes the paths come from.
    """
    entropy = -(log_probs.exp() * log_probs).sum()
    return -((advantage * (drawn * log_probs).sum(1)).sum() + entropy_weight * entropy) / episodes


def update(
    model: PathModel,
    optimizer: torch.optim.Optimizer,
    queries: Tensor,
    episodes: Sequence[Episode],
    depth: int,
    cost_weight: float = COST_WEIGHT,
    entropy_weight: float = ENTROPY_WEIGHT,
) -> None:
    """Take one step. `queries`, [N, QUERY_FEATURES], is indexed by each episode's task."""
    groups: dict[int, list[Episode]] = {}
    for episode in episodes:
        groups.setdefault(episode.task, []).append(episode)
    rows: list[tuple[int, PathChoice, float]] = []
    for task, group in groups.items():
        gains = advantages([returns(each.costs, each.score, depth, cost_weight) for each in group])
        for episode, by_turn in zip(group, gains, strict=True):
            for draws, gain in zip(episode.draws, by_turn, strict=True):
                rows += [(task, draw, gain) for draw in draws]
    if not rows:
        return
    allowed = torch.tensor([draw.allowed for _, draw, _ in rows])
    drawn = torch.zeros(allowed.shape)
    for counts, (_, draw, _) in zip(drawn.numpy(), rows, strict=True):
        for action in draw.actions:
            counts[action] += 1
    states = model.states(queries[[task for task, *_ in rows]], [draw.path for _, draw, _ in rows])
    advantage = torch.tensor([gain for *_, gain in rows])
    optimizer.zero_grad()
    policy_loss(model(states, allowed), drawn, advantage, len(episodes), entropy_weight).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
