"""What a graph is made of while it is written: its nodes, and the workers, functions and types
that they name."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from pydantic import PydanticUserError, TypeAdapter

from topoloom.engine import Team
from topoloom.engine.program import FixedPlan, Program, by_name
from topoloom.errors import PlanError, suggest
from topoloom.nodes import Condition, Node, Pick, Plan, Step, Terminator, Verifier, WorkNode
from topoloom.nodes.fields import dotted_name
from topoloom.nodes.naming import free_name
from topoloom.nodes.plan import DetailedPlan, Mark
from topoloom.nodes.pruning import Edge, with_edges, without_unread
from topoloom.nodes.steps import make_node, workers_of
from topoloom.nodes.typed import INPUT
from topoloom.nodes.validation import check_name
from topoloom.workers.worker import Model, Worker

WorkerLike = Worker | Model
StepLike = Step | str
Steps = StepLike | Iterable[StepLike]


class Parts(NamedTuple):
    """What a graph is made of.

    Attributes:
        nodes: Its steps, with those that are only offered.
        offers: The edges that it does not have as written, and that `optimize` may add.
        types: Each type as it was given, by name.
    """

    nodes: Mapping[str, Node]
    workers: Mapping[str, Worker]
    offers: tuple[Edge, ...]
    types: Mapping[str, Any]


class Builder(Team):
    """Turns the objects that steps are given into the names that a plan holds."""

    def __init__(self, empty: Program, workers: Iterable[Worker], input: Any) -> None:
        super().__init__(empty)
        self.name = empty.name
        self._nodes: dict[str, Node] = {}
        self._offers: tuple[Edge, ...] = ()
        # In a tuned graph, the policy that picks edges for each question, and those edges.
        self._chooser: FixedPlan | None = None
        self._chosen: tuple[Edge, ...] = ()
        self._is_checked = False
        self._workers = by_name(workers)
        self._pool = dict(self._workers)
        self._functions: dict[str, Callable[[Any], Any]] = {}
        # Each type as it was given, and as it validates.
        self._types: dict[str, Any] = {}
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        if input is not None:
            self._declare(INPUT, input, f"Graph {self.name!r} has input=")

    @property
    def plan(self) -> Plan:
        """The steps so far, as data."""
        offered = [source for source, _ in self._offers]
        nodes = without_unread(self._nodes, offered) if offered else self._nodes
        return Plan(name=self.name, nodes=tuple(nodes.values()))

    def _widest_plan(self) -> Plan:
        return Plan(name=self.name, nodes=tuple(with_edges(self._nodes, self._offers).values()))

    def program(self) -> Program:
        if not self._is_checked:
            plan = self.plan
            program = dataclasses.replace(
                self._program,
                policy=self._chooser or FixedPlan(plan),
                first_plan=None if self._chooser else plan,
                varies=self._chooser is not None,
                workers=dict(self._workers),
                pool=tuple(self._pool.values()),
                functions=dict(self._functions),
                types=dict(self._adapters),
            )
            structure = program.check(plan, complete=True)
            if self._offers:
                program.check(self._widest_plan(), complete=True)
            fixed = None if self._chooser else structure
            self._program, self._is_checked = dataclasses.replace(program, structure=fixed), True
        return self._program

    def parts(self) -> Parts:
        return Parts(self._nodes, self._workers, self._offers, self._types)

    def rebuilt(self, nodes: Mapping[str, Node], workers: Mapping[str, Worker]) -> Self:
        """A copy with other steps, and no offers. Its pool for subtasks stays the same."""
        other = copy.copy(self)
        for name in ("_pool", "_functions", "_types", "_adapters"):
            setattr(other, name, dict(getattr(self, name)))
        other._nodes, other._workers = dict(nodes), dict(workers)
        other._offers, other._is_checked = (), False
        return other

    def choosing(self, chooser: FixedPlan, edges: Iterable[Edge]) -> Self:
        """A copy in which a policy says, for each question, which of these edges are taken."""
        other = self.rebuilt(self._nodes, self._workers)
        other._chooser, other._chosen = chooser, tuple(edges)
        return other

    def detailed_plan(self) -> DetailedPlan:
        """The steps so far, with the child graphs and the tools that a picture shows."""
        workers, used = self._workers.values(), self.plan.by_id
        return DetailedPlan(
            **dict(self._widest_plan()),
            marks={step: Mark(tone="idle") for step in self._nodes if step not in used},
            optional=dict.fromkeys(self._offers, "offered")
            | dict.fromkeys(self._chosen, "per question"),
            graphs={
                w.name: w.model.detailed_plan() for w in workers if isinstance(w.model, Builder)
            },
            tools={w.name: {t.name: t.name in w.approve_tools for t in w.tools} for w in workers},
        )

    def _bind(self, node: Node, given: Mapping[str, Any]) -> None:
        """Take from `given` the types, functions and workers that a saved node names."""
        if isinstance(node, WorkNode) and node.output and node.output in given:
            self._name_type(given[node.output], node.id, node.output)
        tests = node.when.tests() if node.when else ()
        named = [test.value for test in tests if test.test == "where"]
        named += [node.key] if isinstance(node, Terminator) else [getattr(node, "until", None)]
        self._functions |= {name: given[name] for name in named if name in given}
        for name in workers_of(node):
            if name in given and name not in self._workers:
                self._workers[name] = Worker(name, given[name])

    def _add_work(
        self, node_type: type[Node], id: str, instruction: str, options: Mapping[str, Any]
    ) -> Step:
        approve = "before" if options.get("approve") is True else options.get("approve") or None
        named = {"output": self._name_type(options.get("output"), id), "approve": approve}
        return self._add(node_type, id=id, instruction=instruction, **{**options, **named})

    def _add(self, node_type: type[Node], /, **fields: Any) -> Step:
        """Add a step, after a `Pick` for each field that it reads. A mistake adds neither."""
        check_name(step := fields["id"], "step")
        if step in self._nodes:
            raise PlanError(f"There is already a step named {step!r}. Give each its own name.")
        picks: dict[str, Node] = {}

        def name(source: Any) -> Any:
            return self._name_source(source, picks, step) if isinstance(source, Step) else source

        fields |= {key: name(fields[key]) for key in ("of", "over", "redo") if key in fields}
        fields["needs"] = [*map(name, each_of(fields.get("needs", ())))]
        if isinstance(when := fields.get("when"), Condition):
            fields["when"] = self._bound(when, step, name)
        node = make_node(node_type, **fields)
        self._nodes |= picks
        self._nodes[step] = node
        self._is_checked = False
        return Step(step, (), self._adapters)

    def _add_offers(self, sources: list[StepLike], to: StepLike) -> None:
        ids = []
        for step in (*sources, to):
            if getattr(step, "path", ()):
                raise PlanError("offer() takes whole steps. Pick a field out in a step of its own.")
            ids.append(name := str(getattr(step, "id", step)))
            if name not in self._nodes:
                hint = suggest(name, self._nodes)
                raise PlanError(f"offer() got the unknown step {name!r:.80}. {hint}")
        reader = self._nodes[ids.pop()]
        if not ids or not isinstance(reader, WorkNode | Verifier) or reader.kind == "recurse":
            raise PlanError("offer() takes one or more steps, and to= a step with a worker.")
        for source in set(ids).intersection(reader.inputs):
            raise PlanError(f"Step {reader.id!r} already reads {source!r}. Need it, or offer it.")
        edges = [*self._offers, *((source, reader.id) for source in ids)]
        self._offers, self._is_checked = tuple(dict.fromkeys(edges)), False

    def _name_source(self, source: Step, picks: dict[str, Node], reader: str) -> str:
        """The id of a step or, for a field or the input, of the `Pick` that hands it on."""
        if source.id and not source.path:
            return source.id
        name = dotted_name(source.id or "input", source.path)
        while True:
            pick = Pick(id=name, of=source.id or None, path=source.path)
            if name != reader and self._nodes.get(name, picks.get(name, pick)) == pick:
                picks[name] = pick
                return name
            name += "_"

    def _bound(self, when: Condition, step: str, name: Callable[[Step], str]) -> Condition:
        """A condition with names in place of its functions and of the graph's input."""
        if when.parts:
            parts = tuple(self._bound(part, step, name) for part in when.parts)
            return Condition(test=when.test, parts=parts)
        value = self._name_function(when.value, step) if callable(when.value) else when.value
        return Condition(step=name(Step(when.step)), test=when.test, value=value, path=when.path)

    def _name_function(self, function: Callable[[Any], Any], unnamed: str) -> str:
        known = (name for name, other in self._functions.items() if other is function)
        name = next(known, None) or free_name(function, unnamed, self._functions)
        self._functions[name] = function
        return name

    def _name_worker(self, given: WorkerLike, step: str) -> str:
        """The name of a worker. A string is a name already, unless it names a provider's model."""
        if isinstance(given, str) and (given in self._workers or ":" not in given):
            return given
        if isinstance(given, Worker):
            worker = given
        elif known := next((w for w in self._workers.values() if w.model is given), None):
            return known.name
        else:
            name = given if isinstance(given, str) else free_name(given, step, self._workers)
            worker = Worker(name, given)
        if worker.kind == "team" and _contains(worker.client, self):
            raise PlanError(f"Step {step!r} has this graph as its worker. Use recurse() for that.")
        self._workers |= by_name([self._workers.get(worker.name, worker), worker])
        # A function or a graph does its own step's job, and is not offered the subtasks.
        if worker.kind == "chat" or (worker.kind == "runnable" and worker is given):
            self._pool[worker.name] = worker
        return worker.name

    def _name_type(self, kind: Any, step: str, name: str | None = None) -> str | None:
        if kind is None:
            return None
        known = (each for each, other in self._types.items() if other == kind and each != INPUT)
        name = name or next(known, None) or free_name(kind, step, self._types)
        self._declare(name, kind, f"Step {step!r} has output=")
        return name

    def _declare(self, name: str, kind: Any, subject: str) -> None:
        try:
            self._adapters[name], self._types[name] = TypeAdapter(kind), kind
        except PydanticUserError:
            raise PlanError(
                f"{subject}{kind!r:.80}. Give a pydantic model, or a type like list[str]."
            ) from None

    def _type_of(self, source: StepLike | None) -> Any:
        """The type declared for a step's result or, with no step, for the input. None if none."""
        step = Step(source or "") if not isinstance(source, Step) else source
        node = self._nodes.get(step.id)
        if step.path or (step.id and node is None):
            return None
        if node is None:
            return self._types.get(INPUT)
        if isinstance(node, WorkNode):
            kind = self._types.get(node.output) if node.output else None
            return list[kind] if kind and node.over else kind  # type: ignore[valid-type]
        sources = [node.of] if isinstance(node, Verifier) else node.needs
        first, *others = [*map(self._type_of, sources)] or [None]
        return first if all(each == first for each in others) else None


def declared_types(worker: WorkerLike) -> tuple[Any, Any]:
    """The types of the input and the answer of a graph that declares its input. None if unknown."""
    graph = worker.model if isinstance(worker, Worker) else worker
    if not isinstance(graph, Builder) or INPUT not in graph._types:
        return None, None
    end = graph.plan.terminator
    return graph._types[INPUT], graph._type_of(end.id) if end and not end.vote else None


def each_of(steps: Any) -> list[Any]:
    """One step or several, as a list."""
    return [*steps] if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]


def _contains(team: Team, graph: Builder) -> bool:
    workers = team._workers if isinstance(team, Builder) else team.program().workers
    inner = (each.client for each in workers.values() if each.kind == "team")
    return team is graph or any(_contains(each, graph) for each in inner)
