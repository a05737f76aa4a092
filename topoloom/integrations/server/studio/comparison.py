"""Two runs side by side."""

from typing import NamedTuple

from topoloom.nodes import as_text
from topoloom.record import Run
from topoloom.record.parts import address
from topoloom.viz import style
from topoloom.viz.views.traversal import runs_within, statuses

MAX_ROWS = 1_000
MAX_CHARACTERS = 5_000


class Cell(NamedTuple):
    """One run's side of a row. `step` is an address to link to."""

    text: str = ""
    status: str = ""
    facts: str = ""
    step: str = ""


class Row(NamedTuple):
    name: str
    cells: list[Cell | None]
    differs: bool


def compare(*runs: Run) -> list[Row]:
    """The runs as wholes, and then each attempt at each step that either has."""
    sides = [_cells(run) for run in runs]
    rows = []
    for key in [*dict.fromkeys(key for side in sides for key in side)][:MAX_ROWS]:
        cells = [side.get(key) for side in sides]
        differs = len({cell and (cell.text, cell.status) for cell in cells}) > 1
        shown = [cell and cell._replace(text=_cut(cell.text)) for cell in cells]
        rows.append(Row(key[1], shown, differs))
    return rows


def _cells(run: Run) -> dict[tuple[str, str], Cell]:
    rating = run.rating and f"rated {run.rating.score:g}"
    facts = style.dotted(style.spend(run.calls), run.ended and style.duration(run.seconds), rating)
    outcome = run.error or "" if run.answer is None else run.answer
    cells = {
        ("run", "Input"): Cell(as_text(run.input)),
        ("run", "Outcome"): Cell(as_text(outcome), run.status, facts),
    }
    for path, turn in ((path, turn) for path, each in runs_within(run) for turn in each.turns):
        shown = statuses(turn)
        for result in (each for each in turn.results if each.status != "skipped"):
            step, spent = address((*path, result.key)), style.spend(style.calls_of([result]))
            facts = style.dotted(
                result.worker != result.step and result.worker, spent, "reused" * result.reused
            )
            text = as_text(style.result_text(result))
            cells["step", step] = Cell(text, shown[result.key], facts, step)
    return cells


def _cut(text: str) -> str:
    return text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS)
