"""The money side of one request, from its reservation to its `Call` record."""

import os
import time
import warnings
from collections.abc import Sequence
from typing import Any, Self

from topoloom.engine.calls import faults, sizes
from topoloom.engine.calls.budget import Account, Ledger, OverBudget
from topoloom.engine.calls.transport import Received
from topoloom.errors import InputError
from topoloom.record import Call
from topoloom.workers import Request, Worker
from topoloom.workers.prices import FREE, ListedPrice, Usage

# Room to think is given in steps of this many tokens, so that a worker has few variants.
_ROOM_STEP = 1_024

_NO_USAGE = Usage()


def require_price(worker: Worker) -> None:
    """Refuse a worker that a cap could not hold."""
    if worker.pricing is None:
        raise InputError(
            f"Worker {worker.name!r} has no known price, so a budget cannot hold it. Give it "
            "price=(input, output) in dollars per million tokens; (0, 0) means free."
        )


def new_call_id() -> str:
    return os.urandom(8).hex()


class Bill:
    """Inside `async with`, a request's worst case is held in every account.

    Leaving the block settles what the request cost. One that was sent and never answered costs its
    worst case, unless the provider surely did no work.

    Attributes:
        worker: The worker to send the request to. A cap may have lowered its room to think.
    """

    def __init__(self, worker: Worker, request: Request, accounts: Sequence[Account]) -> None:
        self.worker, self._price = worker, worker.pricing or FREE
        self._request, self._accounts = request, accounts
        self._id = new_call_id()
        self._held: list[Account] = []
        self._spent_usd: float | None = None
        self._started = self.reserved_usd = 0.0
        self._worst, self._tier = _NO_USAGE, None
        if not worker.is_free_function:
            self._tier = sizes.service_tier(worker, request)
            self._size_for(worker)
        if self._tier and isinstance(self._price, ListedPrice) and self._price.lacks(self._tier):
            warnings.warn(
                f"The price list has no rate for the service tier {self._tier!r} of worker "
                f"{worker.name!r}, so it is charged the standard one. Give it price=.",
                stacklevel=2,
            )

    def _size_for(self, worker: Worker) -> None:
        self.worker, self._worst = worker, sizes.largest_usage(worker, self._request)
        self.reserved_usd = self._price.worst_case(self._worst, self._tier)

    async def __aenter__(self) -> Self:
        worker = self.worker
        least, most = worker.least_output_tokens, worker.max_output_tokens
        if least < most and (room := self._room_to_think()) is not None:
            if room > least:
                self._size_for(worker.limited_to(room) if room < most else worker)
                try:
                    return await self._reserve(last_try=False)
                except OverBudget:
                    pass
            self._size_for(worker.limited_to(least))
        return await self._reserve(last_try=True)

    def _room_to_think(self) -> int | None:
        """The output that half of the smallest cap buys. One lost call then leaves the rest."""
        caps = [each.cap_usd for each in self._accounts if each.cap_usd is not None]
        if not caps or not self.reserved_usd:
            return None
        reading = self._worst._replace(output_tokens=0, audio_output_tokens=0)
        reading_usd = self._price.worst_case(reading, self._tier)
        most, writing_usd = self.worker.max_output_tokens, self.reserved_usd - reading_usd
        if min(caps) / 2 >= self.reserved_usd or not writing_usd:
            return most
        return int(most * (min(caps) / 2 - reading_usd) / writing_usd) // _ROOM_STEP * _ROOM_STEP

    async def _reserve(self, *, last_try: bool) -> Self:
        for account in self._accounts if self.reserved_usd else ():
            try:
                await account.reserve(self.reserved_usd)
            except BaseException as error:
                if last_try and isinstance(error, OverBudget) and isinstance(account, Ledger):
                    account.refused = True
                await self.__aexit__(None, None, None)
                raise
            self._held.append(account)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and self._started and self._spent_usd is None:
            self.unanswered(error, "")
        while self._held:
            await self._held.pop().settle(self.reserved_usd, self._spent_usd or 0.0)

    def start(self) -> None:
        """The request is about to be sent."""
        self._started = time.time()

    def in_flight(self) -> Call:
        return self._charge("running", self._worst, self.reserved_usd, estimated=True)

    def unanswered(self, error: BaseException, why: str) -> Call:
        if not self.reserved_usd or faults.surely_unbilled(error):
            return self._charge("failed", _NO_USAGE, 0.0, error=why)
        usage = self._worst
        gave_up = isinstance(error, TimeoutError) or not isinstance(error, Exception)
        if self.worker.kind == "function" and not gave_up:  # it raised, and so wrote nothing
            usage = sizes.estimated_usage(usage, "", reasons=False)
        usd = self.reserved_usd if usage is self._worst else self._price.cost(usage, self._tier)
        return self._charge("failed", usage, usd, estimated=True, error=why)

    def answered(self, received: Received) -> Call:
        usage, estimated, worst = received.usage, False, self._worst
        if usage is None and self.worker.is_free_function:
            return self._charge("ok", _NO_USAGE, 0.0)
        if received.broke_off and not received.cached:
            # Any usage came before the end, and the provider may have written on.
            return self._charge("ok", worst, self.reserved_usd, estimated=True)
        if usage is None:
            usage = sizes.estimated_usage(worst, received.reply, reasons=self.worker.reasons)
            estimated = True
        else:
            usage = _with_dearer_kinds(usage, worst)
        usd = self._price.cost(usage, received.tier or self._tier)
        if received.cached:
            saved = {"cached": True, "saved_usd": round(usd, 12)}
            return self._charge("ok", usage, 0.0, estimated=estimated, **saved)
        return self._charge("ok", usage, usd, estimated=estimated)

    def _charge(self, status: Any, usage: Usage, usd: float, **more: Any) -> Call:
        self._spent_usd = usd
        return Call(
            id=self._id,
            worker=self.worker.name,
            provider=self.worker.provider_name,
            model=self.worker.model_name,
            status=status,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            cost_usd=round(usd, 12),
            priced=self.worker.pricing is not None,
            overshoot=usd > self.reserved_usd + 1e-12,
            started=self._started,
            ended=time.time(),
            **more,
        )


def _with_dearer_kinds(usage: Usage, asked: Usage) -> Usage:
    """Some packages report sound as text, or an hour's cache as a short one. The request tells."""
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    for_an_hour = usage.cache_write_tokens if asked.hour_write_tokens else 0
    return usage._replace(
        audio_input_tokens=usage.audio_input_tokens or min(asked.audio_input_tokens, fresh),
        hour_write_tokens=usage.hour_write_tokens or for_an_hour,
    )
