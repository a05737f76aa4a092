"""The recipe for `evolve-router`: KL to softened scores, then the rule for when to stop."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from topoloom.evaluation.table import Table
from topoloom.evaluation.votes import NO_VOTE, agreement
from topoloom.policies.evolve_router.network import EvolveModel, calling_order
from topoloom.policies.evolve_router.policy import AdaptiveK, EvolveConfig, EvolveRouter
from topoloom.policies.neural.training_set import TrainingSet, cost_bound, seeded, warn_of_collapse
from topoloom.policies.routing.config import cost_ratio_too_low

# The soft targets' temperature and label smoothing, both from the same group's NG-Router.
TEMPERATURE = 0.25
SMOOTHING = 0.001
MAX_TEAM = 8
# A rule that makes one more call on average has to score this much more.
CALL_CHARGE = 0.005
# Tried when there is a cost ratio to meet. The last orders agents by cost alone.
COST_WEIGHTS = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e4)


def soft_targets(scores: Tensor) -> Tensor:
    """p* = (1 - eps) softmax(score / T) + eps / N, for [N, A] scores."""
    return (1 - SMOOTHING) * (scores / TEMPERATURE).softmax(1) + SMOOTHING / scores.shape[1]


def routing_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """The mean of KL(p* || p), for [N, A] logits and scores."""
    return kl_div(logits.log_softmax(1), soft_targets(scores), reduction="batchmean")


def train_evolve_router(
    data: TrainingSet, cost_ratio: float | None, layers: int = 2
) -> EvolveRouter:
    """Fit the network, then pick the best stopping rule within the cost ratio by grid search."""
    everyone, table = range(len(data.recording.workers)), data.table
    config = EvolveConfig(**data.config(everyone), layers=layers, cost_ratio=cost_ratio)
    with seeded(data.seed):
        model = EvolveModel(config, data.encoder)
        graphs = data.graphs(model.featurizer, everyone)
        data.fit(
            model,
            lambda rows: routing_loss(model(graphs.rows(rows)), table.scores[rows]),
            rate=3e-3,
            batch=min(128, max(8, len(table) // 24)),
            # What only the links can tell takes some epochs to show in the loss at all.
            epochs=20,
            patience=5,
        )
    with torch.no_grad():
        logits = torch.cat(
            [model(graphs.rows(rows)) for rows in torch.arange(len(table)).split(256)]
        )

    options, least = [], torch.inf
    for cost_weight in COST_WEIGHTS if cost_ratio else COST_WEIGHTS[:1]:
        order = calling_order(logits, graphs.cost, cost_weight)[:, :MAX_TEAM]
        agreed, scores = prefix_votes(table, order, logits.softmax(1))
        spent = data.costs.gather(1, order).cumsum(1)
        for rule in _rules(cost_weight):
            last = team_sizes(agreed, rule)[:, None] - 1
            bound = cost_bound(spent.gather(1, last)[:, 0], data.costs[:, 0])
            least = min(least, bound)
            if bound <= (cost_ratio or torch.inf):
                merit = (scores.gather(1, last) - CALL_CHARGE * last).mean().item()
                options.append((merit, rule, order, last))
    if not options:
        raise cost_ratio_too_low(cost_ratio, least)
    _, rule, order, last = max(options, key=lambda option: option[0])
    teams = (
        frozenset(row[: k + 1]) for row, (k,) in zip(order.tolist(), last.tolist(), strict=True)
    )
    warn_of_collapse(teams, lambda team: ", ".join(model.names[i] for i in sorted(team)))
    return EvolveRouter(config.model_copy(update={"rule": rule}), model)


def _rules(cost_weight: float) -> list[AdaptiveK]:
    grid = product((2, 3), (3, 5, MAX_TEAM), (0.8, 0.7, 0.6, 0.5))
    rules = [
        AdaptiveK(k_min=low, k_max=high, tau=tau, cost_weight=cost_weight)
        for low, high, tau in grid
    ]
    return [*rules, AdaptiveK(k_min=1, k_max=1, cost_weight=cost_weight)]


def prefix_votes(table: Table, order: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """A(k) and the vote's score, both [N, K], after each of the first K calls.

    Args:
        order: [N, K] The agents, in the order of calling.
        probabilities: [N, A] The weight of each agent's vote.
    """
    answers, weights = table.answers.gather(1, order), probabilities.gather(1, order)
    # support[n, i, k]: the weight behind agent i's answer among the first k + 1 agents.
    support = (agreement(answers) * weights[:, None]).cumsum(2)
    top, leader = support.max(1)
    scores = (table.scores.gather(1, order) * (answers != NO_VOTE)).gather(1, leader)
    return top / weights.cumsum(1), scores * (top > 0)


def team_sizes(agreed: Tensor, rule: AdaptiveK) -> Tensor:
    """[N] How many agents the rule calls, given [N, K] values of A(k)."""
    k = torch.arange(1, agreed.shape[1] + 1)
    stops = ((k >= rule.k_min) & (agreed >= rule.tau)) | (k >= min(rule.k_max, len(k)))
    return stops.byte().argmax(1) + 1
