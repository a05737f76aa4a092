"""From the rewards of one question's rollouts to an advantage for each of their turns.

Every function here takes and gives one row for each rollout, and one value for each turn.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from statistics import fmean, stdev

# Added to a group's deviation, as in TRL, so that a tiny spread does not blow up.
EPSILON = 1e-4

Place = tuple[int, int]
"""A rollout's position in its group, and a turn's position in that rollout."""


def standardise(values: Sequence[float]) -> list[float]:
    """(value - mean) / (sample deviation + ε). Equal values, or one alone, give exactly 0."""
    if len(set(values)) < 2:
        return [0.0] * len(values)
    mean, spread = fmean(values), stdev(values) + EPSILON
    return [(value - mean) / spread for value in values]


def turn_returns(reward: float, shaping: Sequence[float], discount: float = 1.0) -> list[float]:
    """Each turn's return: γ^(T-t)·R + Σ_{u≥t} γ^(u-t)·s_u, for final reward R and shaping s."""
    returns, later = [], reward
    for bonus in reversed(shaping):
        returns.append(later + bonus)
        later = discount * returns[-1]
    return returns[::-1]


def plain_advantages(returns: Sequence[Sequence[float]]) -> list[list[float]]:
    """GRPO: all turns of a rollout share the advantage of its whole return."""
    whole = standardise([row[0] for row in returns])
    return [[advantage] * len(row) for advantage, row in zip(whole, returns, strict=True)]


def turn_advantages(returns: Sequence[Sequence[float]]) -> list[list[float]]:
    """Agentic-GRPO: each turn's return is standardised among all the turns of the group."""
    return _among_peers(returns, _by_place(returns), lambda place: None)


def round_advantages(rewards: Sequence[Sequence[float]]) -> list[list[float]]:
    """Conductor's rounds: each is compared with the same round of the other rollouts."""
    return _among_peers(rewards, _by_place(rewards), lambda place: place[1])


def tree_advantages(
    returns: Sequence[Sequence[float]], replies: Sequence[Sequence[str]], copied: Sequence[int]
) -> list[list[float]]:
    """Tree GRPO: a turn is compared with those that were sampled after the very same replies.

    A turn is worth the mean return of all the rollouts that pass through it.

    Args:
        returns: Each turn's return.
        replies: Each turn's text.
        copied: How many leading turns each rollout took from another. Those get no advantage,
            as the rollout that sampled them already trains them.
    """
    through = defaultdict(list)
    for row, texts in zip(returns, replies, strict=True):
        for turn, value in enumerate(row):
            through[tuple(texts[: turn + 1])].append(value)
    values = {
        (n, turn): fmean(through[tuple(texts[: turn + 1])])
        for n, texts in enumerate(replies)
        for turn in range(copied[n], len(texts))
    }
    return _among_peers(returns, values, lambda place: tuple(replies[place[0]][: place[1]]))


def _by_place(rows: Sequence[Sequence[float]]) -> dict[Place, float]:
    return {(n, turn): value for n, row in enumerate(rows) for turn, value in enumerate(row)}


def _among_peers(
    returns: Sequence[Sequence[float]],
    values: Mapping[Place, float],
    peer_key: Callable[[Place], Hashable],
) -> list[list[float]]:
    peers = defaultdict(list)
    for place in values:
        peers[peer_key(place)].append(place)
    advantages = [[0.0] * len(row) for row in returns]
    for places in peers.values():
        scaled = standardise([values[place] for place in places])
        for (n, turn), advantage in zip(places, scaled, strict=True):
            advantages[n][turn] = advantage
    return advantages
