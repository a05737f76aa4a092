"""The numbers of a text, each with its unit and its place."""

import re
from dataclasses import dataclass

from topoloom.demo.numerals import NUMBER, read_number
from topoloom.demo.words import COMMON, sentences, stem, topics

MONEY, PERCENT, YEAR = "$", "%", "a year"

_UNITS: dict[str, dict[str, float]] = {
    "time": {"second": 1 / 60, "minute min": 1, "hour hr": 60, "day night": 1_440}
    | {"week": 10_080, "month": 43_800, "year": 525_600},
    "mass": {"gram g": 1, "kilogram kilo kg": 1e3, "tonne": 1e6},
    "length": {"mm": 1e-3, "cm": 1e-2, "metre meter m": 1, "kilometre kilometer km": 1e3}
    | {"inch": 0.0254, "foot feet ft": 0.3048, "mile": 1_609},
    "data": {"mb": 1e-3, "gb": 1, "tb": 1e3},
    MONEY: {MONEY: 1, "cent pence p": 0.01},
}
# Each unit's dimension, and its size in that dimension.
_SIZES = {
    stem(name): (dimension, size)
    for dimension, units in _UNITS.items()
    for names, size in units.items()
    for name in names.split()
}
_NAMED = dict.fromkeys(map(stem, ["dollar", "euro", "pound"]), MONEY) | {stem("percent"): PERCENT}
_ONE_PERIOD = re.compile(r"\b(than|within|under|over|after) an? (?=hour|day|week|month|year)")
_UNIT = re.compile(r"[ -]?(?:(%|per cent)|(?:(?:business|working|unused|full) )?([^\W\d]+))", re.I)


@dataclass(frozen=True)
class Quantity:
    """A number in a sentence.

    Attributes:
        unit: `MONEY`, `PERCENT`, `YEAR`, the root of the word after it, or nothing.
        start: Where it starts in its sentence, and `end` where its unit ends.
        position: Which sentence of the text that is.
    """

    value: float
    unit: str
    sentence: str
    start: int
    end: int
    position: int

    @property
    def text(self) -> str:
        return self.sentence[self.start : self.end]

    @property
    def is_measure(self) -> bool:
        """Whether it is in a unit such as hours, and not a count of things."""
        return self.unit in _SIZES or self.unit in (PERCENT, YEAR)

    @property
    def dimension(self) -> str:
        """What it measures or counts. It is the same for hours and minutes."""
        return _SIZES.get(self.unit, (self.unit, 1))[0]

    def in_unit_of(self, other: Quantity) -> float:
        if self.unit == other.unit or self.dimension != other.dimension:
            return self.value
        return self.value * _SIZES[self.unit][1] / _SIZES[other.unit][1]


def quantities(text: str) -> list[Quantity]:
    """In "40 seats here and 25 there", a bare number takes the unit of the one before it."""
    found: list[Quantity] = []
    for position, sentence in enumerate(sentences(text)):
        inherited = ""
        for number in NUMBER.finditer(sentence):
            if (value := read_number(number[0])) is None:
                continue
            unit, end = _unit(sentence, number)
            if not unit and re.fullmatch(r"1[5-9]\d\d|20\d\d", number[0]):
                unit = YEAR
            elif unit not in (MONEY, PERCENT):
                unit = inherited = unit or inherited
            found.append(Quantity(value, unit, sentence, number.start(), end, position))
    return found


def given(question: str) -> list[Quantity]:
    """The quantities of a question, which may say "an hour" for one.

    Those in "all three offices" and "one adult" are left out, as no formula needs them.
    """
    question = re.sub(r"(?i)\b(?:all|the) (?:two|three|four|five|six)\b|\bone\b", "", question)
    return quantities(_ONE_PERIOD.sub(r"\1 1 ", question))


def locate(answer: str, text: str, asked: str = "") -> Quantity | None:
    """The quantity of a text that an answer quotes. Of equals, that nearest to what was asked."""
    for said in quantities(answer)[:1]:
        equal = [each for each in quantities(text) if each.value == said.value]
        return max(
            equal,
            key=lambda each: (each.unit == said.unit, len(topics(asked) & topics(each.sentence))),
            default=None,
        )
    return None


def _unit(sentence: str, number: re.Match[str]) -> tuple[str, int]:
    after = _UNIT.match(sentence, number.end())
    if re.search("[$€£]", number[0]):
        return MONEY, number.end()
    if after and after[1]:
        return PERCENT, after.end()
    if after is None or after[2].casefold() in COMMON - {"m"}:
        return "", number.end()
    return _NAMED.get(stem(after[2]), stem(after[2])), after.end()
