"""What the routing benchmarks share: their splits, their command line and their table."""

import argparse
import json
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.recordings import SETS, made
from topoloom.evaluation.recording import fingerprint
from topoloom.evaluation.report import BEST_SINGLE
from topoloom.files import read_text, write_atomically
from topoloom.training import Recording

HEADLINE = ("simpleqa-2026", "mmlu-pro-text", "zeroeval-math-text")


def is_for_tuning(row):
    """A quarter of the questions, on which the routers' constants were chosen."""
    return fingerprint(row.task, 1_000) < "4"


def split(recording, seed):
    """The rows to train on, and a quarter held out that has none of the rows for tuning."""
    reportable = recording.having(row for row in recording.rows if not is_for_tuning(row))
    training, held = reportable.shuffled_split(seed, 1 / 3)
    return recording.having([*training.rows, *filter(is_for_tuning, recording.rows)]), held


def command_line(doc, out, default=HEADLINE):
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    explained = f"a recording's folder, or one of {', '.join(SETS)}"
    parser.add_argument("recordings", nargs="*", default=default, help=explained)
    parser.add_argument("--out", type=Path, default=Path("out", out))
    parser.add_argument("--seeds", type=int, default=5)
    return parser


def load(name):
    return Recording.load(made(name) if name in SETS else name)


def measured(options, measure):
    """Each recording's name, and its splits' figures. Those are saved, so a rerun carries on."""
    for name in options.recordings:
        recording, splits = load(name), []
        for seed in range(options.seeds):
            file = options.out / f"{Path(name).name}-{seed}.json"
            if not file.exists():
                write_atomically(file, json.dumps(measure(*split(recording, seed), seed)))
            splits.append(json.loads(read_text(file)))
        yield Path(name).name, splits


def figures(results):
    return {name: column.float().mean().item() for name, column in results._asdict().items()}


def print_table(name, splits):
    """Print each method's means, and return its cost and score."""
    print(f"\n{name}, {len(splits)} splits; ± is the standard deviation over them\n")
    print("| Method | Score | Points over best single | Cost | Calls | Rounds |")
    print("|---" * 6 + "|")
    points = {}
    for method in splits[0]["methods"]:
        having = [each["methods"] for each in splits if method in each["methods"]]
        mean = {key: fmean(each[method][key] for each in having) for key in having[0][method]}
        gains = [100 * (each[method]["scores"] - each[BEST_SINGLE]["scores"]) for each in having]
        spread = f" ± {stdev(gains):.1f}" if len(gains) > 1 else ""
        print(
            f"| {method} | {100 * mean['scores']:.1f} | {fmean(gains):+.2f}{spread} "
            f"| {mean['costs']:.0%} | {mean['calls']:.1f} | {mean['rounds']:.1f} |"
        )
        points[method] = (mean["costs"], mean["scores"])
    return points
