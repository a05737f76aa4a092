"""The colours and the wording that every picture shares."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from topoloom.nodes import as_text
from topoloom.record import Call, Run, StepResult
from topoloom.record.parts import settled

FONT = "Arial,Helvetica,Liberation Sans,sans-serif"

PAPER = "#ffffff"
PANEL = "#f7f8fb"
INK = "#1c2433"
MUTED = "#5d6879"
LINE = "#8b95a7"
RULE = "#dde1e9"


class Tone(NamedTuple):
    fill: str
    stroke: str


TONES = {
    "plain": Tone("#eef1fe", "#4a57c8"),
    "good": Tone("#e6f6ed", "#1a7647"),
    "warn": Tone("#fff3dc", "#955a04"),
    "bad": Tone("#fdeaea", "#bb2d2d"),
    "live": Tone("#e3f2fd", "#1366ab"),
    "idle": Tone("#f4f5f7", "#a9b1bf"),
}

_DARK_TONES = {
    "plain": Tone("#232a4d", "#9aa5fb"),
    "good": Tone("#15332a", "#45c486"),
    "warn": Tone("#3a2d14", "#eaa83c"),
    "bad": Tone("#3e1e23", "#f47272"),
    "live": Tone("#152f47", "#55aef5"),
    "idle": Tone("#191e29", "#586275"),
}
# Each of a page's colours, light and dark. Text in a tone's stroke can be read on its fill.
THEMES = {
    "paper": (PAPER, "#12161f"),
    "panel": (PANEL, "#1a202c"),
    "ink": (INK, "#e7ebf3"),
    "muted": (MUTED, "#a2adc0"),
    "line": (LINE, "#7d889c"),
    "rule": (RULE, "#303849"),
    **{name: (tone.stroke, _DARK_TONES[name].stroke) for name, tone in TONES.items()},
    **{f"{name}-fill": (tone.fill, _DARK_TONES[name].fill) for name, tone in TONES.items()},
}

_TONE_OF = {
    **dict.fromkeys(["done", "passed", "answered"], "good"),
    **dict.fromkeys(["unverified", "capped", "limit", "over_budget", "did not pass"], "warn"),
    **dict.fromkeys(["draft refused", "done, a tool failed"], "warn"),
    **dict.fromkeys(["failed", "rejected", "dead"], "bad"),
    **dict.fromkeys(["running", "paused"], "live"),
}

# Characters that XML forbids, that a terminal obeys, or that reverse the text around them.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def tone_of(status: str) -> str:
    return _TONE_OF.get(status, "idle")


def outcome(result: StepResult) -> str:
    """A result's status, or a verifier's verdict or a failed tool in place of `done`."""
    if result.verdict and result.status == "done":
        return "passed" if result.verdict.passed else "did not pass"
    if result.status == "done" and any(call.failed for call in result.tool_calls):
        return "done, a tool failed"
    return result.status


def result_text(result: StepResult) -> Any:
    """The text to show for a result: a failed verdict's feedback, the output, or the error."""
    if result.verdict and not result.verdict.passed and result.verdict.feedback:
        return result.verdict.feedback
    if result.usable:
        return "" if result.output is None else result.output
    if result.status == "blocked":
        return ""  # the error is shown on the step that failed
    return (result.error or "").removeprefix(f"Worker {result.worker!r} failed. ")


def printable(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))


def clip(value: Any, length: int) -> str:
    """Any value as one line of at most `length` characters."""
    text = as_text(value).strip()
    line = printable(" ".join(text[: length * 8].split()))
    if len(line) <= length and len(text) <= length * 8:
        return line
    return line[: length - 1].rstrip() + "…"


def dotted(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def dollars(amount: float) -> str:
    """Cents for large sums, and two significant digits for small ones."""
    if amount >= 0.0995:
        return f"${amount:,.2f}"
    return "$" + f"{float(f'{amount:.2g}'):.12f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"
    return f"{seconds:.3g} s" if seconds < 600 else f"{seconds / 60:,.0f} min"


def spend(calls: Iterable[Call]) -> str:
    """What calls cost: dollars if any were charged, else tokens. Reservations stand apart."""
    ended = settled(calls := list(calls))
    tokens = sum(call.input_tokens + call.output_tokens for call in ended)
    spent = count(tokens, "token") if tokens else ""
    if cost := sum(call.cost_usd for call in ended):
        spent = dollars(cost) + ("" if all(call.priced for call in ended) else "+")
    held = sum(call.cost_usd for call in calls if call.status == "running")
    return dotted(spent, f"{dollars(held)} reserved" if held else "")


def calls_of(results: Sequence[StepResult]) -> list[Call]:
    """The calls of some results and of their child runs."""
    return [call for r in results for call in (*r.calls, *(r.child.calls if r.child else ()))]


class Heading(NamedTuple):
    """The lines above a picture. `status` is shown in its colour under the title."""

    title: str
    status: str = ""
    lines: tuple[str, ...] = ()


def run_heading(run: Run, *facts: str) -> Heading:
    question = clip(run.input, 90) if run.input else ""
    answer = "" if run.answer is None else f"→ {clip(run.answer, 90)}"
    error = clip(run.error, 120) if run.error else ""
    lines = (question, answer, error, dotted(*facts, spend(run.calls)))
    return Heading(clip(run.name or "run", 60), run.status, tuple(filter(None, lines)))


def text_width(text: str, size: float) -> float:
    """A generous estimate in points, so that a layout does not depend on installed fonts."""
    return size * sum(map(_em, text))


def _em(character: str) -> float:
    """A character's rough width in Arial, as a share of the font size."""
    if character in " .,:;'|!·iljtfrI()[]/-“”":
        return 0.31
    if character in "mwMW@%…" or ord(character) > 0x2100:
        return 1.0 if ord(character) < 0x2E80 else 1.15
    return 0.7 if character.isupper() or not character.isascii() else 0.56
