"""A run in the terminal as it goes: a live tree, or plain lines if output is redirected."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from topoloom.errors import InputError
from topoloom.record import Event, Run, StepKey, StepResult
from topoloom.record.topology import address_name
from topoloom.record.topology_trace import Address
from topoloom.viz.style import (
    calls_of,
    clip,
    count,
    dollars,
    dotted,
    duration,
    outcome,
    result_text,
    spend,
    tone_of,
)

MAX_SIBLINGS = 12
TAIL_LENGTH = 60

_MARKS = {
    "good": ("✓", "green"),
    "warn": ("!", "yellow"),
    "bad": ("✗", "red"),
    "live": ("●", "cyan"),
    "idle": ("·", "dim"),
}


def follow(events: Iterable[Event], console: Console | None = None) -> Run:
    """Show the events of `stream` as they come, and return the finished run.

    Args:
        events: One run's events.
        console: Where to write. By default, standard error.
    """
    console = console or Console(stderr=True)
    progress = _Progress()
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(progress, console=console, refresh_per_second=8):
            for event in events:
                progress.note(event)
    else:
        for event in events:
            progress.note(event)
            if line := _plain_line(event):
                console.print(Text(line), soft_wrap=True)
    if progress.run is None:
        raise InputError("The events ended before the run finished. Pass all that stream() yields.")
    return progress.run


@dataclass
class _Branch:
    """A step's latest attempt, or a turn's decision, and the steps under it."""

    name: str
    attempt: int = 1
    result: StepResult | None = None
    tail: str = ""
    planned: int | None = None
    children: dict[StepKey, _Branch] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if self.planned is not None:
            return "done"
        return outcome(self.result) if self.result else "running"


@dataclass
class _Progress:
    root: _Branch = field(default_factory=lambda: _Branch(""))
    cost_usd: float = 0.0
    run: Run | None = None

    def note(self, event: Event) -> None:
        self.cost_usd = event.cost_usd
        if event.kind == "finished":
            self.run = event.run
        if event.key is None or (event.kind == "decided" and not _is_planned(event)):
            return
        branch = self._branch((*event.path, event.key))
        if event.kind == "started":
            branch.attempt, branch.result, branch.children = event.key.attempt, None, {}
        elif event.kind == "settled":
            branch.attempt, branch.result = event.key.attempt, event.result
        elif event.kind == "decided" and event.decision:
            branch.planned = len(event.decision.plan.nodes)
        branch.tail = (branch.tail + event.text)[-TAIL_LENGTH:] if event.kind == "token" else ""

    def _branch(self, address: Address) -> _Branch:
        branch = self.root
        for key in address:
            whole = StepKey(key.turn, key.step)
            name = clip(key.step, 40) or f"turn {key.turn + 1}"
            branch = branch.children.setdefault(whole, _Branch(name))
            if key.item is not None:
                item = whole._replace(item=key.item)
                branch = branch.children.setdefault(item, _Branch(f"[{key.item}]"))
        return branch

    def __rich__(self) -> RenderableType:
        status = self.run.status if self.run else "running"
        facts = _totals(self.run) if self.run else f"{dollars(self.cost_usd)} so far"
        colour = _MARKS[tone_of(status)][1]
        tree = Tree(Text.assemble((status, f"bold {colour}"), "  ", facts), guide_style="dim")
        _add_branches(tree, self.root)
        return tree


def _add_branches(tree: Tree, branch: _Branch) -> None:
    # Rich draws from its own thread, so take a copy that new events cannot change.
    children = list(branch.children.values())
    if len(children) > MAX_SIBLINGS:
        by_interest = sorted(children, key=lambda c: tone_of(c.status) not in ("good", "idle"))
        kept = set(map(id, by_interest[-MAX_SIBLINGS:]))
        tree.add(Text(f"… {len(children) - MAX_SIBLINGS:,} more", "dim"))
        children = [child for child in children if id(child) in kept]
    for child in children:
        subtree = tree.add(_label(child))
        # A finished child run folds away, unless it is small or went wrong.
        nested = any(inner.children for inner in list(child.children.values()))
        if tone_of(child.status) != "good" or not (nested or len(child.children) > MAX_SIBLINGS):
            _add_branches(subtree, child)


def _label(branch: _Branch) -> Text:
    result, status = branch.result, branch.status
    mark, colour = _MARKS[tone_of(status)]
    facts = dotted(
        f"planned {count(branch.planned, 'step')}" if branch.planned is not None else "",
        status if status != "done" else "",
        f"attempt {branch.attempt}" if branch.attempt > 1 else "",
        _facts(result) if result else "",
    )
    text = clip(result_text(result) if result else branch.tail, TAIL_LENGTH)
    parts = [(f"{mark} ", colour), (branch.name, "bold"), (f"  {facts}  ", "dim"), (text, "")]
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _plain_line(event: Event) -> str:
    if event.kind == "finished" and event.run:
        return f"{event.run.status}: {_totals(event.run)}"
    if event.key is None:
        return ""
    spent = f"[{dollars(event.cost_usd)}]"
    key = event.key._replace(step=event.key.step or f"turn {event.key.turn + 1}")
    name = clip(address_name((*event.path, key)), 120)
    if event.kind == "decided" and event.decision and _is_planned(event):
        return f"{spent} {name}: planned {count(len(event.decision.plan.nodes), 'step')}"
    if event.kind == "retry":
        return f"{spent} {name}: retrying ({clip(event.text, 120)})"
    if event.kind == "settled" and (result := event.result):
        attempt = f"attempt {key.attempt}" if key.attempt > 1 else ""
        facts = dotted(
            outcome(result), attempt, _facts(result), clip(result_text(result), TAIL_LENGTH)
        )
        return f"{spent} {name}: {facts}"
    return ""


def _is_planned(event: Event) -> bool:
    """Whether a planner or router made this decision, as opposed to a fixed graph."""
    return bool(event.decision and (event.decision.samples or event.decision.choices))


def _facts(result: StepResult) -> str:
    if not (result.calls or result.child):
        return ""
    worker = clip(result.worker, 28) if result.worker not in (None, result.step) else ""
    time = duration(max(0.0, result.ended - result.started))
    return dotted(worker, time, spend(calls_of([result])))


def _totals(run: Run) -> str:
    return dotted(count(len(run.calls), "call"), duration(run.seconds), dollars(run.cost_usd))
