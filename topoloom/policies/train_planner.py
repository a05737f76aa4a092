"""`train_planner`: check the inputs, run the stages, and save a policy."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from topoloom.engine import Policy
from topoloom.engine.calls.bill import require_price
from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.errors import InputError, suggest
from topoloom.evaluation.metrics import Metric, Scorer, resolve_metric
from topoloom.evaluation.recording import fingerprint, split_tasks
from topoloom.evaluation.tasks import Task, check_unique_ids
from topoloom.files import PathLike, read_text, write_atomically
from topoloom.loops import run_sync
from topoloom.nodes import as_text
from topoloom.nodes.base import parse_versioned
from topoloom.policies.conductor.recipe import ConductorRecipe
from topoloom.policies.orchestra.recipe import OrchestraRecipe
from topoloom.policies.planning.saved import WEIGHTS, PlannerConfig, build
from topoloom.policies.planning.training.curriculum import CuratedTask, Curriculum
from topoloom.policies.planning.training.models import LogEntry, processes
from topoloom.policies.planning.training.one_call import cheapest_first
from topoloom.policies.planning.training.recipe import Recipe
from topoloom.policies.planning.training.report import PlannerReport
from topoloom.policies.planning.training.rollouts import Environment
from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.policies.planning.training.trainer import PlannerTrainer, count_outcomes
from topoloom.policies.uno.recipe import UnoRecipe
from topoloom.record import Run
from topoloom.workers import Worker

RECIPES: dict[str, type[Recipe]] = {
    "conductor": ConductorRecipe,
    "uno": UnoRecipe,
    "orchestra": OrchestraRecipe,
}

# These may change between a job's start and its resumption.
_ADJUSTABLE = {"budget_usd", "checkpoint_every"}


def train_planner(
    method: str,
    tasks: Iterable[Task],
    workers: Sequence[Worker],
    out: PathLike,
    *,
    settings: PlannerSettings | None = None,
    metric: str | Metric | Scorer | None = None,
    teacher: Worker | Policy | None = None,
    runs: Iterable[Run] = (),
    judge: Worker | None = None,
    start: PathLike | None = None,
    progress: Callable[[LogEntry], None] = lambda entry: None,
) -> PlannerReport:
    """Teach a language model to plan for a pool: SFT on verified runs, then the method's GRPO.

    Calling it again with the same arguments carries on from the last checkpoint.

    Args:
        method: `conductor`, `uno` or `orchestra`.
        tasks: Those marked `test`, else `dev`, else a seeded quarter are held out.
        workers: The pool.
        out: The folder for the policy, which `load_policy` opens, and for the report.
        settings: By default, the `small` preset.
        metric: How answers are scored. By default, as suits the tasks' answers.
        teacher: A stronger model that plans under the full prompt, or a planner policy.
            With no teacher and no runs, each task is taught as one call to the cheapest worker
            that gets it right.
        runs: Stored runs of a teacher. Those on training tasks are used, if they verify.
        judge: Grades tools and decisions in DA-GRPO. With none, rules do.
        start: A trained planner to go on from, in place of `settings.model`.
        progress: Called after each update, and after each batch of other work.
    """
    if method not in RECIPES:
        raise InputError(f"There is no planner {method!r}. {suggest(method, RECIPES)}")
    settings, folder, tasks, runs = settings or PlannerSettings(), Path(out), [*tasks], [*runs]
    saved = None
    if start is not None:
        settings, saved = _settings_from(Path(start), method, settings), Path(start) / WEIGHTS
    scorer = resolve_metric(metric, tasks)
    training, held_out = _split(tasks, scorer, settings)
    arguments = _policy_arguments(method, settings)
    rewriter = teacher if isinstance(teacher, Worker) else None
    if isinstance(teacher, Worker):
        teacher = build(method, teacher, arguments | {"compact": False})
    _check(method, settings, workers, rewriter)
    if settings.budget_usd is not None:
        for worker in [*workers, *getattr(teacher, "workers", ()), judge, scorer.judge]:
            if worker:
                require_price(worker)

    work, state = folder / "work", processes()
    _claim(folder, [method, settings.model_dump(exclude=_ADJUSTABLE), scorer.name], workers, tasks)
    share = None if settings.budget_usd is None else settings.budget_usd / state.num_processes
    cache = open_database(work / "cache.db", "cache")
    ledger = StoredLedger(cache, f"process {state.process_index}", share)
    if (old := work / f"spent-{state.process_index}.txt").exists():  # as the first release kept it
        run_sync(ledger.settle(0.0, float(read_text(old))))
        old.unlink()
    env = Environment(workers, scorer, settings, share, ledger, cache)
    trainer = PlannerTrainer(method, env, arguments, work, progress, saved)
    stored = defaultdict(list)
    for run in runs:
        stored[as_text(run.input), run.context].append(run)

    if settings.max_tasks and len(training) > settings.max_tasks:
        trainer.notes.append(f"max_tasks allowed {settings.max_tasks} of {len(training)} tasks.")
        training = sorted(training, key=_shuffled(settings))[: settings.max_tasks]

    def curriculum() -> Curriculum:
        student, teachers = trainer.student(settings.temperature), [teacher] if teacher else []
        if not (teacher or runs) and (settings.sft_epochs or method == "orchestra"):
            trainer.notes.append("With no teacher, the examples were single calls, cheapest first.")
            teachers = [*cheapest_first(student, RECIPES[method], workers, scorer.kind)]
        return Curriculum(env, student, teachers, rewriter, stored)

    evaluations = [trainer.evaluate("before", held_out)]
    curated = trainer.curate(curriculum(), training)
    if trainer.run_sft(curated):
        evaluations.append(trainer.evaluate("sft", held_out))
    if trainer.run_rl(RECIPES[method], curated, judge, has_teacher=bool(teacher or runs)):
        evaluations.append(trainer.evaluate("rl", held_out))
    if trainer.saved in (None, saved):
        raise InputError(
            f"Nothing was trained. {' '.join(trainer.notes)} Start again in a new folder."
        )

    report = PlannerReport(
        method=method,
        settings=settings.model_dump(),
        evaluations=tuple(evaluations),
        lessons=count_outcomes(curated),
        curve=tuple(trainer.curve),
        spent_usd=round(sum(gather_object([env.spent_usd])), 12),
        notes=tuple(trainer.notes),
    )
    if state.is_main_process:
        _publish(trainer, report, curated, folder)
    state.wait_for_everyone()
    return report


def _split(
    tasks: Sequence[Task], metric: Metric, settings: PlannerSettings
) -> tuple[list[Task], list[Task]]:
    """The training tasks and a seeded sample of the held-out ones, as the routers split them."""
    check_unique_ids(tasks)
    for task in tasks:
        metric.check(task)
    training, held_out = split_tasks(tasks, settings.seed)
    unseen = set(map(fingerprint, held_out))
    training = [task for task in training if fingerprint(task) not in unseen]
    if not (training and held_out):
        raise InputError("Training needs tasks to learn from and others to hold out. Add more.")
    held_out.sort(key=_shuffled(settings))
    return training, held_out[: settings.held_out]


def _shuffled(settings: PlannerSettings) -> Callable[[Task], str]:
    return lambda task: fingerprint(task, settings.seed)


def _policy_arguments(method: str, settings: PlannerSettings) -> dict[str, Any]:
    arguments: dict[str, Any] = {"compact": settings.compact}
    if method == "conductor":
        # Only what is trained is offered: self-calls and a second round come with their stage.
        recursive = settings.recursion_steps > 0
        arguments |= {"recursion": recursive, "rounds": 2 if recursive else 1}
    arguments |= settings.policy
    build(method, Worker("planner", str), arguments)  # to refuse a wrong one now
    return arguments


def _check(
    method: str, settings: PlannerSettings, workers: Sequence[Worker], rewriter: Worker | None
) -> None:
    if not workers:
        raise InputError("The pool is empty. Give the planner some workers.")
    if not (settings.sft_epochs or settings.steps or settings.epochs or settings.recursion_steps):
        raise InputError("There is nothing to train. Set sft_epochs or steps above 0.")
    if settings.rewrites and rewriter is None:
        raise InputError("rewrites needs a model to write them. Give one as the teacher.")
    if method != "conductor" and (settings.recursion_steps or settings.random_pools):
        raise InputError("recursion_steps and random_pools are for conductor alone. Unset them.")


def _settings_from(start: Path, method: str, settings: PlannerSettings) -> PlannerSettings:
    file = start / "config.json"
    config = parse_versioned(PlannerConfig, read_text(file), str(file))
    if config.method != method:
        raise InputError(f"{start} holds a {config.method} planner. Train it by that method.")
    if config.base_model is None:
        return settings.model_copy(update={"model": str(start / WEIGHTS), "lora_rank": 0})
    rank = json.loads(read_text(start / WEIGHTS / "adapter_config.json"))["r"]
    return settings.model_copy(update={"model": config.base_model, "lora_rank": rank})


def _claim(
    folder: Path, recipe: list[Any], workers: Sequence[Worker], tasks: Sequence[Task]
) -> None:
    """Mark the folder as this job's, refusing one that holds another job or a policy."""
    if (folder / "config.json").exists():
        raise InputError(
            f"{folder} already holds a trained policy. Choose another folder; to train that "
            "policy further, give it as the start."
        )
    pool = [[w.name, w.model if isinstance(w.model, str) else w.kind, w.role] for w in workers]
    # A field that is newer than a job, and unused, must not stop that job from carrying on.
    listed = [task.model_dump(exclude=None if task.aliases else {"aliases"}) for task in tasks]
    text = json.dumps([recipe, pool, listed])
    digest, mark = hashlib.sha256(text.encode()).hexdigest(), folder / "work" / "job.txt"
    # A job that stopped before its first result left nothing that another could misread.
    begun = (folder / "work" / "before-evaluation.json").exists()
    if begun and read_text(mark) != digest:
        raise InputError(
            f"{folder} holds an unfinished job with other settings, workers or tasks. "
            "Use the same ones to carry it on, or choose another folder."
        )
    if processes().is_main_process and not begun:
        if not mark.exists() and ((folder / "work").exists() or (folder / WEIGHTS).exists()):
            raise InputError(f"{folder} has a work or weights folder already. Choose another.")
        write_atomically(mark, digest)
    processes().wait_for_everyone()


def _publish(
    trainer: PlannerTrainer, report: PlannerReport, curated: Sequence[CuratedTask], folder: Path
) -> None:
    """Save the policy and its report. `config.json` is written last, to mark it complete."""
    assert trainer.saved is not None
    settings = trainer.env.settings
    shutil.copytree(trainer.saved, folder / WEIGHTS, dirs_exist_ok=True)
    for run in (each.run for each in curated if each.run):
        digest = hashlib.sha256(run.to_json().encode()).hexdigest()
        run.save(folder / "runs" / f"{digest[:16]}.json")
    report.save(folder)
    local = Path(settings.model)
    base_model = str(local.resolve()) if local.is_dir() else settings.model
    PlannerConfig(
        method=trainer.method,
        base_model=base_model if settings.lora_rank else None,
        workers=tuple(worker.name for worker in trainer.env.workers),
        max_tokens=settings.max_tokens,
        policy=trainer.arguments,
    ).save(folder)
    shutil.rmtree(trainer.work)
