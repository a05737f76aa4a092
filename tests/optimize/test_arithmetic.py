"""The search's estimates, against worked examples and against real runs."""

import itertools
import random

import pytest

from tests.optimize.world import model, number, one_step, right, solver, tasks
from topoloom.engine import Ledger
from topoloom.evaluation.metrics import METRICS
from topoloom.evaluation.report import Interval
from topoloom.evaluation.task_runs import TaskRunner
from topoloom.optimize import evidence, knapsack, predictions
from topoloom.optimize.settings import Staffing
from topoloom.optimize.sites import Survey
from topoloom.optimize.space import Space
from topoloom.optimize.trials import Trials

PATH = ("solve",)


def trials_of(usual, *others):
    space = Space(one_step(usual), Survey(others), {}, "exact")
    runner = TaskRunner(METRICS["exact"], Ledger())
    trials = Trials(space, runner, lambda *progress: None)

    async def run(*names, limit=None):
        variant = space.with_settings((), [Staffing(path=PATH, workers=names, limit=limit)])
        await trials.run({variant: [PATH]}, tasks(30))
        return trials.of(variant, tasks(30))

    return run


def figures(trials):
    return [(trial.score, round(trial.usd, 12), trial.tokens) for trial in trials]


async def test_a_team_does_just_what_was_predicted():
    silent = model("c", lambda text: "" if number(text) % 3 else right(text), 5, retries=0)
    run = trials_of(solver("a", 0.6), solver("b", 0.6, price=2), silent)
    predicted = dict(predictions.teams(PATH, {name: await run(name) for name in "abc"}))
    assert len(predicted) == 3
    for team, trials in predicted.items():
        assert figures(trials) == figures(await run(*team))


async def test_a_lower_limit_does_just_what_was_predicted():
    def behave(text):
        return f"{'so ' * number(text) ** 2}Answer: {right(text)}"

    run = trials_of(worker := model("a", behave, price=3, max_output_tokens=1_000))
    skewed = [trial for n, trial in enumerate(await run("a")) if n < 10 or n > 27]
    [(limit, predicted)] = predictions.lower_limits(PATH, worker, skewed)
    real = [trial for n, trial in enumerate(await run("a", limit=limit)) if n < 10 or n > 27]
    assert limit == 96 and figures(predicted) == figures(real)


def test_luck_on_a_worked_example():
    def found(gain):
        return evidence.Effect(Interval(mean=gain, margin=0.04), Interval.of([0]), error=0.02)

    effects = {"a": found(0.06), "b": found(0.0), "alone": found(0.06)}
    luck = evidence.luck(effects, {"a": 1, "b": 1, "alone": 2})
    # The pair's variance is 18 square points, of which 4 are noise. So each is drawn 4/18 of the
    # way to their mean, and its error of 2 points shrinks by the root of 1 - (4/18) / 2.
    caution = 0.75 * 0.02 * (8 / 9) ** 0.5 + 0.002
    drawn = 0.03 * 4 / 18
    assert luck == pytest.approx({"a": drawn + caution, "b": caution - drawn, "alone": 0.017})


@pytest.mark.parametrize("seed", range(20))
def test_the_knapsack_finds_the_best_bundle_at_every_cost(seed):
    rng = random.Random(seed)
    knobs = [
        [
            knapsack.Bundle(rng.randint(-20, 20) / 100, rng.uniform(-1, 1), (f"{knob}.{option}",))
            for option in range(rng.randint(0, 4))
        ]
        for knob in range(4)
    ]
    every = itertools.product(*([knapsack.Bundle(), *options] for options in knobs))
    sums = [(sum(b.extra for b in each), sum(b.worth for b in each)) for each in every]
    frontier = knapsack.frontier(knobs)
    for cap in {extra + 1e-9 for extra, _ in sums}:
        best = max(bundle.worth for bundle in frontier if bundle.extra <= cap)
        assert best == pytest.approx(max(worth for extra, worth in sums if extra <= cap))
