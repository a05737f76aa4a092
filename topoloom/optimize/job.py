"""One call of `optimize`: check what it was given, run the stages, and save the result."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.errors import MissingExtraError
from topoloom.evaluation.metrics import Metric, resolve_metric
from topoloom.evaluation.recorder import make_ledger
from topoloom.evaluation.task_runs import TaskRunner
from topoloom.evaluation.tasks import Task, Tasks, task_list
from topoloom.files import check_writable, write_atomically
from topoloom.graph import Graph
from topoloom.loops import run_sync
from topoloom.nodes.base import digest
from topoloom.optimize import folder, inputs
from topoloom.optimize.changes import changes_of
from topoloom.optimize.confirmation import Outcome
from topoloom.optimize.display import Display
from topoloom.optimize.options import OptimizeOptions, checked
from topoloom.optimize.report import OptimizationReport
from topoloom.optimize.result import Optimization
from topoloom.optimize.settings import AS_WRITTEN
from topoloom.optimize.space import Space
from topoloom.optimize.stages import Stages
from topoloom.optimize.trials import Trials
from topoloom.progress import ProgressBars
from topoloom.workers import Worker

DATABASE = "search.db"


def optimize(
    graph: Graph, tasks: Tasks, workers: Iterable[Worker], given: OptimizeOptions
) -> Optimization:
    """See `Graph.optimize`."""
    options, listed = checked(given), task_list(tasks)
    metric, budget_usd = resolve_metric(options.get("metric"), listed), options.get("budget_usd")
    space = inputs.space_of(graph, workers, options, metric.kind)
    searched, held = inputs.split(listed, options["seed"])
    make_ledger(budget_usd, metric.judge)

    with ExitStack() as stack:
        out = Path(options.get("out") or stack.enter_context(_scratch()))
        database = open_database(out / DATABASE, "out")
        name = _search_name(space, [*searched, *held], metric.name, options)
        ledger = StoredLedger(database, name, budget_usd, "the search")
        cache = options.get("cache", database)
        runner = TaskRunner(metric, ledger, cache, options["concurrency"], options.get("deps"))
        runner.check(graph, listed)
        check_writable(out / folder.SETTINGS_FILE)
        bars = ProgressBars(terminal_only=True, redirect_stdout=False)
        display = Display(stack.enter_context(bars) if options["progress"] else None)
        stages = Stages(Trials(space, runner, display.runs), searched, held, options, display)

        earlier_usd = run_sync(ledger.spent_usd())
        outcome = run_sync(stages.run())
        total_usd = run_sync(ledger.spent_usd())

    space, network = stages.trials.space, outcome.network
    tuned = space.edited(outcome.variant).graph if outcome.variant else graph
    tuning, weights = _tuning(space, outcome, options["encoder"])
    report = _report(stages, outcome, metric, total_usd)
    spent_usd = round(total_usd - earlier_usd, 12)
    result = Optimization((network and network.graph) or tuned, report, spent_usd, space, tuning)
    # A search that could not begin must not wipe out an earlier result.
    if "out" in options and (outcome.before or not (out / folder.SETTINGS_FILE).exists()):
        folder.save_tuning(out, tuning, weights)
        _write_report(out, result)
    return result


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Windows cannot delete the database while it is open.
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _search_name(space: Space, tasks: Sequence[Task], metric: str, options: Any) -> str:
    """What the money is filed under. With any of this changed, it is another search."""
    shaping = [options.get(name) for name in ("cost_ratio", "edges", "encoder", "rewriter")]
    choices = [[each.model_dump() for each in settings] for settings in space.choices.values()]
    graph = [*folder.step_digests(space.graph)]
    return digest(graph, choices, [digest(task.model_dump()) for task in tasks], metric, shaping)


def _tuning(space: Space, outcome: Outcome, encoder: str) -> tuple[folder.Tuning, bytes | None]:
    points = [(point.cost_ratio, variant) for point, variant in outcome.frontier]
    trained, weights, network = outcome.network, None, None
    if trained:
        weights = trained.weights
        sha256 = folder.checksum(weights)
        network = folder.SavedNetwork(encoder=encoder, edges=trained.fixed, sha256=sha256)
    tuning = folder.Tuning(
        steps=dict(folder.step_digests(space.graph)),
        settings=outcome.variant,
        network=network,
        frontier=(*points,) or ((1.0, AS_WRITTEN),),
        workers=folder.saved_workers([outcome.variant, *(v for _, v in points)], space.pool),
    )
    return tuning, weights


def _report(
    stages: Stages, outcome: Outcome, metric: Metric, spent_usd: float
) -> OptimizationReport:
    trials, varying = stages.trials, outcome.network.fixed if outcome.network else ()
    return OptimizationReport(
        name=trials.space.graph.name,
        metric=metric.name,
        metric_note=metric.note,
        verdict=outcome.verdict,
        changes=tuple(changes_of(trials.space, outcome.variant, varying)),
        before=outcome.before,
        after=outcome.after,
        frontier=tuple(point for point, _ in outcome.frontier),
        search_tasks=len(stages.searched),
        held_tasks=len(stages.held),
        variants=trials.variants,
        calls=trials.calls,
        paid_calls=trials.distinct_calls,
        spent_usd=spent_usd,
        distinct_usd=round(trials.spent_usd, 12),
    )


def _write_report(out: Path, result: Optimization) -> None:
    write_atomically(out / "report.txt", f"{result.report}\n")
    write_atomically(out / "report.json", result.report.to_json() + "\n")
    result.draw(out / "changes.svg")
    if result.report.before:
        with suppress(MissingExtraError):
            result.report.draw(out / "frontier.svg")
