"""Connections for each event loop and each process.

A client keeps its connections open. They die with the loop that made them, as at the end of
`asyncio.run`, and after a fork two processes would read each other's replies from them.
"""

import asyncio
import inspect
import os
import threading
import weakref
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel

from topoloom.loops import after_fork
from topoloom.workers.providers.clients import changed
from topoloom.workers.providers.table import Provider

Place = tuple[int, asyncio.AbstractEventLoop | None]


@dataclass
class _Uses:
    """Where one client's connections are used, and the models that stand in for it elsewhere."""

    home: Place
    twins: dict[Place, tuple[BaseChatModel, AsyncGenerator[None]]] = field(default_factory=dict)


# By the object that keeps the connections, which several workers may share.
_uses: weakref.WeakKeyDictionary[Any, _Uses] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


@after_fork
def _unlock() -> None:
    global _lock
    _lock = threading.Lock()


async def connected_here(
    provider: Provider, model: BaseChatModel, seconds: float | None
) -> BaseChatModel:
    """The model itself where it is first used, and a twin with its own connections elsewhere."""
    connection = provider.connection and provider.connection(model)
    if connection is None:
        return model
    here = os.getpid(), asyncio.get_running_loop() if provider.is_async else None
    with _lock:
        uses = _uses.setdefault(connection, _Uses(here))
        if uses.home != here and not provider.is_async:
            connection.close()  # this process's copies of the sockets; it opens new ones
            uses.home = here
    if uses.home == here:
        return model
    if here not in uses.twins:
        twin = _twin(provider, model, seconds)
        uses.twins[here] = twin, (keeper := _until_the_loop_ends(provider, twin, uses, here))
        await anext(keeper)
    return uses.twins[here][0]


def _twin(provider: Provider, model: BaseChatModel, seconds: float | None) -> BaseChatModel:
    assert provider.connection is not None
    kind = type(model)
    given = model.model_fields_set & kind.model_fields.keys() - {*provider.connection_fields}
    twin = kind(**{name: getattr(model, name) for name in given})
    # A client that its owner built may lead somewhere that the model's fields do not say.
    ours, theirs = (getattr(provider.connection(m), "base_url", None) for m in (twin, model))
    return changed(twin, provider.one_request(twin, seconds)) if ours == theirs else model


async def _until_the_loop_ends(
    provider: Provider, twin: BaseChatModel, uses: _Uses, here: Place
) -> AsyncGenerator[None]:
    """`asyncio.run` closes each unfinished generator while its loop can still close sockets."""
    assert provider.connection is not None
    try:
        yield
    finally:
        uses.twins.pop(here, None)
        connection = provider.connection(twin)
        is_own = connection not in _uses and not getattr(twin, "http_async_client", None)
        if is_own and here[0] == os.getpid():
            connection = getattr(connection, "aio", connection)  # Gemini's async half
            closing = (getattr(connection, "aclose", None) or connection.close)()
            if inspect.isawaitable(closing):
                await closing
