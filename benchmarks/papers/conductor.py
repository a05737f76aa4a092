"""Does Conductor's GRPO beat SFT, and do its plans take the shape that a question needs?

The planner is a small transformer, and the workers are simulated. They read only the results on
their access list, so one kind of question needs a single call, one a chain, one a tree, and one a
draft that comes back from a critic. Each kind has two wordings. The teacher is a rule that guesses,
with arbitrary leanings for each wording. SFT copies all its runs, and so stands for the paper's
start: a model that tells questions apart and writes valid plans, but does not know which will work.
SFT on only its right runs is shown too. The held-out runs after GRPO are saved in `held-out`.

    python -m benchmarks.papers.conductor
"""

import random
from functools import partial
from statistics import fmean

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from benchmarks.papers.small_planner import RL, SFT, Lab, run_all
from topoloom import Worker
from topoloom.policies.conductor import Conductor
from topoloom.policies.conductor.reply import WorkflowStep, write
from topoloom.training import Task

# With few questions, SFT learns each of the teacher's guesses by heart, and then never explores.
TRAINING, HELD_OUT, UPDATES = 2_400, 160, 300
WORDINGS = {
    "single": ["weight", "price"],
    "chain": ["owner", "maker"],
    "tree": ["total", "sum"],
    "cyclic": ["proof", "derivation"],
}
LEANINGS = (6, 3, 2, 1)
NORTH, SOUTH, ADDER, DRAFTER, CRITIC = range(5)
PLANS = {
    "single": [WorkflowStep(NORTH, "Look")],
    "chain": [WorkflowStep(SOUTH, "Look"), WorkflowStep(NORTH, "Look", (0,))],
    "tree": [
        WorkflowStep(NORTH, "Look"),
        WorkflowStep(SOUTH, "Look"),
        WorkflowStep(ADDER, "Add", (0, 1)),
    ],
    "cyclic": [
        WorkflowStep(DRAFTER, "Write"),
        WorkflowStep(CRITIC, "Check", (0,)),
        WorkflowStep(DRAFTER, "Write", (1,)),
    ],
}


def value(table, key):
    return random.Random(f"{table} {key}").randint(10_000, 99_999)


def table(name):
    """It looks up the last result that it is given, or else the question's item."""

    def look_up(request):
        return str(value(name, [request.input.split()[-1], *request.inputs.values()][-1]))

    return Worker(name, look_up)


def add(request):
    return str(sum(map(int, request.inputs.values())))


def draft(request):
    return "sound" if "a flaw" in request.inputs.values() else "flawed"


def criticise(request):
    return "a flaw" if "flawed" in request.inputs.values() else "no draft"


POOL = [
    table("north"),
    table("south"),
    Worker("adder", add),
    Worker("drafter", draft),
    Worker("critic", criticise),
]


def task(number, item):
    kind = [*WORDINGS][number % 4]
    north, south = value("north", item), value("south", item)
    answers = {"single": north, "chain": value("north", south), "tree": north + south}
    return Task(
        id=f"{kind} {number}",
        question=f"Find the {WORDINGS[kind][number // 4 % 2]} of item {item}",
        answer=str(answers.get(kind, "sound")),
        split="train" if number < TRAINING else "test",
    )


def teach(seed, request):
    question = request.messages[-1].text
    leanings = random.Random(f"{seed} {question.split()[2]}").sample(LEANINGS, len(LEANINGS))
    return write(*random.Random(question).choices([*PLANS.values()], leanings), tight=True)


def experiment(seed, folder):
    items = random.Random(seed).sample(range(1_000, 10_000), TRAINING + HELD_OUT)
    policy = {"rounds": 1}
    guesser = Worker("teacher", partial(teach, seed))
    teacher = Conductor(guesser, compact=True, retries=0, **policy)
    words = "|".join([r"\d", *(word for each in WORDINGS.values() for word in each)])
    lab = Lab(
        teacher,
        policy,
        POOL,
        [*map(task, range(len(items)), items, strict=True)],
        words,
        seed,
        folder,
    )

    def figures(runs):
        pairs = [*zip(runs, lab.held_out, strict=True)]
        return {
            "score": fmean(run.answer == task.answer for run, task in pairs),
            "suited shape": fmean(run.agent_topology == task.id.split()[0] for run, task in pairs),
        }

    right = sum(run.answer == each.answer for run, each in zip(lab.runs, lab.tasks, strict=False))
    one_call = Worker("fixed", lambda request: write(PLANS["single"], tight=True))
    runs = {
        "one call": run_all(Conductor(one_call, **policy), POOL, lab.held_out),
        "SFT": lab.train("sft", SFT, metric=lambda reply, task: 1.0),
        "SFT on only the right runs": lab.train("verified", SFT, sft_epochs=lab.epochs(right)),
        "GRPO": lab.train("grpo", RL, start="sft", shown=False, steps=UPDATES),
    }
    for run, each in zip(runs["GRPO"], lab.held_out, strict=True):
        scored = run.model_copy(update={"metadata": {"score": float(run.answer == each.answer)}})
        scored.save(folder.parent / "held-out" / f"{seed} {each.id}.json")
    return {name: figures(own) for name, own in runs.items()}


if __name__ == "__main__":
    seeds = run_seeds(experiment, command_line(__doc__, "conductor").parse_args())
    print_table(seeds)
    for figure in ("score", "suited shape"):
        must_hold(f"GRPO beats SFT on {figure}", gains(seeds, figure, "GRPO", "SFT"))
