"""A team for the studio's tests. What it does depends on the first word of its input."""

import threading

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.types import interrupt

from topoloom import Graph, Worker


class Halting(BaseChatModel):
    """It streams two words, and the third once it is released."""

    release: threading.Event

    @property
    def _llm_type(self):
        return "halting"

    def _generate(self, *args, **kwargs):
        raise AssertionError("It was not asked to stream.")

    def _stream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("Dear customer, "))
        self.release.wait(120)
        usage = {"input_tokens": 40, "output_tokens": 10, "total_tokens": 50}
        yield ChatGenerationChunk(message=AIMessageChunk("hello.", usage_metadata=usage))


def desk(agent, release, ran):
    def refund(amount: str) -> str:
        """Pay it back."""
        return f"refunded {amount}"

    def triage(request):
        ran.append("triage")
        return request.input.split()[0]

    def sign(request):
        ran.append("sign")
        return f"{request.inputs['reply']} #{ran.count('sign')}"

    g = Graph("desk")
    kind = g.call("triage", triage)
    writer = Worker("writer", Halting(release=release), price=(0, 1_000), max_output_tokens=100)
    work = {
        "stream": (writer, "Answer {input}", None),
        "prompt": (lambda request: request.prompt.upper(), "Answer {input}", "before"),
        "result": (lambda request: "A curt reply.", "", "after"),
        "tool": (agent(tools=[refund], approve_tools=["refund"]), "{input}", None),
        "ask": (lambda request: interrupt("Which order?"), "", None),
        "fail": (lambda request: 1 / 0, "", None),
        "quick": (lambda request: "Done.", "", None),
    }
    steps = [
        g.call(name, worker, text, approve=approve, when=kind.equals(name))
        for name, (worker, text, approve) in work.items()
    ]
    g.finish(g.call("sign", sign, needs=g.either("reply", *steps)))
    return g
