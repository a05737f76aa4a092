import pytest

from tests.engine.kit import Scripted
from topoloom import Graph, Orchestrator, Terminator, WorkerCall


@pytest.fixture(params=["graph", "orchestrator"])
def team(request, server):
    """Two calls, of which the second gives the answer."""
    model = server.worker(capabilities=["image"], retries=0)
    if request.param == "orchestrator":
        steps = [
            WorkerCall(id="notes", worker="model", instruction="Notes: {input}"),
            WorkerCall(id="final", worker="model", instruction="<{notes}>", needs=["notes"]),
        ]
        return Orchestrator([model], Scripted([*steps, Terminator(needs=["final"])]))
    graph = Graph("pair")
    notes = graph.call("notes", model, "Notes: {input}")
    graph.finish(graph.call("final", model, "<{notes}>", needs=notes))
    return graph
