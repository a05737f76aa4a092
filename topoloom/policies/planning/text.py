"""Text on its way to or from a planner."""

import re
from importlib.resources import files

from topoloom.engine.calls.reasoning import without_reasoning
from topoloom.errors import PlanError
from topoloom.nodes import as_json, as_text
from topoloom.record import Run, StepResult

MAX_REPLY_CHARS = 200_000

_INLINE_MEDIA = re.compile(r"data:[\w.+/-]{1,100};base64,[\w+/=-]++")


def visible(reply: str) -> str:
    """A reply without its thinking, where drafts of a plan may lie."""
    said = without_reasoning(as_json(reply).removeprefix("\ufeff").replace("\r\n", "\n"))
    if said is None:
        raise PlanError("The reply was cut off while thinking. Think less, then give the plan.")
    if len(said) > MAX_REPLY_CHARS:
        raise PlanError(f"The reply is over {MAX_REPLY_CHARS:,} characters. Write a shorter one.")
    return said


def excerpt(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end, where conclusions tend to be."""
    if len(text) <= limit:
        return text
    gap = " [...] "
    tail = (limit - len(gap)) // 2
    return text[: limit - len(gap) - tail] + gap + text[-tail:] if tail > 0 else text[:limit]


def without_media(text: str) -> str:
    """The text with any inlined file left out."""
    return _INLINE_MEDIA.sub("[media]", text)


def outcome(result: StepResult) -> str:
    """What a planner is told of a step: its result, or why there is none."""
    if result.usable and (verdict := result.verdict):
        ruling = (
            "[passed its check]" if verdict.passed else f"[failed its check: {verdict.feedback}]"
        )
        return without_media(f"{ruling} {as_text(result.output)}")
    if result.usable:
        return without_media(as_text(result.output))
    return f"[{result.status}] {result.error or ''}".strip()


def question_block(run: Run, context_chars: int) -> str:
    """The question, an excerpt of its context, and the names of its attachments."""
    lines = []
    if run.context and context_chars:
        lines.append(f"Context (workers get all of it): {excerpt(run.context, context_chars)}")
    if run.attachments:
        names = ", ".join(f"{file.name} ({file.mime_type})" for file in run.attachments)
        lines.append(f"Attachments: {names}")
    return without_media("\n".join([*lines, f"Question: {as_text(run.input)}"]))


def packaged(package: str, name: str) -> str:
    """A prompt file that ships in one of our packages."""
    return files(package).joinpath(name).read_text(encoding="utf-8").strip()


def packaged_examples(package: str) -> tuple[str, ...]:
    """The worked examples of one format. In the file, lines of `---` separate them."""
    return tuple(example.strip() for example in packaged(package, "examples.txt").split("\n---\n"))
