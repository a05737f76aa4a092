"""What a recording has paid for, kept in a cache in its folder so that none is paid for twice.

The gateway caches single good replies. A recording also keeps each whole answer, since one may have
taken tools or have been cut off, and each ruling of its judge.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from topoloom.engine.stores.cache import CachedReply, CacheStore
from topoloom.evaluation import old_replies
from topoloom.nodes import Frozen
from topoloom.nodes.base import digest
from topoloom.record import Call
from topoloom.workers import Worker

FILE = "cache.db"


class Paid(Frozen):
    """A worker's whole answer.

    Attributes:
        reply: None if the worker was paid and gave nothing usable, as when it is cut off.
        old_rulings: The judge's scores that `replies.jsonl` had for it.
    """

    reply: str | None
    input_tokens: int = 0
    output_tokens: int = 0
    old_rulings: Mapping[str, float] = Field(default_factory=dict)


class Replies:
    """Answers and rulings, by the worker that gave them and by what it was asked."""

    def __init__(self, folder: Path) -> None:
        self.cache = CacheStore(folder / FILE)
        self._old = old_replies.read(folder)
        self._old_identities: dict[Worker, str | None] = {}

    async def answer(self, worker: Worker, *asked: str | None) -> Paid | None:
        if (saved := await self.get(worker, *asked)) is not None:
            return Paid.model_validate(saved)
        known_as = await self._old_identity(worker) if self._old else None
        if old := known_as and self._old.get(old_replies.digest(known_as, *asked)):
            tokens = {"input_tokens": old.input_tokens, "output_tokens": old.output_tokens}
            return Paid(reply=old.reply, old_rulings=old.rulings, **tokens)
        return None

    async def asks_for_marks(self, chosen: bool | None, default: bool) -> bool:
        """The folder's first choice, since under the other every reply would be paid for again."""
        if (kept := await self._read(key := digest("marks"))) is None:
            kept = (default and not self._old) if chosen is None else chosen
            await self._write(key, "recording", kept)
        return bool(kept) if chosen is None else chosen

    async def get(self, worker: Worker, *asked: Any) -> Any:
        key = _key(worker, asked)
        return await self._read(key) if key else None

    async def add(self, worker: Worker, *asked: Any, value: Any) -> None:
        if key := _key(worker, asked):
            await self._write(key, worker.name, value)

    async def _old_identity(self, worker: Worker) -> str | None:
        """Old replies belong to the first worker that claims them, and not to one changed since."""
        if worker not in self._old_identities:
            known_as, now = old_replies.identity(worker), worker.identity or worker.definition
            if (owner := await self._read(key := digest(old_replies.FILE, known_as))) is None:
                await self._write(key, worker.name, owner := now)
            self._old_identities[worker] = known_as if owner == now else None
        return self._old_identities[worker]

    async def _read(self, key: str) -> Any:
        return next((each.reply["value"] for each in await self.cache.read(key)), None)

    async def _write(self, key: str, worker: str, value: Any) -> None:
        call = Call(id="recording", worker=worker, status="ok")
        await self.cache.add(key, CachedReply(call=call, reply={"value": value}))


def _key(worker: Worker, asked: tuple[Any, ...]) -> str | None:
    # By name too: two workers that are alike in all else are separate samples.
    identity = worker.identity
    return identity and digest(identity, worker.definition, worker.name, asked)
