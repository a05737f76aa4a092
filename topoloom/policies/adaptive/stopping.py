"""When to stop: a ridge regression predicts what the next round would add, less its cost."""

from collections.abc import Sequence

import torch
from torch import Tensor

from topoloom.policies.adaptive.belief import Belief
from topoloom.policies.adaptive.config import Action
from topoloom.policies.adaptive.evidence import Evidence

# The prediction is piecewise linear in the top belief, with this many pieces.
PIECES = 5
RIDGE = 30.0


def signals(
    belief: Belief, evidence: Evidence, top: Tensor, length: Tensor, calls: Sequence[Action]
) -> Tensor:
    """[N, F] What is known before a round of `calls`.

    Args:
        top: [N] The belief in the leading answer.
        length: [N] The mean standardized length of the replies so far.
    """
    agents = [call.agent for call in calls]
    lead, ease = (each[:, agents].mean(1) for each in belief.outlook(evidence))
    rest = torch.stack([length, lead, ease, evidence.cost[:, agents].mean(1) - 1], 1)
    pieces = (1 - (PIECES * top[:, None] - torch.arange(PIECES + 1)).abs()).clamp(min=0)
    # The belief is scaled up so that the ridge hardly holds it back. The rest count for more when
    # the answer is in doubt.
    return torch.cat([10 * pieces, rest, 2 * (1 - top[:, None]) * rest], 1)


def fit_gain(known: Tensor, gains: Tensor) -> Tensor:
    """[F, P] Weights from [N, F] signals to the [N, P] gains at P prices."""
    precision = known.T @ known + RIDGE * torch.eye(known.shape[1])
    weights: Tensor = torch.linalg.solve(precision, known.T @ gains)
    return weights
