"""A worker's rate and concurrency limits, which hold across runs, threads and event loops."""

import asyncio
import concurrent.futures
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from asyncio_throttle.throttler import Throttler

from topoloom.loops import after_fork, background_loop


class Limiter:
    """Spaces requests evenly, and bounds how many are in flight. All waits are first in, first out.

    Its state is touched only on one process-wide loop, as asyncio's primitives require.
    """

    def __init__(self, rate_limit: float | None = None, max_concurrency: int | None = None) -> None:
        self._rate_limit, self._max_concurrency = rate_limit, max_concurrency
        self._slots: asyncio.Semaphore | None = None
        self._throttler: Throttler | None = None
        if rate_limit or max_concurrency:
            self._start_afresh()
            _limiters.add(self)

    def _start_afresh(self) -> None:
        if self._max_concurrency:
            self._slots = asyncio.Semaphore(self._max_concurrency)
        if self._rate_limit:
            gap = 1 / self._rate_limit
            self._throttler = Throttler(1, period=gap, retry_interval=min(gap / 20, 0.01))
        # Each waiter polls the throttler, so only the one at the front is let near it.
        self._front = asyncio.Lock()

    def slot(self) -> AbstractAsyncContextManager[None]:
        """Hold one of the places for requests in flight."""
        return nullcontext() if self._slots is None else self._held()

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        release = await self.take()
        try:
            yield
        finally:
            release()

    async def take(self) -> Callable[[], object]:
        """Take a place, and return what frees it. Any thread may call that."""
        granted: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def hold() -> None:
            async with self._slots or nullcontext():
                if granted.set_running_or_notify_cancel():
                    granted.set_result(None)
                    await asyncio.Event().wait()

        # Cancelling the holder frees the place, whether or not it had been granted yet.
        holder = asyncio.run_coroutine_threadsafe(hold(), background_loop("limits"))
        try:
            await asyncio.wrap_future(granted)
        except BaseException:
            holder.cancel()
            raise
        return holder.cancel

    async def wait_turn(self) -> None:
        """Return when the next request may be sent."""
        if (throttler := self._throttler) is None:
            return

        async def pass_through() -> None:
            async with self._front, throttler:
                pass

        loop = background_loop("limits")
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(pass_through(), loop))


_limiters: weakref.WeakSet[Limiter] = weakref.WeakSet()


@after_fork
def _free_every_place() -> None:
    for limiter in _limiters:
        limiter._start_afresh()
