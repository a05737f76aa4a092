"""Telling a model's reasoning from its reply, where both come as one text."""

import re

_OPENS = re.compile(r"\s*+<think(?:ing)?>", re.IGNORECASE)
_CLOSES = re.compile(r"</think(?:ing)?>", re.IGNORECASE)
_MARKS = re.compile(
    r"""(?P<opens>^[ \t]*+<think(?:ing)?>) | (?P<closes></think(?:ing)?>)
    | (?P<fence>^[ \t]*+```) | (?P<quote>["`]) | (?P<newline>\n) | \\["\\]""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def without_reasoning(text: str) -> str | None:
    """The text without its blocks of reasoning. None if it ended inside the first.

    A block may lack its opening tag, since some chat templates write that themselves. A tag in a
    JSON string, in code or amid a sentence is one that the reply only mentions.
    """
    rest = after_opening_reasoning(text)
    if rest is None or not _CLOSES.search(rest):
        return rest
    kept: list[str] = []
    start, may_lack_opening = 0, rest is text
    opened: int | None = None
    quotes, fenced = set[str](), False
    for mark in _MARKS.finditer(rest):
        if mark["newline"]:
            quotes.clear()
        elif mark["quote"]:
            quotes ^= {mark["quote"]}
        elif mark["fence"]:
            fenced = not fenced
        elif mark["opens"] and opened is None and not fenced:
            opened = mark.start()
        elif mark["closes"] and (
            opened is not None or (may_lack_opening and _closes(mark, bool(quotes), fenced))
        ):
            kept.append(rest[start : opened or start])
            start, opened, may_lack_opening, fenced = mark.end(), None, False, False
    return "".join(kept) + rest[start:]


def _closes(tag: re.Match[str], quoted: bool, fenced: bool) -> bool:
    text, before = tag.string, tag.string[tag.start() - 1 : tag.start()]
    # A reply that is one block of code begins with its fence. Reasoning may leave one open.
    if fenced and (text.startswith("```") or text.count("```", tag.end()) % 2):
        return False
    at_line_edge = before in ("", "\n") or text.startswith(("\n", "\r\n"), tag.end())
    return at_line_edge or not (quoted or before.isspace())


def after_opening_reasoning(text: str) -> str | None:
    """The text after the blocks at its very start, which a stream can tell as it goes."""
    start = 0
    while _OPENS.match(text, start):
        if not (closing := _CLOSES.search(text, start)):
            return None
        start = closing.end()
    return text[start:] if start else text


def may_open_reasoning(text: str) -> bool:
    """Whether the start of a stream could yet become an opening tag."""
    return any(tag.startswith(text.lstrip().lower()) for tag in ("<think>", "<thinking>"))


def after_last_tag(text: str) -> str:
    """The text after the last closing tag, even one that may only be mentioned."""
    return _CLOSES.split(text)[-1].strip()


def lacks_opening_tag(text: str) -> bool:
    """Whether the text has reasoning that a stream could not have told from the answer."""
    return without_reasoning(text) != after_opening_reasoning(text)
