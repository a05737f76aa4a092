"""Comparing two variants task by task, and saying how much of a difference to believe."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from topoloom.evaluation.report import Interval
from topoloom.optimize.trials import Trial

# The part of a 95% margin that leaves 5% on a single side.
ONE_SIDED = 0.84
# Costs this close count as the same.
SAME_COST = 0.05
# What any change must earn, in score, so that none is made for nothing.
PRICE_OF_CHANGE = 0.002
# How many standard errors are taken off a gain. The best-looking of many is usually a lucky one.
CAUTION = 0.75


class Scale(NamedTuple):
    """Cost as a share of what the graph as written costs: in dollars or, if it is free, tokens."""

    usd: float
    tokens: float

    @classmethod
    def of(cls, original: Sequence[Trial]) -> Scale:
        return cls(fmean(each.usd for each in original), fmean(each.tokens for each in original))

    def cost(self, trial: Trial) -> float:
        if self.usd:
            return trial.usd / self.usd
        return (1 + trial.tokens) / (1 + self.tokens)


class Effect(NamedTuple):
    """One variant's score and cost, less another's on the same tasks.

    Attributes:
        error: The gain's standard error, which is 0 if every task's score is the same.
    """

    gain: Interval
    extra: Interval
    error: float


def effect(trials: Sequence[Trial], others: Sequence[Trial], scale: Scale) -> Effect:
    """Over the tasks that both have a score for."""
    pairs = zip(trials, others, strict=False)
    rows = [
        (ours.score - theirs.score, scale.cost(ours) - scale.cost(theirs))
        for ours, theirs in pairs
        if ours.score is not None and theirs.score is not None
    ]
    gains, extras = zip(*rows or [(0.0, 0.0)], strict=True)
    error = (variance(gains) / len(gains)) ** 0.5 if gains[1:] else 1.0
    return Effect(Interval.of_scores(gains), Interval.of(extras), error)


def luck[T](effects: Mapping[T, Effect], family: Mapping[T, Hashable]) -> dict[T, float]:
    """How much of each measured gain to put down to chance.

    A family is the same change made at several steps. Its members are drawn towards their mean, as
    far as their differences could be noise: the empirical Bayes estimate.
    """
    members = defaultdict(list)
    for key, each in effects.items():
        members[family[key]].append(each)
    lucky = {}
    for key, each in effects.items():
        gains = [other.gain.mean for other in members[family[key]]]
        noise = fmean(other.error**2 for other in members[family[key]])
        # A few steps give a poor estimate of how much they truly differ, so it has a floor.
        spread = max(variance(gains) - noise, noise / 2) if gains[1:] else 0.0
        shared = each.error**2 / (each.error**2 + spread) if each.error else 0.0
        error = each.error * (1 - shared + shared / len(gains)) ** 0.5
        lucky[key] = shared * (each.gain.mean - fmean(gains)) + CAUTION * error + PRICE_OF_CHANGE
    return lucky


def is_gain(gain: Interval) -> bool:
    """Whether a gain this large would come by chance less than one time in twenty."""
    return gain.margin is not None and gain.mean > ONE_SIDED * gain.margin


def is_cheaper(held: Effect, overall: Effect) -> bool:
    """Whether it clearly saves over all tasks, and saves enough on the held ones."""
    return overall.extra.sign < 0 and held.extra.mean <= -SAME_COST


def keeps_score(held: Effect, overall: Effect, max_loss: float) -> bool:
    """Whether it loses at most `max_loss` over all tasks, and not clearly more on the held ones."""
    at_best = held.gain.mean + ONE_SIDED * (held.gain.margin or 0.0)
    return min(overall.gain.mean, at_best) >= -max_loss - 1e-9
