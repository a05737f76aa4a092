"""Answers that are one of several lettered options."""

import re
import string
import unicodedata
from collections.abc import Sequence

from topoloom.evaluation.answers.marks import Mark, declines, from_sentence_at
from topoloom.evaluation.answers.phrases import plain

_OPTION_LINE = re.compile(r"^([A-Z])\. (.*)$", re.MULTILINE)
_LATEX_TEXT = re.compile(r"\\(?:text|math)[a-z]{0,2}\{([^{}]*)\}")
_LONE = re.compile(r"\W*(?:(?:option|choice)\W+)?([a-z])\W*", re.IGNORECASE)
_LEADING = re.compile(
    r"\W*(?:(?:[Oo]ption|[Cc]hoice)\W+)?([A-Z])(?:[.):,*\]](?!\w|\** is\b)|\s+[-–(])"
)
# Right after "the answer is", a letter needs no punctuation, unless it is the word "A" or "I".
_OPENING = re.compile(r"\W*([B-HJ-Z]|[AI](?! (?!because|since|is\b|as\b)\w))(?![A-Za-z0-9'’[_=])")
_NAMED = re.compile(
    r"""(?<![A-Za-z0-9\]])\(([A-Z])\) | \*\*\(?([A-Z])(?:\*\*|[.):][ *])
    | (?: \b(?:[Oo]ption|[Cc]hoice|[Ll]etter|[Oo]pción|Antwort)[ ]\**
        | [选選][项項择擇]?[ ]? ) ([A-Z])(?![A-Za-z0-9'’])
    | \b(?:option|choice)[ ]is[ ]([B-HJ-Z]|[AI](?![ ]\w))\b
    | \b(?:pick|choose|select|go[ ]with|say|is|be|it['’]s):?[ ]([A-Z])\W*\Z
    | (?<![A-Za-z0-9°])([A-Z])[ ]is[ ](?:the[ ])?(?:correct|right|best|answer)\b""",
    re.VERBOSE,
)
_REJECTING = re.compile(r"\b(?:incorrect|wrong|false|not (?:correct|right|the)|none of)\b", re.I)


def read_option(reply: str, marks: Sequence[Mark], choices: Sequence[str]) -> str | None:
    """The letter that a reply marks, is, opens with, or names in its last sentence."""
    letters = string.ascii_uppercase[: len(choices) or None]
    for mark in marks:
        text = _simplified(mark.text)
        found = _whole(text, choices, letters) or _first(_OPENING.match(text), letters)
        found = found or _first(_NAMED.search(text), letters)
        if found or mark.is_final:
            return found
    text = _simplified(reply)
    return _whole(text, choices, letters) or _in_conclusion(text, letters)


def listed_choices(prompt: str) -> tuple[str, ...]:
    """The options at the end of a prompt, written one to a line as `A. text`."""
    choices: list[str] = []
    for letter, text in _OPTION_LINE.findall(prompt):
        if letter == "A":
            choices = []
        if string.ascii_uppercase.index(letter) == len(choices):
            choices.append(text)
    return tuple(choices)


def without_choices(prompt: str) -> str:
    """A prompt's question, without its lettered options."""
    return _OPTION_LINE.sub("", prompt).strip()


def _simplified(text: str) -> str:
    return _LATEX_TEXT.sub(r"\1", unicodedata.normalize("NFKC", text))


def _first(match: re.Match[str] | None, letters: str) -> str | None:
    letter = match[match.lastindex or 0].upper() if match else None
    return letter if letter and letter in letters else None


def _whole(text: str, choices: Sequence[str], letters: str) -> str | None:
    """The option that the text is, as a letter or in words, or that it alone begins with."""
    if lone := _first(_LONE.fullmatch(text), letters):
        return lone
    said = plain(text)
    for letter, choice in zip(letters, choices, strict=False):
        if plain(_simplified(choice)) == said:
            return letter
    # A reply that goes through the options line by line has not chosen the first.
    lines = {_first(_LEADING.match(line), letters) for line in text.splitlines()} - {None}
    return _first(_LEADING.match(text), letters) if len(lines) == 1 else None


def _in_conclusion(text: str, letters: str) -> str | None:
    """The one option that the last sentence or two name, unless they turn it down."""
    named = [match for match in _NAMED.finditer(text) if _first(match, letters)]
    if not named:
        return None
    ending = from_sentence_at(text, named[-1].start())
    is_last = len(re.findall(r"[.!?。]\s+\S|\n\s*\S", ending)) <= 2
    rivals = {_first(match, letters) for match in named if match.start() >= len(text) - len(ending)}
    if is_last and len(rivals) == 1 and not (_REJECTING.search(ending) or declines(ending)):
        return _first(named[-1], letters)
    return None
