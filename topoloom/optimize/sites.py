"""What may be changed in a graph, step by step."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
from pydantic import TypeAdapter

from topoloom.engine.program import Program
from topoloom.engine.run.rounds import round_plan
from topoloom.errors import InputError
from topoloom.evaluation.task_runs import StepPath
from topoloom.graph import Graph
from topoloom.nodes import Node, Repeat, Subtask, Verifier, WorkerCall, template
from topoloom.nodes.pruning import with_edges
from topoloom.nodes.steps import workers_of
from topoloom.nodes.structure import makers
from topoloom.optimize.settings import Checking, Reading, Setting, Staffing, Wording
from topoloom.workers import Worker

_MEDIA = frozenset({"image", "audio", "video", "file"})

Job = WorkerCall | Subtask | Verifier


@dataclass(frozen=True)
class Site:
    """A step that has something to set.

    Attributes:
        worker: Who does it as written. None if a router picks.
        written: Each of its settings as written.
        stand_ins: The other workers that could do it.
        may_team: It may become a team. One with tools may not, as each member would use them.
        may_drop: If it is a verifier, it can be left out.
        is_last: Its result is the graph's answer.
    """

    path: StepPath
    node: Job
    worker: Worker | None
    output: TypeAdapter[Any] | None
    written: tuple[Setting, ...]
    stand_ins: tuple[Worker, ...]
    may_team: bool
    may_drop: bool
    is_last: bool


def jobs_in(node: Node, within: StepPath) -> list[tuple[StepPath, Job]]:
    """A step's work, by path. A loop has its body, as `loop/round`, and perhaps `loop/until`."""
    inner = round_plan(node).nodes if isinstance(node, Repeat) else (node,)
    outer = (*within, node.id) if isinstance(node, Repeat) else within
    return [((*outer, job.id), job) for job in inner if isinstance(job, Job)]


def worker_of(job: Job, program: Program) -> Worker | None:
    if not isinstance(job, Subtask):
        return program.workers[job.worker]
    return None if program.router else program.capable(job.capabilities)[0]


def graph_in(worker: Worker | None) -> Graph | None:
    """The child graph that a worker is, unless a network already picks its edges."""
    child = worker and worker.model
    return child if isinstance(child, Graph) and not child.program().varies else None


def named_inputs(node: Node) -> set[str]:
    """The inputs that a step's templates name."""
    texts = (getattr(node, field, "") for field in ("instruction", "criterion"))
    fields = (field for text in texts for field in template.fields(text))
    return {template.split_field(field, node.inputs)[0] for field in fields}


