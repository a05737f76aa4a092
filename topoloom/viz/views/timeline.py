"""The timeline view of a run: where the time went."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from topoloom.nodes import Terminator
from topoloom.record import Call, Run, StepKey, StepResult, Turn
from topoloom.record.topology import critical_path
from topoloom.record.topology_trace import Address, ran
from topoloom.viz import style
from topoloom.viz.formats.axis import Axis
from topoloom.viz.formats.canvas import Canvas
from topoloom.viz.formats.mermaid import GanttTask
from topoloom.viz.style import TONES, calls_of, clip, dotted, duration, run_heading, spend, tone_of
from topoloom.viz.views.traversal import (
    MAX_UNFOLDED_ITEMS,
    by_item,
    by_step,
    decision_address,
    decision_ended,
    nesting_depth,
    shows_decision,
    statuses,
)

MAX_NESTED_ROWS = 120
MAX_LANES = 50
CHART_WIDTH = 560
ROW_HEIGHT = 22
LANE_HEIGHT = 3
INDENT = 12
UNENDED = ("running", "dead")


@dataclass(frozen=True)
class Bar:
    """A span in seconds from the run's start. A wide fan-out's row stacks its bars in lanes."""

    start: float
    end: float
    status: str
    critical: bool
    addresses: tuple[Address, ...]
    lane: int = 0
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Row:
    title: str
    worker: str
    depth: int
    bars: list[Bar]

    @property
    def lanes(self) -> int:
        return 1 + max(bar.lane for bar in self.bars)

    @property
    def critical(self) -> bool:
        return any(bar.critical for bar in self.bars)


def timeline_rows(run: Run, path: Address = ()) -> list[Row]:
    """A row for each decision and each step that ran, with child runs under their steps."""
    critical = {
        (*path, *address[:length])
        for address in critical_path(run)
        for length in range(len(address) + 1)
    }
    builder = _RowBuilder(
        run.started, critical | {path}, len(path), nesting_depth(run, MAX_NESTED_ROWS)
    )
    return list(builder.rows(run, path))


@dataclass(frozen=True)
class _RowBuilder:
    origin: float
    critical: set[Address]
    top: int
    levels: int

    def rows(self, run: Run, path: Address) -> Iterator[Row]:
        depth = len(path) - self.top
        for number, turn in enumerate(run.turns):
            if shows_decision(turn):
                yield self._decision_row(turn, number, path)
            shown = statuses(turn)
            finishes = {node.id for node in turn.plan.nodes if isinstance(node, Terminator)}
            for step, results in by_step(turn).items():
                if step in finishes:
                    continue
                items = by_item(filter(ran, results))
                if len(items) > MAX_UNFOLDED_ITEMS:
                    bars = self._lanes(list(items.values()), path, shown)
                    yield Row(f"{clip(step, 32)} ×{len(items):,}", _worker(results), depth, bars)
                    continue
                for item, attempts in items.items():
                    title = clip(step, 40) + ("" if item is None else f"[{item}]")
                    bars = [self._bar([result], path, shown[result.key]) for result in attempts]
                    yield Row(title, _worker(attempts), depth, bars)
                    for result in attempts:
                        if result.child and depth < self.levels:
                            yield from self.rows(result.child, (*path, result.key))

    def _decision_row(self, turn: Turn, number: int, path: Address) -> Row:
        ended = decision_ended(turn)
        address = decision_address(path, number)
        span, critical = self._span(turn.started, ended), path in self.critical
        bar = Bar(*span, "decision", critical, (address,), calls=turn.calls)
        planner = clip(turn.calls[-1].worker, 24) if turn.calls else ""
        return Row(f"decide, turn {number + 1}", planner, len(path) - self.top, [bar])

    def _lanes(
        self, items: list[list[StepResult]], path: Address, shown: dict[StepKey, str]
    ) -> list[Bar]:
        """With too many items for a lane each, neighbours share one, if they ended alike."""
        alike: dict[str, list[list[StepResult]]] = defaultdict(list)
        for attempts in items:
            alike[shown[attempts[-1].key]].append(attempts)
        lanes = [
            some[start : start + share]
            for some in alike.values()
            for share in [ceil(len(some) / MAX_LANES)]
            for start in range(0, len(some), share)
        ]
        together: dict[tuple[int, int, str], list[StepResult]] = defaultdict(list)
        for lane, members in enumerate(lanes):
            for result in (result for attempts in members for result in attempts):
                together[lane, result.key.attempt, shown[result.key]].append(result)
        return [self._bar(own, path, status, lane) for (lane, _, status), own in together.items()]

    def _bar(self, results: list[StepResult], path: Address, status: str, lane: int = 0) -> Bar:
        addresses = tuple((*path, result.key) for result in results)
        span = self._span(min(r.started for r in results), max(r.ended for r in results))
        critical = not self.critical.isdisjoint(addresses)
        return Bar(*span, status, critical, addresses, lane, tuple(calls_of(results)))

    def _span(self, started: float, ended: float) -> tuple[float, float]:
        start = max(0.0, started - self.origin)
        return start, max(start, ended - self.origin)


def _worker(results: list[StepResult]) -> str:
    workers = dict.fromkeys(r.worker for r in results if r.worker and r.worker != r.step)
    return clip(", ".join(workers), 24)


def timeline_canvas(run: Run, rows: list[Row]) -> Canvas:
    canvas = Canvas()
    facts = (duration(run.seconds) * bool(run.ended), "solid bars are the critical path")
    top = canvas.heading(run_heading(run, *facts)) + 14
    names = max((INDENT * r.depth + style.text_width(r.title, 12.5) for r in rows), default=0) + 14
    left = names + max((style.text_width(row.worker, 10) for row in rows), default=0) + 14
    heights = [max(ROW_HEIGHT, row.lanes * LANE_HEIGHT + 8) for row in rows]
    length = max((bar.end for row in rows for bar in row.bars), default=0.0) or 1.0
    time = Axis.exact(0, length, left, left + CHART_WIDTH, 8)

    for tick in time.ticks:
        x = time.position(tick)
        canvas.grid_line((x, top), (x, top + sum(heights) + 4))
        canvas.caption(x, top - 8, duration(tick) if tick else "0", "center")
    y = top + 4
    for row, height in zip(rows, heights, strict=True):
        middle = y + height / 2
        canvas.text(INDENT * row.depth, middle, row.title, 11, bold=row.critical)
        if row.worker:
            canvas.text(names, middle, row.worker, 10, style.MUTED)
        thickness = (height - 8) / row.lanes
        for bar in row.bars:
            tone = TONES["plain" if bar.status == "decision" else tone_of(bar.status)]
            mark = canvas.box(
                time.position(bar.start),
                y + 4 + bar.lane * thickness,
                max(2.0, time.position(bar.end) - time.position(bar.start)),
                thickness,
                tone.stroke if bar.critical else tone.fill,
                tone.stroke,
                penwidth="0.8" if row.lanes == 1 else "0.4",
            )
            canvas.addresses[mark] = bar.addresses
            canvas.tooltips[mark] = dotted(row.title, bar.status, duration(bar.end - bar.start))
        end = time.position(max(bar.end for bar in row.bars))
        canvas.caption(end + 8, middle, _summary(row))
        y += height
    return canvas


def _summary(row: Row) -> str:
    cost = spend(call for bar in row.bars for call in bar.calls)
    if row.lanes > 1:
        time = duration(max(bar.end for bar in row.bars) - min(bar.start for bar in row.bars))
        trouble = dict.fromkeys(bar.status for bar in row.bars if bar.status != "done")
        return dotted(time, cost, *(f"some {status}" for status in trouble))
    status = row.bars[-1].status
    return dotted(
        duration(sum(bar.end - bar.start for bar in row.bars)) * (status not in UNENDED),
        cost,
        f"{len(row.bars)} tries" if len(row.bars) > 1 else "",
        status if status not in ("done", "decision") else "",
    )


def gantt_tasks(rows: list[Row]) -> Iterator[GanttTask]:
    """A task for each bar. Mermaid has no lanes, so a wide fan-out is one task."""
    for row in rows:
        if row.lanes > 1:
            start, end = min(bar.start for bar in row.bars), max(bar.end for bar in row.bars)
            yield GanttTask(row.title, row.depth, start, end, row.critical)
            continue
        for bar in row.bars:
            title = dotted(row.title, bar.status)
            yield GanttTask(title, row.depth, bar.start, bar.end, bar.critical)
