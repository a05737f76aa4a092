"""What the router can know of A agents' replies to N tasks. It never includes a score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from topoloom.evaluation.answers import words
from topoloom.evaluation.table import ByTask
from topoloom.evaluation.votes import NO_VOTE

LIKENESSES = 2


@dataclass(frozen=True)
class Evidence(ByTask):
    """The replies, and the view of the question. Each tensor is [N, A] unless it says otherwise.

    Attributes:
        answers: Within a task, equal answers have the same number. `NO_VOTE` is none.
        tokens: The length of each reply.
        cut_off: Which replies were stopped at their output limit.
        reading: The reply reader's log-odds.
        likeness: [N, A, A, LIKENESSES] How far agent m's reply backs agent j's answer, at [j, m].
        skill: Each agent's expected score on the question.
        ease: [N] An average worker's.
        cost: Each agent's expected cost on the question, where its usual cost is 1.
        hints: [N, A, 2] What the RouterGNN adds, for each agent's answer and for none being right.
    """

    answers: Tensor
    tokens: Tensor
    cut_off: Tensor
    reading: Tensor
    likeness: Tensor
    skill: Tensor
    ease: Tensor
    cost: Tensor
    hints: Tensor

    def limited(self, limits: Tensor) -> Self:
        """What would be known if the calls had had these output limits, [A] or [N, A]."""
        cut_off = self.tokens > limits
        return replace(
            self,
            answers=self.answers.masked_fill(cut_off, NO_VOTE),
            tokens=self.tokens.minimum(limits),
            cut_off=self.cut_off | cut_off,
        )


def likeness(question: str, keys: Sequence[str | None], texts: Sequence[str]) -> Tensor:
    """[A, A, LIKENESSES] For answers in free text, where two that are right may not be equal.

    The first figure is the share of words that two answers have in common. The second is the share
    of one answer's words that the other's reply uses. Words of the question do not count.
    """
    asked = set(words(question))
    answers = [set(words(key or "")) - asked for key in keys]
    replies = [set(words(text)) | answer for text, answer in zip(texts, answers, strict=True)]
    return torch.tensor(
        [
            [
                [2 * len(ours & theirs) / len([*ours, *theirs]), len(ours & reply) / len(ours)]
                if ours
                else [0.0, 0.0]
                for theirs, reply in zip(answers, replies, strict=True)
            ]
            for ours in answers
        ]
    )
