"""TRL's GRPO update, fed by our own rollouts and advantages.

TRL supplies the clipped loss, the KL term, accumulation, checkpoints and many processes. It
samples one completion for each prompt and gives it one advantage, so that part is replaced.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from math import ceil, gcd
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import PeftModel
from torch.nn.utils.rnn import pad_sequence
from transformers import set_seed
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import use_adapter

from topoloom.policies.planning.training.models import (
    LogEntry,
    processes,
    run_trainer,
    trainer_arguments,
)
from topoloom.policies.planning.training.recipe import Episode, Recipe
from topoloom.policies.planning.training.sequences import Tokens, tokenize
from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.workers.local.weights import Weights

# A padding sequence. Every process must make the same number of passes, even with no data.
_NOTHING = Tokens(ids=(0, 0), mask=(0, 0), advantages=(0.0, 0.0))


def merge_repeats(sequences: Iterable[Tokens]) -> list[Tokens]:
    """Merge equal sequences by adding their advantages, and drop those with none.

    With no KL term the gradient is unchanged: each batch is used for one update, so the importance
    ratio is 1 and the loss is linear in the advantage.
    """
    repeats = defaultdict(list)
    for tokens in sequences:
        repeats[tokens.ids, tokens.mask].append(tokens.advantages)
    merged = (
        Tokens(ids, mask, tuple(map(sum, zip(*advantages, strict=True))))
        for (ids, mask), advantages in repeats.items()
    )
    return [tokens for tokens in merged if any(tokens.advantages)]


class RolloutTrainer(GRPOTrainer):
    """A `GRPOTrainer` whose batches come from a recipe, with an advantage for each token."""

    def __init__(
        self, weights: Weights, recipe: Recipe, config: GRPOConfig, questions: int
    ) -> None:
        # TRL's sampler needs a whole batch of different rows.
        rows = range(len(recipe) * ceil(questions / len(recipe)))
        super().__init__(
            weights.model,
            reward_funcs=_rewarded_by_the_recipe,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": [str(n % len(recipe)) for n in rows]}),
            processing_class=weights.tokenizer,
        )
        self._weights, self._recipe = weights, recipe
        self._passes: list[dict[str, torch.Tensor]] = []

    def _prepare_inputs(self, generation_batch: Any) -> dict[str, Any]:
        if not self._passes:
            self._weights.model.eval()
            episodes = self._roll_out(generation_batch)
            self._passes = self._divide(episodes)
            self._weights.model.train()
        return self._passes.pop()

    def _roll_out(self, rows: Sequence[dict[str, str]]) -> list[Episode]:
        """Whole groups stay on one process, so that advantages need nothing from the others."""
        step, rank = self.state.global_step, self.accelerator.process_index
        set_seed(hash((self.args.seed, step, rank)) % 2**31)
        indices = [int(row["prompt"]) for row in rows[:: self.num_generations]]
        paid_for = self._recipe.episodes(indices, step, first_slot=rank * len(indices))
        if any(gather_object([paid_for is None])):
            self.control.should_training_stop = True
        episodes = paid_for or []

        figures = gather_object([episode.figures for episode in episodes])
        for name in {name for each in figures for name in each}:
            self._metrics["train"][name].append(fmean(f[name] for f in figures if name in f))
        sampled = len(rows) * self.accelerator.num_processes
        self._metrics["train"]["left_out"].append(sampled - len(figures))
        return episodes

    def _divide(self, episodes: Sequence[Episode]) -> list[dict[str, torch.Tensor]]:
        """One update's sequences, as the inputs of each of its forward passes."""
        sequences = [
            each for episode in episodes for each in tokenize(episode.turns, self._weights)
        ]
        total = sum(gather_object([sum(sum(tokens.mask) for tokens in sequences)]))
        sequences = sequences if self.beta else merge_repeats(sequences)
        sequences.sort(key=lambda tokens: len(tokens.ids))
        count = self.args.gradient_accumulation_steps
        size = max(gather_object([ceil(len(sequences) / count)]))
        passes = [sequences[n * size : (n + 1) * size] for n in range(count)]
        # TRL gathers a figure for each row, so processes must have as many rows as one another.
        rows = max(1, size) if self.accelerator.num_processes > 1 else 1
        return [self._collate(each + [_NOTHING] * (rows - len(each)), total) for each in passes]

    def _collate(self, sequences: Sequence[Tokens], total: int) -> dict[str, torch.Tensor]:
        """Pad B sequences, and split them into TRL's [B, cut] prompts and [B, rest] completions.

        `tool_mask` marks the planner's own tokens. `total` counts them over the whole update, and
        divides the loss.
        """

        def padded(rows: Iterable[Sequence[float]]) -> torch.Tensor:
            tensors = [torch.tensor(row) for row in rows]
            return pad_sequence(tensors, batch_first=True).to(self.accelerator.device)

        ids = padded(tokens.ids for tokens in sequences)
        present = padded([1] * len(tokens.ids) for tokens in sequences)
        # TRL scores what follows the prompt, so the cut goes before the earliest trained token.
        cut = min(tokens.mask.index(1) if any(tokens.mask) else 1 for tokens in sequences)
        inputs = {
            "prompt_ids": ids[:, :cut],
            "prompt_mask": present[:, :cut],
            "completion_ids": ids[:, cut:],
            "completion_mask": present[:, cut:],
            "tool_mask": padded(tokens.mask for tokens in sequences)[:, cut:],
            "advantages": padded(tokens.advantages for tokens in sequences)[:, cut:],
            "num_items_in_batch": torch.tensor(total, device=ids.device),
        }
        if self.beta:
            inputs["ref_per_token_logps"] = self._reference(ids, present, ids.shape[1] - cut)
        return inputs

    @torch.no_grad()
    def _reference(self, ids: torch.Tensor, present: torch.Tensor, last: int) -> torch.Tensor:
        """[B, last] Log-probabilities of the last tokens of [B, L] `ids`, before any RL update."""
        model = self._weights.model
        is_adapter = isinstance(model, PeftModel)
        # TRL copies a trained adapter to "ref". An untrained one equals the base model, which the
        # name None selects.
        adapter_name = "ref" if is_adapter and "ref" in model.peft_config else None
        with use_adapter(model, adapter_name=adapter_name) if is_adapter else nullcontext():
            frozen = model if is_adapter else self.ref_model
            logps: torch.Tensor = self._get_per_token_logps_and_entropies(
                frozen, ids, present, last
            )[0]
        return logps


