"""The entities of a question and its context, and their links, found by rule with no model call."""

import re
from itertools import combinations
from typing import NamedTuple

# Every graph is padded to the largest, so memory sets these limits.
MAX_ASKED, MAX_ENTITIES = 8, 32
MAX_CHARACTERS = 20_000

RELATIONS = ("shares_sentence", "shares_passage")

_NAME = r"[A-ZÀ-Þ][\w'’-]+(?: (?:(?:of|the|de|von|van) )?[A-ZÀ-Þ][\w'’-]+){0,5}"
_MENTION = re.compile(rf"\b(?:(?P<name>{_NAME})|(?P<number>\d[\d,.]*\d|\d)|(?P<term>\w{{7,}}))")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")
_OPENERS = re.compile(
    r"(?:The|An|In|On|At|If|It|Is|Are|Was|Were|Do|Does|Did|For|He|She|They|This|How|Wh[a-z]+)\b ?"
)


class Entities(NamedTuple):
    """Names, numbers and long terms.

    Attributes:
        asked: How many of `texts`, from the first, are in the question itself.
        links: `(relation, i, j)`, where `relation` is a position in `RELATIONS`.
    """

    texts: list[str]
    asked: int
    links: list[tuple[int, int, int]]


def find_entities(question: str, context: str = "", format_version: int = 2) -> Entities:
    """The question's entities, then the names that the context most often puts beside them.

    With a context, the links are its own: the question would link all that it names. Routers of
    format version 1 were trained with the question's links too, and on eight entities.
    """
    limit = MAX_ENTITIES if format_version > 1 else 8
    question = question[:MAX_CHARACTERS]
    passages = [
        [_mentions(sentence) for sentence in _SENTENCE_END.split(passage)]
        for passage in (question, *context[:MAX_CHARACTERS].split("\n\n"))
    ]
    own = {text: kind for sentence in passages[0] for text, kind in sentence.items()}
    ranked = sorted(own, key=lambda text: ("name", "term", "number").index(own[text]))
    asked = ranked[: min(MAX_ASKED, limit // 2 if context else limit)]

    bridges: dict[str, int] = {}
    for passage in passages[1:]:
        found = {text: kind for sentence in passage for text, kind in sentence.items()}
        overlap = sum(text in found for text in asked)
        for text, kind in found.items():
            if overlap and kind == "name" and text not in asked:
                bridges[text] = bridges.get(text, 0) + overlap
    texts = [*asked, *sorted(bridges, key=lambda text: -bridges[text])][:limit]

    def pairs(sentences: list[dict[str, str]]) -> set[tuple[int, int]]:
        present = [i for i, text in enumerate(texts) if any(text in s for s in sentences)]
        return set(combinations(present, 2))

    linking = passages[1:] if context and format_version > 1 else passages
    near = {pair for passage in linking for sentence in passage for pair in pairs([sentence])}
    far = {pair for passage in linking for pair in pairs(passage)} - near
    links = [(kind, i, j) for kind, found in enumerate((near, far)) for i, j in sorted(found)]
    return Entities(texts, len(asked), links)


def _mentions(sentence: str) -> dict[str, str]:
    start = opener.end() if (opener := _OPENERS.match(sentence)) else 0
    return {
        match[0].removesuffix("'s")[:100]: match.lastgroup or ""
        for match in _MENTION.finditer(sentence, start)
    }
