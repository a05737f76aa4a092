"""The fold of a journal: a run's state so far, and the `Run` record made from it."""

import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from typing import Any

from topoloom.engine.journal import entries
from topoloom.engine.journal.entries import Entry, Path, planner_key
from topoloom.engine.journal.replied import with_replies
from topoloom.nodes import Node
from topoloom.record import Approval, Call, Reply, Run, StepKey, StepResult, ToolCall, Turn

_NOT_OPENED = Run()


class RunLog:
    """One run's entries, sorted by what they are about. Each child run has a log of its own.

    Attributes:
        nodes: Each turn's steps, by id.
        final: The results that stand. Any other step is run, or run again, when it is reached.
        running: The attempts that have started and not ended.
        definitions: Who did each attempt, as a digest. Only a stored run has them.
        saved_replies: For each step, the replies that an earlier process paid for, by request.
        held: For each step, the tool calls and interrupts that have needed a reply, by scope.
        held_ids: Their approvals' ids, with those of tries that then failed. None is used twice.
        finished: Under `compile()`, the nodes that have finished; `questions` are their interrupts.

    Only the top run's log has `asked` and `replies`, by approval id; `unused`, the replies that no
    step has yet acted on; `spent_usd`, the cost of all the calls that have ended; and `within`, the
    other stored runs that hold a call, by its id.
    """

    def __init__(self) -> None:
        self.header = _NOT_OPENED
        self.fingerprint = ""
        self.redo: tuple[str, ...] = ()
        self.decisions: dict[int, entries.Decided] = {}
        self.nodes: dict[int, dict[str, Node]] = {}
        self.results: dict[StepKey, StepResult] = {}
        self.final: set[StepKey] = set()
        self.running: dict[StepKey, entries.Started] = {}
        self.definitions: dict[StepKey, str] = {}
        self.calls: dict[StepKey, dict[str, Call]] = defaultdict(dict)
        self.tool_calls: dict[StepKey, list[ToolCall]] = defaultdict(list)
        self.children: dict[StepKey, RunLog] = defaultdict(RunLog)
        self.asked: dict[str, entries.Asked] = {}
        self.replies: dict[str, Reply] = {}
        self.unused: dict[str, Reply] = {}
        self.saved_replies: dict[StepKey, dict[str, deque[entries.Charged]]] = {}
        self.saved_tool_calls: dict[StepKey, list[ToolCall]] = {}
        self.held: dict[StepKey, dict[str, list[entries.Held]]] = {}
        self.held_ids: dict[StepKey, set[str]] = defaultdict(set)
        self.finished: set[str] = set()
        self.questions: dict[str, list[dict[str, Any]]] = {}
        self.rewound = False
        self.spent_usd = 0.0
        self.within: dict[str, tuple[entries.RunKey, ...]] = {}
        self._past_turns: list[Turn] = []

    def at(self, path: Path) -> RunLog:
        log = self
        for key in path:
            log = log.children[key]
        return log

    def apply(self, entry: Entry) -> None:
        log = self.at(entry.path) if entry.path else self
        # By `kind`, since `isinstance` is slow on pydantic's classes.
        if entry.kind == "started":
            log.running[entry.key] = entry
        elif entry.kind == "charged":
            # A call is written again when it ends, and once more if its reply proves unfit.
            earlier = (calls := log.calls[entry.key]).get(entry.call.id)
            calls[entry.call.id] = entry.call
            if entry.call.status != "running" and (not earlier or earlier.status == "running"):
                self.spent_usd += entry.call.cost_usd
            if entry.within:
                self.within[entry.call.id] = entry.within
        elif entry.kind == "settled":
            log._settle(entry)
            if self.unused:
                self._use([entry.result.approval, *entry.result.asked])
        elif entry.kind == "opened":
            self.spent_usd += log._mark_lost_calls()
            log._open(entry)
        elif entry.kind == "decided":
            log.decisions[entry.turn] = entry
            log.nodes[entry.turn] = entry.decision.plan.by_id
            self._use([entry.approval])
        elif entry.kind == "tool":
            log.tool_calls[entry.key].append(entry.tool_call)
        elif entry.kind == "asked":
            self.asked[entry.approval.id] = entry
        elif entry.kind == "held":
            log.held.setdefault(entry.key, {}).setdefault(entry.scope, []).append(entry)
            log.held_ids[entry.key].add(entry.approval.id)
        elif entry.kind == "replied":
            log.replies[entry.approval_id] = log.unused[entry.approval_id] = entry.reply
        elif entry.kind == "marked" and entry.question is not None:
            log.questions.setdefault(entry.node, []).append(entry.question)
        elif entry.kind == "marked":
            log.finished.add(entry.node)
        elif entry.kind == "rewound":
            log._rewind(entry)
        elif entry.kind == "rated":
            log.header = log.header.model_copy(update={"rating": entry.rating})
        elif entry.kind == "closed":
            ending = {name: getattr(entry, name) for name in ("status", "answer", "error", "ended")}
            log.header = log.header.model_copy(update=ending)
            log.running.clear()

    def restore(self, entry: Entry) -> None:
        """Apply a stored entry. What a step paid for is kept, unless the step then failed."""
        self.apply(entry)
        log = self.at(entry.path)
        if entry.kind == "charged" and entry.request_digest and entry.reply:
            by_request = log.saved_replies.setdefault(entry.key, {})
            by_request.setdefault(entry.request_digest, deque()).append(entry)
        elif entry.kind == "tool":
            log.saved_tool_calls.setdefault(entry.key, []).append(entry.tool_call)
        elif entry.kind == "settled" and entry.result.status == "failed":
            log.saved_replies.pop(entry.result.key, None)
            log.saved_tool_calls.pop(entry.result.key, None)
        elif entry.kind == "closed" and entry.status == "failed":
            log.saved_replies.pop(planner_key(len(log.decisions)), None)

    def walk(self) -> Iterator[RunLog]:
        yield self
        for child in list(self.children.values()):
            yield from child.walk()

    def all_calls(self) -> list[Call]:
        """This run's calls, and those of its child runs at every depth."""
        return [
            call for log in self.walk() for made in log.calls.values() for call in made.values()
        ]

    def waiting(self, steps: Container[str] | None = None) -> dict[str, Approval]:
        """The approvals that hold up this run, or just these steps of it, at any depth."""
        return {each.id: each for each in self._approvals(steps) if each.reply is None}

    def _approvals(self, steps: Container[str] | None = None) -> Iterator[Approval]:
        asked = [entry.approval for entry in self.decisions.values() if steps is None]
        results = (r for r in self.results.values() if steps is None or r.step in steps)
        asked += [approval for result in results for approval in (result.approval, *result.asked)]
        yield from filter(None, asked)
        for key, child in self.children.items():
            if steps is None or key.step in steps:
                yield from child._approvals()

    def standing_header(self) -> Run:
        """The header. If a paused run has got its replies since, its error says so."""
        waiting = self.waiting() if self.unused and self.header.status == "paused" else {}
        if not (given := waiting.keys() & self.unused.keys()):
            return self.header
        past = {"approve": "approved", "edit": "edited", "reject": "rejected"}
        said = ", ".join(
            f"{key!r} was {past[self.unused[key].action]}" for key in sorted(given)[:10]
        )
        left = f", and {len(waiting) - len(given):,} more wait" if len(waiting) > len(given) else ""
        error = f"{said}{left}. Run it again, with the same run id, to carry on."
        return self.header.model_copy(update={"error": error})

    def snapshot(self) -> Run:
        """The record of the run as it stands."""
        # A step that was in flight at a crash has calls or a child, and no result.
        interrupted = {*self.calls, *self.children} - self.results.keys()
        results = {key: StepResult(key=key, status="cancelled") for key in interrupted if key.step}
        results |= self.results
        for key, start in self.running.items():
            if key not in results or not results[key].approval:
                times = {"started": start.started, "ended": start.started}
                results[key] = StepResult(key=key, status="running", reads=start.reads, **times)
        by_turn = defaultdict(list)
        for result in results.values():
            by_turn[result.key.turn].append(result)
        last_turn = max([*self.decisions, *(key.turn for key in interrupted)], default=-1)
        turns = tuple(self._turn(turn, by_turn[turn]) for turn in range(last_turn + 1))
        run = self.standing_header().model_copy(update={"turns": turns})
        return with_replies(run, self.unused) if self.unused else run

    def before_turn(self, turn: int) -> Run:
        """The record as a policy sees it when it decides `turn`. Past turns are built only once."""
        known, by_turn = len(self._past_turns), defaultdict(list)
        newest_first = reversed(self.results.values())
        for result in itertools.takewhile(lambda each: each.key.turn >= known, newest_first):
            by_turn[result.key.turn].append(result)
        self._past_turns += [self._turn(past, by_turn[past]) for past in range(known, turn)]
        return self.header.model_copy(update={"turns": tuple(self._past_turns[:turn])})

    def last_result(self, step: str, before_turn: int) -> StepResult | None:
        """The last attempt at a step, in the last earlier turn that reached it."""
        for turn in reversed(range(before_turn)):
            if step in self.nodes[turn] and (key := StepKey(turn, step)) in self.results:
                while (later := key._replace(attempt=key.attempt + 1)) in self.results:
                    key = later
                return self.results[key]
        return None

    def complete(self, result: StepResult) -> StepResult:
        """A result together with its calls, its tool calls and its child run."""
        key = result.key
        parts: dict[str, Any] = {}
        if key in self.calls:
            parts["calls"] = tuple(self.calls[key].values())
        if key in self.tool_calls:
            parts["tool_calls"] = tuple(self.tool_calls[key])
        if key in self.children:
            parts["child"] = self.children[key].snapshot()
        if not result.started:
            parts["started"] = parts["ended"] = self.decisions[key.turn].decided
        return result.model_copy(update=parts) if parts else result

    def _turn(self, turn: int, results: list[StepResult]) -> Turn:
        calls = tuple(self.calls.get(planner_key(turn), {}).values())
        if (entry := self.decisions.get(turn)) is None:
            return Turn(calls=calls, started=calls[0].started, decided=calls[-1].ended)
        position = {node.id: index for index, node in enumerate(entry.decision.plan.nodes)}

        def place(result: StepResult) -> tuple[int, int, bool, int]:
            _, step, item, attempt = result.key
            return position[step], attempt, item is None, item or 0

        return Turn(
            decision=entry.decision,
            approval=entry.approval,
            calls=calls,
            results=tuple(map(self.complete, sorted(results, key=place))),
            started=entry.started,
            decided=entry.decided,
        )

    def standing(self) -> set[StepKey]:
        """Good results stand. So does a failure that a later step or decision has built on."""
        last_turn = len(self.decisions) - 1
        unvisited = [
            key
            for key, result in self.results.items()
            if result.usable or result.status in ("paused", "rejected") or key.turn < last_turn
        ]
        stand = set(unvisited)
        while unvisited:
            result = self.results.get(unvisited.pop())
            for key in set(result.reads if result else ()) - stand:
                stand.add(key)
                unvisited.append(key)
        return stand

    def _use(self, approvals: Iterable[Approval | None]) -> None:
        for approval in filter(None, approvals):
            self.unused.pop(approval.id, None)

    def _settle(self, entry: entries.Settled) -> None:
        key = entry.result.key
        self.results[key] = entry.result
        self.running.pop(key, None)
        if key.turn < len(self._past_turns):
            self._past_turns.clear()
        if entry.definition:
            self.definitions[key] = entry.definition
        if entry.result.status not in ("paused", "cancelled"):
            self.final.add(key)
        if entry.result.status == "failed":
            self.held.pop(key, None)  # the step starts afresh, so what it does is asked afresh

    def _mark_lost_calls(self) -> float:
        """Calls that were in flight when the run last stopped stay charged. Gives their cost."""
        cost_usd = 0.0
        for calls in self.calls.values():
            for call in [call for call in calls.values() if call.status == "running"]:
                calls[call.id] = call.model_copy(update={"status": "lost"})
                cost_usd += call.cost_usd
        return cost_usd

    def _open(self, entry: entries.Opened) -> None:
        first_start = self.header.started
        self.header = entry.run
        self.fingerprint, self.redo = entry.fingerprint, entry.redo
        if not first_start:
            return
        self.header = entry.run.model_copy(update={"started": first_start})
        self.running.clear()
        self.final &= self.standing()
        self.results = {
            key: result
            for key, result in self.results.items()
            if key in self.final
            or result.approval
            or result.asked
            or key in self.calls
            or key.item is not None
        }

    def _rewind(self, entry: entries.Rewound) -> None:
        """Forget what the steps gave, and keep what they cost under their first attempts."""
        steps = set(entry.steps)
        for approval in list(self._approvals(steps)):
            self.replies.pop(approval.id, None)
            self.unused.pop(approval.id, None)
            self.asked.pop(approval.id, None)
        for key in {*self.results, *self.running, *self.calls, *self.children}:
            if key.step not in steps:
                continue
            calls = self.calls.pop(key, {})
            if child := self.children.pop(key, None):
                calls |= {call.id: call for call in child.all_calls()}
            if calls:
                self.calls[StepKey(key.turn, key.step)] |= calls
            self.final.discard(key)
            saved = self.saved_replies, self.saved_tool_calls, self.held
            for by_key in (self.results, self.running, self.tool_calls, *saved):
                by_key.pop(key, None)
        self.finished -= steps
        self.rewound = True
        anew = {"status": "running", "answer": None, "error": None}
        given = {"input": entry.input, "context": entry.context}
        self.header = self.header.model_copy(update=anew | given)
