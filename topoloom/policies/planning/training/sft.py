"""Supervised fine-tuning on a teacher's replies, with prompts and observations masked."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil
from pathlib import Path

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from topoloom.policies.planning.training.models import (
    LogEntry,
    processes,
    run_trainer,
    trainer_arguments,
)
from topoloom.policies.planning.training.sequences import Tokens, tokenize
from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.record import Sample
from topoloom.workers.local.weights import Weights

# The label that PyTorch's cross-entropy skips.
IGNORED = -100


def labels(tokens: Tokens) -> list[int]:
    """The tokens to predict, with the rest marked so that the loss ignores them."""
    return [id if own else IGNORED for id, own in zip(tokens.ids, tokens.mask, strict=True)]


def fine_tune(
    weights: Weights,
    trajectories: Iterable[Sequence[Sample]],
    settings: PlannerSettings,
    checkpoints: Path,
    progress: Callable[[LogEntry], None],
) -> list[LogEntry]:
    """Train `weights` in place to write each sample's text after its messages."""
    rows = [
        {"input_ids": tokens.ids, "labels": labels(tokens)}
        for samples in trajectories
        for tokens in tokenize(((sample, 0.0) for sample in samples), weights)
    ]
    share = ceil(settings.sft_batch / processes().num_processes)
    micro_batch = min(settings.micro_batch, share)
    config = SFTConfig(
        **trainer_arguments(settings, checkpoints),
        num_train_epochs=settings.sft_epochs,
        learning_rate=settings.sft_learning_rate,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=ceil(share / micro_batch),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = SFTTrainer(
        weights.model,
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=weights.tokenizer,
    )
    return run_trainer(trainer, "sft", progress)
