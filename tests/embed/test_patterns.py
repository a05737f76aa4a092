"""The example patterns, and their twins in plain LangGraph, on a scripted model."""

import json
import runpy
from collections import deque
from pathlib import Path

import pytest

from tests.support.fake_openai import Act, tool_call

ROOT = Path(__file__).parents[2]


def says(**fields):
    return Act(json.dumps(fields))


def board(notes, next):
    return says(task="Tidal power", notes=notes, next=next)


def agenda(known, *todo):
    return says(goal="Compare", todo=todo, known=known)


# For each pattern: the replies to prompts that hold these words, in turn, and the last answer.
SCRIPTS = {
    "corrective_rag": (
        {
            "Does this help": [says(relevant=False, facts="")],
            "Reword": [Act("bicycles fare")],
            "Bicycles travel free": [Act("Nothing, before nine.")],
        },
        "Nothing, before nine.",
    ),
    "classifier": (
        {
            "Is it billing": [says(kind="billing", dollars=240)],
            "Settle": [Act(status=400, error="The model is retired.")],
            "call back": [Act("We will call you.")],
        },
        "We will call you.",
    ),
    "supervisor": (
        {
            "Set up": [board("", "researcher")],
            "Find the facts": [Act("Tides are regular."), Act("Dams are dear.")],
            "Write it up": [Act("Regular, but dear.")],
            "Add this": [
                board("Regular.", "researcher"),
                board("Regular. Dear.", "writer"),
                board("Regular, but dear.", "nobody"),
            ],
        },
        "Regular, but dear.",
    ),
    "plan_and_execute": (
        {
            "Plan how": [agenda("", "Look up the Heron", "Look up the Tern")],
            "Do this": [tool_call("seats", ferry="Heron"), tool_call("seats", ferry="Tern")],
            "Update": [agenda("Heron: 120", "Look up the Tern"), agenda("40 more")],
            "0": [Act("120 seats"), Act("80 seats")],
        },
        "40 more",
    ),
    "debate": (
        {
            "Argue for": [Act("Clean air."), Act("Buses can.")],
            "Argue against": [Act("Who delivers?"), Act("Granted.")],
            "Add to": [says(motion="Ban cars", minutes=m) for m in ("Open.", "Conceded.")],
            "settled": [Act("FAIL: not yet"), Act("PASS")],
            "Who won? Conceded.": [Act("The motion.")],
        },
        "The motion.",
    ),
    "map_reduce": (
        {
            "facts: July": [Act(status=400, error="It cannot be read.")],
            "List the facts": [Act("A fact."), Act("A fact.")],
            "Sum up": [Act("Good."), Act("Good.")],
            "Join these": [Act("Two good months.")],
        },
        "Two good months.",
    ),
    "support_chat": (
        {
            "What did": [tool_call("look_up", order="A7")],
            "broken": [tool_call("refund", "call_2", order="A7")],
            "Refunded $40": [Act("Your $40 is on its way.")],
            "40": [Act("It cost $40.")],
        },
        "Your $40 is on its way.",
    ),
}


def play(server, path):
    """Run a pattern as a script. Gives its variables, and the replies that it did not ask for."""
    left = {words: deque(acts) for words, acts in SCRIPTS[path.stem][0].items()}

    def reply(body):
        prompt = body["messages"][-1]["content"]
        return next(acts for words, acts in left.items() if words in prompt and acts).popleft()

    server.default = reply
    return runpy.run_path(str(path), run_name="__main__"), [*filter(None, left.values())]


@pytest.mark.parametrize("folder", ["examples", "benchmarks"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_pattern_runs_as_scripted(openai, capsys, tmp_path, monkeypatch, folder, name):
    monkeypatch.chdir(tmp_path)
    names, unused = play(openai, ROOT / folder / "patterns" / f"{name}.py")
    assert capsys.readouterr().out.splitlines()[-1] == SCRIPTS[name][1] and not unused
    if folder == "examples":
        assert names["run"].status == "answered"
        for source in (names["graph"], names["run"]):
            assert all(step in source.draw().svg for step in names["run"].steps if "." not in step)
            assert source.draw().mermaid and source.draw().html
        is_loop = name in ("supervisor", "plan_and_execute", "debate")
        assert (names["run"].topology == "cyclic") == is_loop


def test_every_pattern_has_a_script():
    assert {path.stem for path in ROOT.glob("examples/patterns/*.py")} == SCRIPTS.keys()
