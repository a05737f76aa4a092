"""Small graphs and policies of code workers, and ways to read a picture back."""

import asyncio
import re
from xml.etree import ElementTree

from langchain_core.messages import AIMessage

from topoloom import Graph, Orchestrator, Worker
from topoloom.nodes import Plan, Terminator, WorkerCall, literal
from topoloom.record import Choice, Decision, Verdict

SVG = "{http://www.w3.org/2000/svg}"

AWKWARD = [
    '"]; x -> y; //',
    "</script><img src=x onerror=alert(1)>",
    "&amp; &#60; &nbsp; <b>",
    "\\N \\G \\l \\\\ ends in \\",
    "`a` **b** _c_ [d](e) $$f$$",
    "%%{init: {}}%% #35; fa:fa-car",
    "end",
    "direction LR www.a.org snake_case",
    "section a:b; c|d --> {e}",
    "naïve 熱ポンプ 🙂",
    "[bold red]x[/] 1. <!-- y",
]


def paid(name, reply="ok"):
    """A worker that costs exactly one cent a call."""
    usage = {"input_tokens": 40, "output_tokens": 10, "total_tokens": 50}
    return Worker(name, lambda request: AIMessage(reply, usage_metadata=usage), price=(0, 1_000))


def slow(name, seconds):
    async def wait(request):
        await asyncio.sleep(seconds)
        return name

    return Worker(name, wait)


def wired(edges, *, ends, name="wired"):
    """A graph from a mapping of each step to the letters of the steps that it needs."""
    g, worker = Graph(name), paid("w")
    steps = {}
    for step, needs in edges.items():
        steps[step] = g.call(step, worker, "Go", needs=[steps[need] for need in needs])
    g.finish([steps[end] for end in ends])
    return g


def loop(passes_on=2):
    """Notes, then a draft that is sent back until its attempt passes, then a branch."""
    g = Graph("loop")
    writer = Worker("writer", lambda request: f"draft {request.attempt}")
    critic = Worker("critic", lambda r: Verdict(r.attempt >= passes_on, "Be brief."))
    notes = g.call("notes", paid("reader", "three notes"), "Take notes on {input}")
    draft = g.call("draft", writer, "Write it up", needs=[notes])
    check = g.verify("check", critic, of=draft, retries=2)
    publish = g.call("publish", paid("press"), "Publish", needs=[check], when=check.passed)
    shelve = g.call("shelve", paid("clerk"), "Shelve", needs=[check], when=check.failed)
    g.finish([publish, shelve])
    return g


def fan_out(items, failing=()):
    def square(request):
        if request.item in failing:
            raise ValueError(f"cannot square {request.item}")
        return request.item**2

    g = Graph("fan-out")
    numbers = g.call("numbers", lambda request: list(range(items)))
    squares = g.call("square", square, over=numbers)
    g.finish(g.call("total", lambda request: sum(request.inputs["square"]), needs=[squares]))
    return g


def recursion():
    """Adds up a list by halves."""
    g = Graph("halves")
    small = g.call("small", lambda r: len(r.input) <= 2)
    add = g.call("add", lambda r: sum(r.input), when=small.equals(True))
    split = g.call("split", lambda r: [r.input[::2], r.input[1::2]], when=small.equals(False))
    half = g.recurse("half", over=split)
    merge = g.call("merge", lambda r: sum(r.inputs["half"]), needs=[half])
    g.finish([add, merge])
    return g


def awkward():
    """A chain with awkward text in every name, prompt and reply."""
    g, needs = Graph(AWKWARD[1]), []
    for text in AWKWARD:
        worker = Worker(text[:20] + "!", lambda request, text=text: text[:30])
        needs = [g.call(text, worker, literal(text), needs=needs)]
    g.finish(needs)
    return g


class Route:
    """A router that calls the workers in `order`, one a turn, giving each 70%."""

    name = "route"

    def __init__(self, *order):
        self.order = order

    async def decide(self, run):
        turn = len(run.turns)
        if turn == len(self.order):
            return Decision(plan=Plan(nodes=(Terminator(needs=(f"step {turn - 1}",)),)))
        chosen, others = self.order[turn], len(run.workers) - 1
        odds = {w.name: 0.7 if w.name == chosen else 0.3 / others for w in run.workers}
        step = WorkerCall(id=f"step {turn}", worker=chosen, instruction="{input}")
        choice = Choice(chosen=(chosen,), probabilities=odds)
        return Decision(plan=Plan(nodes=(step,)), choices=(choice,))


def routed(*order, **options):
    team = Orchestrator([paid("a"), paid("b"), paid("c")], policy=Route(*order))
    return team.run("question", **options)


def texts(svg):
    return [node.text or "" for node in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def boxes(picture):
    """Each box's lines as Graphviz drew them, by id."""
    groups = ElementTree.fromstring(picture.svg).iter(f"{SVG}g")
    return {
        group.get("id"): [text.text for text in group.iter(f"{SVG}text")]
        for group in groups
        if group.get("class", "").startswith("node")
    }


def lines(picture):
    """Each box's other lines, by its title."""
    return {title: rest for title, *rest in boxes(picture).values()}


def arrows(picture):
    """Each drawn edge's label, by the titles at its ends."""
    titles = {name: found[0] for name, found in boxes(picture).items()}
    groups = ElementTree.fromstring(picture.svg).iter(f"{SVG}g")
    labels = {group.get("id"): group.findtext(f"{SVG}text", "") for group in groups}
    edges = re.findall(r"(n\d+) -> (n\d+) \[.*\bid=(e\d+)", picture.dot)
    return {(titles[source], titles[target]): labels[name] for source, target, name in edges}
