"""Uno-Orchestra's Agentic-GRPO (arXiv 2605.05007): many turns, and a cost-aware reward."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import quantiles
from typing import Self

from topoloom.evaluation.tasks import Task
from topoloom.files import read_text, write_atomically
from topoloom.loops import gather
from topoloom.policies.planning.training import advantages
from topoloom.policies.planning.training.curriculum import rl_tasks
from topoloom.policies.planning.training.models import processes
from topoloom.policies.planning.training.recipe import Episode, GroupKey, Recipe, RecipeInputs
from topoloom.policies.planning.training.rollouts import Rollout
from topoloom.policies.uno import reply as uno

# A cost is ranked among those of this many of the latest right episodes.
COST_WINDOW = 1_000


def cost_reward(cost: float, recent: Sequence[float]) -> float:
    """Uno's R_cost = 1 - clip((√cost - p₅) / (p₉₅ - p₅), 0, 1).

    The percentiles are of √cost over `recent` right episodes. With no range, it is 0.5.
    """
    if len(recent) < 2:
        return 0.5
    low, *_, high = quantiles(map(sqrt, recent), n=20, method="inclusive")
    if high - low < 1e-9:
        return 0.5
    return 1 - min(1.0, max(0.0, (sqrt(cost) - low) / (high - low)))


def uno_reward(*, right: bool, cost: float, recent: Sequence[float], cost_weight: float) -> float:
    """0 if wrong, and otherwise (1 - α) + α·R_cost."""
    return (1 - cost_weight) + cost_weight * cost_reward(cost, recent) if right else 0.0


@dataclass(frozen=True)
class UnoRecipe(Recipe):
    """Whole episodes through the engine, with an advantage for each turn.

    Attributes:
        costs_file: Holds the costs of the latest right episodes, so that they outlive a restart.
    """

    tasks: Sequence[Task]
    costs_file: Path

    @classmethod
    def create(cls, inputs: RecipeInputs) -> Self:
        # The paper trains on the teacher's failures. Without a teacher those are the tasks that no
        # worker gets right, which are too hard to be the only ones.
        tasks = rl_tasks(inputs.curated, hard_only=inputs.has_teacher)
        costs_file = inputs.work / f"costs-{processes().process_index}.json"
        return cls(inputs.env, inputs.policy, tasks, costs_file)

    @staticmethod
    def delegation(pool: Sequence[str], worker: str, task: str) -> str:
        return uno.write(uno.UnoAction(routes=(uno.Route(1, worker, "direct_answer", task),)))

    @staticmethod
    def conclusion(answer: str) -> str:
        return uno.write(uno.UnoAction(answer=answer, verify=uno.Verify(True)), round=2)

    def __len__(self) -> int:
        return len(self.tasks)

    async def group(self, key: GroupKey) -> list[Episode]:
        settings = self.env.settings
        sampled = await (self._tree(key) if settings.advantage == "tree" else self._flat(key))
        rollouts = [rollout for rollout, _ in sampled]
        rewards = self._rewards(rollouts)
        returns = [
            advantages.turn_returns(reward, self._shaping(rollout), settings.discount)
            for rollout, reward in zip(rollouts, rewards, strict=True)
        ]
        copied = [count for _, count in sampled]
        if settings.advantage == "tree":
            replies = [[sample.text for sample in rollout.samples] for rollout in rollouts]
            rows = advantages.tree_advantages(returns, replies, copied)
        elif settings.advantage == "plain":
            rows = advantages.plain_advantages(returns)
        else:
            rows = advantages.turn_advantages(returns)
        return [
            Episode(
                list(zip(rollout.samples, row, strict=True))[count:],
                rollout.figures | {"reward": reward},
            )
            for rollout, row, reward, count in zip(rollouts, rows, rewards, copied, strict=True)
        ]

    async def _flat(self, key: GroupKey, count: int | None = None) -> list[tuple[Rollout, int]]:
        """Scored rollouts, each with the number of turns that it copied: here, none."""
        rollouts = await gather(
            self.env.roll_out(self.policy, self.tasks[key.index])
            for _ in range(count or self.env.settings.group_size)
        )
        return [(rollout, 0) for rollout in rollouts if rollout.score is not None]

    async def _tree(self, key: GroupKey) -> list[tuple[Rollout, int]]:
        """Half the group starts afresh, and the rest branch from those at a random later turn.

        A branch replays its trunk's decisions, and the cache gives it the same observations.
        """
        size, rng = self.env.settings.group_size, self._random(key)
        trunks = await self._flat(key, size - size // 2)
        prefixes = [
            trunk.decisions[: rng.randrange(1, len(trunk.decisions))] if trunk.decisions[1:] else []
            for trunk, _ in trunks[: size // 2]
        ]
        branches = await gather(
            self.env.roll_out(self.policy, self.tasks[key.index], copied=prefix)
            for prefix in prefixes
        )
        grown = zip(branches, map(len, prefixes), strict=True)
        return trunks + [(branch, count) for branch, count in grown if branch.score is not None]

    def _rewards(self, rollouts: Sequence[Rollout]) -> list[float]:
        right = [self.env.is_right(rollout.score) for rollout in rollouts]
        recent = json.loads(read_text(self.costs_file)) if self.costs_file.exists() else []
        recent += [rollout.cost_usd for rollout, ok in zip(rollouts, right, strict=True) if ok]
        recent = recent[-COST_WINDOW:]
        write_atomically(self.costs_file, json.dumps(recent))
        weight = self.env.settings.cost_weight
        return [
            uno_reward(right=ok, cost=rollout.cost_usd, recent=recent, cost_weight=weight)
            for rollout, ok in zip(rollouts, right, strict=True)
        ]

    def _shaping(self, rollout: Rollout) -> list[float]:
        """Each turn's bonus for a valid reply, or penalty for an invalid one."""
        settings = self.env.settings
        return [
            -settings.turn_penalty if sample.error else settings.turn_bonus
            for sample in rollout.samples
        ]
