"""The reply reader: from the last words of a reply, the log-odds that it is right.

It is one logistic regression for all the workers, on words and pairs of words. Digits and option
letters are masked, so that it learns how a right reply sounds, and not what the answers were.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag

from topoloom.policies.neural.fitting import minimize

CHARACTERS = 700
# A term is kept if it is in at least this many replies.
MIN_REPLIES = 10
FOLDS = 4
# The weights' prior has a variance of 1 / RIDGE.
RIDGE = 2.0

_MASKED = re.compile(r"\d+|(?<=\()[A-Z](?=\))")
_WORD = re.compile(r"\w+|[=≈?!\\]")


class Sparse(NamedTuple):
    """A sparse matrix. Entry k is at `rows[k]` and `columns[k]`, and the rows ascend."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    starts: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> Self:
        return cls(rows, columns, values, torch.searchsorted(rows, torch.arange(height)))

    def transposed(self, width: int) -> Self:
        order = self.columns.argsort(stable=True)
        return self.of(self.columns[order], self.rows[order], self.values[order], width)

    def times(self, dense: Tensor) -> Tensor:
        return embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.values
        )


def _terms(replies: Sequence[str]) -> tuple[Tensor, Tensor]:
    """For each distinct word and pair of words in each reply, the reply's row and a 32-bit hash."""
    found = [_hashes(reply) for reply in replies]
    rows = torch.arange(len(found)).repeat_interleave(torch.tensor([*map(len, found)]))
    return rows, torch.from_numpy(np.concatenate(found))


def _hashes(reply: str) -> np.ndarray:
    words = _WORD.findall(_MASKED.sub("0", reply[-CHARACTERS:]).lower())
    codes = np.array([zlib.crc32(word.encode(errors="replace")) for word in words], np.int64)
    # Any odd multiplier will do: it makes a pair's code depend on the order of its words.
    return np.unique(np.concatenate([codes, (1_000_003 * codes[:-1] + codes[1:]) % 2**32]))


class Reader(nn.Module):
    """A vocabulary of V terms.

    Attributes:
        terms: [V] Their hashes, in ascending order.
        rarity: [V] Their inverse document frequencies.
        weights: [V]
    """

    terms: Tensor
    rarity: Tensor
    weights: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("terms", torch.zeros(size, dtype=torch.long))
        self.register_buffer("rarity", torch.zeros(size))
        self.register_buffer("weights", torch.zeros(size))

    def forward(self, replies: Sequence[str]) -> Tensor:
        """[R] The log-odds of each reply, relative to its worker's usual ones."""
        if not len(self.terms):
            return torch.zeros(len(replies))
        return self._matrix(*_terms(replies), len(replies)).times(self.weights[:, None])[:, 0]

    def fit(self, replies: Sequence[str], scores: Tensor, voted: Tensor) -> Tensor:
        """Fit the reader, and return [N, A] log-odds of its own replies, each out of fold.

        A belief that was fitted on in-sample readings would trust them too much.

        Args:
            replies: N * A of them, task by task.
            scores: [N, A]
            voted: [N, A] Marks the replies that gave an answer. It learns from no others.
        """
        (rows, hashes), (tasks, agents) = _terms(replies), scores.shape
        terms, counts = hashes.unique(return_counts=True)
        self.terms = terms[counts >= MIN_REPLIES]
        self.rarity = 1 + (len(replies) / counts[counts >= MIN_REPLIES]).log()
        if not len(self.terms):
            self.weights = torch.zeros(0)
            return torch.zeros_like(scores)
        matrix = self._matrix(rows, hashes, len(replies))
        transposed = matrix.transposed(len(self.terms))
        # All the folds are fitted at once, each in its own column.
        left_out = torch.arange(tasks)[:, None, None] % FOLDS == torch.arange(FOLDS)
        seen, targets = voted[..., None] & ~left_out, scores[..., None].expand(-1, -1, FOLDS)
        weights = torch.zeros(len(self.terms), FOLDS, requires_grad=True)
        usual = scores.mean(0).logit(0.01)[:, None].repeat(1, FOLDS).requires_grad_()

        def loss() -> Tensor:
            readings = matrix.times(weights.detach()).requires_grad_()
            # Autograd would transpose the matrix again at every step.
            readings.register_hook(lambda slope: weights.backward(transposed.times(slope)))
            logits = readings.reshape(tasks, agents, FOLDS) + usual
            error = binary_cross_entropy_with_logits(logits, targets, seen.float(), reduction="sum")
            return (error + RIDGE * weights.square().sum() / 2) / tasks

        minimize(loss, [weights, usual], steps=25)
        self.weights = weights.detach().mean(1)
        return (matrix.times(weights.detach()).reshape(tasks, agents, FOLDS) * left_out).sum(2)

    def _matrix(self, rows: Tensor, hashes: Tensor, height: int) -> Sparse:
        """Each reply as a unit vector over the vocabulary."""
        columns = torch.searchsorted(self.terms, hashes).clamp(max=len(self.terms) - 1)
        known = self.terms[columns] == hashes
        rows, columns = rows[known], columns[known]
        values = self.rarity[columns]
        lengths = torch.zeros(height).index_add(0, rows, values.square()).sqrt()
        return Sparse.of(rows, columns, values / lengths[rows], height)
