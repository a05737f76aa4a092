"""A variant in words, and as a picture of the graph before and after."""

from collections.abc import Iterator, Sequence

from topoloom.evaluation.task_runs import StepPath
from topoloom.graph import Graph
from topoloom.nodes.plan import DetailedPlan, Mark
from topoloom.optimize.report import Change
from topoloom.optimize.settings import (
    Checking,
    Reading,
    Setting,
    Staffing,
    Variant,
    Wording,
    knob_of,
    name_of,
)
from topoloom.optimize.space import Space
from topoloom.optimize.teams import team_name
from topoloom.viz import Picture
from topoloom.viz.style import Heading, clip, dotted
from topoloom.viz.views.plan import plans_diagram


def changes_of(space: Space, variant: Variant, varying: Sequence[Reading] = ()) -> list[Change]:
    """One row for each difference. A network picks the `varying` edges for each question."""
    edited, picked = space.edited(variant), {knob_of(each) for each in varying}
    places = {path: at for at, path in enumerate(space.sites)}
    in_order = sorted(variant, key=lambda each: places[each.path])
    rows = [row for each in in_order if knob_of(each) not in picked for row in _rows(space, each)]
    for each in varying:
        before = _reads(space.written(knob_of(each)))
        after = f"reads {each.source} for some questions"
        rows.append(Change(step=name_of(each.path), what="edge", before=before, after=after))
    runs = "may run" if varying else "runs"
    rows += [_step(path, "runs", "dropped") for path in edited.dropped]
    return rows + [_step(path, "offered", runs) for path in edited.added]


def _step(path: StepPath, before: str, after: str) -> Change:
    return Change(step=name_of(path), what="step", before=before, after=after)


def _rows(space: Space, new: Setting) -> Iterator[Change]:
    step, old = name_of(new.path), space.written(knob_of(new))
    if isinstance(new, Staffing) and isinstance(old, Staffing):
        site = space.sites[new.path]
        if new.workers != old.workers:
            yield Change(
                step=step, what="worker", before=old.workers[0], after=team_name(new.workers)
            )
        if new.limit and site.worker:
            limit = getattr(site.node, "max_output_tokens", None) or site.worker.max_output_tokens
            before, after = (f"{each:,} tokens" for each in (limit, new.limit))
            yield Change(step=step, what="limit", before=before, after=after)
    elif isinstance(new, Wording) and isinstance(old, Wording):
        yield Change(step=step, what="prompt", before=old.instruction, after=new.instruction)
    elif isinstance(new, Checking) and isinstance(old, Checking):
        if new.retries is None:
            yield _step(new.path, "runs", "dropped")
        else:
            yield Change(step=step, what="retries", before=str(old.retries), after=str(new.retries))
    else:
        yield Change(step=step, what="edge", before=_reads(old), after=_reads(new))


def _reads(setting: Setting) -> str:
    assert isinstance(setting, Reading)
    return f"{'reads' if setting.reads else 'does not read'} {setting.source}"


def before_and_after(
    space: Space, variant: Variant, tuned: Graph, heading: Heading, titles: tuple[str, str]
) -> Picture:
    """Both graphs. What goes is marked in the first, and what is new in the second."""
    edited, before, after = (
        space.edited(variant),
        space.graph.detailed_plan(),
        tuned.detailed_plan(),
    )
    unchecked = [s.path for s in variant if isinstance(s, Checking) and s.retries is None]
    for path in (*edited.dropped, *unchecked):
        before = _marked(before, path, Mark(tone="bad", note="dropped"))
    for path in edited.added:
        after = _marked(after, path, Mark(tone="good"))
    for setting in variant:
        if isinstance(setting, Reading):
            if not setting.reads:
                before = _marked(before, setting.path, cut=setting.source)
        elif not isinstance(setting, Staffing):
            after = _marked(after, setting.path, Mark(tone="good"))
    for setting in variant:
        if isinstance(setting, Staffing):
            after = _marked(after, setting.path, _staffing_mark(setting), closed=True)
    plans = dict(zip(titles, (before, after), strict=True))
    return Picture(plans_diagram(heading, plans), "steps")


def _staffing_mark(setting: Staffing) -> Mark:
    names = [clip(name, 28) for name in setting.workers]
    detail = dotted(" + ".join(names[:2]), setting.limit and f"≤{setting.limit:,} tokens")
    return Mark(
        tone="good", detail=detail, note=f"if they differ, {names[2]}" if names[2:] else None
    )


def _marked(
    plan: DetailedPlan,
    path: StepPath,
    mark: Mark | None = None,
    cut: str = "",
    closed: bool = False,
) -> DetailedPlan:
    """The plan with a mark on a step at any depth, or with its edge from `cut` marked as dropped.

    A `closed` step is one box, even if a team does it.
    """
    step, *inner = path
    if (node := plan.by_id.get(step)) is None:
        return plan
    worker, inner = getattr(node, "worker", ""), inner[1:] if node.kind == "repeat" else inner
    if inner and worker in plan.graphs:
        child = _marked(plan.graphs[worker], (*inner,), mark, cut, closed)
        return plan.model_copy(update={"graphs": plan.graphs | {worker: child}})
    if cut:
        return plan.model_copy(update={"optional": plan.optional | {(cut, step): "dropped"}})
    is_judge = node.kind == "repeat" and path[-1] != "round"
    if is_judge:  # its own box already names it
        mark, closed = Mark(tone="good"), False
    graphs = {name: each for name, each in plan.graphs.items() if not closed or name != worker}
    return plan.model_copy(update={"marks": plan.marks | {step: mark}, "graphs": graphs})
