"""Do Puppeteer's score and cycles rise together, where a critic helps?

The one worker is simulated. It is a reasoner, a planner and a critic, and there are three kinds of
question. In the control, the critic is of no use.

- "recall": one call is nearly always right.
- "route": an answer is right only after a planner.
- "proof": half the drafts are wrong, and most of those are mended after a critic.

    python -m benchmarks.papers.puppeteer
"""

import random
import re
from statistics import fmean

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from topoloom import Orchestrator, Worker
from topoloom.policies.puppeteer.patterns import PATTERNS
from topoloom.policies.puppeteer.policy import Puppeteer
from topoloom.record.topology import agent_graph, measure
from topoloom.training import Task
from topoloom.training.live import train_live
from topoloom.viz import draw

TRAINING, HELD_OUT, UPDATES, QUESTIONS = 300, 150, 80, 6
SUITED = {"recall": "single", "route": "chain", "proof": "cyclic"}
ALONE = {"recall": 0.97, "route": 0.1, "proof": 0.5}
HELPED = 0.95


def tasks(seed):
    return [
        Task(
            id=str(n),
            question=f"Here is a {[*SUITED][n % 3]} problem: {1_000 * seed + n}",
            answer=str(1_000 * seed + n),
            split="train" if n < TRAINING else "test",
        )
        for n in range(TRAINING + HELD_OUT)
    ]


def pool(critic_helps):
    def reply(request):
        kind, number = re.search(r"a (\w+) problem: (\d+)", request.input).groups()
        role, earlier = request.messages[0].text, [*request.inputs.values()]
        if role == PATTERNS["planner"].prompt:
            return "First the map, and then the road."
        if role == PATTERNS["critic"].prompt:
            drafts = [text for text in earlier if "Answer" in text]
            flawed = critic_helps and drafts and drafts[-1] != f"Answer: {number}"
            return "There is a flaw." if flawed else "All looks sound."
        cue = {"route": "the map", "proof": "a flaw"}.get(kind)
        helped = any(cue in text for text in earlier) if cue else False
        right = random.Random(f"{number} {helped}").random() < (HELPED if helped else ALONE[kind])
        return f"Answer: {number if right else -1}"

    # It is free, so each call counts as one unit of cost.
    return [Worker("model", reply)]


def held_out(policy, workers, seed):
    team, rows = Orchestrator(workers, policy), []
    for task in tasks(seed)[TRAINING:]:
        run = team.run(task.question)
        kind, cycles = task.question.split()[3], measure(agent_graph(run)).cycles
        rows.append(
            {
                "score": run.answer == f"Answer: {task.answer}",
                "cycles": cycles,
                # A third of the questions are proofs.
                "cycles in a proof": 3 * cycles * (kind == "proof"),
                "calls": len(run.calls),
                "suited shape": run.agent_topology == SUITED[kind],
            }
        )
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def experiment(seed, folder):
    def trained(workers, updates, **more):
        settings = {"updates": updates, "questions": QUESTIONS, "seed": seed, "encoder": "hashing"}
        patterns = ["reasoner", "planner", "critic"]
        return train_live(tasks(seed), workers, patterns=patterns, **settings, **more), workers

    played = []
    start, workers = trained(pool(True), 1)
    alone = start.config.model_copy(update={"depth": 1, "agents": start.config.agents[:1]})
    policies = {
        "one call": (Puppeteer(alone), workers),
        "at random": (Puppeteer(start.config), workers),
        "after one update": (start, workers),
        "trained": trained(workers, UPDATES, on_run=played.append),
        "trained, with a useless critic": trained(pool(False), UPDATES),
    }
    draw(played, folder / "training.svg", view="timeline")
    return {name: held_out(*each, seed) for name, each in policies.items()}


if __name__ == "__main__":
    seeds = run_seeds(experiment, command_line(__doc__, "puppeteer").parse_args())
    print_table(seeds)
    for figure in ("score", "cycles"):
        for rival in ("after one update", "trained, with a useless critic"):
            must_hold(f"{figure} is higher than {rival}", gains(seeds, figure, "trained", rival))
