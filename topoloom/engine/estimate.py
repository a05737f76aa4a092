"""An upper bound on a plan's cost, worked out without running it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeGuard

from topoloom.engine.calls import tool_calls, transport, typed_reply
from topoloom.engine.calls.bill import require_price
from topoloom.engine.calls.faults import MAX_ERROR_LENGTH
from topoloom.engine.calls.sizes import TOOLS_OVERHEAD, largest_usage, service_tier, text_bound
from topoloom.engine.options import limits_within
from topoloom.engine.program import Program
from topoloom.engine.run import prompts
from topoloom.engine.run.rounds import round_plan
from topoloom.errors import InputError
from topoloom.nodes import (
    ActiveNode,
    Node,
    Pick,
    Plan,
    Repeat,
    SelfCall,
    Subtask,
    Verifier,
    WorkerCall,
    WorkNode,
    template,
)
from topoloom.record import Run
from topoloom.workers import Request, Worker
from topoloom.workers.prices import FREE, Usage
from topoloom.workers.request import chat

# One model's token may be several of another's.
TOKENS_PER_RESULT_TOKEN = 2
# The headings around each part of a prompt.
SECTION_TOKENS = 40


@dataclass(frozen=True)
class Estimate:
    """The most that a run can cost, and the most calls that it can make."""

    cost_usd: float = 0.0
    calls: int = 0

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.cost_usd + other.cost_usd, self.calls + other.calls)

    def __mul__(self, times: int) -> Estimate:
        return Estimate(self.cost_usd * times, self.calls * times)


def estimate(program: Program, plan: Plan, run: Run, items: int | None = None) -> Estimate:
    """Assume that every branch, retry, round and level is used, and every reply is full."""
    given = text_bound(run.input)
    bound, _ = _Estimator(run, items).plan(program, plan, given, run.limits.max_depth)
    return bound


@dataclass(frozen=True)
class _Estimator:
    """Each method gives a bound, and the size of the result in tokens.

    Attributes:
        notes: The tokens that a graph which gets data has been given beside it, as context.
    """

    run: Run
    items: int | None
    notes: int = 0

    def plan(
        self,
        program: Program,
        plan: Plan,
        given: int,
        depth: int,
        outside: Mapping[str, int] | None = None,
    ) -> tuple[Estimate, int]:
        """`outside` has the sizes of the results that a round reads from outside its loop."""
        structure = program.check(plan, outside or ())
        loops = {v: structure.nodes[v] for v in structure.loops}
        sizes = dict(outside or {})
        prompt_sizes: dict[str, int] = {}
        total = Estimate()
        longest = max((w.max_output_tokens for w in program.workers.values()), default=0)
        for step, node in structure.nodes.items():
            if not isinstance(node, ActiveNode):
                own = given if isinstance(node, Pick) else 0
                sizes[step] = max((sizes[parent] for parent in node.inputs), default=own)
                continue
            around = [
                verifier.retries + 1
                for name, verifier in loops.items()
                if isinstance(verifier, Verifier)
                and (step == name or step in structure.loops[name])
            ]
            # A retry also carries the last draft and the feedback.
            retry = 2 * TOKENS_PER_RESULT_TOKEN * longest if around else 0
            checked = prompt_sizes.get(node.of, 0) if isinstance(node, Verifier) else 0
            prompt_sizes[step] = self._prompt(node, sizes, given) + retry + checked
            if outside is not None:  # a round is always sent the state, and may get feedback
                prompt_sizes[step] += given + TOKENS_PER_RESULT_TOKEN * longest
            if isinstance(node, Repeat):
                start = sizes[node.subjects[0]] if node.subjects else given
                once, size = self._rounds(program, node, start, sizes, depth)
            elif outside is not None and _gets_state(node, program):
                once, size = self._team(
                    program.workers[node.worker], node, prompt_sizes[step], depth, given
                )
            else:
                once, size = self._step(program, plan, node, prompt_sizes[step], depth)
            width = (
                (self.items or node.max_items) if isinstance(node, WorkNode) and node.over else 1
            )
            sizes[step] = sizes[node.of] if isinstance(node, Verifier) else size * width
            total += once * width * math.prod(around)
        return total, max(sizes[step] for step in structure.nodes)

    def _rounds(
        self, program: Program, node: Repeat, state: int, sizes: Mapping[str, int], depth: int
    ) -> tuple[Estimate, int]:
        plan, needs = round_plan(node), {step: sizes[step] for step in node.needs}
        total = Estimate()
        for left in range(node.max_rounds, 0, -1):
            once, grown = self.plan(program, plan, state, depth, needs)
            if grown <= state:  # no later round is sent more than this one
                return total + once * left, state
            total, state = total + once, grown
        return total, state

    def _prompt(self, node: ActiveNode, sizes: dict[str, int], given: int) -> int:
        known = {step: sizes[step] for step in node.inputs}
        context = text_bound(self.run.context) + self.notes
        over = getattr(node, "over", None)
        known |= {"input": given, "context": context, "item": known.get(over or "", 0)}
        if node.when:  # an error is cut to its length in characters, each of up to four bytes
            known.setdefault(template.ERRORS, 4 * MAX_ERROR_LENGTH * len(node.when.steps))
        named = [template.split_field(f, known)[0] for f in template.fields(node.instruction)]
        unnamed = {*(node.inputs or ["input"]), "context"} - set(named)
        parts = [known.get(name, 0) + SECTION_TOKENS for name in [*named, *unnamed]]
        if getattr(node, "history", False):
            parts += [text_bound(each["content"]) + SECTION_TOKENS for each in self.run.history]
        return text_bound(node.instruction + prompts.VERDICT_FORMAT) + sum(parts)

    def _step(
        self, program: Program, plan: Plan, node: ActiveNode, prompt: int, depth: int
    ) -> tuple[Estimate, int]:
        if isinstance(node, SelfCall) and program.is_graph:
            return self.plan(program, plan, prompt, depth - 1) if depth else (Estimate(), prompt)
        if isinstance(node, SelfCall) or (isinstance(node, Subtask) and program.router):
            raise _undecided(node)
        if isinstance(node, Subtask):
            able = program.capable(node.capabilities)
            workers = able if self.run.attachments else able[:1]
        else:
            workers = [program.workers[node.worker]]
        if output := getattr(node, "output", None):
            # The schema is in the prompt, and may be sent beside it too.
            prompt += 2 * text_bound(prompts.format_request(program.types[output])) + TOOLS_OVERHEAD
        bounds = [self._worker(worker, node, prompt, depth) for worker in workers]
        return max(bounds, key=lambda bound: bound[0].cost_usd)

    def _team(
        self, team: Worker, node: Node, prompt: int, depth: int, state: int | None = None
    ) -> tuple[Estimate, int]:
        inner = team.client.program()
        if not inner.is_graph:
            raise _undecided(node)
        reached = self.run.limits.max_depth - depth
        limits = limits_within(self.run.limits, inner.limits, reached)
        notes = self.notes + (prompt if inner.input_type or state is not None else 0)
        below = _Estimator(self.run.model_copy(update={"limits": limits}), self.items, notes)
        bound, size = below.plan(
            inner, inner.written_plan, state or prompt, limits.max_depth - reached
        )
        if (cap := inner.limits.budget_usd) is not None:
            bound = Estimate(min(bound.cost_usd, cap), bound.calls)
        if team.fallback:
            spare, spare_size = self._worker(team.fallback, node, prompt, depth)
            return bound + spare, max(size, spare_size)
        return bound, size

    def _worker(self, worker: Worker, node: Node, prompt: int, depth: int) -> tuple[Estimate, int]:
        if worker.kind == "team":
            return self._team(worker, node, prompt, depth)
        if limit := getattr(node, "max_output_tokens", None):
            worker = worker.limited_to(limit)
        standby = list(worker.with_fallbacks())
        size = TOKENS_PER_RESULT_TOKEN * max(each.max_output_tokens for each in standby)
        tool_output = tool_calls.MAX_TOOL_OUTPUT if worker.tools else 0
        rounds = 1 + (worker.max_tool_rounds if worker.tools else 0)
        rounds *= 1 + (typed_reply.MAX_REPAIRS if getattr(node, "output", None) else 0)
        total = Estimate()
        for each in standby:
            require_price(each)
            media = [file for file in self.run.attachments if file.modality in each.capabilities]
            messages = chat("", getattr(node, "role", None) or each.role, media)
            frame = Request(messages=messages, tools=worker.tools)
            frame = transport.with_accepted_documents(each, frame)
            empty, tier = largest_usage(each, frame), service_tier(each, frame)
            for earlier in range(rounds):
                sent = prompt + earlier * (size + tool_output + SECTION_TOKENS * 10)
                cost = (each.pricing or FREE).worst_case(_longer(empty, sent), tier)
                total += Estimate(cost, 1) * (1 + each.retries)
        return total, size


def _gets_state(node: Node, program: Program) -> TypeGuard[WorkerCall]:
    """Whether a round's body is a graph whose input is the state alone."""
    return (
        node.kind == "call" and not node.instruction and program.workers[node.worker].kind == "team"
    )


def _longer(usage: Usage, tokens: int) -> Usage:
    """With more text sent, which is written to the provider's cache if the rest is."""
    kinds = ("input_tokens", "cache_write_tokens", "hour_write_tokens")
    return usage._replace(**{k: count + tokens for k in kinds if (count := getattr(usage, k))})


def _undecided(node: Node) -> InputError:
    return InputError(
        f"A policy decides what step {node.id!r} costs, so it has no bound in advance. "
        "Cap the run with budget_usd=."
    )
