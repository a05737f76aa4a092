"""Finding the answer in a worker's free text, and normalising it to a key for voting.

Two replies agree when their keys are equal. A reply that gives no answer has no key, and casts no
vote.
"""

from collections.abc import Sequence
from typing import Literal

from topoloom.engine.calls.replies import reply_text
from topoloom.evaluation.answers.formulas import formula_key, read_formula
from topoloom.evaluation.answers.marks import find_marks
from topoloom.evaluation.answers.numbers import is_quantity, number_key, read_number
from topoloom.evaluation.answers.options import listed_choices, read_option, without_choices
from topoloom.evaluation.answers.phrases import phrase_key, plain, read_phrase, read_verbatim, words

__all__ = ["AnswerKind", "answer_key", "extract", "listed_choices", "without_choices", "words"]

AnswerKind = Literal["exact", "strict", "choice", "number", "math", "f1", "auto"]
"""How answers are compared. `auto` is for when nothing is known of the task: each answer counts as
a number if it is one, and otherwise as a phrase."""

# An answer is stated near the end, and this bounds the work that a runaway reply can cause.
TAIL_CHARACTERS = 8_000


def extract(reply: str, kind: AnswerKind, choices: Sequence[str] = ()) -> str | None:
    """The short answer in a reply, or None if it gives none.

    Args:
        reply: What the worker wrote.
        kind: `choice` gives a capital letter, `number` a number, and the others the marked
            answer or else the whole reply.
        choices: The options, so that a reply that spells one out counts as its letter.
    """
    reply = reply_text(reply)
    if kind == "strict":
        return read_verbatim(reply)
    tail = reply[-TAIL_CHARACTERS:]
    marks = find_marks(tail)
    match kind:
        case "choice":
            return read_option(tail, marks, choices)
        case "number":
            return read_number(tail, marks)
        case "math":
            return read_formula(tail, marks)
    return read_phrase(reply, marks)


def answer_key(reply: str, kind: AnswerKind, choices: Sequence[str] = ()) -> str | None:
    """What a reply votes for: its answer in a standard form, or None if it casts no vote."""
    answer = extract(reply, kind, choices)
    if answer is None or kind in ("choice", "strict"):
        return answer
    if kind == "number" or (kind == "auto" and is_quantity(answer)):
        return number_key(answer)
    match kind:
        case "math":
            return formula_key(answer)
        case "auto":
            return phrase_key(answer)
        case "f1":
            return " ".join(words(answer)) or plain(answer)
    return plain(answer)
