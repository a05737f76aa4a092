"""Who agrees with whom, as tensors.

Within a task, each distinct answer has a number. A is the number of agents.
"""

from torch import Tensor

NO_VOTE = -1


def agreement(answers: Tensor) -> Tensor:
    """[..., A, A] Whether two agents gave the same answer, given [..., A] answer numbers."""
    return (answers[..., None] == answers[..., None, :]) & (answers != NO_VOTE)[..., None]


def first_supporters(same: Tensor) -> Tensor:
    """[..., A] Marks the first agent to give each distinct answer, given [..., A, A] agreement."""
    return same.diagonal(dim1=-2, dim2=-1) & ~same.tril(-1).any(-1)
