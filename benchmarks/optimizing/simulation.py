"""A simulation: does `optimize` drop a misleading step, and learn who needs a helpful one?

Everything here is simulated but the text encoder. A help desk's `answer` step reads a `rumour`,
which misleads it one time in five, and `notes`, which help with questions on one subject of four
and distract from the rest. The notes sum up a `lookup`, and only that step's instruction says what
they are about. One world has notes on one subject, and another on all four.

In the `equal` world six workers differ only by noise, and the graph should be left alone.

    python -m benchmarks.optimizing.simulation
"""

import itertools
import random
from functools import partial
from statistics import fmean
from typing import NamedTuple
from unittest import mock

from langchain_core.messages import AIMessage

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from topoloom import Graph, Worker
from topoloom.optimize.edges import training as edge_training
from topoloom.optimize.search import COST_WEIGHT
from topoloom.policies.neural.encoders import load_encoder
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.training import Task

TRAINING, HELD_OUT = 300, 600
SUBJECTS = {
    "engine": "fuel pump, starter motor, oil filter, impeller, gearbox, alternator, exhaust, "
    "injector, drive belt, coolant hose, spark plug, propeller shaft",
    "berths": "mooring, pontoon, visitor berth, winter storage, slipway booking, harbour dues, "
    "waiting list, gate code, shore power, car park",
    "courses": "sailing lesson, skipper exam, radio licence, first aid class, junior camp, "
    "navigation course, instructor, certificate, club race, logbook",
    "shop": "life jacket, gift card, waterproof coat, chart book, delivery, refund, deck shoes, "
    "sun hat, order, receipt",
}
OPENINGS = ("", "Hello. ", "Quick question. ", "Sorry to bother you. ", "We arrive on Friday. ")
WORDINGS = (
    "What should I do about the {}?",
    "Who can help me with my {}?",
    "I have a problem with the {}.",
    "Is there anything I need to know about the {}?",
    "Could you look into the {} for me?",
    "My partner asked about the {} yesterday.",
)
# The subjects that have notes, in each world.
HELPED = {"one helper": ["engine"], "four helpers": list(SUBJECTS)}
LOOK_UP = {
    "engine": "Look up engine repairs and motor parts in the workshop manual",
    "berths": "Look up moorings, storage and access in the marina's rules",
    "courses": "Look up training, exams and racing in the sailing school's programme",
    "shop": "Look up clothing, purchases and returns in the chandlery's catalogue",
}


class Seed(NamedTuple):
    world: str
    number: int


def chance(*parts) -> float:
    return random.Random(repr(parts)).random()


def billed(text, sent, wrote):
    usage = {"input_tokens": sent, "output_tokens": wrote, "total_tokens": sent + wrote}
    return AIMessage(text, usage_metadata=usage)


def questions(seed):
    """Distinct tasks, and each question's subject."""
    every = [
        (opening + wording.format(thing), subject)
        for subject, things in SUBJECTS.items()
        for thing, opening, wording in itertools.product(things.split(", "), OPENINGS, WORDINGS)
    ]
    drawn = dict(random.Random(seed).sample(every, TRAINING + HELD_OUT))
    return [Task(id=str(n), question=q, answer="right") for n, q in enumerate(drawn)], drawn


def is_right(seed, question, subject, read) -> bool:
    """`read` holds the subjects whose notes the answer reads, and perhaps the rumour."""
    notes = sorted(set(read) - {"rumour"})
    unaided = 0.35 if subject in HELPED[seed.world] else 0.8
    skill = (0.85 if subject in notes else unaided) * 0.9 ** len(set(notes) - {subject})
    misled = "rumour" in read and chance(seed, question, "rumour") < 0.2
    return chance(seed, question, notes) < skill and not misled


def help_desk(seed, subject_of):
    """The graph, and what each of the answer's optional inputs stands for."""
    helped = HELPED[seed.world]
    sources = {f"notes {n}": subject for n, subject in enumerate(helped, 1)} | {"rumour": "rumour"}

    async def write(request):
        return billed("Some text.", 100, 50)

    async def answer(request):
        read = [sources[step] for step in request.inputs]
        right = is_right(seed, request.input, subject_of[request.input], read)
        return billed("right" if right else "wrong", 100 + 50 * len(read), 50)

    writer = Worker("writer", write, price=(1, 1), cache_key="1")
    g = Graph("help desk")
    for n, subject in enumerate(helped, 1):
        found = g.call(f"lookup {n}", writer, LOOK_UP[subject] + ": {input}")
        g.call(f"notes {n}", writer, f"Sum up {{lookup {n}}}", needs=found)
    g.call("rumour", writer, "Repeat what people say about {input}")
    answerer = Worker("answerer", answer, price=(1, 1), cache_key=str(seed))
    g.finish(g.call("answer", answerer, "Answer {input}", needs=list(sources)))
    return g, sources


