"""What the papers' scripts share: running an experiment over seeds, and reporting it."""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from topoloom.evaluation.report import Interval

Figures = dict[str, dict[str, float]]
"""One seed's results: for each method, its figures by name."""

Experiment = Callable[[int, Path], Figures]
"""Takes a seed, and a folder of its own to work in."""


def command_line(doc: str, name: str) -> argparse.ArgumentParser:
    """The options that `run_seeds` reads. A script may add its own."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("out", name))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--jobs", type=int, default=2, help="seeds at once, on one thread each")
    return parser


def run_seeds(experiment: Experiment, options: argparse.Namespace) -> list[Figures]:
    """Each seed's figures. A seed that `options.out` holds already is not run again."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        return list(pool.map(partial(_run_seed, experiment, options.out), options.seeds))


def _run_seed(experiment: Experiment, out: Path, seed: int) -> Figures:
    file = out / f"seed-{seed}" / "figures.json"
    if not file.exists():
        started = time.process_time()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(experiment(seed, file.parent), indent=1))
        print(f"Seed {seed} took {time.process_time() - started:.0f} CPU s.", flush=True)
    return json.loads(file.read_text())


def print_table(seeds: Sequence[Figures], digits: int = 2) -> None:
    """A Markdown table of means over the seeds, each with its 95% interval."""
    columns = list(dict.fromkeys(name for figures in seeds[0].values() for name in figures))
    print("| Method |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for method, figures in seeds[0].items():
        cells = (
            _shown(Interval.of([seed[method][name] for seed in seeds]), digits)
            if name in figures
            else ""
            for name in columns
        )
        print(f"| {method} |", " | ".join(cells), "|")


def gains(seeds: Sequence[Figures], figure: str, of: str, over: str) -> list[float]:
    """By how much one method's figure passes another's, seed by seed."""
    return [seed[of][figure] - seed[over][figure] for seed in seeds]


def must_hold(claim: str, values: Sequence[float], *, or_equal: bool = False) -> bool:
    """Print whether the 95% interval of one value for each seed lies above zero.

    With `or_equal`, for a claim of no loss, the interval may also begin at zero.
    """
    interval = Interval.of(values)
    holds = interval.sign > 0
    if or_equal and interval.margin is not None:
        holds = interval.mean - interval.margin > -1e-9
    print(f"{'Holds' if holds else 'DOES NOT HOLD'}: {claim}: {_shown(interval, 3, sign='+')}")
    return holds


def _shown(interval: Interval, digits: int, sign: str = "") -> str:
    margin = "" if interval.margin is None else f" ± {interval.margin:.{digits}f}"
    return f"{interval.mean:{sign}.{digits}f}{margin}"
