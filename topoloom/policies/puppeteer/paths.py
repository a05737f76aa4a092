"""Puppeteer's reasoning paths: what a path may do next, how it forks, and what it answers.

The policy and its trainer both grow paths with these functions, so they cannot drift apart.
"""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from topoloom.policies.routing.config import Agent


class Move(NamedTuple):
    """One agent's turn on a path. `key` is its answer, if it gave one."""

    agent: int
    step: str
    key: str | None
    text: str = ""


Path = tuple[Move, ...]


class PathChoice(NamedTuple):
    """What was chosen at the end of one path.

    An action is an agent's position, and one more action, the last, is the terminator.

    Attributes:
        allowed: Which actions could be chosen.
        actions: As they were sampled, with any repeats, since the gradient counts each sample.
    """

    path: Path
    allowed: list[bool]
    actions: list[int]


class Lineage(NamedTuple):
    """A finished path and, for each turn, the draw that it is credited with, if any."""

    path: Path
    draws: list[list[PathChoice]]


def conclusion(path: Path, *, revised: bool = False) -> Move | None:
    """The move that gave the path's most common answer. The latest settles a tie.

    Args:
        revised: Each agent has read those before it, so the latest answer stands.
    """
    counts = Counter(move.key for move in path)
    answered = [move for move in reversed(path) if move.key is not None]
    return max(answered, key=lambda move: revised or counts[move.key], default=None)


def allowed_actions(
    path: Path,
    agents: Sequence[Agent],
    barred: Collection[int],
    *,
    last: bool,
    revised: bool = False,
) -> list[bool]:
    """A path may end once it has an answer, and its `last` move must be able to give one.

    Args:
        revised: It may not end on a helper either, whose work nobody would read.
    """
    allowed = [i not in barred and (agent.answers or not last) for i, agent in enumerate(agents)]
    unread = revised and bool(path) and not agents[path[-1].agent].answers
    answered = any(move.key is not None for move in path) and not unread
    return [*allowed, answered or not any(allowed)]


def sample(probabilities: Sequence[float], room: int, rng: random.Random) -> list[int]:
    """In training: `room` independent samples. Repeats of one action do not fork the path."""
    return rng.choices(range(len(probabilities)), probabilities, k=room)


def select(probabilities: Sequence[float], room: int, rng: random.Random) -> list[int]:
    """In use: up to `room` actions with over twice the uniform probability, or else samples."""
    ranked = sorted(range(len(probabilities)), key=lambda action: -probabilities[action])
    bar = min(2 / len(probabilities), 0.5)
    return [a for a in ranked[:room] if probabilities[a] > bar] or sample(probabilities, room, rng)


def choose(
    paths: Sequence[Path],
    allowed: Sequence[list[bool]],
    probabilities: Sequence[Sequence[float]],
    *,
    spare: int,
    exploring: bool,
    rng: random.Random,
) -> list[PathChoice]:
    """Choose for each open path. Forks are limited to `spare`, the width that is still unused."""
    draws = []
    for path, mask, probs in zip(paths, allowed, probabilities, strict=True):
        actions = (sample if exploring else select)(probs, 1 + spare, rng)
        spare -= len(set(actions)) - 1
        draws.append(PathChoice(path, mask, actions))
    return draws


def lineages(draws: Sequence[Sequence[PathChoice]], ends: Sequence[Path]) -> list[Lineage]:
    """Divide a run's draws among its finished paths, so that each can be scored on its own.

    A draw's first action carries its lineage on, and each other action starts a new one. So every
    lineage goes on by plain samples of the policy, and every sample is in one lineage.
    """
    found = []
    for end in ends:
        own: list[list[PathChoice]] = []
        for turn, choices in enumerate(draws[: len(end) + 1]):
            draw = next(each for each in choices if each.path == end[:turn])
            action = end[turn].agent if turn < len(end) else len(draw.allowed) - 1
            if action != draw.actions[0]:
                own = [[] for _ in own]
            own.append([draw._replace(actions=[action] * draw.actions.count(action))])
        found.append(Lineage(end, own))
    return found


def vote(paths: Sequence[Path], *, revised: bool = False) -> list[Move]:
    """Each path's conclusion, with those of the winning answer first.

    Args:
        revised: An answer that several paths share counts once, and the longest path settles a
            tie. Otherwise a draft would outvote its own correction.
    """
    paths = sorted(paths, key=len, reverse=True) if revised else paths
    moves = [move for path in paths if (move := conclusion(path, revised=revised))]
    moves = [*dict.fromkeys(moves)] if revised else moves
    counts = Counter(move.key for move in moves)
    return sorted(moves, key=lambda move: -counts[move.key])
