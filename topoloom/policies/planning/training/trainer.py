"""The stages of training a planner. Each saves its result, so a resumed job skips it."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from accelerate.utils import gather_object
from pydantic import TypeAdapter

from topoloom.errors import TopoloomError
from topoloom.evaluation.tasks import Task
from topoloom.files import read_text, write_atomically
from topoloom.policies.planning import Planner
from topoloom.policies.planning.saved import build
from topoloom.policies.planning.training.curriculum import (
    CuratedTask,
    Curriculum,
    demonstrations,
)
from topoloom.policies.planning.training.grpo import reinforce
from topoloom.policies.planning.training.models import (
    LogEntry,
    load_trainable,
    processes,
    save_weights,
)
from topoloom.policies.planning.training.recipe import Recipe, RecipeInputs
from topoloom.policies.planning.training.report import Evaluation, Stage
from topoloom.policies.planning.training.rollouts import (
    EVALUATION_SHARE,
    Environment,
    sampling_worker,
)
from topoloom.policies.planning.training.sft import fine_tune
from topoloom.workers import Worker
from topoloom.workers.local.weights import Weights

TASKS_AT_ONCE = 32
_CURATED = TypeAdapter(list[CuratedTask])
_CURVE = TypeAdapter(list[LogEntry])


@dataclass
class PlannerTrainer:
    """Takes one planner through the stages: evaluation, curation, SFT and GRPO.

    Attributes:
        arguments: The policy's arguments, as they will be saved.
        saved: The folder of the latest weights. None means the base model.
    """

    method: str
    env: Environment
    arguments: dict[str, object]
    work: Path
    progress: Callable[[LogEntry], None]
    saved: Path | None = None
    curve: list[LogEntry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _loaded: Weights | None = None

    @property
    def weights(self) -> Weights:
        if self._loaded is None:
            self._loaded = load_trainable(self.env.settings, self.saved)
            self._loaded.model.eval()
        return self._loaded

    def student(self, temperature: float) -> Planner:
        """The policy with the latest weights, with no retries and no grammar."""
        limit = self.env.settings.max_tokens
        planner = sampling_worker(self.weights, temperature=temperature, max_tokens=limit)
        return build(self.method, planner, self.arguments | {"retries": 0, "constrained": False})

    def evaluate(self, stage: Stage, tasks: Sequence[Task]) -> Evaluation:
        file = self.work / f"{stage}-evaluation.json"
        if not _exists_for_all(file):
            policy, budget_usd = self.student(temperature=0), self.env.budget_usd
            share = self.env.spent_usd / budget_usd if budget_usd else 0
            batches = self._in_batches(
                f"{stage} evaluation",
                tasks,
                lambda task: self.env.roll_out(policy, task),
                up_to=min(1, share + EVALUATION_SHARE),
            )
            rollouts = gather_object([rollout for batch in batches for rollout in batch])
            scored = [rollout for rollout in rollouts if rollout.score is not None]
            if not scored:
                outage = rollouts and self.env.scorer.why_unscored(rollouts[0].run)
                cause = outage or "A tenth of the budget does not cover one batch. Raise it."
                raise TopoloomError(f"No held-out task could be scored. {cause}")
            write_atomically(file, Evaluation.of(stage, scored, len(tasks)).model_dump_json())
        return Evaluation.model_validate_json(read_text(file))

    def curate(self, curriculum: Curriculum, tasks: Sequence[Task]) -> list[CuratedTask]:
        """Pass each task through the curriculum. Each batch is saved as soon as it is paid for."""

        def file(task: Task) -> Path:
            return self.work / "lessons" / f"{hashlib.sha256(task.id.encode()).hexdigest()}.json"

        waiting = [task for task in tasks if not file(task).exists()]
        processes().wait_for_everyone()
        for batch in self._in_batches("teacher", waiting, curriculum.curate, 1 - EVALUATION_SHARE):
            for curated in batch:
                write_atomically(file(curated[0].task), _CURATED.dump_json(curated))
        processes().wait_for_everyone()
        if unpaid := [task for task in waiting if not file(task).exists()]:
            self.notes.append(f"The budget ran out with {len(unpaid)} tasks not yet taught.")
        processes().wait_for_everyone()
        for task in unpaid:
            untried = [CuratedTask(task=task, outcome="untried")]
            write_atomically(file(task), _CURATED.dump_json(untried))
        return [each for task in tasks for each in _CURATED.validate_json(read_text(file(task)))]

    def run_sft(self, curated: Sequence[CuratedTask]) -> bool:
        """SFT on the verified runs. False if there was nothing to do."""
        settings = self.env.settings
        if not settings.sft_epochs:
            return False
        runs = demonstrations(self.student(temperature=0), curated)
        shown = [[state.sample for state in states] for states in runs]
        if not shown:
            self.notes.append("SFT was skipped: there is no verified run of a teacher.")
            return False
        self._train("sft", lambda at: fine_tune(self.weights, shown, settings, at, self.progress))
        return True

    def run_rl(
        self,
        kind: type[Recipe],
        curated: Sequence[CuratedTask],
        judge: Worker | None,
        *,
        has_teacher: bool,
    ) -> bool:
        """The method's own kind of GRPO. False if there was nothing to do."""
        settings = self.env.settings
        if not (settings.steps or settings.epochs or settings.recursion_steps):
            return False
        policy = self.student(settings.temperature)
        recipe = kind.create(
            RecipeInputs(
                self.env, policy, curated, has_teacher, judge, self.work, self.notes.append
            )
        )
        steps = recipe.updates
        if not len(recipe):
            self.notes.append("GRPO was skipped: the curriculum left nothing to train on.")
            return False
        count = processes().num_processes
        each = ceil(settings.questions / count) * count * settings.group_size
        if settings.max_rollouts is not None and steps * each > settings.max_rollouts:
            steps = settings.max_rollouts // each
            self.notes.append(f"max_rollouts allowed {steps} updates of {each} rollouts.")
        if not steps:
            return False
        self._train(
            "rl", lambda at: reinforce(self.weights, recipe, settings, steps, at, self.progress)
        )
        if (made := self.curve[-1]["step"]) < steps:
            self.notes.append(f"The budget ran out in update {made} of {steps}.")
        return True

    def _train(self, stage: str, train: Callable[[Path], list[LogEntry]]) -> None:
        folder, curve = self.work / stage, self.work / f"{stage}-curve.json"
        checkpoints = self.work / f"{stage}-checkpoints"
        if not _exists_for_all(folder):
            write_atomically(curve, _CURVE.dump_json(train(checkpoints)))
            save_weights(self.weights, folder)
            shutil.rmtree(checkpoints, ignore_errors=True)
        self.curve += _CURVE.validate_json(read_text(curve))
        # The next stage reloads the weights, so it starts the same with or without an interruption.
        self.saved, self._loaded = folder, None

    def _in_batches[T](
        self, stage: str, tasks: Sequence[Task], work: Callable[[Task], Awaitable[T]], up_to: float
    ) -> Iterator[list[T]]:
        """This process's share of the tasks, a batch at a time, until the money runs out."""
        state = processes()
        own = tasks[state.process_index :: state.num_processes]
        for start in range(0, len(own), TASKS_AT_ONCE):
            batch = own[start : start + TASKS_AT_ONCE]
            results = self.env.pay_for(map(work, batch), up_to=up_to)
            if results is None:
                return
            yield results
            if state.is_main_process:
                self.progress({"stage": stage, "step": start + len(batch), "steps": len(own)})


def count_outcomes(curated: Sequence[CuratedTask]) -> dict[str, int]:
    return Counter("rewritten" if each.rewritten else each.outcome for each in curated)


def _exists_for_all(path: Path) -> bool:
    """Whether a stage is done, agreed by all processes before any of them goes on to do it."""
    return all(gather_object([path.exists()]))
