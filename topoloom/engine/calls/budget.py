"""The budget: a call's worst case is reserved before it is sent, and settled after."""

import asyncio
import concurrent.futures
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar, Literal, NamedTuple, Protocol

from topoloom.errors import TopoloomError


class Stop(TopoloomError):
    """A call was refused before it was sent. Its step stays unfinished, and can be resumed."""

    status: ClassVar[Literal["over_budget", "limit"]]


class OverBudget(Stop):
    """The call's worst case does not fit under a cap."""

    status = "over_budget"


class TooManyCalls(Stop):
    """The run has made `max_calls` calls."""

    status = "limit"


class Account(Protocol):
    """A cap that calls are charged to. Every `reserve` that returns is followed by one `settle`."""

    @property
    def cap_usd(self) -> float | None: ...

    async def reserve(self, usd: float) -> None:
        """Hold `usd`, waiting for calls in flight if that may help; or raise `OverBudget`."""

    async def settle(self, reserved_usd: float, spent_usd: float) -> None:
        """Replace a reservation with what the call really cost."""


# A priced function or Runnable holds a reservation while it runs. A call that it makes must not
# wait for calls in flight, since one of those is waiting for it.
inside_paid_call: ContextVar[bool] = ContextVar("topoloom_inside_paid_call", default=False)


def picodollars(usd: float) -> int:
    # Whole numbers, so that five calls of a dime fit a cap of fifty cents exactly.
    return round(usd * 1e12)


class Balance(NamedTuple):
    """A budget's state, in picodollars, and the rule that every ledger applies to it."""

    cap_usd: float | None
    spent: int
    in_flight: int

    def admits(self, amount: int, *, may_wait: bool, owner: str = "") -> bool:
        """Whether `amount` fits now. False means that it may, once the calls in flight settle.

        Raises:
            OverBudget: It cannot fit, or it would have to wait and may not.
        """
        if self.cap_usd is None:
            return True
        unspent = picodollars(self.cap_usd) - self.spent
        free = unspent - self.in_flight
        if amount > (unspent if may_wait else free):
            whose = f"{owner}'s" if owner else "the"
            raise OverBudget(
                f"A call could cost up to ${amount / 1e12:.6g}, and ${max(free, 0) / 1e12:.6g} of "
                f"{whose} ${self.cap_usd:g} budget is free. "
                "Raise the budget, or lower the worker's max_output_tokens."
            )
        return amount <= free


class Ledger:
    """An `Account` in this process, which any thread or event loop may use.

    Args:
        owner: Whose budget it is, as a refusal says it, such as "the batch".
        max_calls: The most calls that it allows, of which `calls` have been made.

    Attributes:
        refused: A call could not be made because of it.
    """

    def __init__(
        self,
        cap_usd: float | None = None,
        spent_usd: float = 0.0,
        *,
        owner: str = "",
        max_calls: int | None = None,
        calls: int = 0,
    ) -> None:
        self.cap_usd = None if cap_usd == math.inf else cap_usd
        self.owner, self.max_calls, self.calls, self.refused = owner, max_calls, calls, False
        self._spent = picodollars(spent_usd)
        self._reserved = 0
        self._waiting: deque[tuple[int, concurrent.futures.Future[None]]] = deque()
        self._lock = threading.Lock()

    @property
    def spent_usd(self) -> float:
        return self._spent / 1e12

    async def reserve(self, usd: float) -> None:
        granted: concurrent.futures.Future[None] = concurrent.futures.Future()
        with self._lock:
            if inside_paid_call.get():
                self._rule(picodollars(usd), granted, may_wait=False)
            else:
                self._waiting.append((picodollars(usd), granted))
                self._admit()
        if not granted.done():
            try:
                await asyncio.wrap_future(granted)
            except asyncio.CancelledError:
                if not granted.cancel() and granted.exception() is None:
                    await self.settle(usd, 0.0)
                raise
        granted.result()

    async def settle(self, reserved_usd: float, spent_usd: float) -> None:
        with self._lock:
            self._reserved -= picodollars(reserved_usd)
            self._spent += picodollars(spent_usd)
            self._admit()

    def _admit(self) -> None:
        """Grant or refuse waiting calls in order, until one must wait for those in flight."""
        while self._waiting and self._rule(*self._waiting[0], may_wait=True):
            self._waiting.popleft()

    def _rule(self, amount: int, granted: concurrent.futures.Future[None], may_wait: bool) -> bool:
        """Grant or refuse one call. False means that it must wait."""
        balance = Balance(self.cap_usd, self._spent, self._reserved)
        try:
            if not balance.admits(amount, may_wait=may_wait, owner=self.owner):
                return False
        except OverBudget as refusal:
            if granted.set_running_or_notify_cancel():
                granted.set_exception(refusal)
            return True
        if granted.set_running_or_notify_cancel():
            self._reserved += amount
            granted.set_result(None)
        return True


def count_call(ledgers: Sequence[Ledger]) -> None:
    """Count one more call in each ledger, or in none if one of them has reached its limit."""
    for ledger in ledgers:
        if ledger.max_calls is not None and ledger.calls >= ledger.max_calls:
            ledger.refused = True
            who = ledger.owner[:1].upper() + ledger.owner[1:] or "The run"
            raise TooManyCalls(f"{who} has made its {ledger.max_calls} calls. Raise max_calls.")
    for ledger in ledgers:
        ledger.calls += 1


ambient_accounts: ContextVar[tuple[Account, ...]] = ContextVar("topoloom_accounts", default=())


@contextmanager
def charging(account: Account) -> Iterator[None]:
    """Charge every run that starts inside the block to `account`, as well as to its own cap."""
    token = ambient_accounts.set((*ambient_accounts.get(), account))
    try:
        yield
    finally:
        ambient_accounts.reset(token)
