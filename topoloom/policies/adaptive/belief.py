"""The belief: the probability that each answer so far is right.

It is linear, so that a few hundred tasks are enough. An answer's logit z is the sum of what its
supporters bring, and "none of them" has a logit z_0 to which every reply adds. Then

    p_j = exp z_j / (exp z_j + exp z_0 + rivalry * sum of exp z_k over the other answers).

A rivalry of 1 gives a softmax, and 0 suits tasks where different answers can both be right.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy

from topoloom.evaluation.votes import NO_VOTE, agreement, first_supporters
from topoloom.policies.adaptive.evidence import LIKENESSES, Evidence

# A constant, the agent's usual log-odds, length and its square, the reading, lead and ease.
FEATURES = 7
# The priors' precisions. Each weight is one that the agents share, plus an agent's own.
SHARED_RIDGE = 1.0
OWN_RIDGE = 16.0


class Shares(NamedTuple):
    """What each of A replies to N tasks brings, whichever others are known.

    Each has two parts: the second is divided by the number of votes, so that a sign such as length
    can count for more in a lone reply than in one of many.

    Attributes:
        answers: [N, A] As in `Evidence`.
        length: [N, A] Standardized for its agent.
        same: [N, A, A] Who agrees with whom.
        support: [N, A, 2] To the logit of its own answer.
        backing: [N, A, A] To the logits of other answers that are like its own.
        doubt: [N, A, 2] To the logit of "none of them".
    """

    answers: Tensor
    length: Tensor
    same: Tensor
    support: Tensor
    backing: Tensor
    doubt: Tensor


class Weights(nn.Module):
    """For each agent, a weight that all share plus its own, which the prior keeps small."""

    def __init__(self, agents: int, *shape: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(shape))
        self.own = nn.Parameter(torch.zeros(agents, *shape))

    def forward(self) -> Tensor:
        return self.shared + self.own

    def penalty(self) -> Tensor:
        return (SHARED_RIDGE * self.shared.square().sum() + OWN_RIDGE * self.own.square().sum()) / 2


class Belief(nn.Module):
    """Weighs the answers of any subset of the agents.

    Attributes:
        scale: [2, A] The mean and the spread of each agent's log length in training.
        usual: [2, A] The mean of each agent's `skill`, and of `ease`.
    """

    scale: Tensor
    usual: Tensor

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.votes = Weights(agents, FEATURES, 4)
        self.backing = Weights(agents, LIKENESSES)
        # For a reply with no answer: a constant, whether it was cut off, and its length.
        self.silence = Weights(agents, 3)
        self.crowd = nn.Parameter(torch.zeros(3))
        self.rivalry = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("scale", torch.ones(2, agents))
        self.register_buffer("usual", torch.zeros(2, agents))

    def standardize(self, evidence: Evidence) -> None:
        lengths = evidence.tokens.log1p()
        self.scale = torch.stack([lengths.mean(0), lengths.std(0).clamp(min=0.1)])
        self.usual[0], self.usual[1] = evidence.skill.mean(0), evidence.ease.mean()

    def outlook(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """[N, A] Each agent's lead on the question, and its ease, scaled to a spread near 1."""
        ease = evidence.ease[:, None] - self.usual[1]
        return 4 * (evidence.skill - self.usual[0] - ease), 4 * ease

    def shares(self, evidence: Evidence) -> Shares:
        # Clamped, so that an outlier cannot dominate.
        length = ((evidence.tokens.log1p() - self.scale[0]) / self.scale[1]).clamp(-3, 3)
        one = torch.ones_like(length)
        features = [one, one * self.usual[0].logit(0.02), length, length.square() / 2]
        features += [evidence.reading, *self.outlook(evidence)]
        weighed = torch.einsum("naf,afk->nak", torch.stack(features, 2), self.votes())
        support, doubt = weighed.split(2, 2)
        silence = (torch.stack([one, evidence.cut_off, length], 2) * self.silence()).sum(2)
        same, voted = agreement(evidence.answers), evidence.answers != NO_VOTE
        lone = torch.tensor([1.0, 0.0])
        doubt = torch.where(voted[..., None], doubt, silence[..., None] * lone)
        return Shares(
            answers=evidence.answers,
            length=length,
            same=same.float(),
            support=support + evidence.hints[..., :1] * lone,
            backing=(evidence.likeness * self.backing()).sum(3) * ~same,
            doubt=doubt + evidence.hints[..., 1:] * lone,
        )

    def weigh(self, shares: Shares, called: Tensor) -> Tensor:
        """[N, A] The belief in each agent's answer, given the replies that `called` marks.

        It is 0 for an agent that was not called, or cast no vote.
        """
        voted = (called & (shares.answers != NO_VOTE)).float()
        parts = torch.stack([torch.ones(len(voted)), 1 / voted.sum(1).clamp(min=1)], 1)[:, None]
        support = (shares.support * parts).sum(2)
        brought = (shares.same * support[:, None] + shares.backing) * voted[:, None]
        crowd = (shares.same * voted[:, None]).sum(2).clamp(min=1)
        logits = brought.sum(2) + self.crowd[0] * crowd.log() + self.crowd[1] * (crowd == 1)
        none = ((shares.doubt * parts).sum(2) * called).sum(1, keepdim=True) + self.crowd[2]
        # Logits are clamped so that exp cannot overflow.
        odds = logits.clamp(-20, 20).exp() * voted
        rivals = ((1 - shares.same) * (odds / crowd)[:, None]).sum(2)
        return odds / (odds + none.clamp(-20, 20).exp() + self.rivalry.sigmoid() * rivals)

    def forward(self, evidence: Evidence, called: Tensor) -> Tensor:
        return self.weigh(self.shares(evidence), called)

    def penalty(self) -> Tensor:
        """Minus the log of the weights' prior."""
        rest = SHARED_RIDGE * (self.crowd.square().sum() + self.rivalry.square()) / 2
        return self.votes.penalty() + self.backing.penalty() + self.silence.penalty() + rest


def belief_loss(belief: Tensor, answers: Tensor, called: Tensor, scores: Tensor) -> Tensor:
    """[N] Cross-entropy between each distinct answer's belief and its score, summed over answers.

    All four arguments are [N, A].
    """
    distinct = first_supporters(agreement(answers.masked_fill(~called, NO_VOTE)))
    error = binary_cross_entropy(belief.clamp(1e-6, 1 - 1e-6), scores, reduction="none")
    return (error * distinct).sum(1)
