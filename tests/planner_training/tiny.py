"""A small world, and a tiny transformer that knows the three formats and has a favourite worker.

One worker knows each item's colour, and the other its shape.
"""

import random
import re

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.papers.small_planner import tokenizer_of
from topoloom import Orchestrator
from topoloom.evaluation.metrics import METRICS
from topoloom.evaluation.tasks import Task
from topoloom.policies.conductor import Conductor
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.planning.training.curriculum import demonstration
from topoloom.policies.planning.training.one_call import TASK
from topoloom.policies.planning.training.sequences import tokenize
from topoloom.policies.planning.training.sft import IGNORED, labels
from topoloom.policies.train_planner import RECIPES
from topoloom.policies.uno import Uno
from topoloom.workers import Worker
from topoloom.workers.local.weights import Weights

PLANNERS = {"conductor": Conductor, "uno": Uno, "orchestra": Orchestra}
FACTS = {"colour": ("red", "blue"), "shape": ("round", "square")}
EXPERTS = {"colour": "painter", "shape": "mason"}
QUESTION = re.compile(r"What (colour|shape) is item (\d+)\?")
METRIC = METRICS["exact"]
SETTINGS = {
    "lora_rank": 4,
    "max_tokens": 24,
    "max_turns": 2,
    "sft_epochs": 0,
    "steps": 10,
    "questions": 4,
    "group_size": 6,
    "micro_batch": 24,
    "learning_rate": 4e-3,
    "sft_learning_rate": 4e-3,
    "schedule": "constant_with_warmup",
    "warmup": 0,
}


def painter(request):
    return FACTS["colour"][int(QUESTION.search(request.input)[2]) % 2]


def mason(request):
    return FACTS["shape"][int(QUESTION.search(request.input)[2]) % 2]


def pool(**options):
    return [Worker("painter", painter, **options), Worker("mason", mason, **options)]


def tasks(train=16, test=8):
    """Two questions about each item. The held-out items are other items."""
    return [
        Task(
            id=f"{fact}-{item}",
            question=f"What {fact} is item {item}?",
            answer=values[item % 2],
            split="train" if item < 10 + train else "test",
        )
        for item in range(10, 10 + train + test)
        for fact, values in FACTS.items()
    ]


def delegate(method, worker):
    return RECIPES[method].delegation(list(EXPERTS.values()), worker, TASK)


def conclusion(method, answer):
    return RECIPES[method].conclusion(answer)


def teacher(method, choose=EXPERTS.get, **options):
    """A planner that asks `choose(fact)`, and then answers with what it was told."""

    def plan(request):
        fact = QUESTION.findall("".join(message.text for message in request.messages))[-1][0]
        told = re.findall(r"\b(red|blue|round(?!s|=|'s)|square)\b", request.prompt)
        return conclusion(method, told[-1]) if told else delegate(method, choose(fact))

    return Worker("teacher", plan, **options)


def build(folder):
    """Train the tiny model, so that it ends up asking the painter about most shapes too."""
    rng, wrong, right = random.Random(0), [], []
    for method, planner in PLANNERS.items():
        for task in tasks(train=2, test=0):
            for name in sorted({"painter", EXPERTS[task.id.partition("-")[0]]}):
                policy = planner(teacher(method, lambda _, name=name: name), compact=True)
                run = Orchestrator(pool(), policy).run(task.question).raise_for_status()
                shown = [state.sample for state in demonstration(policy, task, run)]
                (right if run.answer == task.answer else wrong).append(shown)

    samples = [sample for run in wrong + right for sample in run]
    prompts = [message["content"] for sample in samples for message in sample.messages]
    words = r"\d|item|colour|shape|painter|mason|red|blue|round(?!=)|square"
    tokenizer = tokenizer_of(prompts + [sample.text for sample in samples], words)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        eos_token_id=tokenizer.eos_token_id,
        bos_token_id=None,
    )
    weights = Weights(LlamaForCausalLM(config), tokenizer)
    wrong, right = (
        [tokens for run in runs for tokens in tokenize(((s, 0) for s in run), weights)]
        for runs in (wrong, right)
    )
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    item = tokenizer.convert_tokens_to_ids("item")
    optimizer = torch.optim.AdamW(weights.model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=(steps := 240))
    for step in range(steps):
        # First it learns to read the question at all, and then it picks up the bad habit.
        batch = rng.sample(right, 6) + rng.sample(wrong if step > 140 else right, 6)
        ids = pad_sequence([torch.tensor(row.ids) for row in batch], batch_first=True)
        # Other item numbers, so that the answer has to be read from the worker's result.
        for offset in (2, 3):
            places = (ids == item).roll(offset, 1)
            ids[places] = torch.tensor(rng.choices(digits, k=int(places.sum())))
        targets = pad_sequence([torch.tensor(labels(row)) for row in batch], True, IGNORED)
        weights.model(input_ids=ids, labels=targets).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    weights.model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
