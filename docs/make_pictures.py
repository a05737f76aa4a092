"""Make the pictures in docs/images from real runs of flan-t5 and of code.

    python -m docs.make_pictures [NAME ...]

It needs the `learn` extra and, for the screenshot of the studio, Playwright and Chromium.
"""

import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.services import serving
from topoloom import Graph, Request, Run, Verdict, Worker
from topoloom.demo.workers import READING_CUE
from topoloom.integrations.server import create_studio

IMAGES = Path(__file__).parent / "images"

PASSAGE = """\
The Skerry lighthouse was built in 1871 by the Harbour Company, which is based in Bergen. \
Its tower is 38 metres tall. Bergen has 290,000 inhabitants.

The Cape lighthouse was built after a storm sank three ships. It has guided boats since 1904. \
Its tower is 52 metres tall."""

QUESTION = "How many years older is the Skerry lighthouse than the Cape lighthouse?"

DISHES = ["soup", "bread", "fish", "salad", "curry", "rice", "tart", "coffee", "pasta", "stew"]
PRAISE = ["superb", "fresh", "delicious", "unforgettable", "perfect"]
BLAME = ["cold", "bland", "burnt", "stale", "greasy"]
REVIEWS = [f"The {dish} was {word}." for dish in DISHES for word in PRAISE + BLAME]
RATE = "Review: {}\nIs this review positive or negative?"

base = Worker("flan-t5-base", "local:google/flan-t5-base", max_output_tokens=32)
small = Worker("flan-t5-small", "local:google/flan-t5-small", max_output_tokens=32)


def look_up(question: str, text: str) -> str:
    return f"{READING_CUE}\n\n{text}\n\n{question}"


def difference(request: Request) -> int:
    first, second = (int(text.split()[0]) for text in request.inputs.values())
    return second - first


def is_year(request: Request) -> Verdict:
    (text,) = request.inputs.values()
    return Verdict(True) if text.isdigit() else Verdict(False, "In which year?")


python, rule = Worker("python", difference), Worker("rule", is_year)


def age_gap(checked: bool) -> Graph:
    g, sides = Graph("two lighthouses"), []
    for name, text in zip(("Skerry", "Cape"), PASSAGE.split("\n\n"), strict=True):
        step = g.call(
            name, base, look_up(f"When was the {name} lighthouse built? {{feedback}}", text)
        )
        sides.append(g.verify(f"check {name}", rule, of=step) if checked else step)
    g.finish(g.call("subtract", python, needs=sides))
    return g


def recursion() -> Run:
    def split(request: Request) -> list[str]:
        lines = request.input.splitlines()
        return ["\n".join(lines[: len(lines) // 2]), "\n".join(lines[len(lines) // 2 :])]

    g = Graph("rate by halves")
    single = g.call("one line?", lambda request: "\n" not in request.input)
    rate = g.call("rate", base, RATE.format("{input}"), when=single.equals(True))
    halves = g.recurse("half", over=g.call("split", split, when=single.equals(False)))
    g.finish(rate, g.call("join", lambda request: ", ".join(request.inputs["half"]), needs=halves))
    return g.run("The soup was cold.\nThe fish was superb.\nThe tart was perfect.")


def wide() -> Run:
    def tally(request: Request) -> str:
        pairs = list(zip(*request.inputs.values(), strict=True))
        return f"on {sum(one == other for one, other in pairs)} of {len(pairs)}"

    g = Graph("two judges")
    reviews = g.call("reviews", lambda request: REVIEWS)
    ratings = [
        g.call(name, judge, RATE.format("{item}"), over=reviews)
        for name, judge in [("rate", base), ("rate again", small)]
    ]
    g.finish(g.call("tally", tally, needs=ratings))
    return g.run("How often does the small model agree with the larger one?")


def screenshot(store: Path, graph: Graph, place: str, path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with serving(create_studio(store, graph)) as url, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 1280, "height": 560}, device_scale_factor=1.5, color_scheme="dark"
        )
        page.goto(f"{url}/runs/{place}")
        page.wait_for_selector(".selected")
        page.screenshot(path=path)


def retried() -> None:
    graph = age_gap(checked=True)
    with tempfile.TemporaryDirectory() as folder:
        run = graph.run(QUESTION, context=PASSAGE, store=(store := Path(folder, "runs.db")))
        assert (run.answer, run.topology) == (33, "cyclic"), "The docs describe a retry that works."
        screenshot(store, graph, f"{run.id}#step=Cape", IMAGES / "studio.png")
    run.draw(IMAGES / "run.svg")
    run.draw(IMAGES / "run-workers.svg", view="workers")
    run.draw(IMAGES / "run-timeline.svg", view="timeline")


def loop() -> Graph:
    return runpy.run_path(str(IMAGES.parents[1] / "examples/patterns/plan_and_execute.py"))["graph"]


PICTURES = {
    "loop": lambda: loop().draw(IMAGES / "loop.svg"),
    "run": retried,
    "failed": lambda: age_gap(checked=False).run(QUESTION).draw(IMAGES / "failed.svg"),
    "recursion": lambda: recursion().draw(IMAGES / "recursion.svg"),
    "wide": lambda: wide().draw(IMAGES / "wide.svg"),
}


def main(names: list[str]) -> None:
    base.client.load()  # so that the timeline does not show it loading
    for name in names or PICTURES:
        PICTURES[name]()
        print("Drew", name)


if __name__ == "__main__":
    main(sys.argv[1:])
