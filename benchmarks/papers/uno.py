"""Does Agentic-GRPO learn to answer easy questions itself, and to repair a cheap worker's failures?

The planner is a small transformer, and the workers are simulated. The cheap one fails a quarter of
its lookups, and the dear one costs ten times as much. The teacher is a rule that is always right,
but mostly asks the dear worker, even when the question holds its own answer.

    python -m benchmarks.papers.uno
"""

import random
import re
from statistics import fmean

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from benchmarks.papers.small_planner import RL, SFT, Lab
from topoloom import Worker
from topoloom.policies.uno import Uno
from topoloom.policies.uno.recipe import uno_reward
from topoloom.policies.uno.reply import Route, UnoAction, Verify, write
from topoloom.training import Task
from topoloom.training.planner import PlannerSettings

TRAINING, HELD_OUT = 240, 120
COLOURS = ["red", "blue", "green", "grey"]
FAILURES, THRIFT = 0.25, 0.3
MODES = ("lazy", "oneshot", "continuation", "repair")
ADVANTAGES = {"Agentic-GRPO": "turn", "plain GRPO": "plain", "tree GRPO": "tree"}


def colour(question):
    return random.Random(question.split()[-1]).choice(COLOURS)


def fails(question):
    return random.Random(question).random() < FAILURES


POOL = [
    Worker("cheap", lambda r: "unknown" if fails(r.input) else colour(r.input), price=(1, 1)),
    Worker("dear", lambda r: colour(r.input), price=(10, 10)),
]


def task(number, item):
    question = f"Look up item {item}" if number % 3 else f"Say {colour(str(item))} for item {item}"
    split = "train" if number < TRAINING else "test"
    return Task(id=str(number), question=question, answer=colour(question), split=split)


def teach(request):
    question, round = request.messages[1].text, len(request.messages) // 2
    thrifty = random.Random(f"teacher {question}").random() < THRIFT
    told = re.search("|".join(COLOURS), request.prompt)
    if told and (round > 1 or thrifty):
        return write(UnoAction(answer=told[0], verify=Verify(True) if round > 1 else None), round)
    route = Route(round, "cheap" if thrifty and round == 1 else "dear", "direct_answer", "Look")
    return write(UnoAction((route,), verify=Verify(False, (1,)) if round > 1 else None), round)


def experiment(seed, folder):
    items = random.Random(seed).sample(range(100, 1_000), TRAINING + HELD_OUT)
    tasks = [*map(task, range(len(items)), items, strict=True)]
    words = "|".join([r"\d", "cheap|dear|unknown|Say", *(rf"\b{each}\b" for each in COLOURS)])
    lab = Lab(Uno(Worker("teacher", teach), compact=True), {}, POOL, tasks, words, seed, folder)
    runs = {"SFT": lab.train("sft", SFT)}
    for name, advantage in ADVANTAGES.items():
        # With the paper's bonus for a well-formed turn, more turns would outweigh the cost term.
        runs[name] = lab.train(advantage, RL, start="sft", shown=False, advantage=advantage)

    # Every method's costs are ranked among the teacher's, so that rewards can be compared.
    recent, weight = [run.cost_usd for run in lab.runs], PlannerSettings().cost_weight

    def figures(own):
        pairs = [(r, r.answer == t.answer) for r, t in zip(own, lab.held_out, strict=True)]
        easy = [ok and run.label == "lazy" for run, ok in pairs if run.input.startswith("Say")]
        hard = [ok and run.label == "repair" for run, ok in pairs if fails(run.input)]
        return {
            "reward": fmean(
                uno_reward(right=ok, cost=run.cost_usd, recent=recent, cost_weight=weight)
                for run, ok in pairs
            ),
            "score": fmean(ok for _, ok in pairs),
            "cost": fmean(run.cost_usd for run in own) / fmean(recent),
            "easy, answered itself": fmean(easy),
            "repaired": sum(hard) / max(1, sum("unknown" in outputs(run) for run in own)),
        } | {mode: fmean(run.label == mode for run in own) for mode in MODES}

    return {name: figures(own) for name, own in runs.items()}


def outputs(run):
    return [result.output for result in run.results]


if __name__ == "__main__":
    seeds = run_seeds(experiment, command_line(__doc__, "uno").parse_args())
    print_table(seeds, digits=3)
    for figure in ("reward", "easy, answered itself"):
        must_hold(f"it beats SFT on {figure}", gains(seeds, figure, "Agentic-GRPO", "SFT"))
    must_hold("it repairs failures", [seed["Agentic-GRPO"]["repair"] for seed in seeds])
