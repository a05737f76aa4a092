"""Journals in a LangGraph checkpointer, as writes pending on one empty checkpoint."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from topoloom.loops import in_thread

Saver = BaseCheckpointSaver[Any]


class AsyncSaver(BaseCheckpointSaver[Any]):
    """Any checkpointer with async methods. Those that have none, like SqliteSaver, use a thread."""

    def __init__(self, saver: Saver) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver

    async def _either(self, method: str, *args: Any) -> Any:
        try:
            return await getattr(self._saver, f"a{method}")(*args)
        except NotImplementedError:
            return await in_thread(getattr(self._saver, method), *args)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found: CheckpointTuple | None = await self._either("get_tuple", config)
        return found

    async def aput(self, *args: Any) -> RunnableConfig:
        saved: RunnableConfig = await self._either("put", *args)
        return saved

    async def aput_writes(
        self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        await self._either("put_writes", config, writes, task_id, task_path)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[Any]:
        for found in await in_thread(lambda: list(self._saver.list(config, **filters))):
            yield found

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)


class CheckpointStore:
    """A run's id is its thread id. The entries sit in a namespace of their own in that thread."""

    def __init__(self, saver: Saver, namespace: str = "topoloom") -> None:
        self._saver, self._namespace = AsyncSaver(saver), namespace
        self._anchors: dict[str, RunnableConfig] = {}
        self._order = itertools.count(time.time_ns())
        self._writing = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def lease(self, run_id: str) -> AbstractAsyncContextManager[None]:
        """A checkpointer has no way to keep a second process out."""
        return nullcontext()

    async def read(self, run_id: str) -> list[str]:
        self._loop = asyncio.get_running_loop()
        found = await self._saver.aget_tuple(self._place(run_id))
        if found is None:
            return []
        self._anchors[run_id] = found.config
        writes = sorted(found.pending_writes or ())
        # Later entries must sort after these, even if this machine's clock is behind.
        self._order = itertools.count(max([next(self._order), *(int(w[0]) + 1 for w in writes)]))
        return [line for _, _, line in writes]

    async def append(self, run_id: str, line: str) -> None:
        # An async checkpointer belongs to one loop, and a nested run may be writing from another.
        self._loop = self._loop or asyncio.get_running_loop()
        write = asyncio.run_coroutine_threadsafe(self._write(run_id, line), self._loop)
        await asyncio.shield(asyncio.wrap_future(write))

    async def run_ids(self) -> list[str]:
        found = [each.config["configurable"] async for each in self._saver.alist(None)]
        ours = [each for each in found if each["checkpoint_ns"] == self._namespace]
        return [each["thread_id"] for each in sorted(ours, key=lambda each: each["checkpoint_id"])]

    async def _write(self, run_id: str, line: str) -> None:
        async with self._writing:
            if run_id not in self._anchors:
                self._anchors[run_id] = await self._saver.aput(
                    self._place(run_id), empty_checkpoint(), {"source": "input", "step": -1}, {}
                )
            place = f"{next(self._order):024d}"
            await self._saver.aput_writes(self._anchors[run_id], [("entry", line)], place)

    def _place(self, run_id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": run_id, "checkpoint_ns": self._namespace}}
