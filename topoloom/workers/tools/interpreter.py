"""One program's run in Monty. This file is also run as a script, so it imports nothing of ours."""

import atexit
import marshal
import os
import subprocess
import sys
import threading
from functools import cache
from typing import Any, NamedTuple

import pydantic_monty as monty

MAX_PRINTED_BYTES = 2**20

_pool_lock = threading.Lock()
_pool_process: int | None = None


class Program(NamedTuple):
    """With `shown_chars`, its last value comes back as text of at most that length."""

    code: str
    inputs: dict[str, Any]
    max_seconds: float
    max_memory_bytes: int
    shown_chars: int | None = None


class Ran(NamedTuple):
    value: Any
    printed: str
    error: str | None = None


def run(program: Program) -> Ran:
    """Run it, and report what went wrong as its `error`."""
    global _pool_process
    _pool_process = _pool_process or os.getpid()
    return _run_here(program) if _pool_process == os.getpid() else _run_apart(program)


def _run_here(program: Program) -> Ran:
    limits = monty.ResourceLimits(
        max_feed_duration_secs=program.max_seconds, max_memory=program.max_memory_bytes
    )
    printed = monty.CollectString(MAX_PRINTED_BYTES)
    with _pool_lock:
        pool = _pool()
    try:
        # Monty's clock stops during a sleep, so sleeping is made instant.
        with pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session:
            value = session.feed_run(program.code, inputs=program.inputs, print_callback=printed)
            if program.shown_chars is None or value is None:
                return Ran(value, printed.output)
            return _shown(session, value, program.shown_chars, printed.output)
    except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
        return Ran(None, printed.output, error.display())
    except (monty.MontyError, UnicodeError) as error:
        return Ran(None, printed.output, f"The sandbox stopped the code: {error}")


def _shown(session: monty.MontySession, value: Any, length: int, printed: str) -> Ran:
    """Format the value inside the sandbox, since a small value can have an enormous text."""
    try:
        return Ran(session.feed_run("f'{v}'[:n]", inputs={"v": value, "n": length}), printed)
    except monty.MontyRuntimeError:
        return Ran(None, printed, "The last value cannot be shown. Print the part that you need.")


def _run_apart(program: Program) -> Ran:
    """Monty's threads start once in a process, and a forked child has none. A new one has."""
    try:
        command, given = [sys.executable, "-P", __file__], marshal.dumps(tuple(program))
        done = subprocess.run(command, input=given, capture_output=True, check=True)
    except ValueError, subprocess.CalledProcessError:
        why = "After a fork, the sandbox takes and gives only text, numbers and collections."
        return Ran(None, "", why)
    return Ran(*marshal.loads(done.stdout))


@cache
def _pool() -> monty.Monty:
    pool = monty.Monty().__enter__()

    @atexit.register
    def close() -> None:
        if os.getpid() == _pool_process:
            pool.__exit__(None, None, None)

    return pool


if __name__ == "__main__":
    marshal.dump(tuple(run(Program(*marshal.load(sys.stdin.buffer)))), sys.stdout.buffer)
