"""The search: try each single change, put the good ones together, and go on from the best.

It sees only the tasks that it is given. A variant's worth is its gain in score, less the part that
is put down to luck, less a little for its cost.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from topoloom.evaluation.task_runs import StepPath
from topoloom.evaluation.tasks import Task
from topoloom.optimize import knapsack, predictions
from topoloom.optimize.evidence import Effect, Scale, effect, luck
from topoloom.optimize.knapsack import Bundle
from topoloom.optimize.racing import LEAST_TASKS, Race
from topoloom.optimize.settings import AS_WRITTEN, Knob, Setting, Staffing, Variant
from topoloom.optimize.space import Space
from topoloom.optimize.trials import Trial, Trials

MAX_ROUNDS = 5
# Under the cap, the graph's whole cost is worth three points of score. Over it, a hundred.
COST_WEIGHT, OVER_CAP_WEIGHT = 0.03, 1.0
# The same weight in a race that is short of money, while the graph is still over the cap.
SAVING_WEIGHT = 0.25
# The parts of the money left that a round's rewrites, and then its single changes, may take. The
# rest tests changes together.
REWRITING_SHARE, RACE_SHARE = 0.25, 0.65
# Changes are taken to clash if together they are worth this much less than their sum.
FALLS_SHORT = 0.05
# Other cost ratios to find a variant for, so that the frontier has points along its length.
FRONTIER_RATIOS = (1.0, 0.5, 0.75, 0.3, 0.15, 2.0)
# A step that is cut off in this share of tasks is also tried with this many times its output limit.
# That pays for all its calls again, which a rarer cut could not earn back.
OFTEN_CUT, MORE_ROOM = 0.03, 4


class Measured(NamedTuple):
    """A variant that has run on all the search's tasks. `cost` is a ratio to the original's."""

    variant: Variant
    cost: float
    gain: float
    worth: float


class Probed(NamedTuple):
    """The effects of one knob's settings, and the other settings that they were measured under."""

    under: tuple[Variant, tuple[Setting, ...]]
    effects: dict[Setting, Effect]


