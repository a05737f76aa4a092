"""Record three local models, train a router, and see what it gains. It needs no key.

    python examples/routing.py [TASKS]

The questions come from Topoloom's own generator. The prices are made up, in proportion to each
model's size, so that there is a cost to weigh. One of these models is much the best, so expect the
report to say that routing gains little here.
"""

import sys

from topoloom import Orchestrator, Worker, load_policy
from topoloom.embedded.exercises import exercises
from topoloom.training import evaluate, record, train

READ = {"role": "Read this and answer the question", "max_output_tokens": 24}
workers = [
    Worker("smol", "local:HuggingFaceTB/SmolLM2-135M-Instruct", price=(0.13, 0.13), **READ),
    Worker("t5-small", "local:google/flan-t5-small", price=(0.08, 0.08), **READ),
    Worker("t5-base", "local:google/flan-t5-base", price=(0.25, 0.25), **READ),
]

count = int(sys.argv[1]) if sys.argv[1:] else 120
suitable = [each for each in exercises(4 * count) if each.shape in ("lookup", "two-hop")]
tasks = [each.task for each in suitable[:count]]

recording = record(tasks, workers, "out/recording", metric="f1", progress=True)
report = evaluate(train("adaptive", recording, "out/router", progress=True), recording)
print(report)
report.draw("out/gains.svg")

team = Orchestrator(workers, load_policy("out/router"))
run = team.run("When did the mill open?", context="The mill opened in 1884 and closed in 1962.")
run.draw("out/routed.svg")
print(f"\n{run.answer}, from {[call.worker for call in run.calls]}. The pictures are in out/.")
