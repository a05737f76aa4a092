"""The cost-quality curve: the chains that the search finds, each with its stops at every price."""

from collections.abc import Sequence

import torch

from topoloom.policies.adaptive.chains import Actions, Replays
from topoloom.policies.adaptive.config import Action, OperatingPoint, Round
from topoloom.policies.adaptive.search import CALL_CHARGE, Search
from topoloom.policies.neural.training_set import cost_bound
from topoloom.progress import progress_bar

# From 1.8, where cost outweighs any gain in score, to 0.002, where it hardly matters.
PRICES = torch.logspace(0.25, -2.75, 61)
# The search runs at every so many prices. Between them, only the stops are fitted again.
SEARCH_EVERY = 4
# The charge for one more round, which stands for latency: this much score, and this much cost.
ROUND_CHARGE = 0.0005
ROUND_COST = 0.01
# Just under three, so that the mean stays within three on new tasks.
MAX_MEAN_ROUNDS = 2.9
# A point must be worth this much more than the cheaper one before it.
MIN_STEP = 5e-4


def fit_curve(
    replays: Replays, actions: Sequence[Action], progress: bool
) -> tuple[OperatingPoint, ...]:
    """The points that are worth more than every cheaper one, from the cheapest to the best.

    A chain that is best at no price still counts, since it may be the best under some cap.
    """
    singles = [((Action(agent),),) for agent in range(len(replays.listed))]
    waits, baseline = ROUND_CHARGE + ROUND_COST * PRICES, replays.table.costs(best=0)[:, 0]
    points = []
    for rounds in dict.fromkeys([*singles, *_search(replays, actions, progress)]):
        prices = PRICES if len(rounds) > 1 else torch.zeros(1)
        chains = replays.with_stops(rounds, prices, waits)
        for price, chain in zip(prices.tolist(), chains, strict=True):
            points.append(_point(replays, chain, price, baseline))
    curve, best = [], -torch.inf
    for worth, point in sorted(points, key=lambda each: (each[1].cost_bound, -each[0])):
        if worth > best + MIN_STEP and point.rounds <= MAX_MEAN_ROUNDS:
            curve.append(point)
            best = worth
    return tuple(curve)


def _search(
    replays: Replays, actions: Sequence[Action], progress: bool
) -> list[tuple[Actions, ...]]:
    """The best chain at each price. While it takes too many rounds, their charge is raised."""
    search, found, near, raised = Search(replays, actions), [], list[Actions](), 1.0
    with progress_bar("Finding chains", len(PRICES[::SEARCH_EVERY]), progress) as done:
        for price in PRICES[::SEARCH_EVERY].split(1):
            while True:
                wait = raised * (ROUND_CHARGE + ROUND_COST * price)
                best = search.best(price.item(), wait.item(), near)
                found.append(best.rounds)
                near = [best.actions]
                (chain,) = replays.with_stops(best.rounds, price, wait)
                if replays.follow(chain)[0].rounds.mean() <= MAX_MEAN_ROUNDS:
                    break
                raised *= 1.5
            done(1)
    return found


def _point(
    replays: Replays, chain: tuple[Round, ...], price: float, baseline: torch.Tensor
) -> tuple[float, OperatingPoint]:
    """A chain's worth less its charges, and its figures."""
    run, worth = replays.follow(chain)
    first, *others = [call for each in chain for call in each.calls]
    point = OperatingPoint(
        chain=chain,
        price=price,
        single=None if others else first.agent,
        cost=run.costs.mean().item(),
        cost_bound=cost_bound(run.costs, baseline),
        score=run.scores.mean().item(),
        calls=run.calls.mean().item(),
        rounds=run.rounds.mean().item(),
    )
    return worth.mean().item() - CALL_CHARGE * point.calls - ROUND_CHARGE * point.rounds, point
