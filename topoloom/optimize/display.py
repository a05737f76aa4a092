"""What a search says as it goes, on standard error."""

import sys

from topoloom.progress import ProgressBars
from topoloom.viz.style import dollars, printable


class Display:
    """A line for each thing worth saying and, on a terminal, a bar for each stage."""

    def __init__(self, bars: ProgressBars | None) -> None:
        self._bars, self._stage, self._before = bars, "", 0

    def say(self, line: str) -> None:
        if self._bars:
            print(printable(line), file=sys.stderr, flush=True)

    def stage(self, name: str) -> None:
        self._stage, self._before = f"{name:<26}", 0
        if self._bars and not self._bars.on_terminal:
            self.say(name)

    def runs(self, done: int, total: int, spent_usd: float) -> None:
        """How far one batch of runs has got. A stage may have several."""
        if self._bars:
            before = self._before
            self._bars.show(self._stage, before + done, before + total, dollars(spent_usd))
            self._before += total if done == total else 0
