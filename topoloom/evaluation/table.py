"""A recording as tensors over N tasks and W workers, and the weighted vote that fits it best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from topoloom.evaluation.answers import AnswerKind, answer_key
from topoloom.evaluation.recording import Recording, Row
from topoloom.evaluation.votes import NO_VOTE, agreement, first_supporters

# The softmax temperature at which a vote is scored. Logits this close share the credit.
NEAR_TIE = 0.2
# An output limit lets through one of these shares of a worker's replies.
LIMIT_QUANTILES = (0.5, 0.7, 0.85, 0.95)
# It must also take this share off the worker's cost, and leave room for a sentence or two.
MIN_SAVING = 0.05
MIN_LIMIT = 64


@dataclass(frozen=True)
class ByTask:
    """Tensors that each have one row for each task."""

    def rows(self, rows: Tensor | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})


@dataclass(frozen=True)
class Table(ByTask):
    """The outcomes of a recording that has no gaps.

    Attributes:
        scores: [N, W] From 0 to 1.
        dollars: [N, W] The cost of each call.
        answers: [N, W] Within a task, equal answers have the same number. `NO_VOTE` is none.
        tokens: [N, W] The length of each reply.
        writing: [N, W] The part of `dollars` that those tokens cost.
        saved: [N, W] The dollars that an output limit took off.
    """

    scores: Tensor
    dollars: Tensor
    answers: Tensor
    tokens: Tensor
    writing: Tensor
    saved: Tensor

    @classmethod
    def of(cls, recording: Recording, kind: AnswerKind) -> Self:
        workers, names = recording.workers, recording.names
        cells = [[row.outcomes[name] for name in names] for row in recording.rows]
        dollars = [
            [w.cost_usd(cell) for w, cell in zip(workers, row, strict=True)] for row in cells
        ]
        tokens = torch.tensor([[float(cell.output_tokens) for cell in row] for row in cells])
        return cls(
            scores=torch.tensor([[c.score * (c.answer is not None) for c in row] for row in cells]),
            dollars=torch.tensor(dollars),
            answers=torch.tensor([_numbered(row, names, kind) for row in recording.rows]),
            tokens=tokens,
            writing=tokens * torch.tensor([w.usd_per_mtok_out / 1e6 for w in workers]),
            saved=torch.zeros_like(tokens),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def columns(self, workers: Sequence[int]) -> Self:
        return replace(self, **{name: x[:, list(workers)] for name, x in vars(self).items()})

    def limited(self, limits: Tensor | float) -> Self:
        """The outcomes under output limits: a longer reply costs its limit, and has no answer."""
        cut_off, tokens = self.tokens > limits, self.tokens.minimum(torch.as_tensor(limits))
        saved = self.writing * (1 - tokens / self.tokens.clamp(min=1)) * cut_off
        return replace(
            self,
            scores=self.scores * ~cut_off,
            dollars=self.dollars - saved,
            answers=self.answers.masked_fill(cut_off, NO_VOTE),
            tokens=tokens,
            writing=self.writing - saved,
            saved=self.saved + saved,
        )

    def limits_to_try(self, worker: int) -> list[int]:
        """Round output limits that cut off the longest of a worker's replies, and save money."""
        lengths = self.tokens[:, worker].quantile(torch.tensor(LIMIT_QUANTILES)).tolist()
        limits = {int(float(f"{length:.2g}")) for length in lengths if length >= MIN_LIMIT}
        alone = self.columns([worker])
        least = MIN_SAVING * alone.dollars.sum()
        return sorted(limit for limit in limits if alone.limited(limit).saved.sum() > least)

    @property
    def ranking(self) -> list[int]:
        """The workers from best to worst. Of two that score the same, the cheaper is first."""
        scores, dollars = self.scores.double().mean(0).tolist(), self.dollars.mean(0).tolist()
        return sorted(range(len(scores)), key=lambda worker: (-scores[worker], dollars[worker]))

    def costs(self, best: int) -> Tensor:
        """[N, W] Each call's cost, in units of the mean cost of the worker `best` with no limit.

        If that worker is free, a free call counts as 1, and the cheapest paid worker's as about
        1,000, so that free calls are always preferred.
        """
        means = (self.dollars + self.saved).mean(0)
        if means[best] > 0:
            return self.dollars / means[best]
        return 1 + (1000 * self.dollars / means[means > 0].min() if means.any() else self.dollars)


def _numbered(row: Row, names: Sequence[str], kind: AnswerKind) -> list[int]:
    answers = [row.outcomes[name].answer or "" for name in names]
    keys = {answer: answer_key(answer, kind, row.task.choices) for answer in dict.fromkeys(answers)}
    numbers = {key: number for number, key in enumerate(keys.values())} | {None: NO_VOTE}
    return [numbers[keys[answer]] for answer in answers]


def fit_vote(table: Table, steps: int = 6) -> tuple[Tensor, float]:
    """The maximum-likelihood weights, [W + 1], of a vote of all the workers, and its mean score.

    An answer's logit is the sum of its supporters' weights. The last weight is the logit of "every
    answer is wrong". The log-likelihood is concave, so a few Newton steps find its maximum.
    """
    same = agreement(table.answers)
    tasks, workers = table.answers.shape
    # options[n, j] marks the weights that add up to the logit of worker j's answer.
    options = torch.zeros(tasks, workers + 1, workers + 1)
    options[:, :workers, :workers], options[:, workers, workers] = same, 1
    distinct = torch.cat([first_supporters(same), torch.ones(tasks, 1, dtype=torch.bool)], 1)
    right = table.scores * distinct[:, :workers]
    right = right / right.sum(1, keepdim=True).clamp(min=1)
    target = torch.cat([right, 1 - right.sum(1, keepdim=True)], 1)
    observed = (target[..., None] * options).sum((0, 1))

    weights, flat = torch.zeros(workers + 1), options.flatten(0, 1)
    for _ in range(steps):
        belief = (options @ weights).masked_fill(~distinct, -torch.inf).softmax(1)
        expected = (belief[..., None] * options).sum(1)
        curvature = flat.T @ (belief.reshape(-1, 1) * flat) - expected.T @ expected
        # A unit normal prior keeps the weights finite for a worker that is never, or always, right.
        slope = observed - expected.sum(0) - weights
        weights = weights + torch.linalg.solve(curvature + torch.eye(workers + 1), slope)
    # A soft winner keeps a few near ties from swinging the score.
    logits = (options @ weights).masked_fill(~distinct, -1e4)[:, :workers]
    return weights, ((logits / NEAR_TIE).softmax(1) * right).sum(1).mean().item()
