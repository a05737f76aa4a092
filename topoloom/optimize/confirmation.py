"""Trying the search's pick on the tasks that were held back, and saying what they show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from topoloom.engine import Team
from topoloom.evaluation.tasks import Task
from topoloom.optimize.changes import changes_of
from topoloom.optimize.evidence import Effect, Scale, effect, is_cheaper, is_gain, keeps_score
from topoloom.optimize.report import Figures, Point
from topoloom.optimize.search import COST_WEIGHT, Measured, Search
from topoloom.optimize.settings import AS_WRITTEN, Variant
from topoloom.optimize.trials import Trial
from topoloom.viz.style import count, percent

if TYPE_CHECKING:
    from topoloom.optimize.edges.training import Trained

UNCHANGED = "The graph is unchanged."
MAX_POINTS = 6


@dataclass(frozen=True)
class Outcome:
    """What a search comes to.

    Attributes:
        variant: The settings that were confirmed, and `network` the edge network if it was too.
        frontier: Each point, with its settings.
    """

    verdict: tuple[str, ...]
    variant: Variant = AS_WRITTEN
    network: "Trained | None" = None
    before: Figures | None = None
    after: Figures | None = None
    frontier: tuple[tuple[Point, Variant], ...] = ()


@dataclass(frozen=True)
class Confirmation:
    """The held-back tasks can refuse the search's pick, and never choose another in its place."""

    search: Search
    held: Sequence[Task]
    max_loss: float
    until_usd: float

    async def outcome(self, best: Measured | None, trained: "Trained | None") -> Outcome:
        outcome = await self._fixed(best)
        if best and trained:
            outcome = await self._with_network(outcome, best, trained)
        frontier = [(await self._point(each), each.variant) for each in self._points(best)]
        hints = _dearer_and_better([point for point, _ in frontier], self.search.cap, outcome)
        return replace(outcome, verdict=(*outcome.verdict, *hints), frontier=(*frontier,))

    def _unchanged(self, why: str) -> Outcome:
        figures = self._figures(self._original)
        return Outcome((f"{UNCHANGED} {why}",), before=figures, after=figures)

    async def _fixed(self, best: Measured | None) -> Outcome:
        if best is None:
            least = _rounded_up(self.search.frontier()[0].cost)
            return self._unchanged(
                f"Nothing that was tried costs as little as {percent(self.search.cap)} of it. "
                f"The cheapest is at({least:g})."
            )
        if best.variant == AS_WRITTEN:
            return self._unchanged("No change that was tried was clearly better, or cheaper.")
        return await self._ruling(best.variant, best.variant)

    async def _with_network(self, fixed: Outcome, best: Measured, trained: "Trained") -> Outcome:
        """The network is kept if it clearly gains out of fold, and gains on the held tasks too."""
        figure = f"{trained.gain} points of score less cost on tasks that it was not trained on"
        why = f"Choosing them for each question gained {figure}."
        trials = self.search.trials
        if trained.graph and (ours := await trials.complete(trained.graph, self.held)):
            theirs = await trials.complete(best.variant, self.held) or self._original
            gain, extra, _ = effect(ours, theirs, self._scale)
            why = f"{why} On the held-back tasks, its score was {gain} points from theirs."
            if gain.mean > COST_WEIGHT * extra.mean:
                outcome = await self._ruling(trained.graph, trained.widest, trained)
                if outcome.network:
                    kept = f"A network picks its edges. Over fixed ones, it gained {figure}."
                    return replace(outcome, verdict=(*outcome.verdict, kept))
        return replace(fixed, verdict=(*fixed.verdict, f"The edges stay fixed. {why}"))

    async def _ruling(
        self, tried: Variant | Team, variant: Variant, network: "Trained | None" = None
    ) -> Outcome:
        """Keep a version that is clearly better, or clearly cheaper for little or no loss."""
        trials, searched = self.search.trials, self.search.tasks
        if (ours := await trials.complete(tried, self.held)) is None:
            return self._unchanged(
                "The money ran out before the best version could be confirmed. Raise budget_usd."
            )
        held = effect(ours, self._original, self._scale)
        # A network has no runs on the tasks that it was trained on, and is judged by the rest.
        more = trials.of(tried, searched)
        theirs = [*self._original, *trials.of(AS_WRITTEN, searched)]
        overall = effect([*ours, *more], theirs, self._scale)
        figures = (
            f"{held.gain} points at {percent(1 + held.extra.mean)} of the cost, on "
            f"{count(len(self.held), 'task')} that the search never saw"
        )
        cheaper = is_cheaper(held, overall)
        if is_gain(held.gain):
            sentence = f"The tuned graph is better{' and cheaper' * cheaper}: {figures}."
        elif not cheaper:
            return self._unchanged(f"The best version found is not clearly better: {figures}.")
        elif not keeps_score(held, overall, self.max_loss):
            return self._unchanged(
                f"The cheaper version found loses too much: {figures}, and {overall.gain} on all "
                "tasks. To have it all the same, raise max_loss, or use at()."
            )
        else:
            sentence = f"The tuned graph is cheaper: {figures}.{_doubt(held)}"
        before, after = self._figures(self._original), self._figures(ours)
        return Outcome((sentence,), variant, network, before, after)

    def _points(self, best: Measured | None) -> list[Measured]:
        """The frontier, less the points nearest to a neighbour, if it has too many to try."""
        points = self.search.frontier()
        while len(points) > MAX_POINTS:
            inner = [at for at in range(1, len(points) - 1) if points[at] != best]
            del points[min(inner, key=lambda at: points[at + 1].cost - points[at - 1].cost)]
        return points

    async def _point(self, found: Measured) -> Point:
        trials = self.search.trials
        # A point that could not be finished is not begun.
        usd = fmean(each.usd for each in trials.of(found.variant, self.search.tasks))
        affordable = trials.spent_usd + usd * len(self.held) <= self.until_usd
        ours = await trials.complete(found.variant, self.held, math.inf if affordable else -1)
        return Point(
            cost_ratio=_rounded_up(found.cost),
            search_gain=found.gain,
            held=self._figures(ours) if ours else None,
            changes=tuple(changes_of(self.search.space, found.variant)),
        )

    @property
    def _original(self) -> list[Trial]:
        return self.search.trials.of(AS_WRITTEN, self.held)

    @property
    def _scale(self) -> Scale:
        return Scale.of(self._original)

    def _figures(self, trials: Sequence[Trial]) -> Figures:
        gain, extra, _ = effect(trials, self._original, self._scale)
        return Figures(
            score=fmean([each.score for each in trials if each.score is not None] or [0.0]),
            cost_usd=fmean(each.usd for each in trials),
            cost_ratio=1 + extra.mean,
            gain=gain,
        )


def _doubt(held: Effect) -> str:
    worst = -100 * (held.gain.mean - (held.gain.margin or 1))
    return f" They cannot rule out a loss of up to {worst:.1f} points." if worst > 0 else ""


def _dearer_and_better(frontier: Sequence[Point], cap: float, outcome: Outcome) -> Iterator[str]:
    gain = max(outcome.after.gain.mean if outcome.after else 0.0, 0.0)
    for point in frontier:
        held = point.held
        if point.cost_ratio > cap and held and held.gain.mean - (held.gain.margin or 1) > gain:
            yield (
                f"A dearer version gains {held.gain} points. See at({point.cost_ratio:g}), or "
                "raise cost_ratio."
            )
            return


def _rounded_up(cost_ratio: float) -> float:
    """To a thousandth, so that `at()` with the number that is shown gives that very point."""
    return math.ceil(round(1000 * cost_ratio, 6)) / 1000
