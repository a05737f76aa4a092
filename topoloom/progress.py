"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID, TextColumn


class ProgressBars:
    """A bar for each stage of a job, drawn within a `with` block.

    Where standard error is not a terminal, only the bars' last state is printed.

    Args:
        terminal_only: Print nothing at all where standard error is not a terminal.
        transient: Erase the bars at the end.
        redirect_stdout: On a terminal, print standard output above the bars.
    """

    def __init__(
        self, *, terminal_only: bool = False, transient: bool = False, redirect_stdout: bool = True
    ) -> None:
        console = Console(stderr=True)
        self.on_terminal = console.is_terminal
        self._display = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}"),
            console=console,
            transient=transient,
            disable=terminal_only and not self.on_terminal,
            redirect_stdout=redirect_stdout,
        )
        self._bars: dict[str, TaskID] = {}

    def __enter__(self) -> ProgressBars:
        self._display.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._display.stop()

    def show(self, stage: str, done: int, total: int | None, note: str = "") -> None:
        """Set a stage's bar. A `total` of None means that it is not known yet."""
        if stage not in self._bars:
            self._bars[stage] = self._display.add_task(stage, total=None, note=note)
        bar = self._bars[stage]
        if self._display.tasks[bar].total is None:
            # Start the clock here, so that work done before a resume does not count as speed.
            self._display.reset(bar, total=total, completed=done)
        self._display.update(bar, completed=done, total=total, note=note)


@contextmanager
def progress_bar(stage: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """One bar. The block gets a function that moves it on by a number of steps."""
    if not shown:
        yield lambda steps: None
        return
    # Padded, so that the bars of successive stages line up.
    stage, done = f"{stage:<22}", 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        bars.show(stage, done, total)

    with ProgressBars(redirect_stdout=False) as bars:
        advance(0)
        yield advance
        bars.show(stage, done, done)  # A stage that stops early is still finished.