def edges_experiment(world, number, out):
    seed, (tasks, subject_of) = Seed(world, number), questions(number)
    (graph, sources), held_out = help_desk(seed, subject_of), tasks[TRAINING:]

    # The ablation is trained on the very examples that the search gathered.
    gather, kept = edge_training.gather_examples, []

    async def gather_and_keep(*arguments):
        kept.append(await gather(*arguments))
        return kept[-1]

    with mock.patch.object(edge_training, "gather_examples", gather_and_keep):
        result = graph.optimize(tasks[:TRAINING], edges="per-question", seed=number, progress=False)

    def usd(read):
        return (150 + sum(200 if each == "rumour" else 350 for each in read)) / 1e6

    def figures(score, cost_usd):
        cost = cost_usd / usd(sources.values())
        reward = score - COST_WEIGHT * cost
        return {"score": 100 * score, "cost %": 100 * cost, "reward": 100 * reward}

    def reading(reads):
        pairs = zip(held_out, reads, strict=True)
        right = (is_right(seed, t.question, subject_of[t.question], read) for t, read in pairs)
        return figures(fmean(right), fmean(map(usd, reads)))

    def read_by(mask):
        return list(itertools.compress(sources.values(), mask))

    def picks(messages):
        network = edge_training.fit(kept[0], COST_WEIGHT, number, messages=messages)
        vectors = load_encoder(DEFAULT_ENCODER).sentences([task.question for task in held_out])
        return [*map(read_by, network.masks[network(vectors).argmax(1)])]

    assert [each.source for each in kept[0].fixed] == list(sources)
    card, ours = result.graph.score(held_out), picks(messages=True)
    rumours = sum(step.ran for step in card.steps if step.step == "rumour")
    every = itertools.product((False, True), repeat=len(sources))
    fixed = [reading([read_by(mask)] * HELD_OUT) for mask in every]
    return {
        "optimize": figures(card.score, card.cost_usd)
        | {"rumour runs %": 100 * rumours, "network kept": result.graph.program().varies},
        "as written": fixed[-1],
        "the best fixed edges, in hindsight": max(fixed, key=lambda each: each["reward"]),
        "random edges": reading(random.Random(number).sample(ours, len(ours))),
        "the network": reading(ours),
        "with no messages": reading(picks(messages=False)),
        "knowing the subject": reading(
            [{subject_of[task.question]} & set(HELPED[world]) for task in held_out]
        ),
    }


def equal_experiment(seed, out):
    def worker(name):
        async def answer(request):
            right = chance(seed, name, request.prompt) < 0.7
            wrote = int(100 * chance(seed, name, request.prompt, "length"))
            return billed("right" if right else "wrong", 100, wrote)

        return Worker(name, answer, price=(1, 1), cache_key=str(seed))

    workers = [worker(f"worker {number}") for number in range(6)]
    g = Graph("equals")
    hint = g.call("hint", workers[0], "Think about {input}")
    g.finish(g.call("answer", workers[0], "Answer {input}, given {hint}", needs=hint))
    prompts = {"answer": [f"Wording {number}: {{input}}, given {{hint}}" for number in range(4)]}
    tasks = questions(seed)[0][:TRAINING]
    result = g.optimize(tasks, workers, prompts=prompts, seed=seed, progress=False)
    return {"optimize": {"changed": float(result.report.changed)}}


def main():
    parser = command_line(__doc__, "simulation")
    parser.add_argument("--worlds", nargs="+", default=[*HELPED, "equal"])
    options = parser.parse_args()
    out, first = options.out, options.seeds[0]
    for world in options.worlds:
        options.out = out / world
        print(f"\nWorld: {world}")
        if world == "equal":
            options.seeds = range(first, first + 10)
            changed = [s["optimize"]["changed"] for s in run_seeds(equal_experiment, options)]
            print(f"The graph was changed in {sum(changed):g} of {len(changed)} seeds.")
            continue
        seeds = run_seeds(partial(edges_experiment, world), options)
        print_table(seeds, digits=1)
        for rival in list(seeds[0])[2:4]:
            must_hold(f"more reward than {rival}", gains(seeds, "reward", "optimize", rival))
        lead = gains(seeds, "reward", "the network", "with no messages")
        must_hold("the network has more reward than with no messages", lead)


if __name__ == "__main__":
    main()
