"""Answers that are short free text, such as a name, a place or a date."""

import re
import unicodedata
from collections.abc import Sequence

from topoloom.evaluation.answers.marks import Mark, declines

_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_PUNCTUATION = re.compile(r"[^\w\s\u0300-\u0dff]|_")  # the range holds accents and vowel signs
# These scripts put no space between words, so each character counts as one.
_IDEOGRAPH = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_LATIN_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_TOKEN = re.compile(r"(?<!\w)-?\d+(?:[.:/]\d+)*(?=(?:st|nd|rd|th)?\b)|\w[\w+#\u0300-\u0dff]*")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH = {form: month for month in _MONTHS for form in (month, month[:3], month[:4])}
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b")
_LAST_LINE = re.compile(r"^\**(?:the )?(?:final )?answer(?: is:?|:)\** (.*)\Z", re.I | re.M)
_FENCED = re.compile(r"```\w*\n(.*?)\n?```|`([^`\n]+)`", re.DOTALL)
# A longer text is no short answer, and may hold "no solution" as part of what it says.
_SHORT_WORDS = 12


def read_phrase(reply: str, marks: Sequence[Mark]) -> str | None:
    """The marked answer, or the whole of a reply that marks none."""
    return next((mark.text for mark in marks if mark.text), None) if marks else reply or None


def read_verbatim(reply: str) -> str | None:
    """The reply, or its last line after "Answer:", with only a fence of backticks taken off.

    The other marks are not read, since code can hold them.
    """
    text = reply.replace("\r\n", "\n")
    text = line[1] if (line := _LAST_LINE.search(text)) else text
    return (fenced[fenced.lastindex or 0] if (fenced := _FENCED.fullmatch(text)) else text) or None


def plain(text: str) -> str:
    """The text without case, spare spaces, quotes, emphasis or a full stop."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text.rstrip(".。").strip("*`\"'“”「」 ").rstrip(".。") or text


def words(text: str) -> list[str]:
    """The tokens that F1 compares: lower case, with no punctuation or articles."""
    bare = _PUNCTUATION.sub("", unicodedata.normalize("NFC", text).casefold())
    return _ARTICLES.sub(" ", _IDEOGRAPH.sub(r" \g<0> ", bare)).split()


def phrase_key(answer: str) -> str | None:
    """The same for two ways of writing one name or date. None for "I don't know"."""
    if len(answer.split()) <= _SHORT_WORDS and declines(answer):
        return None
    text = _LATIN_ACCENT.sub("", unicodedata.normalize("NFKD", answer).casefold())
    text = _ISO_DATE.sub(lambda date: f"{date[3]} {_MONTHS[int(date[2]) - 1]} {date[1]}", text)
    tokens = [t for t in _TOKEN.findall(_ORDINAL.sub("", text)) if t not in ("the", "of")]
    numbers = [str(int(token)) for token in tokens if token.isdecimal() and len(token) <= 4]
    months = [_MONTH[token] for token in tokens if token in _MONTH]
    if len(months) == 1 and numbers and len(tokens) == len(numbers) + 1:
        return " ".join([*months, *sorted(numbers, key=len)])
    # Words alone would make "x + 1" and "x - 1" one answer.
    return (
        plain(answer)
        if re.search(r"[=<>^*\\]|\s[-+/]\s", plain(answer))
        else (" ".join(tokens) or plain(answer))
    )
