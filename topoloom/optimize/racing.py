"""Running many variants on more and more tasks, and leaving behind those with no chance."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from topoloom.evaluation.task_runs import StepPath
from topoloom.evaluation.tasks import Task
from topoloom.optimize.evidence import Effect, Scale, effect
from topoloom.optimize.settings import Variant
from topoloom.optimize.trials import Trial, Trials

# The first wave only finds out what each variant costs.
FIRST_WAVES = (2, 8, 32)
# Racing is gentle, since a weak worker may be a fine member of a team. A variant is left behind
# only after this many tasks, and only if it surely falls this far short.
LEAST_TASKS, HOPELESS = 32, 0.1


@dataclass(frozen=True)
class Race:
    """A race over `tasks`, beside the `reference` trials of the variant that it starts from.

    Attributes:
        cost_weight: When money is short, how much a saving counts beside a gain in score.
    """

    trials: Trials
    reference: Sequence[Trial]
    tasks: Sequence[Task]
    scale: Scale
    cost_weight: float

    async def run(
        self, runners: Mapping[Variant, Collection[StepPath]], until_usd: float, expected: float
    ) -> bool:
        """Run the variants as far as they deserve. False if any had to stop for money.

        Args:
            runners: Each variant, and the steps to trace in it.
            expected: The gain below which one is falling short. With -1, none is left behind.
        """
        live, done, had_enough = list(runners), 0, True
        for size in _waves(len(self.tasks)):
            if done >= LEAST_TASKS:
                live = [each for each in live if self._at_best(each, done) >= expected - HOPELESS]
            room = until_usd - self.trials.spent_usd
            # The waves double, so each leaves as much again for the later ones.
            affordable = self._affordable(live, done, size, room / (1 + (size < len(self.tasks))))
            await self.trials.run({v: runners[v] for v in affordable}, self.tasks[:size], until_usd)
            ran = [v for v in affordable if len(self.trials.of(v, self.tasks)) >= size]
            live, done, had_enough = ran, size, had_enough and len(ran) == len(live)
        return had_enough

    def _effect(self, variant: Variant, done: int) -> Effect:
        return effect(self.trials.of(variant, self.tasks[:done]), self.reference, self.scale)

    def _at_best(self, variant: Variant, done: int) -> float:
        gain = self._effect(variant, done).gain
        return gain.mean + (gain.margin or 1)

    def _affordable(self, live: list[Variant], done: int, size: int, room: float) -> list[Variant]:
        """The most promising variants whose next wave fits in `room`, by what each has cost."""

        def promise(variant: Variant) -> float:
            found = self._effect(variant, done)
            return found.gain.mean + found.error - self.cost_weight * found.extra.mean

        affordable = []
        for variant in sorted(live, key=promise, reverse=True):
            ran = self.trials.of(variant, self.tasks)
            usd = fmean(each.paid_usd for each in ran) * max(0, size - len(ran)) if ran else 0.0
            if usd <= max(room, 0.0):
                affordable.append(variant)
                room -= usd
        return affordable


def _waves(tasks: int) -> list[int]:
    sizes = list(FIRST_WAVES)
    while sizes[-1] < tasks:
        sizes.append(2 * sizes[-1])
    return [*(size for size in sizes if size < tasks), tasks]
