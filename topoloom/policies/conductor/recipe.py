"""Conductor's GRPO (arXiv 2512.04388): run each sampled plan, and reward it 0, 0.5 or 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from topoloom.evaluation.tasks import Task
from topoloom.loops import gather
from topoloom.policies.conductor import reply as lists
from topoloom.policies.planning.steps import self_calls
from topoloom.policies.planning.training.advantages import round_advantages
from topoloom.policies.planning.training.curriculum import rl_tasks
from topoloom.policies.planning.training.recipe import Episode, GroupKey, Recipe, RecipeInputs
from topoloom.policies.planning.training.rollouts import Rollout
from topoloom.record import Sample, Turn
from topoloom.workers import Worker


def conductor_reward(*, valid: bool, score: float) -> float:
    """0 for an invalid plan. Otherwise from 0.5 for a wrong answer to 1 for a right one."""
    return 0.5 + 0.5 * score if valid else 0.0


def _samples_within(turn: Turn) -> Iterator[Sample]:
    """The planner's reply in a round, and its replies in the self-calls of that round."""
    yield from turn.decision.samples[:1] if turn.decision else ()
    for child in self_calls(turn):
        for inner in child.turns:
            yield from _samples_within(inner)


@dataclass(frozen=True)
class ConductorRecipe(Recipe):
    """One round for each question.

    From update `recursion_from` on, every other question gets a second round, in which the
    planner accepts its answer or plans again. Those questions also offer it self-calls.
    """

    tasks: Sequence[Task]
    recursion_from: int

    @classmethod
    def create(cls, inputs: RecipeInputs) -> Self:
        tasks = rl_tasks(inputs.curated, hard_only=False)
        return cls(inputs.env, inputs.policy, tasks, inputs.env.settings.updates(len(tasks)))

    @staticmethod
    def delegation(pool: Sequence[str], worker: str, task: str) -> str:
        return lists.write([lists.WorkflowStep(pool.index(worker), task)], tight=True)

    @staticmethod
    def conclusion(answer: str) -> str:
        return lists.write([], tight=True)

    @property
    def updates(self) -> int:
        return self.recursion_from + self.env.settings.recursion_steps

    def __len__(self) -> int:
        return len(self.tasks)

    async def group(self, key: GroupKey) -> list[Episode]:
        recursive = key.step >= self.recursion_from and (key.step + key.slot) % 2 == 0
        staged: dict[str, Any] = {"rounds": 2} if recursive else {"rounds": 1}
        if self.env.settings.recursion_steps and not recursive:
            staged["recursion"] = False
        policy, pool = replace(self.policy, **staged), self._pool(key)
        rollouts = await gather(
            self.env.roll_out(policy, self.tasks[key.index], workers=pool)
            for _ in range(self.env.settings.group_size)
        )
        rewards = await gather(map(self._round_rewards, rollouts))
        scored = [(rollout, row) for rollout, row in zip(rollouts, rewards, strict=True) if row]
        advantages = round_advantages([row for _, row in scored])
        # Standardising would undo a scale on the first round's rewards, so it is applied after.
        scales = (self.env.settings.first_round_scale if recursive else 1.0, 1.0)
        return [
            Episode(
                [
                    (sample, own[at] * scales[at])
                    for at, turn in enumerate(rollout.run.turns[: len(own)])
                    for sample in _samples_within(turn)
                ],
                rollout.figures | {"reward": row[-1]},
            )
            for (rollout, row), own in zip(scored, advantages, strict=True)
        ]

    def _pool(self, key: GroupKey) -> Sequence[Worker]:
        """All the workers, or two or more of them in a random order."""
        workers, rng = list(self.env.workers), self._random(key)
        if not self.env.settings.random_pools:
            return workers
        return rng.sample(workers, rng.randint(min(2, len(workers)), len(workers)))

    async def _round_rewards(self, rollout: Rollout) -> list[float]:
        """Each round's reward, for the answer that stood after it. Empty if it has no score."""
        if rollout.score is None:
            return []
        last = conductor_reward(valid=rollout.valid, score=rollout.score)
        if len(rollout.samples) == 1:
            return [last]
        draft = rollout.run.turns[0].results[-1]
        score = (
            await self.env.scorer.score_answer(draft.output, rollout.task) if draft.usable else 0.0
        )
        return [] if score is None else [conductor_reward(valid=True, score=score), last]
