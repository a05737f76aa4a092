"""A linear axis on a canvas: where a value falls, and which values get a tick."""

from dataclasses import dataclass
from typing import Self

# So that 0.1 + 0.2 counts as 0.3, and does not get a tick of its own beyond it.
_TOLERANCE = 1 - 1e-9


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto the canvas positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: tuple[float, ...]

    @classmethod
    def exact(cls, low: float, high: float, start: float, end: float, intervals: int) -> Self:
        """An axis that ends at `high`, with at most `intervals` gaps between its ticks."""
        ticks = (low + tick for tick in _round_ticks(high - low, intervals))
        return cls(low, high, start, end, tuple(tick for tick in ticks if tick <= high))

    @classmethod
    def rounded(cls, low: float, high: float, start: float, end: float, intervals: int) -> Self:
        """An axis widened to start at or below zero, and to have a tick at each end."""
        low = -_round_ticks(-low, 2)[-1] if low < 0 else 0.0
        ticks = tuple(low + tick for tick in _round_ticks(high - low, intervals))
        return cls(low, ticks[-1], start, end, ticks)

    def position(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.low) / (self.high - self.low)


def _round_ticks(top: float, intervals: int) -> list[float]:
    """Numbers from 0 until `top` is covered, in steps of 1, 2 or 5 times a power of ten."""
    top = top if top > 0 else 1.0
    power = 10.0 ** int(f"{top / intervals:e}".partition("e")[2])
    step = next(n * power for n in (1, 2, 5, 10) if n * power * intervals >= top * _TOLERANCE)
    return [round(step * n, 12) for n in range(intervals + 1) if step * (n - 1) < top * _TOLERANCE]
