"""Writes a fixture of the formats that have changed: `python -m tests.formats.make`.

Run it when a format's version goes up, with VERSION raised. It never replaces a fixture.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from langchain_core.messages import AIMessage

from tests.formats import checkpoints
from tests.routing import thinkers
from topoloom import Graph, Worker, rate
from topoloom.policies import ROUTERS
from topoloom.training import evaluate, record, train

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION = 2
# Long enough to be stored once, apart from the entries that hold it.
LONG = "A passage. " * 1_500


def graph(asked):
    """A loop, a fan-out, a recursion, a skipped branch and an approval."""

    def write(request):
        asked.append(request.instruction)
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        return AIMessage(f"{request.input} v{request.attempt}", usage_metadata=usage)

    writer, g = Worker("writer", write, price=(1, 2)), Graph("kept")
    draft = g.call("draft", writer, "Draft")
    check = g.verify("check", lambda request: request.attempt == 2, of=draft)
    parts = g.call("parts", lambda request: ["part"] if request.input == "whole" else [])
    below = g.recurse("below", over=parts)
    mend = g.call("mend", writer, "Mend", when=check.failed)
    g.finish(g.call("join", lambda r: [*r.inputs.values()], needs=[check, below, mend]))
    top = Graph("top")
    top.finish(top.call("send", writer, "Send", needs=top.call("kept", g, "{input}"), approve=True))
    return g, top


def dump(database):
    with closing(sqlite3.connect(database)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def cached_graph(asked):
    writer = graph(asked)[1].program().workers["writer"]
    g = Graph("cached")
    g.finish(g.call("draft", Worker("writer", writer.model, cache_key="1"), "Draft"))
    return g


def chat_graph():
    """Each kind of step that plans gained in version 2."""
    g = Graph("chat", input=list[int])
    draft = g.repeat(
        "draft", lambda r: r.input + len(r.history), start=g.input[0], max_rounds=2, history=True
    )
    other = g.call("other", lambda r: r.item, over=g.input, on_error="skip", when=~draft.passed)
    g.finish(g.either("either", draft, other))
    return g


def routers(folder):
    """A recording with text, and a router of each method with its choices on the held-out rows."""
    recording = record(thinkers.tasks(80), thinkers.pool(), folder / "recording")
    cache = folder / "recording" / "cache.db"
    cache.with_suffix(".sql").write_text(dump(cache))
    for file in cache.parent.glob("cache.db*"):
        file.unlink()
    for method in ROUTERS:
        report = evaluate(train(method, recording, folder / method, encoder="hashing"), recording)
        tasks = [{"calls": task.calls, "limits": task.limits} for task in report.tasks]
        (folder / method / "report.json").write_text(json.dumps({"tasks": tasks}) + "\n")


def indexed_store(folder):
    """A store with its index, a rating and a thread."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "runs.db")
        cached_graph([]).run("q", store=store, run_id="rated", metadata={"customer": "c1"})
        rate(store, "rated", 0.5, "better", by="support")
        chat_graph().run([1], store=store, run_id="turn", thread_id="t")
        (folder / "indexed.sql").write_text(dump(store))


def main():
    folder = FIXTURES / f"v{VERSION}"
    folder.mkdir()
    routers(folder)
    indexed_store(folder)
    (folder / "checkpoints.sql").write_text(checkpoints.dump())
    with tempfile.TemporaryDirectory() as scratch:
        store, cache = Path(scratch, "runs.db"), Path(scratch, "calls.db")
        graph([])[1].run("whole", store=store, run_id="kept", budget_usd=1).save(
            folder / "run.json"
        )
        cached_graph([]).run("q", store=store, run_id="long", context=LONG, cache=cache)
        chat_graph().run([1], store=(threads := Path(scratch, "threads.db")), thread_id="t")
        chat_graph().plan.save(folder / "plan.json")
        (folder / "threads.sql").write_text(dump(threads))
        (folder / "store.sql").write_text(dump(store))
        (folder / "cache.sql").write_text(dump(cache))


if __name__ == "__main__":
    main()
