"""From questions to the features of their graphs' query, entity and agent nodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from topoloom.evaluation.answers import listed_choices, without_choices
from topoloom.evaluation.table import ByTask
from topoloom.policies.neural.encoders import Encoder
from topoloom.policies.neural.entities import MAX_ASKED, RELATIONS, find_entities

# How many principal components the networks see: few, so that they cannot memorise tasks.
TOPICS = 16
# The extra feature is a question's ease, and whether the question names an entity.
QUERY_FEATURES = TOPICS + 1
ENTITY_FEATURES = TOPICS + 1
AGENT_FEATURES = 3

# Ridge penalties to try, from almost none to one that leaves only the mean.
_PENALTIES = 10 ** torch.linspace(-0.5, 4, 10)
_FOLDS = 4


@dataclass(frozen=True)
class Questions(ByTask):
    """Encoded questions. None of it depends on a training set.

    Attributes:
        text: [N, D] The sentence vector, the mean word vector, and four surface features.
        entities: [N, E, d] Entity vectors; rows beyond a question's entities are zero.
        present: [N, E] Which rows are entities.
        asked: [N, E] Which entities the question itself names.
        links: [N, relations, E, E] The typed links between entities.
    """

    text: Tensor
    entities: Tensor
    present: Tensor
    asked: Tensor
    links: Tensor

    @classmethod
    def encode(
        cls,
        encoder: Encoder,
        prompts: Sequence[str],
        contexts: Sequence[str],
        done: Callable[[int], None] | None = None,
        format_version: int = 2,
    ) -> Self:
        stems = [without_choices(prompt) for prompt in prompts]
        found = [find_entities(*pair, format_version) for pair in zip(stems, contexts, strict=True)]
        shape = torch.tensor(
            [_surface_features(*pair) for pair in zip(prompts, contexts, strict=True)]
        )
        words = encoder.words(prompts)
        slots = torch.arange(max(MAX_ASKED, *(len(each.texts) for each in found)))
        present = slots < torch.tensor([[len(each.texts)] for each in found])
        entities = torch.zeros(len(prompts), len(slots), words.shape[1])
        entities[present] = encoder.words([text for each in found for text in each.texts])
        links = torch.zeros(len(prompts), len(RELATIONS), len(slots), len(slots), dtype=torch.bool)
        edges = [(row, *link) for row, each in enumerate(found) for link in each.links]
        links[tuple(torch.tensor(edges, dtype=torch.long).reshape(-1, 4).T)] = True
        return cls(
            text=torch.cat([encoder.sentences(stems, done), words, shape], 1),
            entities=entities,
            present=present,
            asked=slots < torch.tensor([[each.asked] for each in found]),
            links=links | links.mT,
        )


def _surface_features(prompt: str, context: str) -> list[float]:
    """Lengths, the number of options and the share of digits, scaled to similar ranges."""
    sample = prompt[:4000] or " "
    return [
        math.log1p(len(prompt)),
        math.log1p(len(context)) / 2,
        math.log1p(len(listed_choices(prompt))),
        5 * sum(map(str.isdigit, sample)) / len(sample),
    ]


@dataclass(frozen=True)
class Graphs(ByTask):
    """One typed graph for each question, padded to one size.

    `present`, `asked` and `links` are as in `Questions`.

    Attributes:
        query: [N, QUERY_FEATURES]
        entities: [N, E, ENTITY_FEATURES]
        agent_similarity: [N, E, A] Each entity's similarity to those that each agent does well on.
        ease: [N] The expected score of an average worker on the question.
        skill: [N, A] The expected score of each agent on it.
        cost: [N, A] The expected cost of each agent, where the best single worker's mean is 1.
    """

    query: Tensor
    entities: Tensor
    present: Tensor
    asked: Tensor
    links: Tensor
    agent_similarity: Tensor
    ease: Tensor
    skill: Tensor
    cost: Tensor

    @property
    def agents(self) -> Tensor:
        """[N, A, AGENT_FEATURES] Score, lead over the average worker, and log cost.

        The factors of 4 bring each to about the range -2 to 2, and 1e-3 gives free agents a finite
        log.
        """
        lead = self.skill - self.ease[:, None]
        return torch.stack([4 * self.skill - 2, 4 * lead, (self.cost + 1e-3).log() / 4], -1)


class Featurizer(nn.Module):
    """Linear maps from a question to its graph's features, fitted in closed form.

    A network fed whole embeddings would memorise a few hundred tasks. It is fed their principal
    components instead, and ridge estimates of each agent's score and cost.

    Attributes:
        center: [D] The mean training question.
        topics: [D, TOPICS] The questions' principal axes.
        entity_topics: [d, TOPICS] The entities' principal axes.
        profiles: [d, A] The direction of the entities on which each agent beats the average.
        slopes: [D, 1 + 2A] Ridge slopes for ease, each agent's lead over it, and each one's cost.
        means: [1 + 2A] The intercepts of the same.
    """

    center: Tensor
    topics: Tensor
    entity_topics: Tensor
    profiles: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, text_width: int, entity_width: int, agents: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(text_width))
        self.register_buffer("topics", torch.zeros(text_width, TOPICS))
        self.register_buffer("entity_topics", torch.zeros(entity_width, TOPICS))
        self.register_buffer("profiles", torch.zeros(entity_width, agents))
        self.register_buffer("slopes", torch.zeros(text_width, 1 + 2 * agents))
        self.register_buffer("means", torch.zeros(1 + 2 * agents))

    def fit(self, questions: Questions, ease: Tensor, scores: Tensor, costs: Tensor) -> Graphs:
        """Fit the maps, and return the training graphs, with leave-one-out estimates.

        Args:
            questions: N training questions.
            ease: [N] The mean score of all the recorded workers.
            scores: [N, A] The agents' scores.
            costs: [N, A] The agents' costs.
        """
        self.center = questions.text.mean(0)
        text = questions.text - self.center
        variances, axes = _principal_axes(text)
        self.topics = _leading(variances / len(text), axes)
        entities = questions.entities[questions.present]
        self.entity_topics = _leading(*_principal_axes(entities / max(1, len(entities)) ** 0.5))

        leads = scores - ease[:, None]
        mentioned, fold = questions.entities.sum(1), torch.arange(len(leads)) % _FOLDS
        self.profiles = _profiles(mentioned, leads)
        # A task's own outcome must not mark its entities, or the network would learn to read it.
        # Leaving out that task alone would not do: a common entity would show the opposite outcome.
        others = [_profiles(mentioned[fold != at], leads[fold != at]) for at in range(_FOLDS)]
        by_fold = torch.stack([questions.entities @ profiles for profiles in others])
        similarity = by_fold[fold, torch.arange(len(leads))]
        # Ease, lead and cost differ in how predictable they are, so each has its own penalty.
        groups = (ease[:, None], leads, costs)
        fits = [_ridge(text @ axes, variances, group - group.mean(0)) for group in groups]
        self.means = torch.cat(groups, 1).mean(0)
        self.slopes = axes @ torch.cat([slopes for slopes, _ in fits], 1)
        graphs = self._graphs(questions, torch.cat([left_out for _, left_out in fits], 1))
        return replace(graphs, agent_similarity=similarity)

    def forward(self, questions: Questions) -> Graphs:
        return self._graphs(questions, (questions.text - self.center) @ self.slopes)

    def _graphs(self, questions: Questions, shifts: Tensor) -> Graphs:
        """`shifts`, [N, 1 + 2A], is how far each estimate lies from `means`."""
        agents = self.profiles.shape[1]
        ease, lead, cost = (self.means + shifts).split([1, agents, agents], 1)
        topics = (questions.text - self.center) @ self.topics
        entities = questions.entities @ self.entity_topics
        return Graphs(
            query=torch.cat([topics.clamp(-1, 1), 4 * ease.clamp(0, 1) - 2], 1),
            entities=torch.cat([entities.clamp(-1, 1), questions.asked[..., None]], 2),
            present=questions.present,
            asked=questions.asked,
            links=questions.links,
            agent_similarity=questions.entities @ self.profiles,
            ease=ease[:, 0].clamp(0, 1),
            skill=(ease + lead).clamp(0, 1),
            # A linear estimate can fall to zero or below, so it has a floor.
            cost=cost.maximum(self.means[-agents:] / 4),
        )


def _profiles(mentioned: Tensor, leads: Tensor) -> Tensor:
    """[d, A] From each task's [N, d] sum of entity vectors, and the agents' [N, A] leads on it."""
    return normalize(mentioned.T @ (leads - leads.mean(0)), dim=0)


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """For [N, D] rows: the sum of squares on each axis, [D] ascending, and the axes as columns."""
    # With few rows most eigenvalues are zero, and `eigh` fails on so many equal ones.
    nudge = torch.linspace(1e-7, 2e-7, rows.shape[1], dtype=torch.double).diag()
    squares, axes = torch.linalg.eigh((rows.T @ rows).double() + nudge)
    return squares.float().clamp(min=0), axes.float().contiguous()


def _leading(variances: Tensor, axes: Tensor) -> Tensor:
    """[D, TOPICS] The axes of most variance, scaled so that their variances sum to 1."""
    return axes[:, -TOPICS:] / variances[-TOPICS:].sum().clamp(min=1e-6).sqrt()


def _ridge(inputs: Tensor, variances: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge slopes, [D, K], and leave-one-out estimates, [N, K], at the best of `_PENALTIES`.

    Args:
        inputs: [N, D] With orthogonal columns, which gives leave-one-out a closed form.
        variances: [D] Each column's sum of squares.
        targets: [N, K] Centred.
    """
    fits = []
    moments, squares = inputs.T @ targets, inputs.square()
    for penalty in _PENALTIES:
        slopes = moments / (variances + penalty)[:, None]
        leverage = (squares @ (1 / (variances + penalty)) + 1 / len(inputs))[:, None]
        left_out = targets - (targets - inputs @ slopes) / (1 - leverage).clamp(min=1e-3)
        fits.append((slopes, left_out))
    return min(fits, key=lambda fit: (fit[1] - targets).square().sum().item())
