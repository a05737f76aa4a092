"""What the steps in flight were asked, and have written so far, for those who watch a stored run.

Drafts are no part of the record. They are saved a few times a second, so a quick step has none.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from topoloom.engine.journal.entries import Path
from topoloom.errors import StoreError
from topoloom.record.parts import address

logger = logging.getLogger("topoloom")

SAVE_SECONDS = 0.25
# A draft keeps the start of its prompt, and the end of its text.
MAX_CHARACTERS = 20_000
# Of the items of a wide fan-out, only so many have a draft at one time.
MAX_DRAFTS = 64


class Draft(NamedTuple):
    prompt: str = ""
    text: str = ""


Save = Callable[[Mapping[str, Draft | None]], Awaitable[None]]
"""Stores drafts by their steps' addresses. None removes one."""


class Drafts:
    """One run's drafts. A function may start work on any thread, and the run's loop saves it."""

    def __init__(self, save: Save) -> None:
        self._save, self._loop = save, asyncio.get_running_loop()
        self._working: dict[Path, Draft] = {}
        self._saved: dict[Path, Draft] = {}
        self._timer = self._loop.call_later(SAVE_SECONDS, self._tick)
        self._saving: asyncio.Task[None] | None = None

    def begin(self, step: Path, prompt: str) -> None:
        cut = "…" if len(prompt) > MAX_CHARACTERS else ""
        self._working[step] = Draft(prompt[:MAX_CHARACTERS] + cut)

    def add(self, step: Path, token: str) -> None:
        prompt, text = self._working.get(step, Draft())
        text += token
        cut = "…" if len(text) > MAX_CHARACTERS else ""
        self._working[step] = Draft(prompt, cut + text[-MAX_CHARACTERS:])

    def restart(self, step: Path) -> None:
        self._working[step] = self._working.get(step, Draft())._replace(text="")

    def end(self, step: Path) -> None:
        self._working.pop(step, None)

    async def close(self) -> None:
        """Stop saving, and remove what was saved."""
        self._timer.cancel()
        if self._saving:
            await self._saving
        await self._bring_to({})

    def _tick(self) -> None:
        self._timer = self._loop.call_later(SAVE_SECONDS, self._tick)
        now = dict(itertools.islice(self._working.copy().items(), MAX_DRAFTS))
        if now != self._saved and (self._saving is None or self._saving.done()):
            self._saving = self._loop.create_task(self._bring_to(now))

    async def _bring_to(self, now: dict[Path, Draft]) -> None:
        steps = [step for step in self._saved | now if self._saved.get(step) != now.get(step)]
        self._saved = now
        try:
            if steps:
                await self._save({address(step): now.get(step) for step in steps})
        except StoreError as error:  # the run's own next write will say so, if it lasts
            logger.debug("Drafts were not saved: %s", error)
