"""Puppeteer (arXiv 2505.19591): a policy picks each path's next agent, and the paths then vote.

An agent is a worker, a reasoning pattern and its tools. A path forks when the policy favours
several agents, while the width allows, and ends at the terminator or at the depth limit.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from topoloom.errors import needs_extra
from topoloom.evaluation.roles import under_role
from topoloom.files import PathLike
from topoloom.nodes import WorkerCall, as_text
from topoloom.policies.puppeteer.paths import (
    Lineage,
    Move,
    Path,
    PathChoice,
    allowed_actions,
    choose,
    lineages,
    vote,
)
from topoloom.policies.puppeteer.patterns import PATTERNS, tool_pattern
from topoloom.policies.routing.config import Agent, RouterConfig, read_saved
from topoloom.policies.routing.router import (
    STOP,
    Explanation,
    Router,
    by_price,
    choice_of,
    is_last_turn,
    pool_of,
)
from topoloom.record import Decision, Run
from topoloom.workers import Worker

if TYPE_CHECKING:
    from topoloom.policies.puppeteer.network import PathModel


class PuppeteerConfig(RouterConfig):
    """The limits of the search.

    Attributes:
        width: The most paths in a run, and `depth` the most agents on one.
        dialogue: Whether an agent reads its path so far. Recorded agents answered alone, so
            they read nothing, and are asked once at most.
        revises: Whether a path's latest answer stands. Otherwise its most common one does, as on a
            recording and in format version 1.
    """

    method: Literal["puppeteer"] = "puppeteer"
    width: int = Field(3, ge=1, le=16)
    depth: int = Field(4, ge=1, le=32)
    dialogue: bool = True
    revises: bool = False


class Puppeteer(Router):
    """With no model, every allowed action is equally likely.

    Args:
        exploring: A seed with which to sample every action, as training does.
    """

    config: PuppeteerConfig
    model: "PathModel | None"

    def __init__(
        self,
        config: PuppeteerConfig,
        model: "PathModel | None" = None,
        exploring: int | None = None,
    ) -> None:
        self.config, self.model, self.exploring = config, model, exploring

    async def decide(self, run: Run) -> Decision:
        config, turn = self.config, len(run.turns)
        growing, ended = self._paths(run, turn)
        due = turn < config.depth and bool(growing)
        if not due or (is_last_turn(run) and vote([*ended, *growing])):
            return self._conclude(run, [*ended, *growing], forced=due)

        allowed = self._allowed(run, growing)
        prompt = as_text(run.input)
        probs = await asyncio.to_thread(self._probabilities, prompt, run.context, growing, allowed)
        draws = self._draw(
            prompt, growing, allowed, probs, config.width - len(growing) - len(ended)
        )
        names = [*(agent.name for agent in config.agents), STOP]
        choices = tuple(
            choice_of(
                [names[action] for action in dict.fromkeys(draw.actions)],
                {name: p for name, p in zip(names, shares, strict=True) if p},
            )
            for draw, shares in zip(draws, probs, strict=True)
        )
        calls, notes = self._grow(run, draws, ended)
        if not calls:
            return self._conclude(run, [*ended, *growing], choices=choices, notes=notes)
        return self._ask(run, calls, choices=choices, notes=notes)

    def lineages(self, run: Run) -> list[Lineage]:
        """A finished run's paths and what was drawn along them, as the trainer needs them."""
        found = []
        for turn, each in enumerate(run.turns):
            if each.decision and (actions := each.decision.notes.get("actions")):
                before = run.model_copy(update={"turns": run.turns[:turn]})
                paths, _ = self._paths(before, turn)
                found.append(
                    list(map(PathChoice, paths, self._allowed(before, paths), actions, strict=True))
                )
        growing, ended = self._paths(run, len(found))
        return lineages(found, [*ended, *growing])

    def explain(self, question: str, context: str = "") -> Explanation:
        agents = self.config.agents
        allowed = [allowed_actions((), agents, (), last=self.config.depth == 1)]
        probs = self._probabilities(question, context, [()], allowed)
        (draw,) = self._draw(question, [()], allowed, probs, self.config.width - 1)
        first = tuple(agents[action].name for action in dict.fromkeys(draw.actions))
        view = {a.name: {"probability": p} for a, p in zip(agents, probs[0], strict=False)}
        return Explanation(first=first, agents=view)

    def _probabilities(
        self, prompt: str, context: str, paths: Sequence[Path], allowed: Sequence[list[bool]]
    ) -> list[list[float]]:
        if self.model is None:
            return [[each / sum(mask) for each in mask] for mask in allowed]
        return self.model.probabilities(prompt, context, paths, allowed)

    def _draw(
        self,
        prompt: str,
        paths: Sequence[Path],
        allowed: Sequence[list[bool]],
        probs: Sequence[Sequence[float]],
        spare: int,
    ) -> list[PathChoice]:
        # Seeded by the state, so that a run can be repeated and the policy keeps no state.
        steps = [[move.step for move in path] for path in paths]
        rng = random.Random(ascii([self.config.seed, self.exploring, prompt, steps]))
        exploring = self.exploring is not None or self.model is None
        return choose(paths, allowed, probs, spare=spare, exploring=exploring, rng=rng)

    def _paths(self, run: Run, turn: int) -> tuple[list[Path], list[Path]]:
        """The open and the ended paths, from the notes of the turn before."""
        last = run.turns[turn - 1].decision if turn else None
        if last is None or "open" not in last.notes:
            return [()], []
        replies = self._replies(run)

        def move(agent: int, step: str) -> Move:
            key = replies[step].key if self.config.agents[agent].answers else None
            return Move(agent, step, key, replies[step].text if self.config.dialogue else "")

        growing, ended = (
            [tuple(move(*each) for each in path) for path in last.notes[kind]]
            for kind in ("open", "ended")
        )
        return growing, ended

    def _allowed(self, run: Run, paths: Sequence[Path]) -> list[list[bool]]:
        """A worker that is missing or has failed is barred, under every pattern."""
        agents, pool, replies = self.config.agents, pool_of(run), self._replies(run)
        planned = (node for turn in run.turns for node in turn.plan.nodes)
        down = {n.worker for n in planned if isinstance(n, WorkerCall) and replies[n.id].failed}
        usable = {
            i for i, agent in self._available_in(run).items() if agent.worker_in(pool) not in down
        }
        barred = {i for i, agent in enumerate(agents) if i not in usable or agent.name in replies}
        last = len(run.turns) + 1 >= self.config.depth or is_last_turn(run)
        tools = {worker.name: worker.tools for worker in run.workers}
        barred |= {
            i
            for i in usable
            if set(agents[i].tools or ()) - {*tools[agents[i].worker_in(pool) or ""]}
        }
        return [
            allowed_actions(path, agents, barred, last=last, revised=self.config.revises)
            for path in paths
        ]

    def _grow(
        self, run: Run, draws: Sequence[PathChoice], ended: Sequence[Path]
    ) -> tuple[list[WorkerCall], dict[str, Any]]:
        """The calls that extend the paths, and the notes that the next turn reads them from."""
        agents, pool, results = self.config.agents, pool_of(run), run.steps
        calls: dict[str, WorkerCall] = {}
        notes: dict[str, Any] = {
            "open": [],
            "ended": [[list(move[:2]) for move in path] for path in ended],
            "actions": [draw.actions for draw in draws],
        }
        for draw in draws:
            so_far = [list(move[:2]) for move in draw.path]
            for action in dict.fromkeys(draw.actions):
                if action == len(agents):
                    notes["ended"].append(so_far)
                    continue
                call = agents[action].call(pool)
                if self.config.dialogue:
                    step = f"{call.id} {len(run.turns) + 1}.{len(calls) + 1}"
                    needs = tuple(move.step for move in draw.path if results[move.step].usable)
                    call = agents[action].call(pool, id=step, needs=needs)
                calls[call.id] = call
                notes["open"].append([*so_far, [action, call.id]])
        return list(calls.values()), notes

    def _conclude(self, run: Run, paths: Sequence[Path], **fields: Any) -> Decision:
        moves = vote(paths, revised=self.config.revises)
        counts = Counter(move.key for move in moves)
        return self._vote(run, {move.step: counts[move.key] for move in moves}, **fields)


