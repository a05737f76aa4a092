"""Does prompt evolution mend a mismatched role, and refuse a placebo? The worker is flan-t5-small.

One of its two roles asks for a translation. No local model can rewrite a prompt, so the rewriter is
a rule. It offers each role the same prompt with a pleasantry added, and a plain request to answer.
The seeds split the same 400 questions differently, and share the replies.

    python -m benchmarks.papers.prompt_evolution [--recording MULTIHOP_QA]
"""

import json
from functools import partial
from statistics import fmean

from benchmarks.papers.seeds import command_line, gains, must_hold, print_table, run_seeds
from benchmarks.routing.splits import load
from topoloom import Worker
from topoloom.demo.passages import retrieve
from topoloom.training import evaluate, evolve, record, train

TASKS, PASSAGE_CHARS = 400, 500
ROLES = {"mismatched": "Translate this into German.", "sound": "Answer the question briefly."}
PLACEBO, REMEDY = " Thank you.", "Read this and answer the question"
POOL = [Worker("small", "local:google/flan-t5-small", price=(0.08, 0.08), max_output_tokens=16)]


def rewrite(request):
    case = json.loads(request.prompt)
    return case["prompt"] + PLACEBO if case["variant"].endswith("1") else REMEDY


def sample(name):
    tasks = [row.task for row in load(name).rows]
    for task in tasks[:: len(tasks) // TASKS][:TASKS]:
        context = retrieve(task.question, task.context, PASSAGE_CHARS)
        yield task.model_copy(update={"context": context, "split": None})


def figures(router, recording, seed):
    held = recording.split(seed)[1].rows
    own = {name: fmean(r.outcomes[f"small/{name}"].score for r in held) for name in ROLES}
    return own | {"router": evaluate(router, recording).policy.score}


def experiment(name, seed, folder):
    shared, settings = folder.parent, {"seed": seed, "encoder": "hashing"}
    before = record([*sample(name)], POOL, shared / "data", metric="f1", roles=ROLES)
    rewriter = Worker("rewriter", rewrite)
    after = evolve(before, POOL, shared / "evolved", rewriter=rewriter, generations=1, **settings)
    placebos = [trial for trial in after.trials if trial.prompt.endswith(PLACEBO)]
    # A placebo that only lost to a better rewrite was not refused, so its own evidence is counted.
    passed = fmean(trial.gain.sign > 0 for trial in placebos)
    return {
        "before": figures(train("evolve-router", before, **settings), before, seed),
        "after": figures(after.router, after.recording, seed) | {"placebos that passed": passed},
    }


if __name__ == "__main__":
    parser = command_line(__doc__, "prompt-evolution")
    parser.add_argument("--recording", default="multihop-qa")
    parser.set_defaults(jobs=1)
    options = parser.parse_args()
    seeds = run_seeds(partial(experiment, options.recording), options)
    print_table(seeds, digits=3)
    for figure in ("mismatched", "router"):
        must_hold(f"the {figure} score rises", gains(seeds, figure, "after", "before"))
    refused = [-seed["after"]["placebos that passed"] for seed in seeds]
    must_hold("no placebo passes", refused, or_equal=True)
