"""The baselines of one split: fitted on its training rows, and scored on its held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from topoloom.evaluation import baselines
from topoloom.evaluation.answers import without_choices
from topoloom.evaluation.baselines import Results
from topoloom.evaluation.recording import Recording
from topoloom.evaluation.report import (
    BEST_SINGLE,
    CASCADE,
    LIMITED_CASCADE,
    ORACLE,
    Interval,
    Method,
    TaskResult,
)
from topoloom.evaluation.table import Table
from topoloom.progress import progress_bar

Embed = Callable[[Sequence[str], Callable[[int], None]], torch.Tensor]
"""Turns N texts into [N, D] unit vectors, and tells its second argument of its progress."""


class Comparison:
    """`held` and `table` list the workers from best to worst. `embed` serves the kNN baseline."""

    def __init__(
        self, training: Recording, held: Recording, embed: Embed, progress: bool = False
    ) -> None:
        kind = held.having([*training.rows, *held.rows]).kind
        known = Table.of(training, kind)
        ranking = known.ranking
        self.training = known.columns(ranking)
        self.held = replace(held, workers=tuple(held.workers[i] for i in ranking))
        self.table = Table.of(self.held, kind)
        fitted = {
            CASCADE: baselines.fit_cascades(self.training),
            LIMITED_CASCADE: baselines.fit_limited_cascades(self.training),
        }
        self.cascades = {name: cascades for name, cascades in fitted.items() if cascades}
        stems = [without_choices(row.task.prompt) for row in (*training.rows, *held.rows)]
        with progress_bar("Encoding questions", len(stems), progress) as done:
            vectors = embed(stems, done)
        self._known, self._asked = vectors.split([len(training.rows), len(held.rows)])

    def rivals(self, cost_ratio: float) -> dict[str, tuple[Results, tuple[str, ...]]]:
        """Each baseline's results and workers. A cascade is the best within the cost ratio."""
        table, names = self.table, tuple(self.held.names)
        cheapest = int(self.training.dollars.mean(0).argmin())
        nearest = baselines.nearest_neighbours(self.training, self._known, table, self._asked)
        rivals = {
            BEST_SINGLE: (baselines.alone(table, 0), names[:1]),
            "cheapest": (baselines.alone(table, cheapest), (names[cheapest],)),
            "top-3 vote": (baselines.vote(table, 3), names[:3]),
            "vote of all": (baselines.vote(table, len(names)), ()),
            "kNN": (nearest, ()),
        }
        for name, cascades in self.cascades.items():
            best = ([each for each in cascades if each.cost <= cost_ratio] or cascades[:1])[-1]
            limit = [f"cut off at {best.limit:,.0f} tokens"] if name == LIMITED_CASCADE else []
            rivals[name] = best.on(table), (*(names[i] for i in best.order), *limit)
        rivals[ORACLE] = baselines.oracle(table), ()
        if len(names) <= 3:
            del rivals["top-3 vote"]
        return rivals

    def cascade_curves(self) -> dict[str, tuple[tuple[float, float], ...]]:
        """The held-out cost and score of each of `cascades`."""
        return {
            name: tuple(each.on(self.table).means for each in cascades)
            for name, cascades in self.cascades.items()
        }

    def results(self, tasks: Sequence[TaskResult]) -> Results:
        """Replayed tasks, in the form and the units of the baselines' results."""
        called = torch.tensor([[t.calls.count(name) for name in self.held.names] for t in tasks])
        rounds = torch.tensor([task.rounds for task in tasks])
        given = [dict(zip(task.calls, task.limits, strict=True)) for task in tasks]
        limits = [[each.get(name) or torch.inf for name in self.held.names] for each in given]
        table = self.table.limited(torch.tensor(limits))
        spent = baselines.results(table, called, torch.zeros_like(rounds), rounds)
        return spent._replace(scores=torch.tensor([task.score for task in tasks]))


def method_figures(
    name: str, results: Results, workers: tuple[str, ...], policy: Results
) -> Method:
    """One method's means, and the lead of `policy` over it, paired by task."""
    columns = {"score": "scores", "cost": "costs", "calls": "calls", "rounds": "rounds"}
    means = {key: getattr(results, each).double().mean().item() for key, each in columns.items()}
    lead = {
        key: Interval.of((getattr(policy, each) - getattr(results, each)).tolist())
        for key, each in columns.items()
    }
    dollars = results.dollars.double().mean().item()
    return Method(name=name, workers=workers, cost_usd=dollars, lead=lead, **means)
