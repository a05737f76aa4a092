"""A Temporal server and `topoloom` processes, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time

from tests.support.services import free_port


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


@contextlib.contextmanager
def process(*command, **options):
    """A process that does not outlive the block."""
    with subprocess.Popen([str(part) for part in command], **options) as running:
        try:
            yield running
        finally:
            running.kill()


def topoloom(*arguments, **options):
    return process(sys.executable, "-m", "topoloom", *arguments, **options)


@contextlib.contextmanager
def temporal():
    """Start a development server of its own, and give its address."""
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with process(
        *("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port),
        env={**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ):
        wait_until(listening)
        # The port opens before the default namespace is ready.
        ready = ("temporal", "workflow", "count", "--address", f"127.0.0.1:{port}")
        wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
        yield f"127.0.0.1:{port}"
