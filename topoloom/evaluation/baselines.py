"""The simple ways to use a pool, which a learned policy has to beat.

Each is fitted on training rows and scored on others. N is the number of tasks and W of workers,
which tables list from best to worst.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from topoloom.evaluation.table import Table
from topoloom.evaluation.votes import NO_VOTE, agreement

# These bound the search's time: its candidate workers, its longest order, and its sample of tasks.
CASCADE_WORKERS = 12
CASCADE_LENGTH = 5
CASCADE_TASKS = 8_000


class Results(NamedTuple):
    """One method's figures on each task, each [N]. `costs` is relative to the best worker's."""

    scores: Tensor
    dollars: Tensor
    costs: Tensor
    calls: Tensor
    rounds: Tensor

    @property
    def means(self) -> tuple[float, float]:
        """The mean cost and score, as a point of a curve."""
        return self.costs.mean().item(), self.scores.mean().item()


def results(table: Table, called: Tensor, trusted: Tensor, rounds: Tensor | None = None) -> Results:
    """Results of calling workers marked in [N, W] `called`, and answering as [N] `trusted`."""
    return Results(
        scores=table.scores[torch.arange(len(table)), trusted],
        dollars=(table.dollars * called).sum(1),
        costs=(table.costs(best=0) * called).sum(1),
        calls=called.sum(1).float(),
        rounds=torch.ones(len(table)) if rounds is None else rounds.float(),
    )


def alone(table: Table, worker: int | Tensor) -> Results:
    """One worker for all the tasks, or one for each."""
    chosen = torch.as_tensor(worker).expand(len(table))
    return results(table, chosen[:, None] == torch.arange(table.scores.shape[1]), chosen)


def vote(table: Table, size: int) -> Results:
    """A majority vote of the best `size` workers. The better worker settles a tie."""
    called = (torch.arange(table.scores.shape[1]) < size).expand(len(table), -1)
    return results(table, called, agreement(table.answers[:, :size]).sum(2).argmax(1))


def oracle(table: Table) -> Results:
    """An upper bound, chosen with hindsight: the cheapest of the best workers on each task."""
    beaten = table.scores < table.scores.amax(1, keepdim=True)
    return alone(table, table.dollars.masked_fill(beaten, torch.inf).argmin(1))


def nearest_neighbours(training: Table, known: Tensor, table: Table, asked: Tensor) -> Results:
    """Call the worker that did best on the 2√M most similar of the M training questions.

    Args:
        known: [M, D] Unit vectors of the questions in `training`.
        asked: [N, D] Unit vectors of the questions in `table`.
    """
    count = min(len(training), 2 * math.isqrt(len(training)))
    near = torch.cat([(part @ known.T).topk(count).indices for part in asked.split(256)])
    return alone(table, torch.stack([training.scores[rows].sum(0).argmax() for rows in near]))


def cascade(table: Table, order: Sequence[int]) -> Results:
    """Ask two workers, then one more at a time until two agree. If none do, trust the best."""
    size, workers = len(order), torch.tensor(order)
    answers = table.answers[:, workers]
    repeats = agreement(answers).tril(-1).any(2)
    agreed = repeats.any(1)
    last = torch.where(agreed, repeats.byte().argmax(1), size - 1)
    best = (workers + table.scores.shape[1] * (answers == NO_VOTE)).argmin(1)
    called = torch.zeros_like(table.scores, dtype=torch.bool)
    called[:, workers] = torch.arange(size) <= last[:, None]
    return results(table, called, workers[torch.where(agreed, last, best)], last.clamp(min=1))


class Cascade(NamedTuple):
    """An order of workers and the output limit of all, with its mean cost and score in training."""

    cost: float
    score: float
    order: tuple[int, ...]
    limit: float = math.inf

    def on(self, table: Table) -> Results:
        return cascade(table.limited(self.limit), self.order)


def fit_limited_cascades(training: Table) -> list[Cascade]:
    """As `fit_cascades`, with one output limit for every call. Empty if none would save money."""
    if not (limits := training.limits_to_try(worker=0)):
        return []
    # The last cuts off almost nothing, so that this baseline is never far behind the plain one.
    limits.append(math.ceil(training.tokens[:, 0].quantile(0.99)))
    return _frontier([each for limit in limits for each in fit_cascades(training, limit)])


def fit_cascades(training: Table, limit: float = math.inf) -> list[Cascade]:
    """The cascades that outscore every cheaper one, found by beam search over the order."""
    table = training.rows(slice(None, None, math.ceil(len(training) / CASCADE_TASKS)))
    table = table.limited(limit)
    costs = table.costs(best=0).mean(0)
    # A worker is a candidate if few of the better ones are also cheaper.
    dominated_by = (costs[None, :] <= costs[:, None]).tril(-1).sum(1)
    workers = sorted(dominated_by.argsort(stable=True)[:CASCADE_WORKERS].tolist())
    few = table.columns([0, *workers])

    def judged(order: tuple[int, ...]) -> Cascade:
        outcome = cascade(few, [1 + workers.index(worker) for worker in order])
        return Cascade(*outcome.means, order, limit)

    growing: list[tuple[int, ...]] = list(combinations(workers, 2))
    found = [judged(order) for order in [*zip(workers), *growing]]
    for _ in range(2, CASCADE_LENGTH):
        longer = [judged((*order, w)) for order in growing for w in workers if w not in order]
        found += longer
        # The beam keeps near misses too, since one more worker may put them ahead.
        growing = [each.order for each in _frontier(longer, slack=0.003)][-40:]
    return _frontier(found)


def _frontier(cascades: Sequence[Cascade], slack: float = 0.0) -> list[Cascade]:
    """The cascades that outscore every cheaper one, or fall short by less than `slack`."""
    kept, best = [], -1.0
    for each in sorted(cascades):
        if each.score > best - slack:
            kept.append(each)
            best = max(best, each.score)
    return kept