def _rewarded_by_the_recipe(**batch: Any) -> list[float | None]:
    raise AssertionError("TRL insists on a reward function, and this trainer never calls it.")


def make_trainer(
    weights: Weights, recipe: Recipe, settings: PlannerSettings, steps: int, checkpoints: Path
) -> RolloutTrainer:
    """A trainer that makes `steps` updates, with the questions shared among the processes."""
    share = ceil(settings.questions / processes().num_processes)
    micro_batch = gcd(settings.micro_batch, share * settings.group_size)
    config = GRPOConfig(
        **trainer_arguments(settings, checkpoints),
        max_steps=steps,
        learning_rate=settings.learning_rate,
        temperature=settings.temperature,
        beta=settings.beta,
        num_generations=settings.group_size,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=share * settings.group_size // micro_batch,
        loss_type="dapo",
    )
    return RolloutTrainer(weights, recipe, config, share * processes().num_processes)


def reinforce(
    weights: Weights,
    recipe: Recipe,
    settings: PlannerSettings,
    steps: int,
    checkpoints: Path,
    progress: Callable[[LogEntry], None],
) -> list[LogEntry]:
    """Train `weights` in place for `steps` updates, or until the money runs out."""
    return run_trainer(make_trainer(weights, recipe, settings, steps, checkpoints), "rl", progress)
