"""What the three planners' scripts share: a small transformer, trained from scratch."""

import asyncio
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

from topoloom import Orchestrator, load_policy
from topoloom.policies.planning.training.curriculum import demonstration
from topoloom.training.planner import PlannerSettings, train_planner

TEMPLATE = (
    "{% for m in messages %}{{ '<' + m.role + '>' + m.content + '<end>' }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
# The same for every method.
SFT_UPDATES = 300
SFT = {"sft_batch": 16, "sft_learning_rate": 3e-3, "steps": 0}
RL = {"sft_epochs": 0, "steps": 60, "questions": 6, "group_size": 6, "learning_rate": 3e-4}
MAX_TURNS = 4


def tokenizer_of(texts, words):
    """Each match of `words` is a token, and so is each stretch of markup between them."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>", "<system>", "<user>", "<assistant>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=TEMPLATE)


def run_all(policy, pool, tasks):
    async def at_once():
        team = Orchestrator(pool, policy)
        return await asyncio.gather(*(team.arun(t.question, max_turns=MAX_TURNS) for t in tasks))

    return asyncio.run(at_once())


class Lab:
    """One seed's world, with a teacher's runs on the training tasks.

    Args:
        teacher: A planner with a compact prompt, whose other settings `policy` gives.
        words: A pattern of the words that must be tokens of their own.
    """

    def __init__(self, teacher, policy, pool, tasks, words, seed, folder):
        self.method, self.pool, self.tasks, self.folder = teacher.name, pool, tasks, Path(folder)
        self.held_out = [task for task in tasks if task.split == "test"]
        training = [task for task in tasks if task.split == "train"]
        runs = run_all(teacher, pool, training)
        self.runs = [run for run in runs if not any(turn.decision.fallback for turn in run.turns)]
        samples = [s.sample for run in self.runs for s in demonstration(teacher, training[0], run)]
        texts = [message["content"] for sample in samples for message in sample.messages]
        texts += [*(sample.text for sample in samples), *(task.question for task in training)]
        tokenizer = tokenizer_of(texts, words)
        torch.manual_seed(seed)
        logging.disable_progress_bar()
        shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
        ends = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
        config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **shape, **ends)
        LlamaForCausalLM(config).save_pretrained(self.folder / "blank")
        tokenizer.save_pretrained(self.folder / "blank")
        self.settings = {
            "model": str(self.folder / "blank"),
            "policy": policy | {"constrained": False, "retries": 0},
            "seed": seed,
            "lora_rank": 0,
            "max_tasks": None,
            "max_tokens": 48,
            "max_turns": MAX_TURNS,
            "micro_batch": 36,
            "checkpoint_every": 1_000,
            # The scripts score the saved policies themselves.
            "held_out": 1,
            "sft_epochs": self.epochs(len(self.runs)),
        }

    def epochs(self, runs):
        """The passes over so many runs that make `SFT_UPDATES` updates."""
        return SFT_UPDATES * SFT["sft_batch"] / runs

    def train(self, name, stage, *, start=None, shown=True, metric="exact", **changes):
        """Train a planner, and return its runs on the held-out tasks.

        Args:
            start: The name of an earlier planner to go on from.
            shown: Whether it is given the teacher's runs.
        """
        if not (self.folder / name / "config.json").exists():
            train_planner(
                self.method,
                self.tasks,
                self.pool,
                self.folder / name,
                settings=PlannerSettings(**self.settings | stage | changes),
                metric=metric,
                runs=self.runs if shown else (),
                start=start and self.folder / start,
            )
        return run_all(load_policy(self.folder / name), self.pool, self.held_out)
