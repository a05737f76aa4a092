"""Questions such as "Can I return it after 45 days?": finding the limit, and which side is good."""

import re
from dataclasses import dataclass

from topoloom.demo.quantities import MONEY, PERCENT, YEAR, Quantity, given, quantities
from topoloom.demo.words import found_in, has, topics

_AT_MOST = (
    r"within|up to|at most|max\w*|limit\w*|capped|(?:no|not|nothing)(?: \w+){0,2} (?:than|exceed)"
)
_AT_LEAST = r"at least|minimum"
_BELOW, _ABOVE = "under|below|(?:less|fewer|younger) than", r"over|above|after|\w+er than|more than"
_REQUIRED = r"requires?|needs?|must|notice|advance|before"
_PENALTY = r"(?:sur)?charge[sd]?|fees?|fined?|penalt\w+|extra|pay|too|exceeds?|over the limit"
_CLAUSE_END = r"[,;]| (?:and(?! over| under)|but|while)\b"
_NEGATION = r"no|not|cannot|\w+n't|without"


@dataclass(frozen=True)
class Limit:
    """A quantity as a bound.

    Attributes:
        before: The words of its clause that come before it, and `after` the rest.
    """

    quantity: Quantity
    before: str
    after: str

    @property
    def side(self) -> str:
        """`<`, `<=`, `>` or `>=`, if the words beside it say that it is a bound."""
        near = " ".join(self.before.split()[-5:])
        if re.match(r"(?:\+| (?:or|and) (?:more|over|older|above|longer))", self.after):
            return ">="
        if re.match(r" (?:or|and) (?:less|fewer|under|younger|below)", self.after):
            return "<="
        sides = {"<=": _AT_MOST, ">=": _AT_LEAST, "<": _BELOW, ">": _ABOVE}
        return next((side for side, words in sides.items() if has(words, near)), "")

    def holds_for(self, asked: Quantity) -> bool:
        side = self.side or (">=" if has(_REQUIRED, self.before + self.after) else "<=")
        value, bound = asked.in_unit_of(self.quantity), self.quantity.value
        return "=" in side if value == bound else (value < bound) == ("<" in side)


def find_limit(question: str, text: str) -> Limit | None:
    """The bound, on the same thing as the question's number, that shares most words with it."""
    asked, found = next(iter(given(question)), None), quantities(text)
    ranked = []
    for at, each in enumerate(found):
        if asked is None or not _comparable(asked, each):
            continue
        beside = [q for q in found[max(0, at - 1) : at + 2] if q.position == each.position]
        limit = _limit(each, beside)
        about = topics(question) - ({asked.unit} if asked.is_measure else set())
        shared = [
            len(found_in(about, text)) for text in (each.sentence, limit.before + limit.after)
        ]
        alike = asked.dimension == each.dimension
        if shared[0] and (alike or limit.side):
            ranked.append((sum(shared) + 2 * alike + 2 * bool(limit.side), limit))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def allows(question: str, text: str) -> bool | None:
    """The question's yes or no, by the limit in `text`. None if it has no such limit."""
    if (limit := find_limit(question, text)) is None:
        return None
    # "Bags over 23 kg cost extra" answers "Is 25 kg allowed?" with the opposite of its own test.
    rule = re.sub(_AT_MOST, "", limit.before) + limit.after
    opposed = _is_adverse(question) != _is_adverse(rule)
    return limit.holds_for(given(question)[0]) != opposed


def _limit(quantity: Quantity, beside: list[Quantity]) -> Limit:
    """The words between two quantities are parted where one clause ends."""
    before, after = quantity.sentence[: quantity.start], quantity.sentence[quantity.end :]
    if (first := beside[0]) != quantity:
        before = re.split(_CLAUSE_END, before[first.end :])[-1]
    if (last := beside[-1]) != quantity:
        after = re.split(_CLAUSE_END, quantity.sentence[quantity.end : last.start])[0]
    return Limit(quantity, before, after)


def _comparable(asked: Quantity, bound: Quantity) -> bool:
    if bound.unit in (PERCENT, YEAR) or (asked.dimension == MONEY) != (bound.dimension == MONEY):
        return False
    if asked.is_measure and bound.is_measure:
        return asked.dimension == bound.dimension
    # An age is often a bare number, on either side.
    return all(each.unit == "year" or not each.is_measure for each in (asked, bound))


def _is_adverse(text: str) -> bool:
    if has(_PENALTY, text):
        return not has(rf"{_NEGATION}|free|waived", text)
    return has(_NEGATION, text)
