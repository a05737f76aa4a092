"""The multi-hop reader on live local models: can `optimize` halve its cost, or add a missing hop?

Each method gets 300 questions, and is then scored on 600 others. It takes about three hours of one
core. Replies are cached in the output folder, so running it again carries on.

    python -m benchmarks.optimizing.reader MULTIHOP_QA [--cases full one-hop]
"""

import argparse
import itertools
import random
from functools import cache
from pathlib import Path

from benchmarks.optimizing.multihop import READERS, SETS, base, reader_graph
from benchmarks.optimizing.tpe import best_by_tpe
from topoloom.evaluation.tasks import read_tasks

HELD_OUT, SEARCHED, CONFIRMING = 600, 200, 100
# Each case's graph as written, the sets that are offered to it, its cost ratio, and its budget in
# scorings of that graph.
CASES = {"full": (SETS, (), 0.5, 4), "one-hop": (("reranked",), ("second",), 2.0, 8)}
OPTIONS = {"metric": "f1", "concurrency": 8}


def baselines(case, tasks, spend_usd, calls):
    """The best worker, and TPE's best worker and edges for no more than `optimize` spent."""
    reads, offered, cap, _ = CASES[case]
    paid = {}

    @cache
    def measure(configuration):
        card = reader_graph(*configuration).score(tasks, cache=calls, **OPTIONS)
        # With a cache, only the last step differs between configurations.
        paid.update({(s.step, s.step == "answer" and configuration): s for s in card.steps})
        return card.score, card.cost_usd

    def relative(configuration):
        score, usd = measure(configuration)
        return score, usd / measure((base, reads))[1]

    def suggest(trial):
        worker = READERS[trial.suggest_categorical("worker", range(len(READERS)))]
        sets = [*reads, *offered]
        taken = [trial.suggest_categorical(name, [False, True]) for name in sets]
        return worker, tuple(itertools.compress(sets, taken))

    def enough():
        return len(tasks) * sum(step.cost_usd for step in paid.values()) >= spend_usd

    by_tpe = best_by_tpe(suggest, relative, cap, seed=0, trials=100, enough=enough)
    alone = {(worker, reads): relative((worker, reads)) for worker in READERS}
    best = max(alone, key=lambda each: (-max(0.0, alone[each][1] - cap), alone[each][0]))
    # Only the last step has a choice of worker, so the best for all steps is the best for each.
    return {"the best worker": best, "TPE": by_tpe}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out/reader"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    tasks, calls = [*read_tasks(options.recording / "tasks.jsonl.gz")], options.out / "calls.db"
    random.Random(0).shuffle(tasks)
    splits = ["train"] * SEARCHED + ["test"] * CONFIRMING
    held_out = tasks[:HELD_OUT]
    given = [
        task.model_copy(update={"split": split})
        for task, split in zip(tasks[HELD_OUT:], splits, strict=False)
    ]
    for case in options.cases:
        reads, offered, cost_ratio, scorings = CASES[case]
        graph = reader_graph(base, reads, offered)
        result = graph.optimize(
            given,
            READERS,
            cost_ratio=cost_ratio,
            budget_usd=scorings * len(given) * graph.score(given, cache=calls, **OPTIONS).cost_usd,
            edges="per-question",
            cache=calls,
            out=options.out / case,
            **OPTIONS,
        )
        report = result.report
        print(f"\n{case}\n\n{report}", flush=True)
        print(f"The cache saved {1 - report.paid_calls / report.calls:.0%} of calls.", flush=True)
        rivals = baselines(case, given[:SEARCHED], report.distinct_usd, calls)
        graphs = {"optimize": result.graph} | {
            f"{name}: {worker.name} on {', '.join(sets)}": reader_graph(worker, sets)
            for name, (worker, sets) in rivals.items()
        }
        print(list(graphs), flush=True)
        for name, each in graphs.items():
            card = each.score(held_out, against=graph, cache=calls, **OPTIONS)
            print(
                f"{name}: {100 * card.score:.1f} F1 against {100 * card.against.score:.1f}, "
                f"{card.difference.score}, at {card.cost_usd / card.against.cost_usd:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
