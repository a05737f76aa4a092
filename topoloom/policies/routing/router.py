"""The routers' base class: reading the replies so far, calling agents, and ending with a vote."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, get_args

from topoloom.errors import InputError
from topoloom.evaluation.answers import AnswerKind, answer_key, listed_choices
from topoloom.evaluation.scoring import was_billed
from topoloom.files import PathLike
from topoloom.nodes import Frozen, Node, Plan, Terminator, WorkerCall, as_text
from topoloom.policies.routing.config import Agent, RouterConfig, write_saved
from topoloom.record import Choice, Decision, Run, WorkerInfo

if TYPE_CHECKING:
    from topoloom.policies.neural.router_model import RouterModel

STOP = "stop"


class AgentReply(NamedTuple):
    """One step's reply.

    Attributes:
        key: Its answer, normalised for voting. None if it gave none.
        tokens: Its length.
        failed: The call brought no reply at all.
        cut_off: It was stopped at its output limit.
    """

    step: str
    text: str
    key: str | None
    tokens: int
    failed: bool = False
    cut_off: bool = False


class Explanation(Frozen):
    """A router's view of a question, before any call.

    Attributes:
        first: The agents that it would call first.
        entities: The entity nodes of the question's graph.
        agents: For each agent, the router's `probability` and, once trained, the
            `expected_score` and the `expected_cost` relative to the best single worker.
    """

    first: tuple[str, ...]
    entities: tuple[str, ...] = ()
    agents: dict[str, dict[str, float]]

    def __str__(self) -> str:
        width = max(map(len, self.agents))
        lines = [f"Calls first: {', '.join(self.first)}"]
        lines += [f"Entities: {', '.join(self.entities)}"] if self.entities else []
        for name, view in sorted(self.agents.items(), key=lambda item: -item[1]["probability"]):
            figures = (f"{label.replace('_', ' ')} {value:.2f}" for label, value in view.items())
            lines.append(f"  {name:<{width}}  {'  '.join(figures)}")
        return "\n".join(lines)


def _vote_key(kind: AnswerKind, reply: Any) -> str:
    return answer_key(as_text(reply), kind) or as_text(reply).strip()


class Router:
    """A policy that chooses agents and weighs their answers. With no model, it is untrained."""

    functions: ClassVar[Mapping[str, Callable[[Any], str]]] = {
        f"{kind}_answer": partial(_vote_key, kind) for kind in get_args(AnswerKind)
    }

    config: RouterConfig
    model: "RouterModel | None"

    @property
    def name(self) -> str:
        return self.config.method

    def __repr__(self) -> str:
        state = "trained" if self.model else "untrained"
        return f"{type(self).__name__}({len(self.config.agents)} agents, {state})"

    async def decide(self, run: Run) -> Decision:
        raise NotImplementedError

    def explain(self, question: str, context: str = "") -> Explanation:
        """The router's view of a question. It makes no call."""
        raise NotImplementedError

    def pick(
        self, question: str, context: str = "", *, among: Collection[str] | None = None
    ) -> str:
        """The one worker to ask if only one may be, out of `among` if that is given."""
        agents = self.config.agents
        pool = {agent.base or agent.name for agent in agents} if among is None else among
        explained = self.explain(question, context)
        view, opener = explained.agents, explained.first[0]
        present = list(self._available(pool).values())
        rated = [agent for agent in present if agent.name in view]
        rated.sort(key=lambda agent: agent.name != opener)  # so that it wins a tie
        best = max(rated, key=lambda agent: self._merit(view[agent.name]), default=present[0])
        return best.worker_in(pool) or best.name

    def _merit(self, figures: Mapping[str, float]) -> float:
        """The number by which `pick` ranks an agent, from its figures in an `Explanation`."""
        return figures["probability"]

    def save(self, folder: PathLike) -> Path:
        """Write `config.json` and the weights, for `load_policy`."""
        if self.model is None:
            raise InputError(f"This {self.name} is untrained. Train it, or pass it by its name.")
        write_saved(folder, self.config, self.model.to_bytes())
        return Path(folder)

    def _available_in(self, run: Run) -> dict[int, Agent]:
        """The agents whose workers are in the run's pool, by their position in the config."""
        return self._available(pool_of(run))

    def _available(self, pool: Collection[str]) -> dict[int, Agent]:
        agents = {i: agent for i, agent in enumerate(self.config.agents) if agent.worker_in(pool)}
        if not agents:
            known = dict.fromkeys(agent.base or agent.name for agent in self.config.agents)
            raise InputError(
                f"The pool has none of the workers that this {self.name} policy knows: "
                f"{', '.join(known):.300}. Give the workers those names, or train it again."
            )
        return agents

    def _kind(self, run: Run) -> AnswerKind:
        return self.config.kind or ("choice" if listed_choices(as_text(run.input)) else "auto")

    def _replies(self, run: Run) -> dict[str, AgentReply]:
        """Every step so far, by id, in the order that they were planned."""
        kind, choices = self._kind(run), listed_choices(as_text(run.input))
        replies = {}
        for step, result in run.steps.items():
            text = as_text(result.output) if result.usable and result.output is not None else ""
            tokens = sum(call.output_tokens for call in result.calls)
            failed = not (result.usable or was_billed(result))
            cut_off = any(call.fault == "cut_off" for call in result.calls[-1:])
            key = answer_key(text, kind, choices)
            replies[step] = AgentReply(step, text, key, tokens, failed, cut_off)
        return replies

    def _vote(self, run: Run, weights: Mapping[str, float], **fields: Any) -> Decision:
        """End the run with the answer of most weight, from the steps that gave it.

        Args:
            run: The run so far.
            weights: For each step that has a vote, the total weight of the answer that it gave.
            **fields: More fields of the decision.
        """
        kind, replies = self._kind(run), self._replies(run)
        if not weights:
            # Nothing could be read as an answer: hand on a reply if there is one, or else fail.
            candidates = [step for step, reply in replies.items() if reply.text.strip()]
            candidates += [step for step, result in run.steps.items() if not result.usable]
            return Decision(
                plan=self._plan([ending(run, needs=[*candidates, *replies][:1])]), **fields
            )
        # The engine sums the weights of equal keys, so each answer's total is divided among its
        # steps.
        keys = {step: _vote_key(kind, replies[step].text) for step in weights}
        sharing = Counter(keys.values())
        shares = [weight / sharing[keys[step]] for step, weight in weights.items()]
        finish = ending(run, needs=list(weights), weights=shares, key=f"{kind}_answer")
        return Decision(plan=self._plan([finish]), **fields)

    def _ask(self, run: Run, calls: Sequence[WorkerCall], **fields: Any) -> Decision:
        """Make the calls together. If no turn is left after this one, vote on them at once."""
        if not is_last_turn(run):
            return Decision(plan=self._plan(calls), **fields)
        finish = ending(run, needs=[call.id for call in calls], key=f"{self._kind(run)}_answer")
        return Decision(plan=self._plan([*calls, finish]), forced=True, **fields)

    def _plan(self, nodes: Sequence[Node]) -> Plan:
        return Plan(name=self.name, nodes=tuple(nodes))


def pool_of(run: Run) -> set[str]:
    return {worker.name for worker in run.workers}


def is_last_turn(run: Run) -> bool:
    return len(run.turns) + 1 >= run.limits.max_turns


def ending(run: Run, *, needs: Sequence[str], **fields: Any) -> Terminator:
    """A terminator named `vote`, with primes added if a step already has that id."""
    taken, name = {*run.steps, *needs}, "vote"
    while name in taken:
        name += "'"
    return Terminator(id=name, needs=tuple(needs), **fields)


def choice_of(chosen: Sequence[str], probabilities: Mapping[str, float]) -> Choice:
    rounded = {name: round(probability, 6) for name, probability in probabilities.items()}
    return Choice(chosen=tuple(chosen), probabilities=rounded)


def by_price(workers: Sequence[Any]) -> list[WorkerInfo]:
    """What is known of a pool, cheapest first. Those with no known price come last."""
    if not workers:
        raise InputError("A router needs workers to choose from. Give it at least one.")
    infos: list[WorkerInfo] = [getattr(worker, "info", worker) for worker in workers]
    return sorted(infos, key=lambda info: sum(info.price) if info.price else float("inf"))
