"""The stages that spend money, and how the budget is shared among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from topoloom.errors import CallError
from topoloom.evaluation.tasks import Task
from topoloom.optimize.confirmation import UNCHANGED, Confirmation, Outcome
from topoloom.optimize.display import Display
from topoloom.optimize.evidence import SAME_COST, Scale
from topoloom.optimize.inputs import LEAST_HELD, LEAST_SEARCHED
from topoloom.optimize.options import OptimizeOptions
from topoloom.optimize.rewriter import Rewriter
from topoloom.optimize.search import Search
from topoloom.optimize.settings import AS_WRITTEN
from topoloom.optimize.trials import Trial, Trials
from topoloom.viz.style import count, dollars

# The tasks that are run first, to learn what one costs.
PILOT_TASKS = LEAST_SEARCHED
# With no budget, the search may spend this many times the cost of scoring the graph.
DEFAULT_SCORINGS = 10
# The most of the budget that running the graph as written, and confirming the result, may take.
# Where they would take more, fewer tasks are used.
FIXED_SHARE = 0.75
# What is set aside for confirming is this much more than it should cost.
SAFETY = 1.2
# With edges for each question, the part of the search's money that goes to the network's examples.
NETWORK_SHARE = 0.35
# However high the cost ratio, money is planned for a result at most this dear.
DEAREST_PLANNED = 3.0


@dataclass
class Stages:
    """Measure the graph, search, train the network if one is wanted, and confirm."""

    trials: Trials
    searched: Sequence[Task]
    held: Sequence[Task]
    options: OptimizeOptions
    display: Display

    async def run(self) -> Outcome:
        self._announce()
        self.display.stage("The graph as written")
        pilot = await self._run_original(self.searched[:PILOT_TASKS])
        if not pilot or not self._fit_tasks_to_budget(pilot):
            return self._too_little_money()
        original = await self._run_original([*self.searched, *self.held])
        if not original:
            return self._too_little_money()
        notes = self._leave_out_unscored(original)
        original = self.trials.of(AS_WRITTEN, self.searched)
        notes += self._narrow_space(is_free=not Scale.of(original).usd)

        budget_usd, ratio = self._budget_usd(original), self.options["cost_ratio"]
        until_usd = budget_usd - len(self.held) * self._confirming_usd(original)
        share, spent_usd = 1 - NETWORK_SHARE * self._varies, self.trials.spent_usd
        rewriter = self.options.get("rewriter")
        search = Search(
            self.trials.space,
            self.trials,
            self.searched,
            Scale.of(original),
            cap=ratio + SAME_COST if ratio == 1 else ratio,
            until_usd=spent_usd + share * (until_usd - spent_usd),
            propose=Rewriter(rewriter, self.trials, self.searched).propose if rewriter else None,
            stage=self.display.stage,
        )
        await search.run()
        search.until_usd, best, trained = until_usd, search.best(), None
        if self._varies and best:
            from topoloom.optimize.edges.training import train_edges

            self.display.stage("Edges for each question")
            encoder, seed = self.options["encoder"], self.options["seed"]
            trained = await train_edges(search, best.variant, encoder, seed)
            notes += [] if trained else ["The edges stay fixed, as no others could be tried."]

        self.display.stage("Confirming")
        confirmation = Confirmation(search, self.held, self.options["max_loss"], budget_usd)
        outcome = await confirmation.outcome(best, trained)
        return replace(outcome, verdict=(*outcome.verdict, *notes, *self._remarks(search)))

    @property
    def _varies(self) -> bool:
        return self.options["edges"] == "per-question"

    def _announce(self) -> None:
        budget_usd = self.options.get("budget_usd")
        most = f"about {DEFAULT_SCORINGS * self._dearest:g} times what scoring the graph costs"
        self.display.say(
            f"{count(self.trials.space.size, 'single change')} to try on "
            f"{count(len(self.searched), 'task')}, with {len(self.held):,} more held back. "
            f"It will spend at most {most if budget_usd is None else dollars(budget_usd)}."
        )

    async def _run_original(self, tasks: Sequence[Task]) -> list[Trial] | None:
        await self.trials.run({AS_WRITTEN: self.trials.space.staffed}, tasks)
        if len(trials := self.trials.of(AS_WRITTEN, tasks)) < len(tasks):
            return None
        if 2 * len(lost := [each for each in trials if not _is_evidence(each)]) > len(trials):
            why = next((each.outage for each in lost if each.outage), "The judge gave no ruling.")
            raise CallError(f"The graph as written got no score on most tasks. {why}")
        return trials

    def _fit_tasks_to_budget(self, pilot: Sequence[Trial]) -> bool:
        """Use fewer tasks if need be. False if even the fewest cost too much."""
        scoring_usd = fmean(each.paid_usd for each in pilot) * (len(self.searched) + len(self.held))
        fixed_usd = scoring_usd + len(self.held) * self._confirming_usd(pilot)
        budget_usd = self._budget_usd(pilot)
        if scoring_usd:
            self.display.say(
                f"Scoring the graph costs about {dollars(scoring_usd)}, and the whole search at "
                f"most {dollars(self.options.get('budget_usd') or budget_usd)}."
            )
        if fixed_usd and (share := max(FIXED_SHARE * budget_usd / fixed_usd, 0)) < 1:
            self.searched = self.searched[: int(share * len(self.searched))]
            self.held = self.held[: int(share * len(self.held))]
            self.display.say(f"That is enough for {len(self.searched) + len(self.held):,} tasks.")
        return len(self.searched) >= LEAST_SEARCHED and len(self.held) >= LEAST_HELD

    def _leave_out_unscored(self, original: Sequence[Trial]) -> list[str]:
        """A provider's fault in the original would flatter every change, so those tasks go."""
        pairs = zip([*self.searched, *self.held], original, strict=True)
        lost = {task.id for task, trial in pairs if not _is_evidence(trial)}
        self.searched = [task for task in self.searched if task.id not in lost]
        self.held = [task for task in self.held if task.id not in lost]
        if not (self.searched and self.held):
            raise CallError("Too many tasks got no score. Check the provider and the judge.")
        why = "a provider or the judge failed on the graph as written"
        return [f"{count(len(lost), 'task')} had to be left out, as {why}."] if lost else []

    def _narrow_space(self, is_free: bool) -> list[str]:
        """No cost ratio lets a paid worker into a free graph, so none is tried there."""
        offered = self.trials.space.pool.values()
        pool = [worker for worker in offered if not (is_free and any(worker.price or ()))]
        self.trials.space = self.trials.space.narrowed(pool, self.trials.paused)
        notes = ["The graph is free, so its cost is counted in tokens."] * is_free
        unweighed = "Paid workers were not tried. To weigh them, give the free ones a price."
        return notes + [unweighed] * (len(pool) < len(offered))

    @property
    def _dearest(self) -> float:
        return min(max(self.options["cost_ratio"], 1), DEAREST_PLANNED)

    def _budget_usd(self, original: Sequence[Trial]) -> float:
        """What may be planned for. A cap must also hold the worst case of the last call."""
        task_usd = fmean(each.paid_usd for each in original)
        if (budget_usd := self.options.get("budget_usd")) is None:
            scoring_usd = task_usd * (len(self.searched) + len(self.held))
            return DEFAULT_SCORINGS * self._dearest * scoring_usd or math.inf
        workers = {*self.trials.space.pool.values(), *self.trials.space.usual_workers}
        replies = (each.least_output_tokens * (each.price or (0, 0))[1] / 1e6 for each in workers)
        return budget_usd - task_usd - max(replies, default=0.0)

    def _confirming_usd(self, original: Sequence[Trial]) -> float:
        """For one held task: the result's run and the judge's ruling, and a network's too."""
        run_usd = fmean(each.usd for each in original)
        judge_usd = max(fmean(each.paid_usd for each in original) - run_usd, 0.0)
        ratio = min(self.options["cost_ratio"], DEAREST_PLANNED)
        return SAFETY * (ratio * run_usd + judge_usd) * (1 + self._varies)

    def _too_little_money(self) -> Outcome:
        self.searched = self.held = ()
        why = self.trials.runner.refusal or "Raise budget_usd."
        return Outcome((f"{UNCHANGED} The budget is too small to compare versions of it. {why}",))

    def _remarks(self, search: Search) -> list[str]:
        remarks = [f"Worker {name!r} never answered. {e}" for name, e in self.trials.errors.items()]
        if search.was_short_of_money:
            remarks.append("Some changes were cut short for money. A higher budget may find more.")
        return remarks


def _is_evidence(trial: Trial) -> bool:
    return trial.score is not None and not trial.outage