@dataclass(frozen=True)
class Survey:
    """Finds the sites of a graph and of the graphs inside it.

    Attributes:
        kept: Steps that the user wants left as they are, with whatever is inside them.
        paused: Steps that have been seen to wait for a person.
    """

    pool: Sequence[Worker]
    kept: Collection[StepPath] = ()
    paused: Collection[StepPath] = ()

    def sites(self, graph: Graph, within: StepPath = (), is_last: bool = True) -> Iterator[Site]:
        program, (nodes, _, offers, _) = graph.program(), graph.parts()
        # These must run, and what reads them must go on waiting for them.
        pinned = {step for step, node in nodes.items() if self._is_pinned(node, program, within)}
        flow = flow_of(with_edges(nodes, offers))
        guarded = pinned.union(*(nx.descendants(flow, step) for step in pinned))
        tested = {step for node in nodes.values() if node.when for step in node.when.steps}
        last = _last_steps(nodes) if is_last else set()
        for node in nodes.values():
            offered = [source for source, reader in offers if reader == node.id]
            edges = self._edges(node, program, offered, guarded)
            may_drop = node.id not in tested | pinned and guarded.isdisjoint(node.needs)
            for number, (path, job) in enumerate(jobs_in(node, within)):
                if any(path[: len(kept)] == kept for kept in self.kept):
                    continue
                worker, output = worker_of(job, program), getattr(job, "output", None)
                written = [*self._own_settings(path, job, worker)]
                if number == 0:  # a loop's edges are filed under its body
                    written += [Reading(path=path, source=s, reads=r) for s, r in edges.items()]
                if isinstance(node, Verifier):
                    written.append(Checking(path=path, retries=node.retries))
                stand_ins = self._stand_ins(job, worker)
                works = not isinstance(job, Verifier)
                if written:
                    yield Site(
                        path=path,
                        node=job,
                        worker=worker,
                        output=program.types[output] if output else None,
                        written=tuple(written),
                        stand_ins=stand_ins,
                        may_team=works and not any(w and w.tools for w in (worker, *stand_ins)),
                        may_drop=may_drop,
                        is_last=works and node.id in last,
                    )
                if child := graph_in(worker):
                    yield from self.sites(child, path, works and node.id in last)

    def _own_settings(self, path: StepPath, job: Job, worker: Worker | None) -> Iterator[Setting]:
        if self._is_model(worker):
            yield Wording(path=path, instruction=job.instruction)
            if worker:
                yield Staffing(path=path, workers=(worker.name,))

    def _edges(
        self, node: Node, program: Program, offered: Sequence[str], guarded: set[str]
    ) -> dict[str, bool]:
        """A step's optional inputs, and whether it reads each as written."""
        for source in guarded.intersection(offered):
            raise InputError(
                f"The offered step {source!r} rests on an approval or a kept step, so it cannot "
                "be tried. Put it in needs=, or take back the offer."
            )
        workers = [worker_of(job, program) for _, job in jobs_in(node, ())]
        fixed = guarded | named_inputs(node) | set(node.subjects)
        read = node.needs if workers and all(map(self._is_model, workers)) else ()
        return {step: True for step in read if step not in fixed} | dict.fromkeys(offered, False)

    def _is_model(self, worker: Worker | None) -> bool:
        """A chat model, whoever a router picks, anything with a price, or one of the pool."""
        if worker is None or worker.kind == "chat":
            return True
        return worker.kind != "team" and (worker in self.pool or any(worker.price or ()))

    def _stand_ins(self, job: Job, usual: Worker | None) -> tuple[Worker, ...]:
        if usual is None or not self._is_model(usual):
            return ()
        needed = _MEDIA.union(getattr(job, "capabilities", ())) & set(usual.capabilities)
        # A priced function that was not put in the pool may be a search engine, and no writer.
        is_open = usual.kind == "chat" or usual in self.pool
        able = []
        for worker in self.pool:
            if worker.name == usual.name:
                _check_same_model(worker, usual)
            elif is_open or worker.kind == usual.kind:
                takes_job = worker.kind == "chat" if usual.tools else worker.kind != "team"
                able += [worker] if takes_job and needed <= set(worker.capabilities) else []
        return tuple(able)

    def _is_pinned(self, node: Node, program: Program, within: StepPath) -> bool:
        path = (*within, node.id)
        named = any(each[: len(path)] == path for each in (*self.kept, *self.paused))
        workers = [program.workers[name] for name in workers_of(node)]
        if node.kind == "recurse" or node.kind == "subtask":
            workers = program.reachable_workers if node.kind == "recurse" else [*program.pool]
        recurses = node.kind == "recurse" and program.has_approvals
        return named or recurses or program.waits(node) or any(map(_may_wait, workers))


def flow_of(nodes: Mapping[str, Node]) -> "nx.DiGraph[str]":
    """The steps, with an edge from each to those that wait for it."""
    flow: nx.DiGraph[str] = nx.DiGraph()
    flow.add_nodes_from(nodes)
    flow.add_edges_from((parent, step) for step, node in nodes.items() for parent in node.parents)
    return flow


def _last_steps(nodes: Mapping[str, Node]) -> set[str]:
    ends = (step for node in nodes.values() if node.kind == "finish" for step in node.needs)
    return {maker for step in ends for maker in makers(nodes, step)}


def _may_wait(worker: Worker) -> bool:
    """Whether it has an approval at any depth, or code that calls LangGraph's `interrupt`."""
    if worker.kind == "team":
        inner = worker.client.program()
        return bool(inner.has_approvals or any(map(_may_wait, inner.reachable_workers)))
    tools = (getattr(tool, name, None) for tool in worker.tools for name in ("func", "coroutine"))
    functions = filter(inspect.isfunction, (worker.model, *tools))
    interrupts = any("interrupt" in each.__code__.co_names for each in functions)
    return interrupts or bool(worker.approve_tools)


def _check_same_model(offered: Worker, usual: Worker) -> None:
    """A pool file makes its own workers, so one of them may be the graph's under another object."""
    if offered.model is not usual.model and not (
        offered.model_name and offered.model_name == usual.model_name
    ):
        raise InputError(
            f"The graph and workers= each have a worker {usual.name!r}, with different models. "
            "Rename one."
        )
