"""The recipe for `puppeteer` on a recording, where a rollout is a look-up and costs nothing."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from topoloom.evaluation.votes import NO_VOTE
from topoloom.policies.neural.training_set import TrainingSet, cost_bound, seeded, warn_of_collapse
from topoloom.policies.puppeteer.network import PathModel
from topoloom.policies.puppeteer.paths import Move, Path, PathChoice, allowed_actions, choose, vote
from topoloom.policies.puppeteer.policy import Puppeteer, PuppeteerConfig
from topoloom.policies.puppeteer.reinforce import COST_WEIGHT, Episode, returns, update
from topoloom.policies.routing.config import cost_ratio_too_low
from topoloom.progress import progress_bar

# Rollouts of each task in a batch. Each one's baseline is the mean of the others.
ROLLOUTS = 4
BATCH = 48
MIN_UPDATES, MAX_UPDATES = 60, 240
# The sample on which the cost ratio is checked.
CHECKED_TASKS = 2_000
# The policy is tried as it would be used, and kept if it is the best yet, after so many updates.
CHECK_EVERY = 20
# At first, the best single call and then the terminator each have this probability.
WARM_SHARE = 0.8


def train_puppeteer(data: TrainingSet, cost_ratio: float | None) -> Puppeteer:
    everyone, tasks = range(len(data.recording.workers)), range(len(data.table))
    config = PuppeteerConfig(**data.config(everyone), dialogue=False, cost_ratio=cost_ratio)
    with seeded(data.seed):
        model = PathModel(config, data.encoder)
    queries = data.graphs(model.featurizer, everyone).query
    env, rng = RecordedEnvironment(config, model, data, queries), random.Random(data.seed)
    _warm_start(model, data, config)
    # The bias, which says who is good on the whole, learns fast. The weights, which say who suits
    # each state, have a noisier gradient and learn slowly.
    by_state = [model.out.weight, *model.hidden.parameters()]
    groups: list[dict[str, Any]] = [{"params": [model.out.bias], "lr": 0.1}, {"params": by_state}]
    optimizer = torch.optim.Adam(groups, 5e-4)

    updates, cost_weight = min(MAX_UPDATES, max(MIN_UPDATES, len(tasks) // 4)), COST_WEIGHT
    checked = rng.sample(tasks, min(CHECKED_TASKS, len(tasks)))

    def checkpoint() -> tuple[tuple[bool, float], bytes]:
        episodes = env.play(checked, random.Random(data.seed), exploring=False)
        affordable = not cost_ratio or fmean(sum(each.costs) for each in episodes) <= cost_ratio
        gained = fmean(returns(each.costs, each.score, config.depth)[0] for each in episodes)
        return (affordable, gained), model.to_bytes()

    best = checkpoint()
    with progress_bar("Playing episodes", updates, data.progress) as done:
        for step in range(1, updates + 1):
            batch = rng.sample(tasks, min(BATCH, len(tasks))) * ROLLOUTS
            episodes = env.play(batch, rng, exploring=True)
            update(model, optimizer, queries, episodes, config.depth, cost_weight)
            if cost_ratio:
                # Raise the cost weight while batches pass the cap, and lower it again when they do
                # not.
                over = sum(sum(each.costs) for each in episodes) > cost_ratio * len(episodes)
                cost_weight = max(COST_WEIGHT, cost_weight * (1.1 if over else 0.9))
            if step % CHECK_EVERY == 0 or step == updates:
                best = max(best, checkpoint(), key=lambda each: each[0])
            done(1)

    model.restore(best[1])
    episodes = _meet_cost_ratio(cost_ratio, env, checked, rng)
    warn_of_collapse(
        (frozenset(a for turn in e.draws for draw in turn for a in draw.actions) for e in episodes),
        lambda actions: ", ".join(name for i, name in enumerate(model.names) if i in actions),
    )
    return Puppeteer(config, model.eval())


def _warm_start(model: PathModel, data: TrainingSet, config: PuppeteerConfig) -> None:
    """Favour the single call of highest return, and stopping after it.

    From a uniform start, long and forked paths cost so much that the policy settles on a cheap
    worker before it has found out who is good.
    """
    scores, costs = data.table.scores.mean(0).tolist(), data.costs.mean(0).tolist()

    def merit(agent: int) -> tuple[bool, float]:
        affordable = costs[agent] <= (config.cost_ratio or math.inf)
        return affordable, returns([costs[agent], 0.0], scores[agent], config.depth)[0]

    logit = math.log(max(1, len(scores) - 1) * WARM_SHARE / (1 - WARM_SHARE))
    model.out.bias.data[[max(range(len(scores)), key=merit), -1]] = logit


def _meet_cost_ratio(
    cost_ratio: float | None, env: RecordedEnvironment, tasks: Sequence[int], rng: random.Random
) -> list[Episode]:
    """Lower costly agents' logits in growing steps until the cap is met. Return those episodes."""
    costs, tilt = env.data.costs, 0.25
    for _ in range(24):
        episodes = env.play(tasks, rng, exploring=False)
        bound = cost_bound(torch.tensor([sum(e.costs) for e in episodes]), costs[list(tasks), 0])
        if cost_ratio is None or bound <= cost_ratio:
            return episodes
        env.model.out.bias.data[:-1] -= tilt * costs.mean(0)
        tilt *= 1.6
    raise cost_ratio_too_low(cost_ratio, bound)


