"""Does the RouterGNN use its graph? The workers are simulated, and the encoder is `hashing`.

A question names two people. One worker is good if a sentence of the passage has both, and the other
if none does. The words are the same either way, so only the links between entities can tell.

    python -m benchmarks.papers.router_gnn
"""

import random
import re
from dataclasses import replace
from statistics import fmean

import torch

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from topoloom import Worker
from topoloom.evaluation.replay import replay
from topoloom.policies.evolve_router.recipe import train_evolve_router
from topoloom.policies.neural.training_set import TrainingSet, seeded
from topoloom.training import Task, record

TRAINING, HELD_OUT, NAMES = 600, 400, 6
SUITED, UNSUITED = 0.9, 0.2
CAST = [
    start + end for start in ("Al", "Bre", "Cor", "Del", "Fen") for end in ("a", "in", "o", "us")
]


def task(number, rng):
    first, second, *others = rng.sample(CAST, NAMES)
    order = [first, second, *others] if rng.random() < 0.5 else [first, *others, second]
    sentences = [f"then {a} met {b}." for a, b in zip(order[::2], order[1::2], strict=True)]
    return Task(
        id=str(number),
        question=f"how is {first} tied to {second}? ({number})",
        context=" ".join(rng.sample(sentences, len(sentences))),
        answer=str(number),
        split="train" if number < TRAINING else "test",
    )


def worker(name, good_if_linked, seed):
    def answer(request):
        first, second, number = re.search(
            r"is (\w+) tied to (\w+)\? \((\d+)", request.input
        ).groups()
        suited = (f"{first} met {second}." in request.context) == good_if_linked
        right = random.Random(f"{seed} {name} {number}").random() < (SUITED if suited else UNSUITED)
        return number if right else str(-1 - good_if_linked)

    return Worker(name, answer, price=(1, 1))


def experiment(seed, folder):
    rng = random.Random(seed)
    tasks = [task(number, rng) for number in range(TRAINING + HELD_OUT)]
    pool = [worker("direct", True, seed), worker("multihop", False, seed)]
    training, held = record(tasks, pool, folder / "recording").split()
    data = TrainingSet.prepare(training, "hashing", seed)
    with seeded(seed):
        links = data.questions.links[torch.randperm(TRAINING)]
    shuffled = replace(data, questions=replace(data.questions, links=links))
    routers = {
        "RouterGNN": train_evolve_router(data, None),
        "MLP": train_evolve_router(data, None, layers=0),
        "shuffled edges": train_evolve_router(shuffled, None),
    }
    scores = {n: fmean(t.score for t in replay(each, held, None)) for n, each in routers.items()}
    best = data.recording.names[0]
    scores["best single worker"] = fmean(row.outcomes[best].score for row in held.rows)
    return {name: {"score": score} for name, score in scores.items()}


if __name__ == "__main__":
    seeds = run_seeds(experiment, command_line(__doc__, "router-gnn").parse_args())
    print_table(seeds)
    for rival in ("MLP", "shuffled edges"):
        must_hold(f"the GNN beats {rival}", gains(seeds, "score", "RouterGNN", rival))
