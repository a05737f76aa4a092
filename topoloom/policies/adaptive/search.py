"""The search for the best chain at a price: a beam over sequences of calls.

A price is the score that we would give up to save one unit of cost. To value a sequence quickly,
backward induction gives each call a threshold, which is the belief below which it pays, or else
puts it in the same round as the call before it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from topoloom.policies.adaptive.chains import Actions, Replays
from topoloom.policies.adaptive.config import Action

BEAM = 3
MAX_STAGES = 7
# Thresholds are multiples of 1 / BINS.
BINS = 50
# Each call and each limit must earn this much score, or it would be added for nothing.
CALL_CHARGE = 2e-4
LIMIT_CHARGE = 5e-4


class Fitted(NamedTuple):
    """A chain, and its mean score less its charges."""

    value: float
    rounds: tuple[Actions, ...]

    @property
    def actions(self) -> Actions:
        return tuple(action for calls in self.rounds for action in calls)


class Search:
    """Finds chains of `actions` on the tasks of `replays`."""

    def __init__(self, replays: Replays, actions: Sequence[Action]) -> None:
        self.replays, self.actions = replays, actions
        self._stops: dict[frozenset[Action], tuple[Tensor, Tensor]] = {}

    def best(self, price: float, wait: float, near: Iterable[Actions] = ()) -> Fitted:
        """The chain of most value.

        Args:
            wait: The charge for each round of calls after the first.
            near: Chains that were good at a similar price. The search starts from them too.
        """
        known: dict[Actions, Fitted] = {}
        beam, grown = [(), *near], set[Actions]()
        while beam := [chain for chain in beam if chain not in grown]:
            grown |= {*beam}
            new = {other for chain in beam for other in self._neighbours(chain)} - known.keys()
            known |= {each.actions: each for each in self.fit(sorted(new, key=str), price, wait)}
            beam = sorted(known, key=lambda chain: -known[chain].value)[:BEAM]
        return max(known.values(), key=lambda each: each.value)

    def fit(self, chains: Sequence[Actions], price: float, wait: float) -> Iterator[Fitted]:
        """Each chain's value, and its rounds."""
        for length in sorted({len(chain) for chain in chains}):
            alike = [chain for chain in chains if len(chain) == length]
            # Small batches stay in the processor's cache.
            for batch in batched(alike, 32, strict=False):
                yield from self._fit_alike(batch, price, wait)

    def _fit_alike(self, chains: Sequence[Actions], price: float, wait: float) -> Iterator[Fitted]:
        """C chains of one length. `value`, [C, N], is what each task is worth from a stage on."""

        def paying_for(stage: int, value: Tensor) -> Tensor:
            costs = torch.stack([self.replays.costs(chain[stage]) for chain in chains])
            return value.sub(costs, alpha=price) - CALL_CHARGE

        stages = len(chains[0])
        value = self._stopping(chains, stages)[1]
        opens = torch.ones(len(chains), stages, dtype=torch.bool)
        for stage in range(stages - 1, 0, -1):
            bins, stop = self._stopping(chains, stage)
            go = paying_for(stage, value)
            gains = torch.zeros(len(chains), BINS + 1).scatter_add(1, bins, go - wait - stop)
            # Bin 0 holds the tasks with no answer yet, which always go on.
            gain, last = gains.cumsum(1).max(1)
            together = (go - stop).sum(1) >= gain
            value = torch.where(bins <= last[:, None], go - wait, stop)
            value[together] = go[together]
            opens[:, stage] = ~together
        values = paying_for(0, value).mean(1).tolist()
        for chain, worth, opening in zip(chains, values, opens.tolist(), strict=True):
            starts = [at for at in range(stages) if opening[at]]
            rounds = tuple(chain[start:end] for start, end in pairwise([*starts, stages]))
            yield Fitted(worth - LIMIT_CHARGE * sum(bool(call.limit) for call in chain), rounds)

    def _stopping(self, chains: Sequence[Actions], calls: int) -> tuple[Tensor, Tensor]:
        """After each chain's first `calls`, the bin of the top belief and the worth of a stop."""
        states = [frozenset(chain[:calls]) for chain in chains]
        for state in states:
            if state not in self._stops:
                after = self.replays.after(state)
                self._stops[state] = (after.top * BINS).ceil().byte(), after.worth.half()
        bins, worth = zip(*(self._stops[state] for state in states), strict=True)
        return torch.stack(bins).long(), torch.stack(worth).float()

    def _neighbours(self, chain: Actions) -> Iterator[Actions]:
        """The chain with one call added, dropped, moved or replaced.

        Each keeps a call with no limit, so that a run is never left with only cut-off replies.
        """
        used, changed = {action.agent for action in chain}, [chain]
        fresh = [action for action in self.actions if action.agent not in used]
        for at in range(len(chain) + 1 if len(chain) < MAX_STAGES else 0):
            changed += [(*chain[:at], action, *chain[at:]) for action in fresh]
        for at, old in enumerate(chain):
            rest = chain[:at] + chain[at + 1 :]
            changed += [rest, *((*rest[:to], old, *rest[to:]) for to in range(len(chain)))]
            others = [*fresh, *(action for action in self.actions if action.agent == old.agent)]
            changed += [(*rest[:at], action, *rest[at:]) for action in others]
        return (each for each in changed if any(action.limit is None for action in each))
