"""Training the edge network on score less cost, and checking it on tasks that it has not seen."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from topoloom.engine.options import read_input
from topoloom.evaluation.report import Interval
from topoloom.evaluation.tasks import Task
from topoloom.graph import Graph
from topoloom.loops import in_thread
from topoloom.nodes import Plan, as_text
from topoloom.optimize.edges.network import EdgeNetwork, edge_loss
from topoloom.optimize.edges.policy import edges_of, with_network
from topoloom.optimize.evidence import PRICE_OF_CHANGE, is_gain
from topoloom.optimize.search import COST_WEIGHT, Search
from topoloom.optimize.settings import Reading, Variant
from topoloom.optimize.space import Space
from topoloom.optimize.trials import Trial
from topoloom.policies.neural.encoders import load_encoder

# The fixed set is tried, and none, each edge alone, and each single flip of the fixed set. More are
# drawn at random, up to this many in all.
MOST_SETS = 16
FOLDS = 4
STEPS, LEARNING_RATE, WEIGHT_DECAY = 80, 0.005, 0.1
# A penalty on the weights that read the question, which are the ones that can learn it by heart.
QUESTION_PENALTY = 0.02
# If the network's choices cost more than the cap, cost is weighed more heavily.
COST_WEIGHTS = (COST_WEIGHT, 0.15, 0.4)

Mask = tuple[bool, ...]


@dataclass(frozen=True)
class Examples:
    """Each task's result under each set of edges that was tried. The first set is the fixed one.

    Attributes:
        widest: The settings that take all of the `fixed` edges, and `plan` their graph's.
        questions: [N, D], and `words` [S, D] for the steps.
        masks: [M, E]
        scores: [N, M], and `costs` the same as ratios to the graph as written.
    """

    widest: Variant
    plan: Plan
    fixed: tuple[Reading, ...]
    questions: Tensor
    words: Tensor
    masks: Tensor
    scores: Tensor
    costs: Tensor

    @property
    def rewards(self) -> Tensor:
        return self.scores - COST_WEIGHT * self.costs

    def earned(self, policy: Tensor) -> Tensor:
        """[N] The reward of each row's likeliest set, given an [N, M] policy."""
        return self.rewards.gather(1, policy.argmax(1, keepdim=True))[:, 0]


class Trained(NamedTuple):
    """An edge network.

    Attributes:
        graph: The graph that runs it. None if it did not clearly gain.
        widest: The settings that take all of the `fixed` edges.
        gain: In score less cost, over those edges as they are fixed, out of fold.
    """

    graph: Graph | None
    widest: Variant
    fixed: tuple[Reading, ...]
    gain: Interval
    weights: bytes = b""


async def train_edges(search: Search, base: Variant, encoder: str, seed: int) -> Trained | None:
    """None if no other set of edges could be tried."""
    examples = await gather_examples(search, base, _varying(search.space, base), encoder, seed)
    if examples is None:
        return None
    policy = await in_thread(out_of_fold, examples, COST_WEIGHT, seed)
    # An edge that gains nothing by varying stays as it is, so that a harmful step is dropped.
    if (useful := _worth_varying(examples, policy)) and useful != examples.fixed:
        examples = await gather_examples(search, base, useful, encoder, seed) or examples
    widest = examples.widest
    for weight in COST_WEIGHTS:
        policy = await in_thread(out_of_fold, examples, weight, seed)
        gain = Interval.of_scores((examples.earned(policy) - examples.rewards[:, 0]).tolist())
        cost = examples.costs.gather(1, policy.argmax(1, keepdim=True)).mean().item()
        if cost <= search.cap:
            break
    if cost > search.cap or not is_gain(gain):
        return Trained(None, widest, examples.fixed, gain)
    network = await in_thread(fit, examples, weight, seed)
    graph = with_network(search.space.edited(widest).graph, examples.fixed, network, encoder)
    weights = safetensors.torch.save(network.state_dict())
    return Trained(graph, widest, examples.fixed, gain, weights)


