"""One thread for each loaded model, which gathers waiting requests into batches."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from topoloom.loops import OwnThread
from topoloom.workers.local.loading import Source, loading
from topoloom.workers.local.requests import GenerationRequest

if TYPE_CHECKING:
    from topoloom.workers.local.decoding import Decoder

# Bounds the key-value cache's memory, and how long a new request waits for a batch to end.
MAX_BATCH = 32
# Parallel steps of a graph arrive a few milliseconds apart.
GATHER_SECONDS = 0.01


class Batcher:
    """Takes requests from any thread or event loop. The model loads with the first of them."""

    def __init__(self, load: Callable[[], "Decoder"]) -> None:
        self._load = load
        self._waiting: deque[GenerationRequest] = deque()
        self._thread = OwnThread("topoloom-local")
        self._decoder: Decoder | None = None

    def submit(self, request: GenerationRequest) -> None:
        self._waiting.append(request)
        self._thread.submit(self._answer_waiting)

    def load(self) -> None:
        """Load the model now, and wait for it."""
        self._thread.submit(self._loaded).result()

    def _answer_waiting(self) -> None:
        if not self._waiting:
            return
        try:
            decoder = self._loaded()
        except Exception as error:
            while self._waiting:
                self._waiting.popleft().report(error)
            return
        if len(self._waiting) < MAX_BATCH:
            time.sleep(GATHER_SECONDS)
        requests = [self._waiting.popleft() for _ in range(min(len(self._waiting), MAX_BATCH))]
        decoder.answer([request for request in requests if not request.cancelled.is_set()])

    def _loaded(self) -> "Decoder":
        if self._decoder is None:
            self._decoder = self._load()
        return self._decoder


def _load_decoder(source: Source) -> "Decoder":
    adapter = f" with the adapter {source.adapter!r}" if source.adapter else ""
    with loading(f"{source.model!r}{adapter}"):
        from topoloom.workers.local.decoding import Decoder
        from topoloom.workers.local.weights import load_weights

        return Decoder(load_weights(source))


_batchers: dict[Source, tuple[list[int], Batcher]] = {}
_lock = threading.Lock()


def batcher_for(source: Source) -> Batcher:
    """The process's batcher for these weights, or a new one if a trainer has saved over them."""
    folders = [Path(name) for name in (source.model, source.adapter) if name]
    saved = sorted(
        file.stat().st_mtime_ns for folder in folders for file in folder.glob("*.safetensors")
    )
    with _lock:
        if source not in _batchers or _batchers[source][0] != saved:
            _batchers[source] = saved, Batcher(partial(_load_decoder, source))
        return _batchers[source][1]
