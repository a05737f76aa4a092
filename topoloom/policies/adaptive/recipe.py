"""The recipe for `adaptive`: a shortlist, a belief, a chain for each price, and a curve.

A recording holds every worker's answer to every task, so each state that the router could reach is
known, and nothing has to be explored.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from topoloom.errors import MissingExtraError
from topoloom.evaluation.report import Interval
from topoloom.evaluation.table import Table, fit_vote
from topoloom.evaluation.warning import warn
from topoloom.policies.adaptive.belief import Belief, belief_loss
from topoloom.policies.adaptive.chains import Replays
from topoloom.policies.adaptive.config import MAX_SHORTLIST, Action, AdaptiveConfig
from topoloom.policies.adaptive.curve import fit_curve
from topoloom.policies.adaptive.evidence import Evidence
from topoloom.policies.adaptive.model import AdaptiveModel, Hints
from topoloom.policies.adaptive.policy import AdaptiveRouter
from topoloom.policies.neural.features import Graphs
from topoloom.policies.neural.fitting import minimize
from topoloom.policies.neural.training_set import TrainingSet, seeded, warn_of_collapse
from topoloom.progress import progress_bar

# A shortlist has to serve every budget, so it is scored three times: on its very cheap workers, on
# its fairly cheap ones, and on all. The limits are relative to the best worker's cost.
COST_TIERS = (0.12, 0.6, math.inf)
# The shortlist is chosen on a sample of this size, since each candidate needs a fitted vote.
SHORTLIST_TASKS = 3_000
# The belief is fitted on at least this many random states, and on two of each task.
STATES = 12_000


def train_adaptive(data: TrainingSet, cost_ratio: float | None, layers: int = 1) -> AdaptiveRouter:
    """Train the whole cost-quality curve, and return the router at its best point under the cap."""
    stride = math.ceil(len(data.table) / SHORTLIST_TASKS)
    listed = shortlist(data.table.rows(slice(None, None, stride)), data.costs)
    others = [worker for worker in range(len(data.recording.workers)) if worker not in listed]
    config = AdaptiveConfig(
        **data.config([*listed, *others]),
        shortlist=len(listed),
        layers=layers,
        cost_ratio=cost_ratio or 1.0,
    )
    model, table = AdaptiveModel(config, data.encoder), data.table.columns(listed)
    actions = [
        Action(agent, limit)
        for agent in range(len(listed))
        for limit in (None, *table.limits_to_try(agent))
    ]
    with seeded(data.seed), progress_bar("Fitting the belief", 3, data.progress) as done:
        graphs = data.graphs(model.featurizer, listed)
        # The strict metric reads no marks, so replay could not give it both text and answer.
        texts = model.texts(data.recording) if data.kind != "strict" else [""]
        reading = model.reader.fit(texts, table.scores, table.answers >= 0)
        evidence = model.evidence_in(data.recording, table, graphs, reading)
        done(1)
        fit_belief(model.belief, evidence, table.scores, actions)
        done(1)
        model.hints = fit_hints(model.belief, evidence, table.scores, graphs, data, layers)
        done(1)
    if model.hints:
        evidence = replace(evidence, hints=model.hints(graphs).detach())

    replays = Replays(model.belief, evidence, data.table, listed)
    learned = {"terms": len(model.reader.terms), "network": model.hints is not None}
    curve = fit_curve(replays, actions, data.progress)
    router = AdaptiveRouter(config.model_copy(update={"curve": curve, **learned}), model.eval())
    _warn_of_collapse(router, replays)
    return router


def shortlist(table: Table, costs: Tensor) -> list[int]:
    """The best worker, then greedily those that add most to a vote for what they cost.

    `costs` is [N, W]. Workers are given by their position in the table.
    """
    price = costs.mean(0).tolist()
    if len(price) <= MAX_SHORTLIST:
        return list(range(len(price)))
    known: dict[tuple[int, ...], float] = {(): 0.0}

    def value(workers: list[int]) -> float:
        tiers = [tuple(w for w in sorted(workers) if price[w] <= tier) for tier in COST_TIERS]
        for tier in tiers:
            if tier not in known:
                known[tier] = fit_vote(table.columns(tier))[1]
        return sum(known[tier] for tier in tiers)

    chosen = [0]
    while len(chosen) < MAX_SHORTLIST:
        rest, now = [w for w in range(len(price)) if w not in chosen], value(chosen)
        chosen.append(max(rest, key=lambda w: (value([*chosen, w]) - now) / (1 + price[w])))
    return sorted(chosen)


def fit_belief(
    belief: Belief, evidence: Evidence, scores: Tensor, actions: Sequence[Action]
) -> None:
    """Fit the belief on random sets of calls to each task, some of them under a limit."""
    belief.standardize(evidence)
    tasks, agents = scores.shape
    rows = torch.arange(max(STATES, 2 * tasks)) % tasks
    limits = torch.full((len(rows), agents), math.inf)
    for agent in range(agents):
        own = torch.tensor([each.limit or math.inf for each in actions if each.agent == agent])
        limits[::2, agent] = own[torch.randint(len(own), (len(limits[::2]),))]
    states, called = evidence.rows(rows).limited(limits), _calls(limits.shape)
    targets = scores[rows]

    def loss() -> Tensor:
        error = belief_loss(belief(states, called), states.answers, called, targets)
        return error.mean() + belief.penalty() / tasks

    minimize(loss, belief.parameters(), steps=50)
    belief.requires_grad_(False)


def _calls(shape: torch.Size) -> Tensor:
    """[N, A] Random sets of agents. Each has its own chance of a call, so all sizes are seen."""
    return torch.rand(shape) < 0.1 + 0.7 * torch.rand(shape[0], 1)


def fit_hints(
    belief: Belief,
    evidence: Evidence,
    scores: Tensor,
    graphs: Graphs,
    data: TrainingSet,
    layers: int,
) -> Hints | None:
    """A RouterGNN that adds to the belief, if it clearly lowers the loss on the validation rows."""
    try:
        network, repeats = Hints(scores.shape[1], layers), 4
    except MissingExtraError as error:
        warn(f"The adaptive router was trained without its optional RouterGNN. {error}")
        return None

    def errors(rows: Tensor, hints: Tensor) -> Tensor:
        states = replace(evidence.rows(rows.repeat(repeats)), hints=hints.repeat(repeats, 1, 1))
        called, targets = _calls(states.answers.shape), scores[rows].repeat(repeats, 1)
        error = belief_loss(belief(states, called), states.answers, called, targets)
        return error.reshape(repeats, -1).mean(0)

    def loss(rows: Tensor) -> Tensor:
        return errors(rows, network(graphs.rows(rows))).mean()

    # About 24 updates an epoch, within sensible batch sizes.
    batch = min(96, max(16, len(scores) // 24))
    replace(data, progress=False).fit(network, loss, rate=3e-3, batch=batch, epochs=10, patience=2)
    rows = data.validation.nonzero()[:, 0]
    with torch.no_grad():
        hints = network(graphs.rows(rows))
        with seeded(data.seed):
            without = errors(rows, 0 * hints)
        with seeded(data.seed):
            gain = without - errors(rows, hints)
    return network if Interval.of(gain.tolist()).sign > 0 else None


def _warn_of_collapse(router: AdaptiveRouter, replays: Replays) -> None:
    assert router.point
    names = [agent.name for agent in router.config.agents]
    path = [names[call.agent] for each in router.point.chain for call in each.calls]
    if router.point.single is not None:
        warn(
            "The policy has collapsed to one path: nothing within the cost ratio beat calling "
            f"{path[0]} alone, so it does that. "
            "More tasks, more varied workers or a higher cost ratio may help."
        )
    else:
        counts = replays.follow(router.point.chain)[0].calls.int().tolist()
        warn_of_collapse(counts, lambda count: ", ".join(path[:count]))
