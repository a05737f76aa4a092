"""`topoloom runs`: find, total, rate and delete a store's runs, and reply to approvals."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from topoloom.cli.options import JsonOption
from topoloom.cli.options import StoreArgument as Store
from topoloom.errors import InputError
from topoloom.files import read_text, write_atomically

if TYPE_CHECKING:
    from topoloom.engine.stores.summaries import RunFilter
    from topoloom.record import Reply

RunId = Annotated[str, typer.Argument(help="The run's id.")]
ApprovalId = Annotated[
    str | None, typer.Argument(help="The approval's id. It can be left out if only one waits.")
]
By = Annotated[str, typer.Option(envvar=["LOGNAME", "USER", "USERNAME"], help="Your name.")]
Status = Annotated[list[str] | None, typer.Option(help="Such as failed, paused or dead.")]
Metadata = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A run's metadata.")]
Since = Annotated[str | None, typer.Option(help="Started since: 7d, 12h or 2026-01-31.")]
Before = Annotated[str | None, typer.Option(help="Started before: 30d or 2026-01-31.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Look after stored runs; answer approvals.")
    group.command("list")(list_runs)
    for command in (show, costs, approve, edit, reject, rate, export, delete):
        group.command()(command)
    app.add_typer(group, name="runs")


def list_runs(
    store: Store,
    last: Annotated[int, typer.Option(min=0, help="The newest so many; 0 for all.")] = 50,
    status: Status = None,
    metadata: Metadata = None,
    since: Since = None,
    before: Before = None,
    search: Annotated[str, typer.Option(help="In the id, the input or the answer.")] = "",
    as_json: JsonOption = False,
) -> None:
    """List the runs in a store, oldest first."""
    from topoloom.engine import open_store
    from topoloom.engine.stores.finding import newest
    from topoloom.loops import run_sync

    wanted = _filter(status, metadata, since, before, search)
    runs = run_sync(newest(open_store(store, create=False), wanted, last or None))[::-1]
    if as_json:
        shown = {"id", "name", "status", "started", "metadata", "rating", "reserved_usd"}
        print(json.dumps([r.model_dump(include=shown) | {"cost_usd": r.cost_usd} for r in runs]))
        return
    rows = [
        (
            *(run.id, run.name, run.status, _dollars(run.cost_usd, run.priced)),
            f"{datetime.fromtimestamp(run.started):%F %R}",
        )
        for run in runs
    ]
    _print_table(("id", "name", "status", "cost", "started"), rows)


def costs(
    store: Store,
    by: Annotated[str, typer.Option(help="worker, day, or a key of the metadata.")] = "worker",
    status: Status = None,
    metadata: Metadata = None,
    since: Since = None,
    before: Before = None,
    as_json: JsonOption = False,
) -> None:
    """Add up what runs have spent. Days are in UTC, and calls in flight are left out."""
    from topoloom.engine import open_store
    from topoloom.engine.stores.finding import find, totals
    from topoloom.loops import run_sync

    found = find(open_store(store, create=False), _filter(status, metadata, since, before))
    groups, whole = run_sync(totals(found, by))
    if as_json:
        print(json.dumps({"groups": [each._asdict() for each in groups], "total": whole._asdict()}))
        return
    rows = [
        (t.group, f"{t.runs:,}", f"{t.calls:,}", f"{t.tokens:,}", _dollars(t.cost_usd, t.priced))
        for t in (*groups, whole)
    ]
    _print_table((by, "runs", "calls", "tokens", "cost"), rows)


def rate(
    store: Store,
    run_id: RunId,
    score: Annotated[float, typer.Argument(help="From 0, for wrong, to 1.")],
    answer: Annotated[str | None, typer.Option(help="What it should have said.")] = None,
    by: By = "",
) -> None:
    """Keep your verdict on a run."""
    from topoloom import engine

    engine.rate(store, run_id, score, answer, by=by)
    print("Stored.")


def export(
    store: Store,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .jsonl file of tasks.")],
    status: Status = None,
    metadata: Metadata = None,
    since: Since = None,
    before: Before = None,
) -> None:
    """Write the rated runs as tasks, for `score` and `optimize`."""
    from topoloom.engine import load_run, open_store
    from topoloom.engine.stores.finding import newest
    from topoloom.evaluation.ratings import task_of
    from topoloom.loops import run_sync

    if out.suffix.lower() != ".jsonl":
        raise InputError(f"Tasks are written as JSON lines. End {out} with .jsonl.")
    opened = open_store(store, create=False)
    found = run_sync(newest(opened, _filter(status, metadata, since, before)))
    rated = [run for run in reversed(found) if run.rating is not None]
    lines = [
        json.dumps(task.model_dump(exclude_defaults=True) | {"rating": run.rating}) + "\n"
        for run in rated
        if (task := task_of(load_run(opened, run.id)))
    ]
    if not lines:
        raise InputError("No run has a good rating or a corrected answer. Use `runs rate` first.")
    write_atomically(out, "".join(lines))
    print(f"Wrote {len(lines):,} of {len(rated):,} rated runs to {out}.")
    if len(lines) < len(rated):
        print("The rest have a poor rating and no corrected answer.", file=sys.stderr)


def delete(
    store: Store,
    run_ids: Annotated[list[str] | None, typer.Argument(help="The runs' ids.")] = None,
    status: Status = None,
    metadata: Metadata = None,
    since: Since = None,
    before: Before = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Delete the runs that match every filter, and take their turns out of their threads."""
    from topoloom.engine import open_store
    from topoloom.engine.stores import deleting
    from topoloom.loops import run_sync

    opened, wanted = open_store(store, create=False), _filter(status, metadata, since, before)
    chosen = run_sync(deleting.choose(opened, run_ids or None, wanted))
    if dry_run:
        print(*chosen, f"Would delete {len(chosen):,}.", sep="\n")
        return
    deleted = run_sync(deleting.delete(opened, chosen))
    print(f"Deleted {len(deleted):,}.")
    raise typer.Exit(len(deleted) < len(chosen))


