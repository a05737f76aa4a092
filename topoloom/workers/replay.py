"""Workers that give recorded replies, so that a policy can run through the engine at no cost."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from langchain_core.messages import AIMessage

from topoloom.errors import CallError
from topoloom.nodes import as_text
from topoloom.workers.request import Request
from topoloom.workers.worker import Worker

_MARK = re.compile(r'\n\{"answer": ".*"\}\Z')


class Recorded(NamedTuple):
    """One reply and its usage. With no text, the call fails and is billed, as it was when live."""

    text: str | None
    input_tokens: int
    output_tokens: int


def marked(text: str, answer: str | None) -> str:
    """A reply whose answer is the recorded one, even if we would find another in its text."""
    return f"{text}\n{json.dumps({'answer': answer or ''})}"


def unmarked(reply: str) -> str:
    """A reply as its worker wrote it, whether it is live or replayed."""
    return _MARK.sub("", reply)


def replay_worker(
    name: str, price: tuple[float, float], replies: Mapping[tuple[str, str], Recorded]
) -> Worker:
    """A worker that looks its reply up by the run's input and context, whatever its instruction.

    A reply that is longer than its step's output limit is billed up to the limit, and cut off.
    """

    async def replay(request: Request) -> AIMessage:
        recorded = replies.get((as_text(request.input), request.context))
        if recorded is None:
            raise CallError(f"The recording has no answer of {name!r} to this task. Record it.")
        text, sent, received = recorded
        ending = {"finish_reason": "stop"}
        if (limit := request.max_output_tokens) and received > limit:
            text, received, ending = None, limit, {"finish_reason": "length"}
        usage = {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}
        return AIMessage(text or "", usage_metadata=usage, response_metadata=ending)

    # A budget reserves by the prompt that it sees, and the recorded one may have been longer.
    longest = max([1, *(each.input_tokens + each.output_tokens for each in replies.values())])
    return Worker(name, replay, price=price, max_output_tokens=longest, retries=0)
