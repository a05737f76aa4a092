"""The little that the embedded team's rules know of English."""

import re
from itertools import takewhile

# Words that say how a thing is asked, and not what is asked about.
COMMON = frozenset(
    """a about after ago all allowed also am an and any are as at be been before between big but by
    can cost costs could did do does each enough every far for from get gets got had has have he her
    his how i if in into is it its just large last limit long m make made many may me more most much
    my need no not now number of ok old on one only or our out over pay per percent percentage price
    s should so still t take takes than that the their them there they this time to too total under
    up us use was we were what when where which while who will with within would you your""".split()  # noqa: SIM905
)

_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=\S))+")
# A line this long was wrapped, and its end is no end of a sentence. A list's lines are shorter.
_WRAPPED = re.compile(r"(?<=.{60})\n(?=[^\s*•-])|\n(?=[a-z])")


def stem(word: str) -> str:
    """A rough root, the same for `branch` and `branches`, or `fine` and `fined`."""
    word = re.sub(r"(?<=..)ie[sd]$", "y", word.casefold())
    word = re.sub(r"(?<=...)(?:ing|ed|es|(?<!s)s|e)$", "", word)
    return re.sub(r"(?<=..)([bgmnpt])\1$", r"\1", word)[:6]


def topics(text: str) -> set[str]:
    """The roots of the words that carry a text's meaning."""
    return {stem(word) for word in re.findall(r"[^\W\d]+", text.casefold()) if word not in COMMON}


def found_in(roots: set[str], text: str) -> set[str]:
    """The roots that a text has, if only as part of a word: `child` is found in `children`."""
    there = {root for root in topics(text) if len(root) > 2}
    return {r for r in roots if any(r.startswith(t) or t.startswith(r) for t in there)}


def names(sentence: str) -> list[str]:
    """Its capitalised words, but for the first."""
    return re.findall(r"(?<=[a-z,] )[A-Z]\w{2,}", sentence)


def things(question: str) -> set[str]:
    """The roots of the words after "a" or "the": raffle and ticket, in "a raffle ticket"."""
    phrases = re.findall(r"\b(?:an?|the) (?=(\w+(?: \w+)?))", question.casefold())
    return {stem(w) for each in phrases for w in takewhile(lambda w: w not in COMMON, each.split())}


def counted(question: str) -> str:
    """The plural in "How many paid vacation days...", or nothing if it asks no such thing."""
    found = re.search(r"how many (?:(?:kinds|types) of )?([\w -]+)", question.casefold())
    words = [*takewhile(lambda word: word not in COMMON, found[1].split()[:3])] if found else []
    return next((word for word in words if word.endswith("s")), words[0] if words else "")


def has(pattern: str, text: str) -> bool:
    """Whether the text has whole words that match, in any case."""
    return re.search(rf"(?<!\w)(?:{pattern})(?!\w)", text, re.IGNORECASE) is not None


def sentences(text: str) -> list[str]:
    return [
        " ".join(found.split())
        for found in _SENTENCE.findall(_WRAPPED.sub(" ", text))
        if found.strip()
    ]


def times_quoted(part: str, text: str) -> int:
    """How often a text has some words, whole, so that 4 is not found in 48 or 4.5."""
    return 0 if _spaced(part).isspace() else _spaced(text).count(_spaced(part))


def _spaced(text: str) -> str:
    pieces = re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+", text.casefold())
    return f" {'  '.join(pieces)} "
