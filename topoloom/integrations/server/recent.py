"""The in-memory store that a server uses when it is given no store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from topoloom.errors import StoreError

MAX_RUNS = 500
MAX_CHARACTERS = 64 * 2**20


class RecentRuns:
    """A `Store` in memory that forgets the oldest finished runs. One event loop writes to it."""

    def __init__(self, max_runs: int = MAX_RUNS, max_characters: int = MAX_CHARACTERS) -> None:
        self._max_runs, self._max_characters = max_runs, max_characters
        self._journals: dict[str, list[str]] = {}
        self._live: set[str] = set()
        self._characters = 0

    @asynccontextmanager
    async def lease(self, run_id: str) -> AsyncIterator[None]:
        if run_id in self._live:
            raise StoreError(f"Run {run_id!r} is still going. Wait for it, or use another run_id.")
        self._live.add(run_id)
        try:
            yield
        finally:
            self._live.remove(run_id)
            self._forget_oldest()

    async def read(self, run_id: str) -> list[str]:
        return list(self._journals.get(run_id, ()))

    async def append(self, run_id: str, line: str) -> None:
        self._journals.setdefault(run_id, []).append(line)
        self._characters += len(line)

    async def run_ids(self) -> list[str]:
        return list(self._journals)

    def _forget_oldest(self) -> None:
        while len(self._journals) > self._max_runs or self._characters > self._max_characters:
            oldest = next((each for each in self._journals if each not in self._live), None)
            if oldest is None:
                return
            self._characters -= sum(map(len, self._journals.pop(oldest)))
