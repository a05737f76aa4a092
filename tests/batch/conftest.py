import json
import os
import shutil
import uuid

import pytest

from tests.batch import cluster

GRAPH = """
import asyncio, json, os, time
from pathlib import Path
from langchain_core.messages import AIMessage
from topoloom import Graph, Worker

here = Path(__file__).parent

async def reply(request):
    print("noise")
    with (here / "calls").open("a") as calls:
        calls.write(json.dumps([os.getpid(), time.time(), request.prompt]) + "\\n")
    while request.prompt.startswith("second slow") and not (here / "go").exists():
        await asyncio.sleep(0.02)
    usage = dict(input_tokens=0, output_tokens=1, total_tokens=1)
    return AIMessage(request.input.upper() + request.context, usage_metadata=usage)

model = Worker({name!r}, reply, price=(0, 10_000), max_output_tokens=1, rate_limit={rate})
g = Graph("two")
first = g.call("first", model, "first {{input}}")
g.finish(g.call("second", model, "second {{input}}", needs=[first]))
"""


class Project:
    """A folder with a graph of two steps, each a cent. A `slow` task's second waits for `go()`."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "results.jsonl"
        self.graph, self.tasks = folder / "team.py", folder / "tasks.csv"
        self.limit_rate(None)

    def limit_rate(self, rate):
        self.graph.write_text(GRAPH.format(name=uuid.uuid4().hex, rate=rate))

    def ask(self, *questions):
        self.tasks.write_text("\n".join(["question", *questions]))

    def go(self):
        (self.folder / "go").touch()

    def command(self, *more):
        arguments = ["batch", self.tasks, "--graph", f"{self.graph}:g", "--out", self.out, *more]
        return [str(argument) for argument in arguments]

    def calls(self, start=""):
        """The process, time and prompt of each call whose prompt starts so."""
        return [call for call in _lines(self.folder / "calls") if call[2].startswith(start)]

    def answers(self):
        return [result["answer"] for result in _lines(self.out)]


def _lines(path):
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def temporal_address():
    if shutil.which("temporal") is None:
        pytest.skip("Temporal's `temporal` command is not on the PATH")
    with pytest.MonkeyPatch.context() as patch:
        # A developer's own namespace and key are not for this server.
        for variable in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            patch.delenv(variable)
        patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        with cluster.temporal() as address:
            yield address
