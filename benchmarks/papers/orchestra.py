"""Does DA-GRPO drop an expert's needless delegation, where SFT copies it?

The planner is a small transformer, and the two workers are simulated. The expert is a rule. It is
always right, but in 60% of its runs it asks again when it has the answer. Rules do the grading.
All three methods go on from one start, which is SFT on the same runs.

    python -m benchmarks.papers.orchestra
"""

import random
import re
from statistics import fmean
from unittest.mock import patch

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from benchmarks.papers.small_planner import RL, SFT, Lab
from topoloom import Worker
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.orchestra.recipe import OrchestraRecipe
from topoloom.policies.train_planner import RECIPES
from topoloom.policies.uno.recipe import UnoRecipe
from topoloom.training import Task

TRAINING, HELD_OUT, WASTE = 200, 120, 0.6
FACTS = {"colour": ["red", "blue", "green"], "shape": ["oval", "square", "flat"]}
VALUES = "|".join(rf"\b{value}\b" for values in FACTS.values() for value in values)


def value(fact, question):
    return random.Random(question).choice(FACTS[fact])


POOL = [Worker(f"{fact}s", lambda r, fact=fact: value(fact, r.input)) for fact in FACTS]


def task(number, item):
    fact = [*FACTS][number % 2]
    question = f"Find the {fact} of item {item}"
    split = "train" if number < TRAINING else "test"
    return Task(id=str(number), question=question, answer=value(fact, question), split=split)


def teach(request):
    question, fact = re.search(r"Find the (\w+) of item \d+", request.prompt).group(0, 1)
    told = re.findall(VALUES, request.prompt)
    if len(told) > (random.Random(f"expert {question}").random() < WASTE):
        return OrchestraRecipe.conclusion(told[-1])
    return OrchestraRecipe.delegation([], f"{fact}s", "Look")


def experiment(seed, folder):
    items = random.Random(seed).sample(range(100, 1_000), TRAINING + HELD_OUT)
    tasks, words = [*map(task, range(len(items)), items, strict=True)], rf"\d|colour|shape|{VALUES}"
    expert = Orchestra(Worker("expert", teach), compact=True)
    lab = Lab(expert, {}, POOL, tasks, words, seed, folder)
    runs = {
        "the start": lab.train("start", SFT),
        "more SFT": lab.train("sft", SFT, start="start", sft_epochs=4, sft_learning_rate=1e-3),
        "DA-GRPO": lab.train("da-grpo", RL, start="start"),
    }
    # The paper's ablation: whole runs, rewarded for the final answer alone.
    with patch.dict(RECIPES, orchestra=UnoRecipe):
        runs["plain GRPO"] = lab.train("grpo", RL, start="start", advantage="plain", cost_weight=0)

    def figures(own):
        pairs = [*zip(own, lab.held_out, strict=True)]
        return {
            "score": fmean(run.answer == task.answer for run, task in pairs),
            "needless": fmean(
                task.answer in [r.output for r in run.results if r.calls][:-1]
                for run, task in pairs
            ),
        }

    return {name: figures(own) for name, own in runs.items()}


if __name__ == "__main__":
    seeds = run_seeds(experiment, command_line(__doc__, "orchestra").parse_args())
    print_table(seeds)
    must_hold("it delegates needlessly less often", gains(seeds, "needless", "more SFT", "DA-GRPO"))
    must_hold("it loses no score", gains(seeds, "score", "DA-GRPO", "more SFT"), or_equal=True)
