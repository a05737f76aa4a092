"""A four-step graph on recorded answers: can `optimize` keep its score at 40% of its cost?

A task is one GSM8K question and one from each of three MMLU-Pro subjects, and is right only if all
four answers are. The graph is written with GPT-4o on every step. Each method gets 300 tasks, the
final score alone, and the price of scoring the graph twice; it is then scored on 500 other tasks.

    python -m benchmarks.optimizing.four_steps MMLU_PRO ZEROEVAL_MATH
"""

import gzip
import itertools
import json
import random
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.optimizing.tpe import best_by_tpe
from benchmarks.papers.seeds import command_line, must_hold, print_table, run_seeds
from topoloom import Graph, Worker
from topoloom.training import Task

# The three largest subjects. The search's constants were chosen on other subjects.
STEPS = ("gsm8k", "math", "physics", "chemistry")
TRAINING, HELD_OUT, SCORINGS, CAP = 300, 500, 2, 0.4
CAPS = (0.2, 0.3, 0.4, 0.5, 0.7)
TPE_TRIALS = 150
# Each worker's name in mmlu-pro, which has its price, and its nearest kin in zeroeval-math.
MODELS = {
    "gpt-4o": ("gpt-4o-2024-05-13", "gpt-4o-2024-05-13"),
    "gemini-pro": ("gemini-1.5-pro-002", "gemini-1.5-pro"),
    "gemini-flash": ("gemini-1.5-flash-002", "gemini-1.5-flash"),
    "llama-70b": ("Meta-Llama-3.1-70B-Instruct", "Meta-Llama-3.1-70B-Instruct"),
    "llama-8b": ("Meta-Llama-3.1-8B-Instruct", "Meta-Llama-3.1-8B-Instruct"),
    "deepseek": ("DeepSeek-V2-Chat", "deepseek-v2.5-0908"),
}
OUTCOMES = {}


@cache
def load(*folders: Path):
    """Each domain's rows, and each worker's price."""
    domains = defaultdict(list)
    for at, folder in enumerate(folders):
        with gzip.open(folder / "tasks.jsonl.gz", "rt") as lines:
            for row in map(json.loads, lines):
                domain = row.get("domain") or row["id"].rpartition("-")[0]
                domains[domain].append({"id": row["id"], "answer": row["answer"]})
                OUTCOMES[row["id"]] = {n: row["outcomes"][kin[at]] for n, kin in MODELS.items()}
    listed = {each["name"]: each for each in json.loads((folders[0] / "workers.json").read_text())}
    prices = {
        name: (listed[kin[0]]["usd_per_mtok_in"], listed[kin[0]]["usd_per_mtok_out"])
        for name, kin in MODELS.items()
    }
    return domains, prices


def reply(name: str, question: str) -> str:
    return OUTCOMES[question][name]["answer"] or f"({name} gave none)"


class Replay(BaseChatModel):
    """Gives the recorded answer to the question whose id it is sent, or is cut off at its limit."""

    model: str
    max_tokens: int = 4_096

    @property
    def _llm_type(self):
        return "replay"

    def _generate(self, messages, *_, **__):
        outcome = OUTCOMES[messages[-1].text][self.model]
        sent, wrote = outcome["input_tokens"], min(outcome["output_tokens"], self.max_tokens)
        ending = "length" if wrote < outcome["output_tokens"] else "stop"
        message = AIMessage(
            reply(self.model, messages[-1].text),
            usage_metadata={"input_tokens": sent, "output_tokens": wrote, "total_tokens": 0},
            response_metadata={"finish_reason": ending},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, *_, **__):
        return self._generate(messages)


async def gather(request):
    return request.inputs


def all_right(answer: str, task: Task) -> float:
    return float(json.loads(answer) == json.loads(task.answer))


def make(folders, steps, seed):
    """The graph, its workers, and the training and held-out tasks."""
    domains, prices = load(*folders)
    workers = [Worker(name, Replay(model=name), price=prices[name]) for name in MODELS]
    graph = Graph("four steps", input=dict[str, str])
    parts = [graph.call(step, workers[0], f"{{input.{step}}}") for step in steps]
    graph.finish(graph.call("gather", gather, needs=parts))

    rng, size = random.Random(seed), min(TRAINING + HELD_OUT, *(len(domains[s]) for s in steps))
    tasks = [
        Task(
            id=str(number),
            question={step: row["id"] for step, row in zip(steps, rows, strict=True)},
            answer={step: row["answer"] for step, row in zip(steps, rows, strict=True)},
        )
        for number, rows in enumerate(
            zip(*(rng.sample(domains[step], size) for step in steps), strict=True)
        )
    ]
    return graph, workers, tasks[:TRAINING], tasks[TRAINING:]


