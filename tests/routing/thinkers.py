"""Simulated reasoning models. One thinks for long when it does not know, and one sounds unsure."""

import random
import re

from langchain_core.messages import AIMessage

from topoloom import Worker
from topoloom.training import Task

PRICES = {"deep": (1.0, 12.0), "quick": (0.2, 3.0)}


def tasks(count=400):
    return [Task(id=f"t{n}", question=f"Recall fact {n}", answer=str(7 * n)) for n in range(count)]


def reply(name, question):
    """A reply's text, and its tokens with the thinking."""
    number = int(re.search(r"fact (\d+)", question)[1])
    rng = random.Random(f"{name}{number}")
    right = rng.random() < {"deep": 0.8, "quick": 0.6}[name]
    lost = name == "deep" and not right and rng.random() < 0.8
    tone = "I remember it well." if right or name == "deep" else "Perhaps, but this is a guess."
    tokens = rng.randint(8_000, 12_000) if lost else rng.randint(300, 600)
    return f"{tone} Answer: {7 * number + (0 if right else rng.randint(1, 50))}", tokens


def worker(name):
    def think(request):
        text, tokens = reply(name, request.input)
        usage = {"input_tokens": 20, "output_tokens": tokens, "total_tokens": 20 + tokens}
        return AIMessage(text, usage_metadata=usage)

    return Worker(name, think, price=PRICES[name], max_output_tokens=16_000, cache_key=name)


def pool():
    return [*map(worker, PRICES)]


def served(server, **options):
    """The same workers behind a server, which cuts a reply off at its limit as OpenAI does."""
    from tests.support.fake_openai import Act

    def act(body):
        text, tokens = reply(body["model"], body["messages"][-1]["content"])
        if tokens > (limit := body.get("max_completion_tokens") or body["max_tokens"]):
            return Act("", finish="length", usage=(20, limit))
        return Act(text, usage=(20, tokens))

    server.default, options = act, {"max_output_tokens": 16_000, "base_url": server.url} | options
    return [Worker(name, f"openai:{name}", price=PRICES[name], **options) for name in PRICES]
