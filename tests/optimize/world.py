"""Simulated chat models and tasks. A task's question is `q7`, and its answer `a7`."""

import random
import re
from collections import Counter
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from topoloom import Graph, Worker
from topoloom.training import Task

# Every request that reached a model, by the model's name.
ASKED = Counter()


class Simulated(BaseChatModel):
    """Replies with `behave(text)`. A word is a token, and a long reply is cut off."""

    model: str
    behave: Callable[[str], str]
    max_tokens: int = 4_096

    @property
    def _llm_type(self):
        return "simulated"

    def _generate(self, messages, *_, **__):
        ASKED[self.model] += 1
        text = "\n".join(message.text for message in messages)
        words = self.behave(text).split(" ")
        sent, wrote = len(text.split()), min(len(words), self.max_tokens)
        message = AIMessage(
            " ".join(words[:wrote]),
            usage_metadata={"input_tokens": sent, "output_tokens": wrote, "total_tokens": 0},
            response_metadata={"finish_reason": "stop" if wrote == len(words) else "length"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, *_, **__):
        return self._generate(messages)


def model(name, behave, price=1, **options):
    options.setdefault("max_output_tokens", 20)
    return Worker(name, Simulated(model=name, behave=behave), price=(price, price), **options)


def number(text):
    return int(re.search(r"\b[qa](\d+)\b", text)[1])


def chance(*parts):
    return random.Random(repr(parts)).random()


def right(text):
    return f"a{number(text)}"


def solver(name, skill, price=1, **options):
    """Right with this probability, and otherwise wrong in a way of its own."""

    def behave(text):
        return right(text) if chance(name, number(text)) < skill else f"no-{name}"

    return model(name, behave, price, **options)


def tasks(count=60, start=0):
    return [Task(id=str(n), question=f"q{n}", answer=f"a{n}") for n in range(start, start + count)]


def one_step(worker, instruction="Solve {input}", **options):
    graph = Graph("one step")
    graph.finish(graph.call("solve", worker, instruction, **options))
    return graph


def optimize(graph, workers=(), count=60, **options):
    return graph.optimize(tasks(count), workers, **{"progress": False, **options})


def rows(result):
    return {(change.step, change.what, change.after) for change in result.changes}
