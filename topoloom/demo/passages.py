"""Finding the part of a long text that a small reader has room for, by BM25."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

PASSAGE_CHARS = 500
# BM25's k1 and b, at their usual values.
SATURATION, LENGTH_WEIGHT = 1.2, 0.75


def retrieve(question: str, text: str, max_chars: int) -> str:
    """The whole text if it fits, and otherwise its most relevant passages, the best first."""
    if len(text) <= max_chars:
        return text
    passages, counts = _index(text)
    average = sum(count.total() for count in counts) / max(1, len(counts)) or 1
    rarity = {}
    for word in dict.fromkeys(_words(question)):
        holders = sum(word in count for count in counts)
        rarity[word] = math.log(1 + (len(counts) - holders + 0.5) / (holders + 0.5))

    def relevance(at: int) -> float:
        count = counts[at]
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * count.total() / average)
        return sum(rarity[word] * count[word] / (count[word] + damping) for word in rarity)

    chosen = []
    for at in sorted(range(len(passages)), key=relevance, reverse=True):
        max_chars -= len(passages[at]) + 1
        if max_chars < 0:
            break
        chosen.append(passages[at])
    return "\n".join(chosen)


# The steps of one run all search the same text.
@lru_cache(maxsize=1)
def _index(text: str) -> tuple[list[str], list[Counter[str]]]:
    passages = list(_passages(text))
    return passages, [Counter(_words(passage)) for passage in passages]


def _passages(text: str) -> Iterator[str]:
    """Paragraphs, with long ones cut between sentences."""
    for paragraph in re.split(r"\n\s*\n", text):
        passage = ""
        for sentence in re.split(r"(?<=[.!?]) ", " ".join(paragraph.split())):
            for piece in textwrap.wrap(sentence, PASSAGE_CHARS):
                if len(passage) + len(piece) > PASSAGE_CHARS:
                    yield passage
                    passage = ""
                passage = f"{passage} {piece}".lstrip()
        if passage:
            yield passage


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
