"""Running the demo in a terminal."""

from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from topoloom.demo.numerals import read_number
from topoloom.demo.questions import PASSAGE, QUESTIONS
from topoloom.demo.team import embedded_team, lone_reader
from topoloom.demo.workers import READER_MODEL
from topoloom.files import check_writable
from topoloom.nodes import WorkerCall
from topoloom.record import Run
from topoloom.viz.live import follow
from topoloom.workers.local import LocalChatModel


def show(out: Path, console: Console) -> bool:
    """Ask every question, print the comparison, and write the first question's run to `out`.

    Returns:
        Whether the team answered or declined every question, rightly or not.
    """
    check_writable(out / "run.json")
    console.print(Text(PASSAGE, "italic"))
    contestant, baseline = embedded_team(), lone_reader()
    with console.status("Loading the reader and the planner. The first run downloads 1.2 GB."):
        LocalChatModel(model=READER_MODEL).load()
        for planner in getattr(contestant.policy, "workers", ()):
            planner.client.load()

    team, alone = [], []
    for question in QUESTIONS:
        console.print(Text(f"\n{question}", "bold"))
        team.append(follow(contestant.stream(question, context=PASSAGE), console))
        console.print(Text(f"The planner's steps: {' | '.join(_steps(team[-1]))}", "dim"))
        alone.append(baseline.run(question, context=PASSAGE))
    console.print()
    console.print(_comparison(team, alone))

    team[0].save(out / "run.json")
    team[0].draw(out / "run.svg")
    team[0].draw(out / "run.html")
    console.print(Text(f"Wrote run.json, run.svg and run.html in {out}"), soft_wrap=True)
    return all(run.status in ("answered", "unverified") for run in team)


def _steps(run: Run) -> list[str]:
    """What each worker was asked."""
    nodes = (node for turn in run.turns for node in turn.plan.nodes)
    return [node.instruction for node in nodes if isinstance(node, WorkerCall)]


def _comparison(team: list[Run], alone: list[Run]) -> Table:
    table = Table(
        "Question",
        f"{READER_MODEL.partition('/')[2]} alone",
        "Team",
        "Right answer",
        "Graph",
        caption="A trained 135M planner drew each graph just now.",
    )
    for (question, answer), lone, ours in zip(QUESTIONS.items(), alone, team, strict=True):
        table.add_row(
            question, _mark(lone, answer), _mark(ours, answer), answer or "none", ours.topology
        )
    scores = (sum(map(_is_right, runs, QUESTIONS.values(), strict=True)) for runs in (alone, team))
    table.add_section()
    table.add_row("Right", *(f"{score} of {len(QUESTIONS)}" for score in scores))
    return table


def _is_right(run: Run, answer: str | None) -> bool:
    if answer is None:
        return run.status == "unverified"
    return run.status == "answered" and read_number(run.answer) == float(answer)


def _mark(run: Run, answer: str | None) -> Text:
    said = run.answer if run.status == "answered" else f"({run.status})"
    return Text(f"✓ {said}", "green") if _is_right(run, answer) else Text(f"✗ {said}", "red")