@dataclass
class Search:
    """One search over a graph that has already run on `tasks`.

    Attributes:
        cap: The highest cost ratio that is wanted.
        until_usd: What `trials` may have spent by the end.
        propose: Adds to the space's choices before each round, given the round, its start, and
            what may have been spent when it is done.
        stage: Is told what the search is doing.
    """

    space: Space
    trials: Trials
    tasks: Sequence[Task]
    scale: Scale
    cap: float
    until_usd: float
    propose: Callable[[int, Variant, float], Awaitable[None]] | None = None
    stage: Callable[[str], None] = lambda name: None
    measured: dict[Variant, Measured] = field(default_factory=dict)
    was_short_of_money: bool = False
    _probed: dict[Knob, Probed] = field(default_factory=dict)
    _luck: dict[Setting, float] = field(default_factory=dict)

    async def run(self) -> None:
        base, first_bundles = AS_WRITTEN, None
        self._note(base)
        for number in range(1, MAX_ROUNDS + 1):
            self.stage(f"Round {number}: single changes")
            await self.trials.run({base: self.space.staffed}, self.tasks)
            if self.propose:
                await self.propose(number, base, self._share_of_money(REWRITING_SHARE))
            await self._probe(base)
            self.stage(f"Round {number}: together")
            bundles = knapsack.frontier(self._options(base))
            first_bundles = first_bundles or bundles
            await self._combine(base, bundles, self.cap)
            if (best := max(self.measured.values(), key=self._rank).variant) == base:
                break
            base = best
        self.stage("Filling in the frontier")
        for ratio in FRONTIER_RATIOS:
            bundle = _within(first_bundles or [], ratio - 1)
            await self.measure(AS_WRITTEN, bundle.settings, bundle.worth)

    def frontier(self) -> list[Measured]:
        return knapsack.pareto(self.measured.values(), lambda m: m.cost, lambda m: m.worth)

    def best(self) -> Measured | None:
        """The best variant under the cap, if any is."""
        return next((each for each in reversed(self.frontier()) if each.cost <= self.cap), None)

    def _rank(self, each: Measured) -> float:
        return each.worth - OVER_CAP_WEIGHT * max(0.0, each.cost - self.cap)

    async def _probe(self, base: Variant) -> None:
        """Measure each knob's settings, unless nothing that bears on it has changed since."""
        unders = {}
        probes: dict[Setting, Variant | None] = {}
        for knob in self.space.choices:
            settings = (*self.space.choices[knob], *self._with_more_room(base, knob))
            under = self.space.bearing_on(knob, base), settings
            if knob not in self._probed or self._probed[knob].under != under:
                unders[knob] = under
                probes |= {each: self.space.with_settings(base, [each]) for each in settings}
        runners = {
            variant: [setting.path] if isinstance(setting, Staffing) else []
            for setting, variant in probes.items()
            if variant is not None and variant != base
        }
        await self._race(base, runners, self._share_of_money(RACE_SHARE))

        reference = self.trials.of(base, self.tasks)
        found: dict[Setting, Effect] = {}
        for knob, under in unders.items():
            ran = {
                setting: trials
                for setting in under[1]
                if (variant := probes[setting]) is not None
                and (variant != base or setting == self.space.current(base, knob))
                and len(trials := self.trials.of(variant, self.tasks)) >= self._enough
            }
            ran |= dict(self._predicted(knob, ran)) if knob.kind == "workers" else {}
            effects = {each: effect(trials, reference, self.scale) for each, trials in ran.items()}
            effects[self.space.current(base, knob)] = effect(reference, reference, self.scale)
            self._probed[knob] = Probed(under, effects)
            found |= {s: e for s, e in effects.items() if s != self.space.written(knob)}
        # A setting keeps the luck of its first measurement, so that worth has one scale throughout.
        self._luck = luck(found, {each: self._family(each) for each in found}) | self._luck
        for variant in runners:
            self._note(variant)

    async def _race(
        self,
        base: Variant,
        runners: Mapping[Variant, Sequence[StepPath]],
        until_usd: float,
        expected: float = 0.0,
    ) -> None:
        weight = SAVING_WEIGHT if self.measured[base].cost > self.cap else COST_WEIGHT
        race = Race(self.trials, self.trials.of(base, self.tasks), self.tasks, self.scale, weight)
        self.was_short_of_money |= not await race.run(runners, until_usd, expected)

    def _share_of_money(self, share: float) -> float:
        return self.trials.spent_usd + share * (self.until_usd - self.trials.spent_usd)

    @property
    def _enough(self) -> int:
        return min(LEAST_TASKS, len(self.tasks))

    def _with_more_room(self, base: Variant, knob: Knob) -> Iterator[Setting]:
        now = self.space.current(base, knob)
        job = self.space.sites[knob.path].node
        if not isinstance(now, Staffing) or now.limit or job.kind == "verify":
            return
        traces = (trial.steps.get(knob.path) for trial in self.trials.of(base, self.tasks))
        cut = [max(trace.lengths) for trace in traces if trace and trace.cut_off]
        if len(cut) >= OFTEN_CUT * len(self.tasks):
            limit = MORE_ROOM * max(*cut, job.max_output_tokens or 1)
            yield now.model_copy(update={"limit": limit})

    def _predicted(
        self, knob: Knob, ran: dict[Setting, list[Trial]]
    ) -> Iterator[tuple[Setting, list[Trial]]]:
        path, site = knob.path, self.space.sites[knob.path]
        alone = {
            setting.workers[0]: trials
            for setting, trials in ran.items()
            if isinstance(setting, Staffing) and not setting.workers[1:] and not setting.limit
        }
        workers = {each.name: each for each in (site.worker, *site.stand_ins) if each}
        for name in alone if site.node.kind != "verify" else ():
            for limit, trials in predictions.lower_limits(path, workers[name], alone[name]):
                yield Staffing(path=path, workers=(name,), limit=limit), trials
        for team, trials in predictions.teams(path, alone) if site.may_team else ():
            yield Staffing(path=path, workers=team, vote=self.space.vote_kind(path)), trials

    def _family(self, setting: Setting) -> Hashable:
        if not isinstance(setting, Staffing):
            return setting
        usual = self.space.sites[setting.path].worker
        return usual and usual.name, setting.workers, setting.limit

    def _options(self, base: Variant) -> Iterator[list[Bundle]]:
        """For each knob, what each other setting would add to the base."""
        for knob, (_, effects) in self._probed.items():
            if (now := self.space.current(base, knob)) not in effects:
                continue
            worth = {
                each: found.gain.mean - self._luck.get(each, 0.0) - COST_WEIGHT * found.extra.mean
                for each, found in effects.items()
            }
            yield [
                Bundle(found.extra.mean - effects[now].extra.mean, worth[s] - worth[now], (s,))
                for s, found in effects.items()
                if s != now
            ]

    async def _combine(self, base: Variant, bundles: Sequence[Bundle], cap: float) -> None:
        """Run the best bundle under the cap. If it falls short, try again without its weakest."""
        settings = list(_within(bundles, cap - self.measured[base].cost).settings)
        singles = {each.settings[0]: each for knob in self._options(base) for each in knob}
        settings.sort(key=lambda each: -singles[each].worth)
        while settings:
            expected = sum(singles[each].worth for each in settings)
            found = await self.measure(base, settings, expected)
            if found and found.worth >= self.measured[base].worth + expected - FALLS_SHORT:
                return
            # Changes can undo each other, as when two inputs each made the other needless.
            settings = settings[: len(settings) * 2 // 3]

    async def measure(
        self, base: Variant, settings: Sequence[Setting], expected: float = -1.0
    ) -> Measured | None:
        """Run the base with these settings. None if it cannot run, or is left behind.

        That happens for want of money, or if its gain falls far short of what is `expected`.
        """
        if (variant := self.space.with_settings(base, settings)) is None:
            return None
        if variant not in self.measured:
            await self._race(base, {variant: []}, self.until_usd, min(expected, 0.0))
            self._note(variant)
        return self.measured.get(variant)

    def _note(self, variant: Variant) -> None:
        trials = self.trials.of(variant, self.tasks)
        if len(trials) == len(self.tasks):
            gain, extra, _ = effect(trials, self.trials.of(AS_WRITTEN, self.tasks), self.scale)
            lucky = sum(self._luck.get(setting, 0.0) for setting in variant)
            worth = gain.mean - lucky - COST_WEIGHT * extra.mean
            self.measured[variant] = Measured(variant, 1 + extra.mean, gain.mean, worth)


def _within(bundles: Sequence[Bundle], extra: float) -> Bundle:
    """The best bundle that adds at most this much cost or, if none does, the cheapest."""
    return next((each for each in reversed(bundles) if each.extra <= extra), bundles[0])
