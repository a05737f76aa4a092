"""A recording encoded for training, and the fitting loop that the routers' recipes share."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from topoloom.errors import InputError
from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.recording import Recording, fingerprint
from topoloom.evaluation.table import Table
from topoloom.evaluation.warning import warn
from topoloom.policies.neural.encoders import Encoder, load_encoder
from topoloom.policies.neural.features import Featurizer, Graphs, Questions
from topoloom.policies.routing.config import Agent
from topoloom.progress import progress_bar

# Fewer tasks than this leave too few to both fit and validate on.
MIN_TASKS = 4
# Bounds the time and memory of training.
MAX_TASKS = 20_000
VALIDATION_SHARE = 0.15
# A policy that treats this share of tasks alike is in effect a fixed one.
COLLAPSED_SHARE = 0.98


@dataclass(frozen=True)
class TrainingSet:
    """Training rows, encoded. The workers are in order, from the best to the worst.

    Attributes:
        costs: [N, W] Each call's cost, where a mean call to the best worker costs 1.
        validation: [N] Marks the rows that are kept from gradients, for early stopping.
        progress: Whether to show progress bars.
    """

    recording: Recording
    kind: AnswerKind
    table: Table
    costs: Tensor
    encoder: Encoder
    questions: Questions
    validation: Tensor
    seed: int
    progress: bool

    @classmethod
    def prepare(
        cls, recording: Recording, encoder: str | Encoder, seed: int, progress: bool = False
    ) -> Self:
        """Encode all of a recording's rows. The caller must already have removed the test rows."""
        recording = _usable(recording, seed)
        kind = recording.kind
        table = Table.of(recording, kind)
        ranking = table.ranking
        table = table.columns(ranking)
        workers = tuple(recording.workers[i] for i in ranking)
        recording = Recording(workers, recording.rows, recording.manifest)
        if table.scores.min() == table.scores.max():
            warn(
                f"Every score in the training rows is {table.scores[0, 0]:g}, so only cost can be "
                "learned. Check the tasks' answers and the metric."
            )

        encoder = load_encoder(encoder) if isinstance(encoder, str) else encoder
        tasks = [row.task for row in recording.rows]
        with progress_bar("Encoding questions", len(tasks), progress) as done:
            prompts, contexts = [task.prompt for task in tasks], [task.context for task in tasks]
            questions = Questions.encode(encoder, prompts, contexts, done)
        _, held = recording.shuffled_split(seed + 1, VALIDATION_SHARE)
        held_ids = {row.task.id for row in held.rows}
        validation = torch.tensor([task.id in held_ids for task in tasks])
        costs = table.costs(best=0)
        return cls(recording, kind, table, costs, encoder, questions, validation, seed, progress)

    def config(self, order: Sequence[int]) -> dict[str, Any]:
        """The fields of a `RouterConfig` whose agents are these workers."""
        scores, costs = self.table.scores.mean(0).tolist(), self.costs.mean(0).tolist()
        agents = [
            Agent(name=w.name, base=w.base, role=w.role, marks=w.marks, score=score, cost=cost)
            for w, score, cost in zip(self.recording.workers, scores, costs, strict=True)
        ]
        return {
            "kind": self.kind,
            "agents": tuple(agents[i] for i in order),
            "encoder": self.encoder.name,
            "widths": (self.questions.text.shape[1], self.questions.entities.shape[2]),
            "seed": self.seed,
            "trained_on": " ".join(sorted({fingerprint(row.task) for row in self.recording.rows})),
        }

    def graphs(self, featurizer: Featurizer, workers: Sequence[int]) -> Graphs:
        """Fit a featurizer for these workers, and return the training questions' graphs."""
        scores, chosen = self.table.scores, list(workers)
        return featurizer.fit(
            self.questions, scores.mean(1), scores[:, chosen], self.costs[:, chosen]
        )

    def fit(
        self,
        model: nn.Module,
        loss: Callable[[Tensor], Tensor],
        *,
        rate: float,
        batch: int,
        epochs: int,
        patience: int = 3,
    ) -> None:
        """Minimise `loss(rows)` with AdamW, and keep the weights with the least validation loss.

        The initial weights are candidates too, so a network that learns nothing stays as the simple
        model that it is initialised to.
        """
        learning, validation = (~self.validation).nonzero()[:, 0], self.validation.nonzero()[:, 0]
        optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01, fused=True)
        steps = epochs * math.ceil(len(learning) / batch)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(1, steps))

        def check() -> float:
            model.eval()
            with torch.no_grad(), seeded(self.seed):
                return sum(loss(rows).item() * len(rows) for rows in validation.split(256))

        def weights() -> dict[str, Tensor]:
            return copy.deepcopy({name: each.data for name, each in model.named_parameters()})

        best, best_epoch, kept = check(), 0, weights()
        with progress_bar("Fitting the network", epochs, self.progress) as done:
            for epoch in range(1, epochs + 1 if len(learning) else 0):
                model.train()
                for rows in learning[torch.randperm(len(learning))].split(batch):
                    optimizer.zero_grad()
                    loss(rows).backward()
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
                    optimizer.step()
                    schedule.step()
                done(1)
                if (now := check()) < best:
                    best, best_epoch, kept = now, epoch, weights()
                elif epoch - best_epoch >= patience:
                    break
        model.load_state_dict(kept, strict=False)
        model.eval()


def _usable(recording: Recording, seed: int) -> Recording:
    whole = recording.complete()
    if len(whole.rows) < MIN_TASKS:
        raise InputError(
            f"Training needs at least {MIN_TASKS} tasks that every worker has answered, besides "
            f"those held out, and there are {len(whole.rows)}. Record more; a few hundred is good."
        )
    if dropped := [name for name in recording.names if name not in whole.names]:
        warn(f"Left out for having too few answers: {', '.join(dropped)}. Record them again.")
    if gaps := len(recording.rows) - len(whole.rows):
        warn(f"{gaps:,} tasks lack some worker's answer and are left out. Record again to fill in.")
    if len(whole.rows) > MAX_TASKS:
        warn(f"Training uses a sample of {MAX_TASKS:,} of the {len(whole.rows):,} tasks.")
        return whole.having(sorted(whole.rows, key=lambda r: fingerprint(r.task, seed))[:MAX_TASKS])
    return whole


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch within the block, and leave the caller's own random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def cost_bound(costs: Tensor, baseline: Tensor) -> float:
    """An upper bound on the ratio of two mean costs on new tasks, given [N] samples of each."""
    ratio = costs.mean() / baseline.mean()
    error = (costs - ratio * baseline).std() / baseline.mean() / math.sqrt(len(costs))
    # Three standard errors, not two: a policy is more confident, and so spends less, on the tasks
    # that it was fitted to.
    return round((ratio + 3 * error).item(), 6)


def warn_of_collapse(paths: Iterable[Hashable], describe: Callable[[Any], str]) -> None:
    """Warn if nearly every task takes the same path."""
    counts = Counter(paths)
    path, count = counts.most_common(1)[0]
    if count >= COLLAPSED_SHARE * counts.total():
        warn(
            f"The policy has collapsed to one path: {count / counts.total():.0%} of the training "
            f"tasks go to {describe(path)}. It adds nothing over calling that directly. "
            "More tasks, more varied workers or another cost ratio may help."
        )