@dataclass
class _OpenEpisode:
    """An episode in progress."""

    task: int
    growing: list[Path] = field(default_factory=lambda: [()])
    ended: list[Path] = field(default_factory=list)
    called: set[int] = field(default_factory=set)
    draws: list[list[PathChoice]] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)


class RecordedEnvironment:
    """Plays many episodes on a recording at once, so that each turn is one pass of the network."""

    def __init__(
        self, config: PuppeteerConfig, model: PathModel, data: TrainingSet, queries: Tensor
    ) -> None:
        self.config, self.model, self.data, self._queries = config, model, data, queries
        self._answers, self._costs = data.table.answers.tolist(), data.costs.tolist()
        self._scores = data.table.scores.tolist()

    @torch.no_grad()
    def play(self, tasks: Sequence[int], rng: random.Random, *, exploring: bool) -> list[Episode]:
        config, plays = self.config, [_OpenEpisode(task) for task in tasks]
        for _ in range(config.depth):
            open_paths = [(play, path) for play in plays for path in play.growing]
            if not open_paths:
                break
            masks = [
                allowed_actions(path, config.agents, p.called, last=False) for p, path in open_paths
            ]
            queries = self._queries[[play.task for play, _ in open_paths]]
            states = self.model.states(queries, [path for _, path in open_paths])
            probs, start = self.model(states, torch.tensor(masks)).exp().tolist(), 0
            for play in (play for play in plays if play.growing):
                own = slice(start, start := start + len(play.growing))
                spare = config.width - len(play.growing) - len(play.ended)
                draws = choose(
                    play.growing, masks[own], probs[own], spare=spare, exploring=exploring, rng=rng
                )
                self._advance(play, draws)
        return [Episode(play.task, play.draws, play.costs, self._score(play)) for play in plays]

    def _advance(self, play: _OpenEpisode, draws: list[PathChoice]) -> None:
        answers, play.growing = self._answers[play.task], []
        for draw in draws:
            for action in dict.fromkeys(draw.actions):
                if action == len(answers):
                    play.ended.append(draw.path)
                else:
                    key = None if answers[action] == NO_VOTE else str(answers[action])
                    play.growing.append((*draw.path, Move(action, "", key)))
        called = {path[-1].agent for path in play.growing}
        play.called |= called
        play.draws.append(draws)
        play.costs.append(sum(self._costs[play.task][agent] for agent in called))

    def _score(self, play: _OpenEpisode) -> float:
        moves = vote([*play.ended, *play.growing])
        return float(self._scores[play.task][moves[0].agent]) if moves else 0.0