async def gather_examples(
    search: Search, base: Variant, fixed: tuple[Reading, ...], encoder: str, seed: int
) -> Examples | None:
    """Run sets of these edges on the search's tasks, for as long as the money lasts."""
    space, tasks = search.space, search.tasks
    if (widest := space.with_settings(base, _all_taken(fixed))) is None:
        return None
    tried: dict[Mask, list[Trial]] = {}
    for mask in _masks(tuple(each.reads for each in fixed), seed):
        settings = (r.model_copy(update={"reads": on}) for r, on in zip(fixed, mask, strict=True))
        if found := await search.measure(base, [*settings]):
            tried[mask] = search.trials.of(found.variant, tasks)
    if len(tried) < 2:
        return None
    graph, rows = space.edited(widest).graph, [*zip(*tried.values(), strict=True)]
    scored = [at for at, row in enumerate(rows) if all(t.score is not None for t in row)]
    if len(scored) < 2 * FOLDS:
        return None
    steps = [f"{node.id}: {getattr(node, 'instruction', '')}" for node in graph.plan.nodes]
    texts = [*(_question(graph, tasks[at]) for at in scored), *steps]
    vectors = await in_thread(lambda: load_encoder(encoder).sentences(texts))
    return Examples(
        widest,
        graph.plan,
        fixed,
        questions=vectors[: len(scored)],
        words=vectors[len(scored) :],
        masks=torch.tensor([*tried], dtype=torch.float),
        scores=torch.tensor([[trial.score for trial in rows[at]] for at in scored]),
        costs=torch.tensor([[search.scale.cost(trial) for trial in rows[at]] for at in scored]),
    )


def fit(
    examples: Examples,
    cost_weight: float,
    seed: int,
    rows: Tensor | None = None,
    messages: bool = True,
) -> EdgeNetwork:
    """A network trained on some of the rows."""
    rows = torch.arange(len(examples.questions)) if rows is None else rows
    questions, edges = examples.questions[rows], edges_of(examples.fixed)
    rewards = (examples.scores - cost_weight * examples.costs)[rows]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = EdgeNetwork(examples.plan, edges, examples.masks, questions.shape[1], messages)
        network.start_from(questions, examples.words)
        optimizer = torch.optim.AdamW(
            network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY
        )
        for _ in range(STEPS):
            optimizer.zero_grad()
            penalty = QUESTION_PENALTY * network.question.weight.square().sum()
            (edge_loss(network(questions), rewards) + penalty).backward()
            optimizer.step()
    return network.eval()


def out_of_fold(examples: Examples, cost_weight: float, seed: int) -> Tensor:
    """[N, M] Each row's log-probabilities, under a network that never saw that row."""
    rows, policy = torch.arange(len(examples.questions)), torch.zeros_like(examples.scores)
    for fold in range(FOLDS):
        checking = rows % FOLDS == fold
        network = fit(examples, cost_weight, seed, rows[~checking])
        with torch.no_grad():
            policy[checking] = network(examples.questions[checking])
    return policy


def _worth_varying(examples: Examples, policy: Tensor) -> tuple[Reading, ...]:
    """The edges without whose freedom the policy would earn less."""
    free, masks = examples.earned(policy).mean(), examples.masks
    return tuple(
        reading
        for reading, differs in zip(examples.fixed, (masks != masks[0]).T, strict=True)
        if free - examples.earned(policy.masked_fill(differs, -torch.inf)).mean() > PRICE_OF_CHANGE
    )


def _varying(space: Space, base: Variant) -> tuple[Reading, ...]:
    """The top graph's optional edges as `base` has them, but for those that a new prompt names."""
    current = [space.current(base, knob) for knob in space.top_edges]
    readings = [each for each in current if isinstance(each, Reading)]
    if (widest := space.with_settings(base, _all_taken(readings))) is None:
        return ()

    def matters(reading: Reading) -> bool:
        without = space.with_settings(widest, [reading.model_copy(update={"reads": False})])
        return without not in (None, widest)

    return tuple(filter(matters, readings))


def _all_taken(readings: Sequence[Reading]) -> list[Reading]:
    return [each.model_copy(update={"reads": True}) for each in readings]


def _masks(fixed: Mask, seed: int) -> list[Mask]:
    def flips(mask: Mask) -> list[Mask]:
        return [tuple(on != (at == n) for at, on in enumerate(mask)) for n in range(len(mask))]

    none = (False,) * len(fixed)
    planned = [*dict.fromkeys([fixed, none, *flips(none), *flips(fixed)])]
    every = [*itertools.product((False, True), repeat=len(fixed))]
    drawn = random.Random(seed).sample(every, min(len(every), MOST_SETS))
    return [*dict.fromkeys([*planned, *drawn])][: max(MOST_SETS, len(planned))]


def _question(graph: Graph, task: Task) -> str:
    """The task's input as the policy will find it in a run."""
    return as_text(read_input(task.prompt, graph.program().input_type))
