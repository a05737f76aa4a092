"""The recipe for `puppeteer` on live workers, whose agents read and correct one another."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

from topoloom.engine import OverBudget, charging
from topoloom.errors import InputError, TopoloomError, suggest
from topoloom.evaluation.metrics import Metric, Scorer, resolve_metric
from topoloom.evaluation.recorder import make_ledger
from topoloom.evaluation.recording import fingerprint, split_tasks
from topoloom.evaluation.scoring import LiveScorer, was_billed
from topoloom.evaluation.tasks import Task, Tasks, task_list
from topoloom.evaluation.warning import warn
from topoloom.files import PathLike
from topoloom.loops import gather, run_sync
from topoloom.nodes.base import as_text, digest
from topoloom.policies.neural.encoders import load_encoder
from topoloom.policies.neural.features import Questions
from topoloom.policies.neural.training_set import MIN_TASKS, seeded
from topoloom.policies.puppeteer.checkpoint import Checkpoint
from topoloom.policies.puppeteer.network import PathModel
from topoloom.policies.puppeteer.paths import Lineage, conclusion
from topoloom.policies.puppeteer.patterns import PATTERNS
from topoloom.policies.puppeteer.policy import Puppeteer, PuppeteerConfig, agents_of
from topoloom.policies.puppeteer.reinforce import Episode, update
from topoloom.policies.routing.config import DEFAULT_ENCODER, check_settings
from topoloom.progress import progress_bar
from topoloom.record import Run
from topoloom.workers import Worker

# Rollouts of each task in a batch. Each one's baseline is the mean of the others.
ROLLOUTS = 4
# High, since live training can afford only tens of updates.
LEARNING_RATE = 1e-2
# The bonus for entropy starts here and falls to nothing. A critic pays only if a second answer
# follows it, so a policy that settles early never finds that out.
EXPLORATION = 0.05


class _Played(NamedTuple):
    """A run, and each of its paths with that path's score."""

    run: Run
    paths: list[tuple[Lineage, float]]