def agents_of(
    workers: Sequence[Worker], patterns: Sequence[str] = tuple(PATTERNS)
) -> tuple[Agent, ...]:
    """An agent for each worker under each pattern, and one for each tool that a worker has."""
    own = {worker.name: worker.role for worker in workers}
    agents = []
    for info in by_price(workers):
        kinds = [(name, PATTERNS[name], ()) for name in patterns]
        for name, pattern, tools in [*kinds, *((t, tool_pattern(t), (t,)) for t in info.tools)]:
            role = under_role(own[info.name], pattern.prompt)
            agents.append(
                Agent(
                    name=f"{info.name}/{name}",
                    base=info.name,
                    role=role,
                    tools=tools,
                    answers=pattern.answers,
                )
            )
    return tuple(agents)


def untrained(workers: Sequence[Worker]) -> Puppeteer:
    """A policy that picks among the pool's agents at random. It needs no torch."""
    return Puppeteer(PuppeteerConfig(agents=agents_of(workers), revises=True))


def load(folder: PathLike, config: Mapping[str, Any]) -> Puppeteer:
    """Open a saved policy, given its `config.json`."""
    checked, weights = read_saved(PuppeteerConfig, folder, config)
    with needs_extra("learn", "A trained router"):
        from topoloom.policies.neural.encoders import load_encoder
        from topoloom.policies.puppeteer.network import PathModel

    return Puppeteer(checked, PathModel(checked, load_encoder(checked.encoder)).restore(weights))