class Table:
    """The baselines' view of some tasks, with no engine. A staff is one worker or three a step."""

    def __init__(self, tasks, prices):
        asked = [json.loads(task.question) for task in tasks]
        gold = [json.loads(task.answer) for task in tasks]
        self.steps, self.said, self.right, self.usd = list(asked[0]), {}, {}, {}
        for step, name in itertools.product(self.steps, MODELS):
            outcomes = [OUTCOMES[each[step]][name] for each in asked]
            tokens = np.array([[o["input_tokens"], o["output_tokens"]] for o in outcomes])
            self.said[step, name] = np.array([reply(name, each[step]) for each in asked])
            self.right[step, name] = self.said[step, name] == [each[step] for each in gold]
            self.usd[step, name] = tokens @ np.array(prices[name]) / 1e6
        self.written = self.run([("gpt-4o",)] * len(self.steps))

    def run(self, staff):
        """The mean score and the mean cost."""
        right, usd = True, 0.0
        for step, names in zip(self.steps, staff, strict=True):
            a, b, c = ((step, name) for name in (names * 3)[:3])
            agree = self.said[a] == self.said[b]
            right = right & np.where(agree, self.right[a], self.right[c])
            usd = usd + self.usd[a] + (self.usd[b] + ~agree * self.usd[c]) * (len(names) > 1)
        return right.mean(), usd.mean()

    def ratio(self, staff):
        score, usd = self.run(staff)
        return score, usd / self.written[1]

    def figures(self, staff):
        score, cost = self.ratio(staff)
        return {"points": 100 * (score - self.written[0]), "cost %": 100 * cost}

    def best(self, staffs, cap):
        ran = {staff: self.ratio(staff) for staff in staffs}
        return max(ran, key=lambda staff: (ran[staff][1] <= cap, ran[staff][0]))


def suggest(steps, trial):
    """Any worker, or any team of three, for each step."""

    def pick(step, seat):
        return trial.suggest_categorical(f"{step} {seat}", list(MODELS))

    teams = {step: trial.suggest_categorical(f"{step} team", [False, True]) for step in steps}
    return tuple(tuple(pick(step, n) for n in range(3 if teams[step] else 1)) for step in steps)


def experiment(folders, steps, seed, out):
    graph, workers, training, held_out = make(folders, steps, seed)
    known, unseen = (Table(tasks, load(*folders)[1]) for tasks in (training, held_out))
    scoring_usd = known.written[1] * len(training)
    result = graph.optimize(
        training,
        workers,
        metric=all_right,
        budget_usd=SCORINGS * scoring_usd,
        cost_ratio=CAP,
        out=out,
        seed=seed,
        progress=False,
    )
    card = result.graph.score(held_out, all_right)
    figures = {
        "optimize": {
            "points": 100 * (card.score - unseen.written[0]),
            "cost %": 100 * card.cost_usd / unseen.written[1],
            "scorings": result.report.spent_usd / scoring_usd,
            "changed": float(result.report.changed),
        },
        "as written": {"points": 0.0, "cost %": 100.0, "score": 100 * unseen.written[0]},
    }
    alone = [(name,) for name in MODELS]
    for cap in CAPS:
        # With a cache, every worker on every step costs under two scorings, so any number of
        # trials is within the spend. With none, each trial is paid for.
        tpe = partial(best_by_tpe, partial(suggest, steps), known.ratio, cap, seed)
        staffs = {
            "one model": known.best([(each,) * len(steps) for each in alone], cap),
            "best for each step": known.best(itertools.product(alone, repeat=len(steps)), cap),
            "TPE with a cache": tpe(trials=TPE_TRIALS),
            "TPE with none": tpe(trials=TPE_TRIALS, scorings=SCORINGS),
        }
        figures |= {f"{name}, cap {cap}": unseen.figures(each) for name, each in staffs.items()}
    return figures


def main():
    parser = command_line(__doc__, "four-steps")
    parser.add_argument("recordings", type=Path, nargs=2, help="mmlu-pro, then zeroeval-math")
    parser.set_defaults(seeds=range(10))
    options = parser.parse_args()
    seeds = run_seeds(partial(experiment, tuple(options.recordings), STEPS), options)
    print_table(seeds, digits=1)

    ours = [seed["optimize"] for seed in seeds]
    points, cost = (fmean(each[name] for each in ours) for name in ("points", "cost %"))
    print(f"\n{points:+.2f} points at {cost:.1f}% of the cost; the target is 0 or more at 40%.")
    print(f"The dearest search cost {max(each['scorings'] for each in ours):.2f} scorings.")
    for name in ("one model", "best for each step", "TPE with a cache", "TPE with none"):
        leads = []
        for seed in seeds:
            curve = [seed[f"{name}, cap {cap}"] for cap in CAPS] + [seed["as written"]]
            costs, gains = zip(*sorted((p["cost %"], p["points"]) for p in curve), strict=True)
            at_our_cost = np.interp(seed["optimize"]["cost %"], costs, gains)
            leads.append(seed["optimize"]["points"] - at_our_cost)
        must_hold(f"ahead of the frontier of {name}, in points", leads)


if __name__ == "__main__":
    main()
