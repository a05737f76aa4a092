"""A run's journal while it is read or written: each entry goes to the fold, store and observers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

from topoloom.engine.journal.drafts import Drafts
from topoloom.engine.journal.entries import Entry, Path, planner_key
from topoloom.engine.journal.fold import RunLog
from topoloom.engine.journal.lines import Codec
from topoloom.engine.journal.observers import Observer, event_of, tell
from topoloom.nodes import as_text
from topoloom.nodes.base import by_identity
from topoloom.record import Event, StepKey
from topoloom.record.events import EventKind

Append = Callable[[str], Awaitable[None]]

_MAX_UNSAVED = 128


class Journal:
    """One top run's journal, which its child runs write to as well.

    Attributes:
        append: Stores a line. None for a run that is not stored.
        drafts: What the steps in flight have written. Only a stored run has them.
        streams_tokens: Models are asked to stream, and each token is an event.
        cursor: How many entries there are.
        as_text: Like the function, and it writes each of the run's values out only once.
    """

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.log = RunLog()
        self.append: Append | None = None
        self.drafts: Drafts | None = None
        self.observers: Sequence[Observer] = ()
        self.streams_tokens = False
        self.cursor = 0
        self._codec = Codec()
        self._unsaved = 0
        self.as_text = by_identity(as_text)
        self.restore(lines)

    def restore(self, lines: Iterable[str]) -> None:
        """Take in more stored lines."""
        for entry in self._codec.decode(lines):
            self.log.restore(entry)
            self.cursor += 1

    def replay(self, lines: Iterable[str], after: int) -> Iterator[Event]:
        """Take in more stored lines, and yield the events of those past the cursor `after`."""
        for entry in self._codec.decode(lines):
            self.log.apply(entry)
            self.cursor += 1
            if self.cursor > after and (event := event_of(entry, self.log, self.cursor)):
                yield event

    async def write(self, entry: Entry) -> None:
        """Add an entry. Observers hear of it once the store has it."""
        self.log.apply(entry)
        self.cursor += 1
        event = event_of(entry, self.log, self.cursor) if self.observers else None
        if self.append:
            self._unsaved += 1
            try:
                await self.append(self._codec.encode(entry, self._repeated))
            finally:
                self._unsaved -= 1
        if self.drafts and entry.kind == "settled":
            self.drafts.end((*entry.path, entry.result.key))
        elif self.drafts and entry.kind == "decided":
            self.drafts.end((*entry.path, planner_key(entry.turn)))
        if event:
            tell(self.observers, event)

    async def catch_up(self) -> None:
        """Let other tasks run, and wait while the store is far behind."""
        await asyncio.sleep(0)
        while self._unsaved > _MAX_UNSAVED:
            await asyncio.sleep(0.001)

    def notify(self, kind: EventKind, path: Path, key: StepKey | None, **details: Any) -> None:
        """Tell observers of something that has no entry, such as a token."""
        if self.drafts and key and kind == "token":
            self.drafts.add((*path, key), details["text"])
        elif self.drafts and key and kind == "retry":
            self.drafts.restart((*path, key))
        if self.observers:
            spent, run_id = round(self.log.spent_usd, 12), self.log.header.id
            details |= {"run_id": run_id, "time": time.time(), "cursor": self.cursor}
            tell(self.observers, Event(kind, path, key, spent, **details))

    def _repeated(self, entry: Entry) -> Iterator[str]:
        """The texts that other entries may hold too: the context, the input and a step's inputs."""
        log = self.log.at(entry.path)
        values = [log.header.context, log.header.input]
        if entry.kind == "settled" and entry.result.prompt:
            values += [log.results[key].output for key in entry.result.reads if key in log.results]
        return map(self.as_text, values)
