"""A planner draws the graph. Read its plan, change it, run it and draw the run.

    python examples/planner.py
    python examples/planner.py --policy uno --planner openai:gpt-5 --worker openai:gpt-5-mini

The default models are local and need no key. So small a planner writes valid plans, because it
decodes under a grammar, but seldom sensible ones until it is trained.
"""

import argparse

from topoloom import Orchestrator, Worker

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("question", nargs="?", default="Which is larger, the Moon or Mars?")
parser.add_argument("--policy", choices=["conductor", "uno", "orchestra"], default="conductor")
parser.add_argument("--planner", default=SMALL)
parser.add_argument("--worker", default="local:google/flan-t5-base")
options = parser.parse_args()

workers = [
    Worker("scout", options.worker, description="Recalls facts", role="Answer in one sentence."),
    Worker("judge", options.worker, description="Weighs evidence and concludes"),
]
team = Orchestrator(workers, policy=options.policy, planner=options.planner)

plan = team.plan(options.question)
for step in plan.nodes:
    print(f"{step.id}: {getattr(step, 'worker', step.kind)}, reading {list(step.needs)}")

# A plan is data. Whatever the planner chose, the judge has the last word.
if calls := [step for step in plan.nodes if step.kind == "call"]:
    plan = plan.edit(calls[-1].id, worker="judge")
plan.save("plan.json")

run = team.run(options.question, plan=plan)
run.draw("planner.svg")
print(f"{run.status} after {len(run.calls)} calls: {run.answer}")
print("Wrote plan.json and planner.svg")
