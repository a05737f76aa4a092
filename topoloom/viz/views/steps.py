"""The steps view of a run: what ran. It has no times, so a rerun gives the same picture."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from topoloom.nodes import Node, Repeat, SelfCall, Terminator
from topoloom.record import Choice, Run, StepKey, StepResult, Turn
from topoloom.record.parts import settled
from topoloom.record.topology_trace import Address, ran, sent_back
from topoloom.viz.diagram import Arrow, Box, Diagram
from topoloom.viz.style import (
    clip,
    count,
    dotted,
    outcome,
    percent,
    run_heading,
)
from topoloom.viz.views.plan import MAX_NESTED_BOXES, NOTE_LENGTH, condition_label, planned_box
from topoloom.viz.views.rounds import add_levels, add_rounds, looping_levels
from topoloom.viz.views.step_boxes import decision_box, result_box, stack_box, tool_boxes
from topoloom.viz.views.traversal import (
    MAX_UNFOLDED_ITEMS,
    by_item,
    by_step,
    nesting_depth,
    shows_decision,
    statuses,
)

MAX_OPTIONS = 4

BoxByItem = dict[int | None, str]
"""A step's boxes, by item. A step that does not fan out has one, under None."""


def run_diagram(run: Run, path: Address = ()) -> Diagram:
    """Draw a run, with its child runs nested for as many levels as stay readable."""
    calls = count(len(settled(run.calls)), "call")
    diagram = Diagram(run_heading(run, run.topology if run.results else "", calls))
    if levels := looping_levels(run, path):
        add_levels(diagram, levels)
    else:
        _DiagramBuilder(diagram, path, nesting_depth(run, MAX_NESTED_BOXES)).add_run(run, None, [])
    diagram.bypass_fields()
    diagram.fold_wide()
    diagram.hide_implied()
    return diagram


