"""The interface between a paper's reinforcement-learning recipe and the GRPO trainer."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from topoloom.policies.planning import Planner
from topoloom.policies.planning.training.curriculum import CuratedTask
from topoloom.policies.planning.training.rollouts import EVALUATION_SHARE, Environment
from topoloom.record import Sample
from topoloom.workers import Worker


@dataclass(frozen=True)
class Episode:
    """One rollout as the update sees it: each turn's sample and advantage, and figures to log."""

    turns: Sequence[tuple[Sample, float]]
    figures: dict[str, float]


@dataclass(frozen=True)
class GroupKey:
    """One group of rollouts: the question `index`, at position `slot` in update `step`."""

    index: int
    step: int
    slot: int


@dataclass(frozen=True)
class RecipeInputs:
    """What the stages before reinforcement learning hand on to it.

    Attributes:
        policy: The planner in training, which samples its replies.
        has_teacher: Whether the examples came from a teacher or its runs, and not single calls.
        work: A folder for state that has to outlive a restart.
        note: Adds a line to the report's notes.
    """

    env: Environment
    policy: Planner
    curated: Sequence[CuratedTask]
    has_teacher: bool
    judge: Worker | None
    work: Path
    note: Callable[[str], None]


@dataclass(frozen=True)
class Recipe(ABC):
    """One paper's reinforcement learning: how a question becomes a group of episodes."""

    env: Environment
    policy: Planner

    @classmethod
    @abstractmethod
    def create(cls, inputs: RecipeInputs) -> Self:
        """The recipe, with the questions that its paper trains on."""

    @staticmethod
    @abstractmethod
    def delegation(pool: Sequence[str], worker: str, task: str) -> str:
        """The reply, in the paper's format, that gives one task to one worker."""

    @staticmethod
    @abstractmethod
    def conclusion(answer: str) -> str:
        """The reply that ends the run after `delegation`."""

    @property
    def updates(self) -> int:
        """How many updates to make."""
        return self.env.settings.updates(len(self))

    @abstractmethod
    def __len__(self) -> int:
        """How many questions there are to train on."""

    @abstractmethod
    async def group(self, key: GroupKey) -> list[Episode]:
        """Sample one group and compare its members. Those with no score are left out."""

    def episodes(self, indices: Sequence[int], step: int, first_slot: int) -> list[Episode] | None:
        """The groups of one update, or None if the budget does not cover them."""
        keys = [GroupKey(index, step, slot) for slot, index in enumerate(indices, first_slot)]
        groups = self.env.pay_for(map(self.group, keys), up_to=1 - EVALUATION_SHARE)
        return None if groups is None else [episode for group in groups for episode in group]

    def _random(self, key: GroupKey) -> random.Random:
        # This text is a seed: changing it would change what a seeded job samples.
        place = f"index={key.index}, step={key.step}, slot={key.slot}"
        return random.Random(f"{self.env.settings.seed} Draw({place})")
