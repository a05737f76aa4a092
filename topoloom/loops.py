"""How sync callers reach code that is written once, async, and how it runs theirs."""

import asyncio
import concurrent.futures
import contextvars
import functools
import itertools
import os
import queue
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import Future
from contextlib import aclosing, contextmanager, suppress
from typing import Any

# Threads start only when needed. The standard pool, sized by cores, would make waits take turns.
MAX_THREADS = 1_024
_STARTED_TOGETHER = 32


def after_fork(reset: Callable[[], None]) -> Callable[[], None]:
    """Have `reset` called in each forked child, which has its parent's objects and no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    return reset


class _Threads(concurrent.futures.ThreadPoolExecutor):
    """A pool of daemon threads. With the standard one, a function that hangs stops the exit."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started = itertools.count()

    def submit[T](self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self._jobs.put(job)
        if not self._idle.acquire(blocking=False) and next(self._started) < MAX_THREADS:
            threading.Thread(target=self._serve, name="topoloom", daemon=True).start()
        return future

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.release()


class OwnThread:
    """Does work in order, on one thread that is waited for at exit. A forked child gets another."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._by_process: dict[int, concurrent.futures.ThreadPoolExecutor] = {}

    def submit[T](self, work: Callable[..., T], *args: Any) -> Future[T]:
        if (pid := os.getpid()) not in self._by_process:
            self._by_process.setdefault(pid, concurrent.futures.ThreadPoolExecutor(1, self._name))
        return self._by_process[pid].submit(work, *args)


_loops: dict[str, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
_threads = _Threads()


@after_fork
def _forget_threads() -> None:
    global _starting, _threads
    _loops.clear()
    _starting, _threads = threading.Lock(), _Threads()


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """A process-wide event loop on a thread of its own."""
    with _starting:
        if name not in _loops:
            loop = _loops[name] = asyncio.new_event_loop()
            loop.set_default_executor(_threads)
            run = functools.partial(_run_forever, loop)
            threading.Thread(target=run, name=f"topoloom-{name}", daemon=True).start()
        return _loops[name]


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    # A task that raises one of these stops its loop. Whoever awaits the task still gets it.
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def loop_for(thread: threading.Thread) -> asyncio.AbstractEventLoop:
    """The loop that works while `thread` waits. A loop's own thread gets the next one."""
    name = thread.name.removeprefix("topoloom-")
    return background_loop(f"{name}+" if name.startswith("runs") else "runs")


@contextmanager
def _in_background[T](
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None
) -> Iterator[Future[T]]:
    """Start `work`. Leaving the block early, as Ctrl-C does, cancels it and lets it clean up."""
    # A lasting loop, so that HTTP clients can keep their connections from one run to the next.
    loop = loop or loop_for(threading.current_thread())
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def report() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(error)

    def start() -> None:
        tasks.append(loop.create_task(report()))

    loop.call_soon_threadsafe(start)
    try:
        yield outcome
    finally:
        if not outcome.done():
            # Scheduled twice over, so that the task has begun by the time it is cancelled.
            loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
            concurrent.futures.wait([outcome])


def run_sync[T](work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Wait for a coroutine, from any thread, and also from inside a running event loop."""
    with _in_background(work, loop) as outcome:
        return outcome.result()


def iterate_sync[T](source: AsyncIterator[T]) -> Generator[T]:
    """Iterate over an async generator from sync code. Stopping early closes it."""
    items: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()

    async def pump() -> None:
        try:
            async with aclosing(source):  # type: ignore[type-var]
                async for item in source:
                    items.put((item,))
        finally:
            items.put(None)

    with _in_background(pump()) as outcome:
        while wrapped := items.get():
            yield wrapped[0]
        outcome.result()


async def in_thread[T](
    function: Callable[..., T], *args: Any, then: Callable[[], object] | None = None
) -> T:
    """Like `asyncio.to_thread`, on a pool wide enough for many blocking calls at once.

    Args:
        then: Called once the thread is done, which may be long after the caller was cancelled.
    """

    def call() -> T:
        try:
            return function(*args)
        except BaseException as error:
            # An asyncio future cannot carry a StopIteration, and would never finish.
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                raise
            raise _as_failure(error) from error

    future: Future[T] = _threads.submit(contextvars.copy_context().run, call)
    if then:
        future.add_done_callback(lambda _: then())
    return await asyncio.wrap_future(future)


async def contained[T](work: Awaitable[T]) -> T:
    """Await a user's code. If it exits, or cancels itself, that is an ordinary failure."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task, on_main = (
            asyncio.current_task(),
            threading.current_thread() is threading.main_thread(),
        )
        if (task and task.cancelling()) or (isinstance(error, KeyboardInterrupt) and on_main):
            raise
        raise _as_failure(error) from error


def _as_failure(error: BaseException) -> RuntimeError:
    return RuntimeError(f"the function raised {error!r}")


async def gather[T](
    work: Iterable[Awaitable[T]], pause: Callable[[], Awaitable[None]] | None = None
) -> list[T]:
    """Like `asyncio.gather`, but nothing is left running when it raises.

    Args:
        pause: Awaited after every few starts, so that quick work ends before more begins. With
            thousands of tasks waiting at once, half of the time goes to the garbage collector.
    """
    tasks: list[asyncio.Task[T]] = []
    try:
        for each in work:
            tasks.append(asyncio.ensure_future(each))
            if pause and len(tasks) % _STARTED_TOGETHER == 0:
                await pause()
        return list(await asyncio.gather(*tasks))
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)
        raise
