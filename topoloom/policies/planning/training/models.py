"""Loading and saving the model in training, and the Trainer set-up that SFT and GRPO share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import PartialState
from peft import LoraConfig, PeftModel, get_peft_model
from transformers.utils import logging

from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.workers.local.loading import Source, loading
from topoloom.workers.local.weights import Weights, load_weights

LogEntry = dict[str, Any]
"""One update's figures: its `stage`, `step` and `steps`, and others such as `loss` and `reward`."""


def on_cpu() -> bool:
    return not torch.cuda.is_available()


def processes() -> PartialState:
    """This process's place among those that `accelerate launch` started."""
    return PartialState(cpu=on_cpu())


def load_trainable(settings: PlannerSettings, saved: Path | None = None) -> Weights:
    """The base model with a new adapter, or the weights that `save_weights` put in `saved`."""
    transformers.set_seed(settings.seed)
    name = str(saved) if saved and not settings.lora_rank else settings.model
    # Small updates vanish in half precision, so only frozen weights may be held in it.
    dtype = None if settings.lora_rank else "float32"
    with loading(repr(name)):
        weights = load_weights(Source(name, device=str(processes().device), dtype=dtype))
        model = weights.model
        if settings.lora_rank and saved:
            model = PeftModel.from_pretrained(model, saved, is_trainable=True)
        elif rank := settings.lora_rank:
            lora = LoraConfig(
                task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
            )
            model = get_peft_model(model, lora)
    return Weights(model, weights.tokenizer)


def save_weights(weights: Weights, folder: Path) -> None:
    """Save the adapter or, with none, the model and its tokenizer. It is atomic."""
    if processes().is_main_process:
        draft = folder.with_suffix(".draft")
        if isinstance(weights.model, PeftModel):
            weights.model.save_pretrained(str(draft), selected_adapters=["default"])
            (draft / "README.md").unlink(missing_ok=True)  # PEFT's blank model card
        else:
            with _no_bars():
                weights.model.save_pretrained(draft)
            weights.tokenizer.save_pretrained(draft)
        draft.rename(folder)
    processes().wait_for_everyone()


def trainer_arguments(settings: PlannerSettings, checkpoints: Path) -> dict[str, Any]:
    return {
        "output_dir": str(checkpoints),
        "seed": settings.seed,
        "lr_scheduler_type": settings.schedule,
        "warmup_steps": settings.warmup,
        "use_cpu": on_cpu(),
        "bf16": not on_cpu() and torch.cuda.is_bf16_supported(),
        "activation_checkpointing": not on_cpu(),
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": False,
        "save_steps": settings.checkpoint_every,
        "save_total_limit": 2,
        "logging_steps": 1,
        "disable_tqdm": True,
        "report_to": "none",
    }


def run_trainer(trainer: Any, stage: str, progress: Callable[[LogEntry], None]) -> list[LogEntry]:
    """Train, from the last whole checkpoint if there is one, and give the stage's curve."""

    def entry(logs: dict[str, Any]) -> LogEntry:
        return {"stage": stage, "step": trainer.state.global_step} | logs

    class Reporter(transformers.TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            if "loss" in kwargs["logs"] and state.is_world_process_zero:
                progress(entry(kwargs["logs"]) | {"steps": state.max_steps})

    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(Reporter())
    # The Trainer writes this file last, so a checkpoint that has it is complete.
    states = Path(trainer.args.output_dir).glob("checkpoint-*/trainer_state.json")
    last = max(states, key=lambda file: int(file.parent.name.partition("-")[2]), default=None)
    with _no_bars():
        trainer.train(resume_from_checkpoint=last and str(last.parent))
    return [entry(logs) for logs in trainer.state.log_history if "loss" in logs]


@contextmanager
def _no_bars() -> Iterator[None]:
    """Hide transformers' own progress bars, which would be drawn over ours."""
    previous = logging.set_tqdm_hook(lambda bar, args, kw: bar(*args, **{**kw, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)
