"""What a new run can take from the old run that it was forked from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

from topoloom.engine.calls.replies import read_list
from topoloom.engine.calls.stored_digests import find_stored_digest
from topoloom.engine.journal.definitions import matches_digest, may_be_recompiled
from topoloom.engine.journal.entries import Charged, Held
from topoloom.engine.journal.fold import RunLog
from topoloom.errors import CallError
from topoloom.nodes import Node, Verifier, WorkNode
from topoloom.nodes.base import by_identity, digest
from topoloom.record import Approval, Reply, StepKey, StepResult, ToolCall
from topoloom.record.run import SETTLED
from topoloom.workers import Request, Worker

# Of a step's fields, those that shape its work. The others only say whether and when it runs.
_WORK_FIELDS = {
    "kind",
    "instruction",
    "of",
    "over",
    "approve",
    "tools",
    "role",
    "max_output_tokens",
    "history",
}


class Fork(NamedTuple):
    """The old run, as one run or one step of the new run sees it.

    Attributes:
        old: The old run, or the child run in it that this one corresponds to.
        given: The replies to the old run's approvals, by id.
        redo: The steps to run again, each as the names that lead down to it from here.
        history: The old run's conversation.
        redone: This step is one of those, or lies inside one.
        twin: The old attempt that had this attempt's instruction and inputs.
        unchanged: The twin also had the same worker.
    """

    old: OldRun
    given: dict[str, Reply]
    redo: frozenset[tuple[str, ...]]
    history: tuple[dict[str, str], ...]
    redone: bool = False
    twin: StepResult | None = None
    unchanged: bool = False

    @classmethod
    def of(cls, log: RunLog, redo: Iterable[str]) -> Self:
        # A step's own id may hold a slash, so each name is read both ways.
        paths = [path for name in redo for path in ((name,), tuple(name.split("/")))]
        return cls(OldRun(log), log.replies, frozenset(paths), log.header.history)

    def at_step(self, step: str, twin: StepResult | None, unchanged: bool) -> Self:
        if self.redone or (step,) in self.redo:
            return self._replace(redone=True)
        return self._replace(twin=twin, unchanged=unchanged)

    def below(self, key: StepKey) -> Self:
        """The fork of the child run at `key`."""
        child = self.old.log.children.get(self.twin.key if self.twin else key)
        redo = frozenset(path[1:] for path in self.redo if path[0] == key.step and path[1:])
        old = OldRun(child if child and not self.redone else RunLog())
        return type(self)(old, self.given, redo, self.history, self.redone)

    def work(self) -> StepResult | None:
        """The twin as it was before any approval of its result, if it need not be done again."""
        twin = self.twin
        if twin is None or not self.unchanged:
            return None
        if twin.approval and twin.approval.subject == "result":
            done = {"status": "done", "output": twin.approval.value, "error": None}
            return twin.model_copy(update=done)
        return twin if twin.usable or self.old.failure_stands(twin) else None

    def reply(self, key: StepKey, approval: Approval) -> Reply | None:
        """The reply that a person gave when the old run showed them the very same thing."""
        if not key.step:
            asked = getattr(self.old.log.decisions.get(key.turn), "approval", None)
        else:
            asked = self.twin.approval if self.twin and self.unchanged else None
        if asked is None or digest(asked.value) != digest(approval.value):
            return None
        return self.given.get(asked.id)

    def saved_reply(self, key: StepKey, request: Request, worker: Worker) -> Charged | None:
        """A reply that the same worker gave this step, or this decision, to the same request."""
        by_digest = self.old.log.saved_replies.get(self.twin.key if self.twin else key, {})
        saved = by_digest.get(find_stored_digest(request, by_digest) or "")
        if not saved or self.redone or (stored := saved[0].definition) is None:
            return None
        call = saved[0].call
        is_same_worker = matches_digest(stored, [worker.definition]) or (
            call.worker == worker.name and may_be_recompiled(stored, [worker], [call])
        )
        return saved.popleft() if is_same_worker else None

    def saved_tool_calls(self, key: StepKey) -> list[ToolCall]:
        """The tools that this step had used, if the old run stopped in the middle of it."""
        key = self.twin.key if self.twin else key
        result = self.old.log.results.get(key)
        if self.redone or (result and result.status in SETTLED):
            return []
        return self.old.log.saved_tool_calls.get(key, [])

    def held(self, scope: str) -> list[Held]:
        """What this step had asked a person here, if the old run stopped in the middle of it."""
        if self.twin is None or not self.unchanged or self.twin.status in SETTLED:
            return []
        return self.old.log.held.get(self.twin.key, {}).get(scope, [])


class OldRun:
    """One run's attempts, looked up by what they were asked. Each is handed out once."""

    def __init__(self, log: RunLog) -> None:
        self.log = log
        self._digest = by_identity(digest)

    def find(self, new: RunLog, key: StepKey, prompt: str, item: Any) -> StepResult | None:
        """The attempt that was asked the same. An item is found wherever it stood in the list."""
        same = self._attempts.get(_signature(new.nodes[key.turn][key.step], key, prompt, item))
        return same.pop(key if key in same else next(iter(same))) if same else None

    def same_data(self, twin: StepResult, new: RunLog, reads: Collection[StepKey]) -> bool:
        """Whether all that a function can read is the same, and not only what the prompt shows."""
        return self._data(self.log, twin.key, twin.reads) == self._data(new, twin.key, reads)

    def has_same_output_type(self, old_attempt: StepResult, node: Node) -> bool:
        """Return whether `old_attempt` and `node` name one output type. A union matches any name.

        Python 3.14 changed how a union is spelled, and so its name in a plan. The worker's
        definition still covers the type's schema.
        """
        old_node = self.log.nodes[old_attempt.key.turn][old_attempt.step]
        old_name, name = (getattr(each, "output", None) for each in (old_node, node))
        return old_name == name or bool(old_name and name and " | " in name)

    def same_attachments(self, new: RunLog) -> bool:
        old, now = ([(a.name, a.sha256) for a in log.header.attachments] for log in (self.log, new))
        return old == now

    def failure_stands(self, result: StepResult) -> bool:
        """As on a resume, a failure is tried again unless a later step has built on it."""
        return result.status == "failed" and result.key._replace(item=None) in self._standing

    @cached_property
    def _standing(self) -> set[StepKey]:
        return self.log.standing()

    @cached_property
    def _attempts(self) -> dict[str, dict[StepKey, StepResult]]:
        found: dict[str, dict[StepKey, StepResult]] = defaultdict(dict)
        lists: dict[StepKey, list[Any]] = {}
        for key, result in self.log.results.items():
            node, item = self.log.nodes[key.turn][key.step], None
            if not isinstance(node, WorkNode | Verifier) or result.status in ("skipped", "blocked"):
                continue
            if key.item is not None:
                whole = key._replace(item=None)
                if whole not in lists:
                    lists[whole] = self._items(node, result)
                if key.item >= len(lists[whole]):
                    continue
                item = lists[whole][key.item]
            asked = result.approval
            prompt = asked.value if asked and asked.subject == "prompt" else result.prompt
            found[_signature(node, key, prompt, item)][key] = result
        return found

    def _items(self, node: Node, result: StepResult) -> list[Any]:
        read = {key.step: self.log.results.get(key) for key in result.reads}
        source = read.get(getattr(node, "over", ""))
        try:
            return read_list(source.output) if source else []
        except CallError:  # the list's step was run again, and failed
            return []

    def _data(self, log: RunLog, key: StepKey, reads: Collection[StepKey]) -> list[Any]:
        node = log.nodes[key.turn][key.step]
        names = set(node.inputs) - ({getattr(node, "over", None)} - set(node.needs))
        read = [log.results[each] for each in reads if each.step in names and each in log.results]
        inputs = [(each.step, self._digest(each.output)) for each in read if each.usable]
        others = [log.results[each] for each in reads if each in log.results]
        # A round of a `repeat` reads the one before, and a handler the errors that it tests for.
        state = [self._digest(each.output) for each in others if each.step == key.step]
        errors = [each.error for each in others if node.when and each.step in node.when.steps]
        given = self._digest(log.header.input), self._digest(log.header.context)
        return [given, inputs, state, [*filter(None, errors)]]


def _signature(node: Node, key: StepKey, prompt: str, item: Any) -> str:
    work = node.model_dump(include=_WORK_FIELDS)
    return digest(key._replace(item=key.item is not None), work, prompt, item)


def step_names(log: RunLog) -> Iterator[str]:
    """Each step of a run as `redo` names it: `draft`, or `inner/draft` in a child run."""
    yield from (step for nodes in log.nodes.values() for step in nodes)
    for key, child in log.children.items():
        yield from (f"{key.step}/{name}" for name in step_names(child))
