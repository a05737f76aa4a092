"""Questions about several things that they do not name: every branch, all the plans."""

import re
from itertools import groupby

from topoloom.demo.quantities import Quantity, quantities
from topoloom.demo.words import has, stem

# A sentence with this many numbers of one kind is a whole list.
LIST_LENGTH = 3


def parallel(first: Quantity, text: str) -> list[Quantity]:
    """The quantities that the text lists along with `first`, less any total of them."""
    everything = quantities(text)
    alike = [each for each in everything if each.dimension == first.dimension]
    beside = [each for each in everything if each.position == first.position]
    # In "120 oaks, 80 limes and 45 ashes", each count has a noun of its own.
    counts = [] if first.is_measure else [each for each in beside if not each.is_measure]
    for row in ([each for each in beside if each in alike], counts):
        if len(row) >= LIST_LENGTH:
            return _without_total(row)
    positions = sorted({each.position for each in alike})
    # Subtracting its rank gives the same number to each of a run of neighbouring sentences.
    runs = groupby(enumerate(positions), key=lambda pair: pair[1] - pair[0])
    run = next(r for _, pairs in runs if first.position in (r := [at for _, at in pairs]))
    return _without_total([each for each in alike if each.position in run])


def multiplier(share: Quantity, text: str) -> float | None:
    """How many there are of what has this share each. 1 if it is no share; None if unknown."""
    if not has("each|every|per|apiece", share.sentence):
        return 1
    owners = {stem(word) for word in re.findall(r"(?i)(?:each|every|per) (\w+)", share.sentence)}
    counts = [each for each in quantities(text) if each != share and not each.is_measure]
    named = [each for each in counts if each.unit in owners]
    beside = [each for each in counts if each.position == share.position]
    return next((each.value for each in named or beside), None)


def stated_count(kind: str, text: str) -> float | None:
    """The number in "three branches", if the text has it."""
    counts = (each for each in quantities(text) if each.unit == stem(kind) and each.value > 1)
    return next((each.value for each in counts if not each.is_measure), None)


def named(kind: str, text: str) -> list[str]:
    """The names in "the Lyon office" and "the Porto office"."""
    found = re.findall(r"(?<=\w )((?:[A-Z][\w'-]+ )+)(?=([a-z]+))", text)
    return list(dict.fromkeys(name.strip() for name, noun in found if stem(noun) == stem(kind)))


def items(listing: str) -> list[str]:
    """The members of "Ashby, Colton and Denby"."""
    return [item.strip(" .") for item in re.split(r",? (?:and|or) |, ", listing)]


def _without_total(row: list[Quantity]) -> list[Quantity]:
    total = sum(each.value for each in row)
    parts = [each for each in row if abs(2 * each.value - total) > 1e-9]
    # Of only three, one may equal the other two by chance.
    by_chance = len(row) <= LIST_LENGTH and not any(has("total", each.sentence) for each in row)
    return row if by_chance or not parts else parts
