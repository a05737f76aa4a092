"""The cache: replies by the content of their requests, so that none is paid for twice.

Equal requests within one run are separate samples, as when three voters are asked the same thing.
So a run takes each cached reply at most once, and pays for more when it has taken them all.
"""

import asyncio
import concurrent.futures
import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from topoloom.engine.calls.bill import new_call_id
from topoloom.engine.stores.cache import CachedReply, CacheStore
from topoloom.nodes import as_json
from topoloom.nodes.base import by_identity, digest
from topoloom.record import Call, Verdict
from topoloom.workers import Request, Worker
from topoloom.workers.identity import code_identity

# The replies that runs in this process are waiting for, so that another run can wait with them.
_in_flight: dict[tuple[Any, ...], concurrent.futures.Future[CachedReply | None]] = {}


def request_digest(request: Request) -> str:
    """All that a model is sent. The cache, a resume and a fork all know a request by this."""
    tools = [*map(convert_to_openai_tool, request.tools)]
    settings = code_identity(sorted(request.settings.items())) if request.settings else None
    return digest([*map(_content, request.messages)], tools, settings)


def _content(message: BaseMessage) -> list[Any]:
    used = getattr(message, "tool_calls", None), getattr(message, "tool_call_id", None)
    return [message.type, message.name, message.content, *used]


def dump_reply(reply: Any) -> dict[str, Any]:
    """A worker's reply as JSON-shaped data.

    Raises:
        ValueError: It is a function's value that has no JSON form.
    """
    if isinstance(reply, AIMessage):
        return {"message": dump_message(reply)}
    return {"verdict" if isinstance(reply, Verdict) else "value": as_json(reply)}


def load_reply(data: dict[str, Any]) -> Any:
    if "message" in data:
        return AIMessage(**data["message"])
    return Verdict(**data["verdict"]) if "verdict" in data else data["value"]


def dump_message(reply: AIMessage) -> dict[str, Any]:
    kept = ("content", "tool_calls", "invalid_tool_calls", "additional_kwargs", "response_metadata")
    return dict(as_json({name: getattr(reply, name) for name in kept}, fallback=str))


def reuse(paid: Call, worker: Worker) -> Call:
    """The record of a call that is answered with the reply to `paid`."""
    now = time.time()
    free = {"cost_usd": 0.0, "overshoot": False, "started": now, "ended": now}
    marks = {"cached": True, "saved_usd": paid.cost_usd + paid.saved_usd}
    names = {"id": new_call_id(), "worker": worker.name, "source": paid.source or paid.id}
    return paid.model_copy(update=free | marks | names)


class RunCache:
    """The cache as one run, with its child runs, draws on it."""

    def __init__(self, store: CacheStore, earlier: Iterable[Call] = ()) -> None:
        self.store = store
        self._taken = {call.source or call.id for call in earlier}
        self._stock: dict[str, concurrent.futures.Future[dict[str, list[CachedReply]]]] = {}
        self._asked: Counter[tuple[str, str]] = Counter()
        self._misses: Counter[str] = Counter()
        self._digest = by_identity(digest)

    def key(self, worker: Worker, request: Request) -> str | None:
        """None if this worker's replies are not to be cached."""
        if not worker.is_cached:
            return None
        if worker.kind != "function":
            return digest(worker.identity, request_digest(request))
        # A function can read more than the messages.
        shared = [*map(self._digest, (request.input, request.context, *request.inputs.values()))]
        files = [(each.name, each.sha256) for each in request.attachments]
        own = [[*request.inputs], as_json(request.item), request.feedback, request.attempt]
        own += [request.errors] if request.errors else []
        return digest(worker.identity, request_digest(request), shared, files, own)

    async def take_or_pay(
        self,
        key: str,
        asked_by: str,
        pay: Callable[[], Awaitable[tuple[Any, Call]]],
        *,
        anew: bool = False,
    ) -> tuple[Any, Call, bool]:
        """A reply, the call that paid for it, and whether it was cached. `anew` always pays."""
        self._asked[key, asked_by] += 1
        asked_by = f"{asked_by} {self._asked[key, asked_by]}"
        if not anew and (hit := await self._take(key, asked_by)):
            return load_reply(hit.reply), hit.call, True
        self._misses[key] += 1
        place = os.getpid(), id(self.store.database), key, self._misses[key]
        ours: concurrent.futures.Future[CachedReply | None] = concurrent.futures.Future()
        theirs = _in_flight.setdefault(place, ours)
        if theirs is not ours and not anew:
            hit = await asyncio.shield(asyncio.wrap_future(theirs))
            if hit and hit.call.id not in self._taken:
                self._taken.add(hit.call.id)
                return load_reply(hit.reply), hit.call, True
        cached = None
        try:
            reply, call = await pay()
            self._taken.add(call.id)
            with suppress(ValueError):  # a value with no JSON form, which will fail its step
                cached = CachedReply(call=call, asked_by=asked_by, reply=dump_reply(reply))
            if cached:
                await self.store.add(key, cached)
            return reply, call, False
        finally:
            if theirs is ours:
                del _in_flight[place]
                ours.set_result(cached)

    async def _take(self, key: str, asked_by: str) -> CachedReply | None:
        """The newest reply that this same step got, so that later prompts repeat too; or any."""
        if key not in self._stock:
            # Read once, by a task of its own: equal requests wait for it, from any thread.
            loop = asyncio.get_running_loop()
            self._stock[key] = asyncio.run_coroutine_threadsafe(self._read(key), loop)
        stock = await asyncio.shield(asyncio.wrap_future(self._stock[key]))
        while stock:
            asker = asked_by if asked_by in stock else next(iter(stock))
            cached = stock[asker].pop()
            if not stock[asker]:
                del stock[asker]
            if cached.call.id not in self._taken:
                self._taken.add(cached.call.id)
                return cached
        return None

    async def _read(self, key: str) -> dict[str, list[CachedReply]]:
        by_asker = defaultdict(list)
        for cached in await self.store.read(key):
            by_asker[cached.asked_by].append(cached)
        return by_asker
