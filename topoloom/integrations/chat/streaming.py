"""A run's answer, piece by piece. The pieces add up to the answer in its record."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from topoloom.engine import RunOptions, Team
from topoloom.engine.calls import reasoning
from topoloom.errors import RunError
from topoloom.record import Run


def before_stop(text: str, stops: Sequence[str]) -> str:
    """The text up to the first place where it completes a stop sequence."""
    found = [(at + len(stop), at) for stop in stops if stop and (at := text.find(stop)) >= 0]
    return text[: min(found)[1]] if found else text


class TokenFilter:
    """Passes on streamed text once it is certain to be in the answer, and buffers the rest.

    An answer has no leading reasoning and no outer spaces, and ends before a stop sequence.
    """

    def __init__(self, stops: Sequence[str] = ()) -> None:
        self._stops = stops
        self._margin = max([1, *map(len, stops)]) - 1
        self._held = ""
        self._sent: list[str] = []
        self._closed = False

    def feed(self, token: str) -> str:
        if self._closed:
            return ""
        self._held += token
        text = self._held if self._sent else _after_reasoning(self._held)
        sure = text.rstrip()
        piece = before_stop(sure, self._stops)
        self._closed = piece != sure
        if not self._closed:
            piece = sure[: max(0, len(sure) - self._margin)]
        if piece:
            self._held = text[len(piece) :]
            self._sent.append(piece)
        return piece

    def restart(self) -> None:
        """The call is being made again. If text was already sent, stream no more."""
        self._held, self._closed = "", bool(self._sent)

    def rest(self, answer: str) -> str | None:
        """What is left to send, or None if the answer does not begin with what was sent."""
        sent, answer = "".join(self._sent), before_stop(answer, self._stops)
        if answer.startswith(sent):
            return answer[len(sent) :]
        # Reasoning with no opening tag cannot be told from an answer until it has been sent.
        return self._held.rstrip() if reasoning.lacks_opening_tag(sent + self._held) else None


def _after_reasoning(text: str) -> str:
    if reasoning.may_open_reasoning(text):
        return ""
    rest = reasoning.after_opening_reasoning(text) or ""
    return "" if reasoning.may_open_reasoning(rest) else rest.lstrip()


async def stream_answer(
    team: Team, input: Any, options: RunOptions, stops: Sequence[str] = ()
) -> AsyncGenerator[str | Run]:
    """Yield the answer in pieces if it is text, and last the record.

    Raises:
        RunError: The run was not answered, or a retry changed what had been yielded.
    """
    token_filter = TokenFilter(stops)
    async with aclosing(team.astream(input, **options)) as events:
        writer = None
        async for event in events:
            if event.kind == "token" and event.final:
                writer = event.path, event.key
                if piece := token_filter.feed(event.text):
                    yield piece
            elif event.kind == "retry" and (event.path, event.key) == writer:
                token_filter.restart()
    assert event.run is not None
    run = event.run.raise_for_status()
    if isinstance(run.answer, str):
        if (rest := token_filter.rest(run.answer)) is None:
            raise RunError(
                f"Run {run.id!r} lost its worker in mid-answer, and the retry gave another text. "
                "Discard what was streamed. The whole answer is in the run's record.",
                run,
            )
        if rest:
            yield rest
    yield run
