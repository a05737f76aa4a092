"""The belief head: the probability that each answer so far is right.

Each distinct answer so far is a node, linked to the agents that gave it. Agents send it a message
that depends on the question and on the length of their reply; the answers are pooled into the
query node, which sends a message back to each.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from topoloom.evaluation.votes import NO_VOTE, agreement
from topoloom.policies.neural.router_gnn import WIDTH, Nodes


class BeliefHead(nn.Module):
    """Scores each distinct answer from its supporters and the question.

    With logits z for the answers and z_0 for "none of them",
    p_j = exp z_j / (exp z_j + exp z_0 + rivalry * sum of exp z_k over the other answers).

    Attributes:
        vote: [A + 1] A fixed vote's weights, which the messages add to. The last is for "none".
        rivalry: 1 gives a softmax. 0 suits tasks where different answers can both be right.
        typical_length: [A] The mean log length of each agent's replies in training.
    """

    rivalry: Tensor
    typical_length: Tensor

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.vote = nn.Parameter(torch.zeros(agents + 1))
        self.length = nn.Parameter(torch.zeros(agents, WIDTH))
        self.reply = nn.Linear(WIDTH + 1, WIDTH)
        self.messages = nn.Linear(WIDTH, 3 * WIDTH + 1)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.pooled = nn.Linear(WIDTH, WIDTH)
        self.back = nn.Linear(WIDTH, WIDTH)
        self.answer = nn.Linear(WIDTH, WIDTH)
        self.answer_out = nn.Linear(WIDTH, 1)
        self.none_out = nn.Linear(WIDTH, 1)
        self.register_buffer("rivalry", torch.tensor(1.0))
        self.register_buffer("typical_length", torch.zeros(agents))

    def forward(self, nodes: Nodes, answers: Tensor, tokens: Tensor, called: Tensor) -> Tensor:
        """The belief in each agent's answer, in S states of each of N questions.

        Args:
            nodes: The questions' node states.
            answers: [N, A] Each agent's answer, as a number.
            tokens: [N, A] The length of each agent's reply.
            called: [N, S, A] Whose replies are known in each state. No other reply is read.

        Returns:
            [N, S, A], which is 0 for an agent that was not called or cast no vote.
        """
        _, states, agents = called.shape
        # Log length relative to the agent's usual one, clamped so that an outlier cannot dominate.
        length = (tokens.log1p() - self.typical_length).clamp(-3, 3)[..., None]
        reply = gelu(self.reply(torch.cat([nodes.agents, length], 2)) + length * self.length)
        support, spoke, silent, weight = self.messages(reply).split([WIDTH] * 3 + [1], 2)
        support = torch.cat([support, weight + self.vote[:agents, None]], 2).flatten(0, 1)
        presence = torch.where((answers == NO_VOTE)[..., None], silent, spoke)

        # One edge for each vote, from its agent to its answer's node. `node` numbers each edge's
        # answer, and `graph` numbers each answer's (question, state).
        question, state, agent = (called & (answers != NO_VOTE)[:, None]).nonzero().T
        slot = agreement(answers).byte().argmax(2)[question, agent]
        code = (question * states + state) * agents + slot
        used = torch.zeros(called.numel(), dtype=torch.bool).index_fill(0, code, True)
        node, graph = (used.cumsum(0) - 1)[code], used.nonzero()[:, 0] // agents
        support_sums = _sum_by_index(support[question * agents + agent], node, len(graph))

        answer = gelu(support_sums[:, :WIDTH])
        query = (self.query(nodes.query)[:, None] + called.float() @ presence / 2).flatten(0, 1)
        query = gelu(query + self.pooled(_sum_by_index(answer, graph, len(query))))
        answer = gelu(self.answer(answer) + self.back(query)[graph])
        # Logits are clamped so that exp cannot overflow.
        odds = (support_sums[:, WIDTH] + self.answer_out(answer)[:, 0]).clamp(-20, 20).exp()
        none = (self.vote[agents] + self.none_out(query)[:, 0]).clamp(-20, 20).exp()
        rivals = (_sum_by_index(odds, graph, len(query))[graph] - odds).clamp(min=0)
        belief = odds / (odds + none[graph] + self.rivalry * rivals)
        return torch.zeros(called.shape).index_put((question, state, agent), belief[node])


def _sum_by_index(values: Tensor, index: Tensor, row_count: int) -> Tensor:
    """Return `row_count` rows, of which row i is the sum of the `values` whose `index` is i."""
    return values.new_zeros(row_count, *values.shape[1:]).index_add(0, index, values)
