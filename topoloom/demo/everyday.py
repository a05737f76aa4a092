"""Everyday questions with their plans, drawn from the templates in `everyday.toml`."""

import random
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from topoloom.demo.exercises import CALCULATOR, READER, SolutionStep
from topoloom.demo.numerals import ONES
from topoloom.files import read_text

Lesson = tuple[str, tuple[SolutionStep, ...]]
"""A question, and the plan to teach for it."""


def lessons(rounds: int, seed: int = 0) -> Iterator[Lesson]:
    """Each template `rounds` times, with other words in its slots each time."""
    book = tomllib.loads(read_text(Path(__file__).with_name("everyday.toml")))
    rng = random.Random(seed)
    for pattern in book["patterns"] * rounds:
        for template in pattern["questions"].strip().splitlines():
            slots = _draw_words(rng, book["slots"]) | _draw_numbers(rng)
            *lookups, last = (step.format(**slots) for step in pattern["plan"])
            steps = [SolutionStep(READER, lookup) for lookup in lookups]
            reads = tuple(range(len(lookups)))
            steps.append(SolutionStep(CALCULATOR if lookups else READER, last, reads))
            question = re.sub(r"\b([Aa]) (?=[aeio])", r"\1n ", template.format(**slots))
            yield question[0].upper() + question[1:] if template[0] == "{" else question, (*steps,)


def _draw_words(rng: random.Random, tables: dict[str, str]) -> dict[str, str]:
    slots = {}
    for columns, table in tables.items():
        rows = rng.sample(sorted({row.strip() for row in table.split(",")}), 3)
        for suffix, row in zip(("", "2", "3"), rows, strict=True):
            for column, word in zip(columns.split(), row.split("|"), strict=True):
                slots[column + suffix] = word
    return slots


def _draw_numbers(rng: random.Random) -> dict[str, str]:
    year = rng.randint(1990, 2024)
    slots = {"year": str(year), "year2": str(year + rng.randint(1, 5))}
    slots["few"] = rng.choice(ONES[3:6])
    for name in "nm":
        number = rng.randint(2, rng.choice([6, 12, 60]))
        spelt = number <= 12 and rng.random() < 0.5
        slots |= {name: ONES[number] if spelt else str(number), name.upper(): str(number)}
    return slots | {"K": str(rng.randint(3, 99) * rng.choice([1, 5, 10]))}
