"""Does a very small planner write only valid plans when it decodes under our grammars?

Samples 50 first plans in each format from an untrained SmolLM2-135M, with the default prompts
and no repairs, and a few more without the grammar as the baseline. No worker is called.

    python benchmarks/valid_plans.py [--samples 50] [--unconstrained 10] [--model NAME]
"""

import argparse
import asyncio
import time

import torch

from topoloom.errors import PlanError
from topoloom.nodes.validation import validate_plan
from topoloom.policies.conductor import Conductor
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.uno import Uno
from topoloom.record import Decision, Run, WorkerInfo
from topoloom.workers import Worker

POOL = (
    WorkerInfo(name="quick", description="Short facts", price=(0.1, 0.4)),
    WorkerInfo(name="careful", description="Hard reasoning", price=(2, 8)),
    WorkerInfo(name="coder", price=(1, 4), tools={"run_python": "Runs Python."}),
)
QUESTIONS = (
    "Which is taller, the Eiffel Tower or the Shard, and by how much?",
    "What is the sum of the first forty square numbers?",
    "Write a slogan for a bakery, then translate it into Spanish.",
    "Who taught the teacher of Alexander the Great?",
    "Compare three ways to heat a house, and recommend one.",
)


def is_valid(decision: Decision) -> bool:
    try:
        validate_plan(decision.plan, workers=[worker.name for worker in POOL])
    except PlanError:
        return False
    return not decision.fallback


async def measure(policy, samples: int) -> None:
    runs = [Run(input=QUESTIONS[n % len(QUESTIONS)], workers=POOL) for n in range(samples)]
    start = time.process_time()
    decisions = await asyncio.gather(*map(policy.decide, runs))
    valid = [decision for decision in decisions if is_valid(decision)]
    print(
        f"{policy.name:<10} {'grammar' if policy.constrained else 'free':<8}"
        f" valid {len(valid)}/{samples},"
        f" delegating {sum('tasks' in decision.notes for decision in valid)},"
        f" distinct {len({decision.plan.fingerprint for decision in valid})},"
        f" longest {max(len(decision.samples[0].token_ids) for decision in decisions)} tokens,"
        f" {time.process_time() - start:.0f} CPU s",
        flush=True,
    )
    for decision in decisions if policy.constrained else ():
        if decision not in valid:
            print(f"  {decision.samples[0].error} {decision.samples[0].text!r}", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--unconstrained", type=int, default=10)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()

    torch.manual_seed(0)
    planner = Worker("planner", f"local:{options.model}", settings={"temperature": 1.0})
    for kind in (Conductor, Uno, Orchestra):
        for constrained, samples in [(True, options.samples), (False, options.unconstrained)]:
            if samples:
                await measure(kind(planner, retries=0, constrained=constrained), samples)


if __name__ == "__main__":
    asyncio.run(main())
