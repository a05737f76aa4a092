"""Make a graph of local models cheaper, and see what changed. It needs no key.

    python examples/optimize.py [TASKS]

The questions come from Topoloom's own generator. The prices are made up, in proportion to each
model's size, so that there is a cost to weigh. Run it again, and the cache answers everything.
"""

import sys

from topoloom import Graph, Worker
from topoloom.embedded.exercises import exercises

base = Worker("base", "local:google/flan-t5-base", price=(0.25, 0.25), max_output_tokens=48)
small = Worker("small", "local:google/flan-t5-small", price=(0.08, 0.08), max_output_tokens=48)

# A first draft: two steps prepare the ground, and the largest model does everything.
g = Graph("reader")
topic = g.call("topic", base, "What is this about, in one word?\n\n{context}")
guess = g.call("guess", base, "Answer in a word or two: {input}")
g.finish(g.call("answer", base, "Question: {input}", needs=[topic, guess]))

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 48
    tasks = [each.task for each in exercises(12 * count) if each.shape == "lookup"][:count]

    result = g.optimize(tasks, workers=[base, small], metric="f1", cost_ratio=0.5, out="out/tuned")
    print(result)
    run = g.tuned("out/tuned").run("When did it close?", context="It ran from 1884 until 1962.")
    print(f"\nThe tuned graph answers {run.answer}. Its pictures are in out/tuned.")
