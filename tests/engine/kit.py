"""Small workers and graphs that the engine's tests share."""

from collections import Counter

from tests.support.fake_openai import Act
from topoloom import Decision, Graph, Plan

# With no charge for input, a call to this worker reserves a dime, and FULL makes it cost one.
DIME = {"price": (0.0, 1_000.0), "max_output_tokens": 100}
FULL = Act("ok", usage=(10, 100))


class Tally(Counter):
    """Makes functions that count how often they ran."""

    def step(self, name, body=None):
        def function(request):
            self[name] += 1
            return body(request) if body else name

        function.__name__ = name
        return function


def say(value):
    return lambda request: value


def joined(request):
    return "+".join(map(str, request.inputs.values()))


def broken(request):
    raise ValueError("it broke")


def one_step(worker, instruction="{input}", **options):
    graph = Graph()
    graph.finish(graph.call("only", worker, instruction, **options))
    return graph


def side_by_side(worker, count):
    graph = Graph()
    steps = [graph.call(f"s{n}", worker, f"part {n}") for n in range(count)]
    graph.finish(graph.call("join", joined, needs=steps))
    return graph


class Scripted:
    """A policy that plays one list of nodes in each turn."""

    def __init__(self, *turns):
        self.turns, self.asked = turns, 0

    async def decide(self, run):
        self.asked += 1
        nodes = self.turns[min(len(run.turns), len(self.turns) - 1)]
        return Decision(plan=Plan(nodes=tuple(nodes)))
