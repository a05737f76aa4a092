"""Mermaid text, parsed and drawn by Mermaid itself."""

from pathlib import Path

import pytest

from tests.viz import samples
from topoloom import Run
from topoloom.viz import draw
from topoloom.viz.scene import VIEWS

MERMAID = Path(__file__).parent / "node_modules/mermaid/dist/mermaid.min.js"

pytestmark = pytest.mark.skipif(
    not MERMAID.exists(), reason="Needs: npm install --prefix tests/viz --no-package-lock"
)

SHOWN = """async (text) => {
  document.body.innerHTML = (await mermaid.render("picture", text)).svg;
  const walker = document.createTreeWalker(document.querySelector("svg"), NodeFilter.SHOW_TEXT);
  const shown = [];
  while (walker.nextNode()) shown.push(walker.currentNode.data.trim());
  return shown;
}"""


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    page.add_script_tag(path=MERMAID)
    return page


def parses(page, text):
    return bool(page.evaluate("text => mermaid.parse(text, {suppressErrors: true})", text))


def test_every_view_parses(page):
    runs = [
        samples.loop().run("x"),
        samples.recursion().run([1, 2, 3, 4]),
        samples.routed("a", "b", "a"),
        samples.fan_out(20, failing=[3]).run("x"),
        Run(),
    ]
    assert not parses(page, "flowchart TD\n  a[[ --> b")
    assert parses(page, draw(samples.loop().plan).mermaid)
    for source in [*runs, runs]:
        for view in VIEWS:
            assert parses(page, text := draw(source, view=view).mermaid), text


def test_awkward_text_is_shown_literally(page):
    run = samples.awkward().run("x")
    # Mermaid wraps a label wherever it must, so spaces are left out of the comparison.
    shown = "".join(page.evaluate(SHOWN, run.draw().mermaid)).replace(" ", "")
    assert [text for text in samples.AWKWARD if text.replace(" ", "") not in shown] == []
    tasks = page.evaluate(SHOWN, run.draw(view="timeline").mermaid)
    assert {f"▸ {text} · done" for text in samples.AWKWARD} <= set(tasks)