def show(store: Store, run_id: RunId, as_json: JsonOption = False) -> None:
    """Show a run's steps, its answer, and the approvals that it waits for."""
    from topoloom.cli.report import print_outcome
    from topoloom.engine import load_run, open_store
    from topoloom.engine.stores.finding import summary_of
    from topoloom.engine.stores.unfinished import as_it_stands
    from topoloom.loops import run_sync
    from topoloom.viz.style import spend

    run = load_run(opened := open_store(store, create=False), run_id)
    if run.status == "running" and not as_json:
        summary = run_sync(summary_of(opened, run_id))
        run = as_it_stands(run, dead=summary is not None and summary.status == "dead")
    if not as_json:
        rows = [
            (
                result.step + ("" if result.key.item is None else f"[{result.key.item}]"),
                str(result.key.attempt),
                result.status,
                result.worker or "",
                spend(result.calls) if result.status == "running" else f"${result.cost_usd:.4f}",
            )
            for result in run.results
        ]
        _print_table(("step", "attempt", "status", "worker", "cost"), rows)
    print_outcome(run, as_json=as_json)


def approve(store: Store, run_id: RunId, approval_id: ApprovalId = None, by: By = "") -> None:
    """Let a waiting prompt, result, plan or tool call through as it is."""
    from topoloom.record import Reply

    _reply(store, run_id, approval_id, Reply.approve(by=by))


def edit(
    store: Store,
    run_id: RunId,
    approval_id: ApprovalId = None,
    text: Annotated[str | None, typer.Option(help="What to use in its place.")] = None,
    file: Annotated[Path | None, typer.Option(help="The same, from a file.")] = None,
    by: By = "",
) -> None:
    """Replace a waiting prompt, result, plan or tool's arguments, or answer an interrupt."""
    from topoloom.record import Reply

    if (text is None) == (file is None):
        raise InputError("An edit needs its new content. Give either --text or --file.")
    _reply(store, run_id, approval_id, Reply.edit(read_text(file) if file else text, by=by))


def reject(
    store: Store,
    run_id: RunId,
    approval_id: ApprovalId = None,
    reason: Annotated[str, typer.Option(help="Kept in the record.")] = "",
    by: By = "",
) -> None:
    """Refuse a waiting prompt, result, plan or tool call."""
    from topoloom.record import Reply

    _reply(store, run_id, approval_id, Reply.reject(reason, by=by))


def _reply(store: str, run_id: str, approval_id: str | None, answer: "Reply") -> None:
    from topoloom.engine import reply

    reply(store, run_id, answer if approval_id is None else {approval_id: answer})
    print(f"Stored. Run it again with --run-id {run_id} to carry on.")


def _filter(
    status: list[str] | None,
    metadata: list[str] | None,
    since: str | None,
    before: str | None,
    search: str = "",
) -> "RunFilter":
    from topoloom.engine.stores.summaries import RunFilter, read_pairs

    return RunFilter.of(status, read_pairs(metadata or ()), since, before, search)


def _dollars(amount: float, priced: bool) -> str:
    return f"${amount:.4f}" + " plus unpriced calls" * (not priced)


def _print_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    from topoloom.cli.report import plain

    rows = [tuple(" ".join(plain(cell).splitlines()) for cell in row) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
