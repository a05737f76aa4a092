"""A user's LangGraph agent as a worker, which may interrupt and go on where it stopped.

It runs on a checkpointer of its own. If it interrupts, its checkpoints go into the journal with the
question, so that its earlier model calls and tools are not done again.
"""

import base64
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
)
from langgraph.types import Command, Interrupt

from topoloom.engine.calls import gateway, interrupts, runnables
from topoloom.engine.journal.entries import Held
from topoloom.engine.run.context import Context
from topoloom.engine.run.outcome import Paused
from topoloom.record import Approval
from topoloom.workers import Request, Worker

# Of LangGraph's own keys, those that the agent still gets from a graph around the run.
_INHERITED = ("__pregel_runtime", "__pregel_stream")


async def call(
    context: Context,
    worker: Worker,
    request: Request,
    for_fallback: Callable[[Worker], Request],
    scope: str,
) -> gateway.Response:
    """The agent's reply, after it has been given the replies to what it last asked."""
    earlier = await interrupts.held(context, scope)
    # Interrupts that came together are held together, and the first of them has the checkpoints.
    saved = [place for place, each in enumerate(earlier) if "checkpoints" in (each.state or ())]
    asked = earlier[saved[-1] :] if saved else ()
    if waiting := [e.approval for e in asked if not interrupts.with_reply(context, e).reply]:
        raise Paused(*waiting)
    states = [each.state or {} for each in asked]
    values = [_resume_value(each, interrupts.with_reply(context, each)) for each in asked]
    resume = {state["interrupt"]: value for state, value in zip(states, values, strict=True)}
    saver, raised = _Checkpoints(), list[Interrupt]()

    async def run(agent: Any, input: dict[str, Any], config: RunnableConfig) -> Any:
        saver.restore(states[0]["checkpoints"] if asked else None)  # a retry starts from here too
        config = _as_top_graph(config, saver)
        typed = context.deps is not None and agent.context_schema is not None
        options = {"context": context.deps} if typed else {}
        outside = var_child_runnable_config.set(config)
        try:
            start: Any = Command(resume=resume) if asked else input
            state = await agent.ainvoke(start, config, durability="exit", **options)
        finally:
            var_child_runnable_config.reset(outside)
        raised[:] = state.get("__interrupt__", ())
        return runnables.Suspended() if raised else state

    outside = runnables.agent_runner.set((worker.client, run))
    try:
        response = await gateway.call(context, worker, request, for_fallback)
    finally:
        runnables.agent_runner.reset(outside)
    if not isinstance(response.reply, runnables.Suspended):
        return response
    approvals: list[Approval] = []
    for each in raised:
        state = {"interrupt": each.id} | ({} if approvals else {"checkpoints": saver.dump()})
        entry = await interrupts.hold(context, scope, "interrupt", each.value, state)
        approvals.append(entry.approval)
    raise Paused(*approvals)


def _as_top_graph(config: RunnableConfig, saver: _Checkpoints) -> RunnableConfig:
    """The config, without what would make the agent a subgraph on somebody else's checkpointer."""
    own = {
        key: value
        for key, value in config.get("configurable", {}).items()
        if key in _INHERITED or not key.startswith(("__pregel_", "checkpoint_"))
    }
    return {**config, "configurable": {"thread_id": "", **own, "__pregel_checkpointer": saver}}


def _resume_value(entry: Held, approval: Approval) -> Any:
    """A reply in the form that was asked for. `HumanInTheLoopMiddleware` has two of its own."""
    assert approval.reply is not None
    action, value = approval.reply.action, approval.reply.value
    asked = approval.value if isinstance(approval.value, dict) else {}
    calls = [asked] if asked.get("type") == "tool_approval" else asked.get("action_requests")
    if not calls:
        return interrupts.returned(approval)
    is_batch, value = (
        "action_requests" in asked,
        interrupts.as_data(value) if action == "edit" else value,
    )
    decisions: Any
    if action != "edit":
        decisions = [{"type": action} | ({"message": value} if value else {})] * len(calls)
    elif isinstance(value, dict) and "decisions" in value:
        decisions = value["decisions"]
    elif isinstance(value, dict) and value.get("type") in ("approve", "edit", "reject", "respond"):
        decisions = [value]
    else:
        decisions = [{"type": "edit", "edited_action": {"name": calls[0]["name"], "args": value}}]
    if not isinstance(decisions, list) or len(decisions) != len(calls):
        raise interrupts.unusable(entry, f'give {{"decisions": [...]}} with {len(calls)} of them')
    allowed = {c["action_name"]: c["allowed_decisions"] for c in asked.get("review_configs", ())}
    for call, decision in zip(calls, decisions, strict=True):
        kind = decision.get("type") if isinstance(decision, dict) else None
        if kind is None or kind not in allowed.get(call["name"], [kind]):
            raise interrupts.unusable(entry, f"{call['name']!r} does not allow {kind!r}")
        if kind == "edit" and not isinstance(decision.get("edited_action", {}).get("args"), dict):
            raise interrupts.unusable(entry, "an edit is a dict of the tool's arguments")
    return {"decisions": decisions} if is_batch else decisions[0]


class _Checkpoints(BaseCheckpointSaver[int]):
    """One invocation's checkpoints, as live objects: most agents never interrupt, and the state of
    some could not be written out."""

    def __init__(self) -> None:
        super().__init__()
        self.restore(None)

    def restore(self, dumped: Sequence[str] | None) -> None:
        # By namespace and then id: each checkpoint, with its parent's id; and its pending writes.
        self._saved: dict[str, dict[str, Any]] = {}
        self._writes: dict[str, dict[str, dict[str, Any]]] = {}
        if dumped:
            kind, data = dumped
            self._saved, self._writes = self.serde.loads_typed((kind, base64.b64decode(data)))

    def dump(self) -> list[str]:
        kind, data = self.serde.dumps_typed([self._saved, self._writes])
        return [kind, base64.b64encode(data).decode()]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace = config["configurable"].get("checkpoint_ns", "")
        saved = self._saved.get(namespace, {})
        if (
            id := config["configurable"].get("checkpoint_id") or max(saved, default="")
        ) not in saved:
            return None
        checkpoint, metadata, parent = saved[id]
        writes = [tuple(each) for each in self._writes.get(namespace, {}).get(id, {}).values()]
        before = _at(config, parent) if parent else None
        return CheckpointTuple(
            _at(config, id), copy_checkpoint(checkpoint), metadata, before, writes
        )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: Any,
    ) -> RunnableConfig:
        here = config["configurable"]
        saved = self._saved.setdefault(here.get("checkpoint_ns", ""), {})
        saved[checkpoint["id"]] = copy_checkpoint(checkpoint), metadata, here.get("checkpoint_id")
        return _at(config, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        here = config["configurable"]
        by_id = self._writes.setdefault(here.get("checkpoint_ns", ""), {})
        pending = by_id.setdefault(here["checkpoint_id"], {})
        for index, (channel, value) in enumerate(writes):
            pending[f"{task_id} {WRITES_IDX_MAP.get(channel, index)}"] = task_id, channel, value


def _at(config: RunnableConfig, checkpoint: str) -> RunnableConfig:
    here = config["configurable"]
    place = {"thread_id": here["thread_id"], "checkpoint_ns": here.get("checkpoint_ns", "")}
    return {"configurable": place | {"checkpoint_id": checkpoint}}
