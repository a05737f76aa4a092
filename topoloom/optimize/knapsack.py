"""Putting single changes together, on the guess that their gains and their costs add up."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from topoloom.optimize.settings import Setting

# Bundles whose costs differ by less than this share of the graph's are treated as rivals.
COST_STEP = 0.002


class Bundle(NamedTuple):
    """Some settings, with what they are expected to add to cost and to worth."""

    extra: float = 0.0
    worth: float = 0.0
    settings: tuple[Setting, ...] = ()


def frontier(knobs: Iterable[Sequence[Bundle]]) -> list[Bundle]:
    """The best bundle at each cost, cheapest first, with at most one option from each knob."""
    best = [Bundle()]
    for options in knobs:
        sums = [
            Bundle(a.extra + b.extra, a.worth + b.worth, a.settings + b.settings)
            for b in _unbeaten([Bundle(), *options])
            for a in best
        ]
        best = _unbeaten(sums)
    return best


def _unbeaten(bundles: Iterable[Bundle]) -> list[Bundle]:
    return pareto(bundles, lambda each: round(each.extra / COST_STEP), lambda each: each.worth)


def pareto[T](
    items: Iterable[T], cost: Callable[[T], float], worth: Callable[[T], float]
) -> list[T]:
    """The items that are worth more than everything cheaper, cheapest first."""
    kept: list[T] = []
    for item in sorted(items, key=lambda each: (cost(each), -worth(each))):
        if not kept or worth(item) > worth(kept[-1]):
            kept.append(item)
    return kept
