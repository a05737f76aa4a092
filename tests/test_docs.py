"""Each page's Python and its `topoloom` commands run in order, in one folder and one namespace.

A comment above a block can say `file: NAME` to save it too, or `not run: REASON`. The commands of
a block that is not run must still parse.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

from topoloom.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (file|not run): ([^\n]*) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(arguments):
    command = typer.main.get_command(build_app())
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("topoloom", arguments)


@pytest.mark.models
@pytest.mark.filterwarnings("ignore::topoloom.training.TrainingWarning")
def test_the_code_runs(page, openai, cli):
    names = {"__name__": "__main__"}
    for note, value, language, code in BLOCK.findall(page.read_text()):
        if note == "file":
            Path(value).write_text(code)
        if language == "python" and note != "not run":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^(?:\.venv/bin/)?topoloom (.*)", code, re.MULTILINE):
            if note == "not run":
                parse(shlex.split(line, comments=True))
            else:
                status, _, errors = cli(*shlex.split(line, comments=True))
                assert status == 0, errors


def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
