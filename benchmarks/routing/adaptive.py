"""Does the adaptive router beat the best single worker and the cascades, and for what cost?

Each seed holds out another quarter of a recording, and the router is replayed on it through the
engine. Its variants are worked out without the engine, by code that is checked against that replay.
With no arguments it converts the three public sets, and takes about an hour of one core.

    python -m benchmarks.routing.adaptive [RECORDING...] [--chart FILE.svg]
"""

import warnings
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.recordings import narrowed
from benchmarks.routing.splits import command_line, figures, measured, print_table
from topoloom.evaluation.answers import extract
from topoloom.evaluation.comparison import Comparison
from topoloom.evaluation.recording import Row, fingerprint
from topoloom.evaluation.replay import replay
from topoloom.evaluation.report import (
    BEST_SINGLE,
    CASCADE,
    CHART_ROLES,
    LIMITED_CASCADE,
    ORACLE,
    calibration_error,
)
from topoloom.evaluation.table import Table
from topoloom.policies.adaptive.recipe import train_adaptive
from topoloom.policies.neural.fitting import one_thread
from topoloom.policies.neural.training_set import TrainingSet
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.training import TrainingWarning
from topoloom.viz.charts.frontier import Panel, draw_chart

CAPS = (0.1, 0.3, 0.5, 1.0)
CURVE_CAPS = (0.05, 0.07, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.65, 0.8, 1.0, 1.5)
FEW_TASKS, FEW_TASKS_CAP = 300, 0.35
RIVALS = (BEST_SINGLE, "top-3 vote", "kNN", ORACLE)


def with_our_answers(recording):
    """Each option as our code finds it in the end of the reply, and scored again."""

    def found(task, outcome):
        answer = extract(outcome.text or "", "choice", task.choices)
        return replace(outcome, answer=answer, score=float(answer == task.answer))

    return recording.having(
        Row(row.task, {name: found(row.task, each) for name, each in row.outcomes.items()})
        for row in recording.rows
    )


def under(cap, promises, points):
    """The point that training would choose, or the cheapest if it promises none under the cap."""
    return [points[0], *(p for cost, p in zip(promises, points, strict=True) if cost <= cap)][-1]


def trained(training, seed):
    data = TrainingSet.prepare(training, DEFAULT_ENCODER, seed)
    with one_thread():
        return train_adaptive(data, None)


def capped(router, caps):
    return {cap: router.at(max(cap, router.config.curve[0].cost_bound)) for cap in caps}


def worked_out(router, held, caps):
    """The router's results at each cap, for all the tasks at once and without the engine."""
    replays = router.model.replays_of(held, Table.of(held, held.kind))
    return {cap: replays.follow(each.point.chain)[0] for cap, each in capped(router, caps).items()}


def measure(training, held, seed):
    router = trained(training, seed)
    comparison = Comparison(training, held, router.model.encoder.sentences)
    held = comparison.held
    expected, methods = worked_out(router, held, CAPS), {}
    for cap, each in capped(router, CAPS).items():
        with one_thread():
            tasks = replay(each, held, None)
        results = comparison.results(tasks)
        assert np.allclose(results.means, expected[cap].means, atol=0.003)
        methods[f"adaptive {cap}"] = figures(results)
    error = calibration_error(tasks)

    few = sorted(training.rows, key=lambda row: fingerprint(row.task, seed))[:FEW_TASKS]
    variants = {
        f"{FEW_TASKS} tasks": (training.having(few), held, [FEW_TASKS_CAP]),
        "no text": (narrowed(training, text=False), held, CAPS),
    }
    if training.kind == "choice":
        variants["our answers"] = with_our_answers(training), with_our_answers(held), CAPS
    for label, (known, unseen, caps) in variants.items():
        results = worked_out(trained(known, seed), unseen, caps)
        methods |= {f"{label} {cap}": figures(each) for cap, each in results.items()}

    for cap in CAPS:
        rivals = comparison.rivals(cap)
        methods |= {f"{name} {cap}": figures(rivals[name][0]) for name in comparison.cascades}
    methods |= {name: figures(rivals[name][0]) for name in RIVALS}
    if training.kind == "choice":
        best = Table.of(with_our_answers(held), "choice").scores[:, 0].mean().item()
        methods[f"{BEST_SINGLE}, our answers"] = methods[BEST_SINGLE] | {"scores": best}

    promises = {name: [each.cost for each in found] for name, found in comparison.cascades.items()}
    promises["adaptive"] = [point.cost_bound for point in router.config.curve]
    curves = comparison.cascade_curves()
    curves["adaptive"] = router.held_out_curve(held, comparison.table)
    curves = {n: [under(cap, promises[n], curves[n]) for cap in CURVE_CAPS] for n in curves}
    return {"methods": methods, "curves": curves, "error": error, "network": router.config.network}


def summarize(name, splits):
    points = print_table(name, splits)
    curves = {
        method: np.mean([each["curves"][method] for each in splits], 0).tolist()
        for method in ("adaptive", CASCADE, LIMITED_CASCADE)
        if all(method in each["curves"] for each in splits)
    }
    costs, scores = zip(*curves["adaptive"], strict=True)
    lead, at = min((np.interp(x, costs, scores) - y, x) for x, y in curves[CASCADE] if x <= 1)
    print(f"\nIts least lead over the fixed cascade is {100 * lead:+.2f}, at a cost of {at:.0%}.")
    print(f"Its confidence is off by {100 * fmean(each['error'] for each in splits):.1f} points.")
    print(f"The network was kept in {sum(each['network'] for each in splits)} splits.")
    rivals = {rival: points[rival] for rival in RIVALS if rival != "kNN"}
    return Panel(name, {"default": points["adaptive 1.0"]}, rivals, curves, **CHART_ROLES)


def main():
    parser = command_line(__doc__, "adaptive")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", TrainingWarning)
    panels = [summarize(*each) for each in measured(options, measure)]
    if options.chart:
        draw_chart(panels, options.chart)


if __name__ == "__main__":
    main()