@dataclass
class _DiagramBuilder:
    """Adds one run to a diagram. A nested run omits skipped steps, and a finish with no vote.

    Attributes:
        levels: How many more levels of child runs to open.
        usable: Whether each step so far gave a result that others can use.
        entries: For each step, the boxes that arrows point to.
        exits: For each step, the boxes that arrows leave from. They differ from its entries when
            it opens into a child run.
    """

    diagram: Diagram
    path: Address
    levels: int
    nested: bool = False
    usable: dict[str, bool] = field(default_factory=dict)
    statuses: dict[StepKey, str] = field(default_factory=dict)
    entries: dict[str, BoxByItem] = field(default_factory=dict)
    exits: dict[str, dict[int | None, list[str]]] = field(default_factory=dict)

    def add_run(self, run: Run, group: str | None, ends: list[str]) -> list[str]:
        """Add a run that follows the boxes in `ends`, and return the boxes that it ends with."""
        for number, turn in enumerate(run.turns):
            finishing = all(isinstance(node, Terminator) for node in turn.plan.nodes)
            frame = group
            if len(run.turns) > 1 and not finishing and not self.nested:
                frame = self.diagram.add_group(f"turn {number + 1}", group)
            if shows_decision(turn):
                decision = self.diagram.add(
                    replace(decision_box(turn, number, self.path), group=frame)
                )
                self.diagram.arrows += [Arrow(end, decision, "turn") for end in ends]
                ends = [decision]
            ends = self._add_turn(turn, frame, ends) or ends
        return ends

    def _add_turn(self, turn: Turn, group: str | None, before: list[str]) -> list[str]:
        results = by_step(turn)
        self.statuses |= statuses(turn)
        self.usable |= {result.step: result.usable for result in turn.results}
        nodes = {node.id: node for node in turn.plan.nodes if self._shows(node, results[node.id])}
        for step, node in nodes.items():
            self._add_step(node, results[step], group)
        first = [node for node in nodes.values() if not any(p in nodes for p in node.parents)]
        routed = self._add_choices(turn, before, first, group)
        for node in nodes.values():
            for parent in node.parents:
                if parent in self.exits:
                    self._join(parent, node, faint=not any(map(ran, results[node.id])))
        for node in first:
            reads = {box for parent in node.parents for box in self._ends(parent)}
            if node.id not in routed and reads.isdisjoint(before):
                kind = "read" if self.nested and not shows_decision(turn) else "turn"
                targets = dict.fromkeys(self.entries[node.id].values())
                self.diagram.arrows += [Arrow(a, b, kind) for a in before for b in targets]
        self._add_retries(turn)
        self._add_edge_choices(turn, group)
        if (finish := turn.plan.terminator) and finish.id in nodes:
            return self._ends(finish.id)
        read = {parent for node in nodes.values() for parent in node.parents}
        return [box for step in nodes if step not in read for box in self._ends(step)]

    def _add_retries(self, turn: Turn) -> None:
        """An arrow back from each verifier that sent work back, with its last reason."""
        results = {result.key: result for result in turn.results}
        verdicts: dict[tuple[str, str], list[StepResult]] = defaultdict(list)
        for again, cause in sent_back(turn).items():
            verdicts[cause.step, again.step].append(results[cause])
        for (verifier, redo), failed in verdicts.items():
            source, verdict = self.entries[verifier][None], failed[-1].verdict
            label = f"retry ×{len(failed)}"
            note = f"“{clip(verdict.feedback, 26)}”" if verdict and verdict.feedback else ""
            for target in dict.fromkeys(self.entries[redo].values()):
                self.diagram.arrows.append(Arrow(source, target, "retry", label, note=note))

    def _add_edge_choices(self, turn: Turn, group: str | None) -> None:
        """Put its probability on each optional edge. A step that was left out gets a small box."""
        edges, left_out = turn.decision.edges if turn.decision else (), {}
        for edge in edges:
            for step in (edge.source, edge.reader):
                if step not in self.entries and step not in left_out:
                    left_out[step] = [self._add_option(step, Choice(chosen=()), group)]
            sources = left_out.get(edge.source) or self._ends(edge.source)
            readers = left_out.get(edge.reader) or [*self.entries[edge.reader].values()]
            pairs = dict.fromkeys((source, reader) for source in sources for reader in readers)
            plain = [Arrow(*pair, faint=faint) for pair in pairs for faint in (False, True)]
            self.diagram.arrows = [arrow for arrow in self.diagram.arrows if arrow not in plain]
            share, faint = edge.probability, not edge.taken or edge.reader in left_out
            self.diagram.arrows += [
                Arrow(*pair, "weighted", percent(share), share, faint) for pair in pairs
            ]

    def _shows(self, node: Node, results: list[StepResult]) -> bool:
        if not self.nested:
            return True
        if isinstance(node, Terminator):
            return self._votes(node)
        return any(result.status != "skipped" for result in results)

    def _votes(self, node: Node) -> bool:
        if not isinstance(node, Terminator):
            return False
        return node.vote or sum(self.usable.get(step, False) for step in node.needs) > 1

    def _ends(self, step: str) -> list[str]:
        boxes = self.exits.get(step, {}).values()
        return list(dict.fromkeys(box for ends in boxes for box in ends))

    def _join(self, parent: str, node: Node, faint: bool) -> None:
        sources, targets = self.exits[parent], self.entries[node.id]
        if getattr(node, "over", None) == parent and sources.keys() == targets.keys():
            pairs = [(a, targets[item]) for item, ends in sources.items() for a in ends]
        else:
            pairs = [(a, b) for a in self._ends(parent) for b in dict.fromkeys(targets.values())]
        label = condition_label(node, parent)
        for source, target in dict.fromkeys(pairs):
            status = self.diagram.boxes[source].status
            idle = faint or status == "skipped" or (status == "failed" and not label)
            self.diagram.arrows.append(
                Arrow(source, target, "when" if label else "read", label, faint=idle)
            )

    def _add_step(self, node: Node, results: list[StepResult], group: str | None) -> None:
        items = by_item(results)
        entries: BoxByItem = {}
        exits: dict[int | None, list[str]] = {}
        if not items:
            box = replace(planned_box(node), tone="idle", status="not reached", group=group)
            entries[None] = self.diagram.add(replace(box, detail=dotted(box.detail, box.status)))
        elif len(items) <= MAX_UNFOLDED_ITEMS:
            for item, attempts in items.items():
                entries[item], exits[item] = self._add_attempts(node, attempts, group)
        else:
            alike: dict[str, list[int | None]] = defaultdict(list)
            for item, attempts in items.items():
                alike[outcome(attempts[-1])].append(item)
            for numbers in alike.values():
                stack = stack_box(node, [items[item] for item in numbers], self.path)
                entries |= dict.fromkeys(
                    numbers, name := self.diagram.add(replace(stack, group=group))
                )
                used = {(*self.path, each.key): each for item in numbers for each in items[item]}
                self.diagram.add_tools(name, tool_boxes(used))
        self.entries[node.id] = entries
        self.exits[node.id] = {item: exits.get(item, [box]) for item, box in entries.items()}

    def _add_attempts(
        self, node: Node, attempts: list[StepResult], group: str | None
    ) -> tuple[str, list[str]]:
        last = attempts[-1]
        child, choices = last.child, [last.choice] if last.choice else []
        votes, status = self._votes(node), self.statuses[last.key]
        box = replace(
            result_box(node, attempts, self.path, votes=votes, status=status), group=group
        )
        if child and isinstance(node, Repeat):
            frame = self.diagram.add_group(clip(node.worker, 30), group)
            entry = self.diagram.add(replace(box, note="", group=frame))
            return entry, add_rounds(self.diagram, child, (*self.path, last.key), entry)
        used = {(*self.path, result.key): result for result in attempts}
        if child and not isinstance(node, SelfCall) and sum(map(_did_work, child.results)) <= 1:
            # A router that made one call needs no frame, only its probabilities.
            choices = [c for turn in child.turns if turn.decision for c in turn.decision.choices]
            used = {(*self.path, last.key, result.key): result for result in child.results}
        elif child and self.levels:
            title = f"depth {child.depth}" if isinstance(node, SelfCall) else clip(child.name, 30)
            frame = self.diagram.add_group(title, group)
            # This box shows the child's input, since the child's last box shows its result.
            given = clip(child.input, NOTE_LENGTH)
            entry = self.diagram.add(replace(box, note=given, group=frame))
            inner = _DiagramBuilder(
                self.diagram, (*self.path, last.key), self.levels - 1, nested=True
            )
            return entry, inner.add_run(child, frame, [entry])
        elif child:
            inside = sum(_did_work(result) for run in child.walk() for result in run.results)
            box = replace(box, detail=dotted(f"{count(inside, 'step')} inside", box.detail))
        entry = self.diagram.add(box)
        self.diagram.add_tools(entry, tool_boxes(used))
        for choice in choices[:1]:
            for option, share in _options(choice):
                self._add_probability(
                    self._add_option(option, choice, group), entry, option, choice, share
                )
        return entry, [entry]

    def _add_choices(
        self, turn: Turn, before: list[str], first: list[Node], group: str | None
    ) -> set[str]:
        """Draw a router's probabilities as edges, and return the steps that they reach."""
        routed: set[str] = set()
        choices = turn.decision.choices[:MAX_OPTIONS] if turn.decision else ()
        for choice in choices:
            for option, share in _options(choice):
                takers = (n.id for n in first if n.id not in routed and _matches_option(n, option))
                if option in choice.chosen and (step := next(takers, None)):
                    routed.add(step)
                    target = next(iter(self.entries[step].values()))
                elif option not in choice.chosen and len(choices) > 1:
                    continue  # with several choices, the unchosen options would crowd the picture
                else:
                    target = self._add_option(option, choice, group)
                self._add_probability(before[0], target, option, choice, share)
        return routed

    def _add_option(self, option: str, choice: Choice, group: str | None) -> str:
        tone = "plain" if option in choice.chosen else "idle"
        box = Box("option", clip(option, 28), tone=tone, tooltip=option, group=group)
        return self.diagram.add(box)

    def _add_probability(
        self, source: str, target: str, option: str, choice: Choice, share: float
    ) -> None:
        label, faint = percent(share), option not in choice.chosen
        self.diagram.arrows.append(Arrow(source, target, "weighted", label, share, faint))


def _did_work(result: StepResult) -> bool:
    return ran(result) and bool(result.worker or result.child)


def _matches_option(node: Node, option: str) -> bool:
    """Whether a router's option names this step. A repeated step's id ends in a number."""
    return option in (getattr(node, "worker", None), node.id, node.id.rpartition(" ")[0])


def _options(choice: Choice) -> list[tuple[str, float]]:
    """What was chosen and the likeliest of the rest, with their probabilities."""
    odds = [(name, share) for name, share in choice.probabilities.items() if 0 <= share <= 1]
    odds.sort(key=lambda pair: (pair[0] not in choice.chosen, -pair[1]))
    return odds[: max(MAX_OPTIONS, len(choice.chosen))]