def train_live(
    tasks: Tasks,
    workers: Iterable[Worker],
    out: PathLike | None = None,
    *,
    updates: int = 40,
    questions: int = 4,
    patterns: Sequence[str] = tuple(PATTERNS),
    width: int = 3,
    depth: int = 4,
    metric: str | Metric | Scorer | None = None,
    budget_usd: float | None = None,
    seed: int = 0,
    encoder: str = DEFAULT_ENCODER,
    on_run: Callable[[Run], None] = lambda run: None,
    progress: bool = False,
) -> Puppeteer:
    """Train a Puppeteer by running it. The held-out tasks are set aside, as in `train`.

    Args:
        tasks: Tasks, or a file of them.
        workers: The pool. Each is an agent under each of `patterns`, and with each of its tools.
        out: A folder for the policy, which is saved after every update. After a kill or an error,
            the same call carries on from there, within what is left of the same budget.
        updates: Each runs `questions` tasks four times, with up to `width` * `depth` calls a run.
        budget_usd: A hard cap. Training stops there, and keeps what it has learned.
        on_run: Given each run, with its `score` and the update's number as `step` in its metadata.
    """
    check_settings(out, None, seed)
    pool, listed = list(workers), task_list(tasks)
    scorer = resolve_metric(metric, listed)
    training = _training_tasks(listed, scorer, seed)
    if not (1 <= width <= 16 and 1 <= depth <= 11 and updates >= 1 and questions >= 1):
        raise InputError("Give width from 1 to 16, depth from 1 to 11, and some updates to make.")
    for name in set(patterns) - PATTERNS.keys():
        raise InputError(f"There is no pattern {name!r}. {suggest(name, PATTERNS)}")
    ledger = make_ledger(budget_usd, *pool, scorer.judge)

    reader = load_encoder(encoder)
    encoded = Questions.encode(reader, [t.prompt for t in training], [t.context for t in training])
    config = PuppeteerConfig(
        agents=agents_of(pool, patterns),
        kind=scorer.kind,
        width=width,
        depth=depth,
        revises=True,
        seed=seed,
        encoder=reader.name,
        widths=(encoded.text.shape[1], encoded.entities.shape[2]),
        trained_on=" ".join(sorted(map(fingerprint, training))),
    )
    with seeded(seed):
        model = PathModel(config, reader)
    # A path with an answer starts out twice as likely to stop as to go on, which keeps runs short.
    model.out.bias.data[-1] = math.log(2 * len(config.agents))
    # Nothing is known of the agents yet, so the featurizer learns the questions' topics alone.
    unknown = torch.zeros(len(training), len(config.agents))
    queries = model.featurizer.fit(encoded, unknown[:, 0], unknown, unknown + 1).query
    policy = Puppeteer(config, model)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)

    live = LiveScorer(scorer, _outage, has_answer=lambda run: run.answer is not None)
    job = digest(config.model_dump(exclude_defaults=True), questions, scorer.name)
    checkpoint = None if out is None else Checkpoint(Path(out), job, model, optimizer)
    made, unit_usd = checkpoint.restore() if checkpoint else (0, None)
    account = checkpoint.ledger(budget_usd) if checkpoint else ledger
    with progress_bar("Playing episodes", updates, progress) as done, charging(account):
        done(made)
        for step in range(made, updates):
            rng = random.Random(f"{seed} {step}")
            batch = rng.sample(range(len(training)), min(questions, len(training))) * ROLLOUTS
            explorers = [Puppeteer(config, model, rng.getrandbits(32)) for _ in batch]
            plays = zip(explorers, (training[n] for n in batch), strict=True)
            try:
                played = run_sync(
                    gather(_play(live, each, pool, task, step) for each, task in plays)
                )
            except OverBudget as error:
                if not step:
                    raise
                warn(f"Training stopped after {step} of {updates} updates. {error}")
                break
            runs = [each.run for each in played]
            scored = [run for run in runs if "score" in run.metadata]
            if not scored:
                raise TopoloomError(
                    f"No run of update {step + 1} could be scored. {live.why_unscored(runs[0])}"
                )
            if unit_usd is None:
                unit_usd = fmean(call.cost_usd for run in runs for call in run.calls)
            pairs = zip(batch, played, strict=True)
            episodes = [episode for pair in pairs for episode in _episodes(*pair, unit_usd)]
            bonus = EXPLORATION * (1 - (step + 1) / updates)
            update(model, optimizer, queries, episodes, depth, entropy_weight=bonus)
            for run in scored:
                on_run(run)
            if checkpoint:
                policy.save(checkpoint.out)
                checkpoint.save(step + 1, unit_usd)
            done(1)
    if checkpoint:
        checkpoint.finish()
    return policy


def _training_tasks(tasks: Sequence[Task], metric: Metric, seed: int) -> list[Task]:
    for task in tasks:
        metric.check(task)
    training, _ = split_tasks(tasks, seed)
    if len(training) < MIN_TASKS:
        raise InputError(f"Training needs {MIN_TASKS} tasks besides those held out. Add more.")
    return training


async def _play(
    live: LiveScorer, policy: Puppeteer, pool: Sequence[Worker], task: Task, step: int
) -> _Played:
    """One run, with its score in its metadata if it has one.

    Each path is scored on its own answer. Under the vote's score, a good fork would get no credit
    while the other paths outvote it.
    """
    run, score = await live.run(policy, pool, task)
    if score is None:
        return _Played(run, [])
    known: dict[str, float | None] = {as_text(run.answer): score}
    paths = []
    for lineage in policy.lineages(run):
        move = conclusion(lineage.path, revised=True)
        if move and move.text not in known:
            known[move.text] = await live.score_answer(move.text, task)
        if (own := known[move.text] if move else 0.0) is not None:
            paths.append((lineage, own))
    notes = {"task": task.id, "step": step, "score": score}
    return _Played(run.model_copy(update={"metadata": notes}), paths)


def _outage(run: Run) -> str | None:
    """The error of the first step whose call brought no reply at all."""
    failed = (result for result in run.results if result.calls and not result.usable)
    return next((result.error for result in failed if not was_billed(result)), None)


def _episodes(task: int, played: _Played, unit_usd: float) -> Iterator[Episode]:
    """One for each path. Costs are in units of `unit_usd`. If that is 0, each call costs 1."""
    for (path, draws), score in played.paths:
        results = [played.run.steps[move.step] for move in path]
        costs = [each.cost_usd / unit_usd if unit_usd else len(each.calls) for each in results]
        yield Episode(task, draws, [*costs, 0.0][: len(draws)], score)
