"""What can be set when training a planner, and each paper's published values."""

from math import ceil
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError

from topoloom.errors import InputError, first_problem, suggest
from topoloom.nodes import Frozen


class PlannerSettings(Frozen):
    """The settings of all three recipes. The defaults suit a small model on a CPU.

    Attributes:
        model: A causal model's hub name or folder.
        lora_rank: 0 trains every weight.
        compact: Prompt with the pool and the question alone, leaving the format to be learned.
        policy: More arguments for the policy, such as `worker_prompt`. They are saved with it.
        max_tokens: The longest reply of the planner.
        max_turns: The most decisions in one run.
        pass_score: The score from which an answer counts as right.
        max_tasks: The most tasks to train on, as a seeded sample. None means all.
        held_out: The most held-out tasks to evaluate on.
        probes: Tries in which the planner may solve a task, which is then dropped.
        rewrites: New tasks that the teacher writes from each training task.
        steps: Reinforcement-learning updates. 0 stops after SFT.
        epochs: If given, passes over the training pool, in place of `steps`.
        questions: Questions, or DA-GRPO states, in one update, over all processes.
        group_size: Rollouts of each question.
        beta: The weight of the KL divergence from the planner as it was after SFT.
        warmup: The share of a stage in which the learning rate rises.
        micro_batch: Sequences in one forward pass. It changes memory use, not the update.
        random_pools: Conductor: show each question a random subset of the workers.
        recursion_steps: Conductor: further updates in which half the questions get two rounds.
        first_round_scale: Conductor: multiplies the first round's reward in those questions.
        advantage: Uno: `turn` is Agentic-GRPO; `plain` and `tree` are the other two GRPOs.
        cost_weight: Uno: the share of a right answer's reward that depends on its cost.
        turn_bonus: Uno: added for a well-formed turn; `turn_penalty` is taken for any other.
        discount: Uno: discounts later rewards, per turn.
        budget_usd: Caps all calls: the teacher's, the workers' and the judge's.
        max_rollouts: Reinforcement learning stops before it would sample more than these.
        checkpoint_every: Updates between checkpoints.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_rank: int = Field(8, ge=0)
    compact: bool = True
    policy: dict[str, Any] = Field(default_factory=dict)
    max_tokens: int = Field(256, ge=1)
    max_turns: int = Field(4, ge=1, le=100)
    pass_score: float = Field(1.0, gt=0, le=1)
    max_tasks: int | None = Field(500, ge=1)
    held_out: int = Field(200, ge=1)
    seed: int = Field(0, ge=0, lt=2**31)

    probes: int = Field(0, ge=0, le=100)
    rewrites: int = Field(0, ge=0, le=100)
    sft_epochs: float = Field(2, ge=0)
    sft_batch: int = Field(4, ge=1)
    sft_learning_rate: float = Field(1e-3, gt=0)

    steps: int = Field(40, ge=0)
    epochs: float | None = Field(None, gt=0)
    questions: int = Field(2, ge=1, le=4_096)
    group_size: int = Field(8, ge=2, le=1_024)
    learning_rate: float = Field(2e-4, gt=0)
    temperature: float = Field(1.0, gt=0)
    beta: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "linear", "constant_with_warmup"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)
    micro_batch: int = Field(4, ge=1)

    random_pools: bool = False
    recursion_steps: int = Field(0, ge=0)
    first_round_scale: float = Field(0.25, ge=0)

    advantage: Literal["turn", "plain", "tree"] = "turn"
    cost_weight: float = Field(0.1, ge=0, le=1)
    turn_bonus: float = 0.0
    turn_penalty: float = 0.05
    discount: float = Field(1.0, gt=0, le=1)

    budget_usd: float | None = Field(None, ge=0)
    max_rollouts: int | None = Field(None, ge=0)
    checkpoint_every: int = Field(10, ge=1)

    def updates(self, questions: int) -> int:
        """How many reinforcement-learning updates to make, given so many questions to train on."""
        return ceil(self.epochs * questions / self.questions) if self.epochs else self.steps

    @classmethod
    def preset(cls, name: str = "small", /, **changes: Any) -> Self:
        """A named set of values, with any of them changed."""
        if name not in PRESETS:
            raise InputError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")
        for key in changes.keys() - cls.model_fields.keys():
            raise InputError(f"There is no setting {key!r}. {suggest(key, cls.model_fields)}")
        try:
            return cls(**PRESETS[name] | changes)
        except ValidationError as error:
            raise InputError(f"Bad setting {first_problem(error)}.") from error


_FULL_SIZE = {"lora_rank": 0, "compact": False, "max_tasks": None, "micro_batch": 1}

PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "conductor-paper": {
        **_FULL_SIZE,
        "model": "Qwen/Qwen2.5-7B",
        "max_tokens": 1_024,
        "sft_epochs": 0,
        "steps": 200,
        "questions": 4,
        "group_size": 64,
        "learning_rate": 1e-6,
        "warmup": 0.03,
        "recursion_steps": 20,
    },
    "uno-paper": {
        **_FULL_SIZE,
        "model": "Qwen/Qwen2.5-7B-Instruct",
        "max_tokens": 2_048,
        "max_turns": 8,
        "probes": 3,
        "sft_batch": 128,
        "sft_learning_rate": 2e-5,
        "epochs": 1,
        "questions": 64,
        "learning_rate": 1e-6,
        "beta": 0.001,
        "turn_bonus": 0.05,
    },
    "orchestra-paper": {
        **_FULL_SIZE,
        "model": "Qwen/Qwen3-8B",
        "max_tokens": 4_096,
        "max_turns": 10,
        "rewrites": 1,
        "sft_epochs": 0,
        "epochs": 5,
        "questions": 24,
        "learning_rate": 5e-6,
        "beta": 0.01,
    },
}
