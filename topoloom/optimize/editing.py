"""The graph that a variant stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from topoloom.errors import PlanError, suggest
from topoloom.evaluation.task_runs import StepPath
from topoloom.graph import Graph
from topoloom.nodes import Node, Pick, Repeat, Subtask, Verifier, WorkerCall
from topoloom.nodes.naming import free_name
from topoloom.nodes.pruning import without_unread
from topoloom.nodes.steps import workers_of
from topoloom.optimize.settings import (
    Checking,
    Reading,
    Setting,
    Staffing,
    Variant,
    Wording,
    merged,
    name_of,
)
from topoloom.optimize.sites import Job, graph_in, jobs_in, named_inputs, worker_of
from topoloom.optimize.teams import team_worker
from topoloom.workers import Worker


class Edited(NamedTuple):
    """A variant's graph.

    Attributes:
        variant: The settings that took effect. Those of a step that no longer runs do not.
        dropped: The steps that nothing reads any more, and `added` the offered ones that now run.
    """

    graph: Graph
    variant: Variant
    dropped: tuple[StepPath, ...]
    added: tuple[StepPath, ...]


def edit(
    graph: Graph, variant: Variant, pool: Mapping[str, Worker], within: StepPath = ()
) -> Edited:
    """A copy of the graph with these settings.

    Raises:
        PlanError: Together they make no graph that can run.
    """
    nodes, workers, offers, _ = graph.parts()
    editor = _Editor(graph, variant, pool, within, dict(workers))
    changed = {step: editor.step(node) for step, node in nodes.items()}
    loose = [source for source, _ in offers]
    loose += [step for node in nodes.values() for step in node.needs]
    kept, written = without_unread(changed, loose), graph.plan.by_id
    runs = {(*within, step) for step in kept}

    def is_run(path: StepPath) -> bool:
        return path[: len(within) + 1] in runs

    gone = [(*within, s) for s, node in written.items() if s not in kept and node.kind != "pick"]
    new = [(*within, s) for s, node in kept.items() if s not in written and node.kind != "pick"]
    return Edited(
        graph.rebuilt(kept, editor.workers).validate(),
        merged(setting for setting in editor.applied if is_run(setting.path)),
        (*gone, *filter(is_run, editor.dropped)),
        (*new, *filter(is_run, editor.added)),
    )


@dataclass
class _Editor:
    """Edits the steps of one graph, and notes what it has done."""

    graph: Graph
    variant: Variant
    pool: Mapping[str, Worker]
    within: StepPath
    workers: dict[str, Worker]
    guests: dict[Worker, str] = field(default_factory=dict)
    applied: list[Setting] = field(default_factory=list)
    dropped: list[StepPath] = field(default_factory=list)
    added: list[StepPath] = field(default_factory=list)

    def step(self, node: Node) -> Node:
        path = (*self.within, node.id)
        if not any(setting.path[: len(path)] == path for setting in self.variant):
            return node
        if (
            isinstance(node, Verifier)
            and (off := Checking(path=path, retries=None)) in self.variant
        ):
            self.applied.append(off)
            # It keeps its id, since templates and functions read the result by that.
            return Pick(id=node.id, of=node.of, when=node.when)
        jobs = jobs_in(node, self.within)
        edited: list[Node] = [self._job(*each, isinstance(node, Repeat)) for each in jobs]
        whole = _with_rounds(node, *edited) if isinstance(node, Repeat) else [*edited, node][0]
        for setting in self.variant:
            if isinstance(setting, Reading) and jobs and setting.path == jobs[0][0]:
                whole = self._edge(whole, setting)
        return whole

    def _edge(self, node: Node, setting: Reading) -> Node:
        if setting.source in named_inputs(node):  # a new prompt names it
            return node
        self.applied.append(setting)
        others = tuple(step for step in node.needs if step != setting.source)
        if not setting.reads:
            return node.model_copy(update={"needs": others})
        # Offered inputs come last, in the order of their offers.
        offered = [source for source, reader in self.graph.parts().offers if reader == node.id]
        wanted = [source for source in offered if source in (*others, setting.source)]
        own = [step for step in others if step not in offered]
        return node.model_copy(update={"needs": (*own, *wanted)})

    def _job(self, path: StepPath, job: Job, in_rounds: bool) -> Job:
        usual = worker_of(job, self.graph.program())
        for setting in self.variant:
            if setting.path != path or isinstance(setting, Reading):
                continue
            self.applied.append(setting)
            if isinstance(setting, Wording):
                job = job.model_copy(update={"instruction": setting.instruction})
            elif isinstance(setting, Checking):
                job = job.model_copy(update={"retries": setting.retries})
            elif usual:
                job = self._staffed(job, usual, setting, in_rounds)
        inner = tuple(s for s in self.variant if s.path[: len(path)] == path and s.path != path)
        if inner and usual and (child := graph_in(usual)):
            edited = edit(child, inner, self.pool, path)
            self.applied += edited.variant
            self.dropped += edited.dropped
            self.added += edited.added
            if self._has_one_job(usual):  # so that its new version can keep the name
                del self.workers[usual.name]
            job = self._given_to(_as_call(job), usual.with_graph(edited.graph))
        return job

    def _staffed(self, job: Job, usual: Worker, setting: Staffing, in_rounds: bool) -> Job:
        members = [self._stand_in(name, usual, setting.path) for name in setting.workers]
        call = _as_call(job)
        if isinstance(call, Verifier):
            return self._given_to(call, members[0])
        if setting.limit:
            call = call.model_copy(update={"max_output_tokens": setting.limit})
        if len(members) == 1:
            return self._given_to(call, members[0])
        output = self.graph.parts().types[call.output] if call.output else None
        team = team_worker(members, call, setting.vote, output, in_rounds)
        return self._given_to(call.model_copy(update={"tools": None}), team)

    def _stand_in(self, name: str, usual: Worker, path: StepPath) -> Worker:
        if name == usual.name:
            return usual
        if name not in self.pool:
            hint = suggest(name, self.pool)
            raise PlanError(f"Step {name_of(path)!r} is given to no known worker {name!r}. {hint}")
        return self.pool[name].standing_in_for(usual)

    def _given_to(self, job: WorkerCall | Verifier, worker: Worker) -> Job:
        if worker not in self.guests and self.workers.get(worker.name) is not worker:
            self.guests[worker] = name = free_name(None, worker.name, self.workers)
            self.workers[name] = worker.as_guest(name)
        return job.model_copy(update={"worker": self.guests.get(worker, worker.name)})

    def _has_one_job(self, worker: Worker) -> bool:
        nodes = self.graph.parts().nodes.values()
        named = [name for node in nodes for name in workers_of(node)]
        takes_subtasks = worker in self.graph.program().pool or worker.info.capabilities
        return named.count(worker.name) == 1 and not takes_subtasks


def _as_call(job: Job) -> WorkerCall | Verifier:
    if not isinstance(job, Subtask):
        return job
    fields = {name: value for name, value in job if name not in ("kind", "capabilities")}
    return WorkerCall(**fields, worker="")


def _with_rounds(loop: Repeat, body: Node, judge: Node | None = None) -> Repeat:
    """The loop whose `round_plan` has these steps."""
    changes = body.model_dump(include={"worker", "instruction", "max_output_tokens"})
    if isinstance(judge, Verifier):
        changes |= {"judge": judge.worker, "criterion": judge.instruction}
    return loop.model_copy(update=changes)
